//! torchrun's command line, translated into trainit's own options.
//!
//! As under torchrun, the command line and `PET_*` alone give the job its shape.

mod command;
pub mod flags;
mod logs;
mod platform;
mod python;
mod rendezvous;
mod translation;
mod workers;

use std::ffi::OsString;
use std::path::Path;

use flags::CommandLine;
use translation::{DEFAULT, Translation};

use super::config::TorchrunConfig;
use super::flags::Flags;
use super::spec::{Given, Variable};
use crate::base::env::Environment;
use crate::base::error::{Error, Result};
use crate::base::signal::Signal;
use crate::base::text;
use crate::detect::LOCAL;
use crate::host::Host;
use crate::plan::TorchrunOptions;

const DEFAULT_STOP_SIGNALS: &str = "SIGTERM,SIGINT,SIGHUP,SIGQUIT";

/// What these were set to before says nothing about this job.
const OVERWRITTEN: [&str; 15] = [
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "ROLE_RANK",
    "ROLE_WORLD_SIZE",
    "ROLE_NAME",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_MAX_RESTARTS",
    "TORCHELASTIC_USE_AGENT_STORE",
];

/// The flags for logs that trainit doesn't write, each with the value that asks for nothing.
const IGNORED: [(&str, &str); 4] = [
    ("event-log-handler", "null"),
    ("logs-specs", "default"),
    ("duplicate-stdout-filters", ""),
    ("duplicate-stderr-filters", ""),
];

/// Returns the flags of trainit that say the same, and puts the rest into `options`.
pub fn translate(
    program: &Path,
    arguments: &[OsString],
    env: &Environment,
    options: &mut Flags,
) -> Result<Vec<Given>> {
    let line = CommandLine::read(arguments, env)?;
    if line.own.iter().any(|flag| flag.spec.variable == Variable::None) {
        return Ok(line.own.into_iter().map(own_help).collect());
    }
    let root = line.own.iter().rfind(|flag| flag.spec.long == "root");
    let host = Host::new(env.clone(), root.map(Given::absolute_path), None);
    let python = python::find(program, &host);
    options.plan.command = command::build(&line, &python)?;
    options.plan.torchrun = Some(TorchrunOptions {
        role: line.role().to_owned(),
        users_node_rank: host.raw("NODE_RANK").map(OsString::from),
        has_virtual_local_rank: line.switch("virtual-local-rank")?.is_some(),
    });

    let mut translation = Translation::default();
    workers::translate(&line, &host, &python, &mut translation)?;
    let (rendezvous, run_id) = rendezvous::translate(&line, &mut translation)?;
    if line.switch("standalone")?.is_none() {
        platform::compare(&host, line.get("nnodes").is_some(), &mut translation);
    }
    let console = logs::translate(&line, &host, &mut translation)?;
    options.torchrun = Some(TorchrunConfig { rendezvous, console });
    pass_equivalents(&line, &host, &mut translation);
    warn_of_ignored(&line, &mut translation);

    let signals = line.get("signals-to-handle").map_or(DEFAULT_STOP_SIGNALS, |list| &list.text);
    options.stops.stop_signals = stop_signals(signals, &mut translation);
    options.recovery.records_errors = true;
    options.unset_variables = OVERWRITTEN.into();
    options.set_variables =
        vec![("TORCHELASTIC_RUN_ID", run_id), ("TORCHELASTIC_SIGNALS_TO_HANDLE", signals.into())];
    options.plan.warnings.extend(translation.warnings);
    translation.flags.extend(line.own);
    Ok(translation.flags)
}

pub fn defaults() -> Vec<Given> {
    vec![Given::of("platform", DEFAULT, LOCAL), Given::of("export", DEFAULT, "torch")]
}

/// The error for one of torchrun's flags under the name `trainit`.
pub fn misplaced(name: &str) -> Option<Error> {
    let flag = flags::find(name)?;
    let cure = "run trainit-torchrun, which takes torchrun's command line";
    let error = Error::new(format!("{name} is an option of torchrun"), cure);
    Some(if flag.instead.is_empty() { error } else { error.or_else_try(flag.instead) })
}

fn own_help(flag: Given) -> Given {
    if flag.spec.long == "help" && flag.is_switch() {
        Given { value: "torchrun".into(), ..flag }
    } else {
        flag
    }
}

/// The flags that differ from trainit's own in name at most.
fn pass_equivalents(line: &CommandLine, host: &Host, translation: &mut Translation) {
    let timeout = host.var("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    let equivalents = [
        ("max-restarts", line.get("max-restarts")),
        ("bind", line.get("numa-binding")),
        ("grace", line.get("shutdown-timeout").or(timeout.as_ref())),
    ];
    for (long, input) in equivalents {
        if let Some(input) = input {
            translation.pass(long, input);
        }
    }
}

fn warn_of_ignored(line: &CommandLine, translation: &mut Translation) {
    for (long, harmless) in IGNORED {
        if let Some(input) = line.get(long)
            && input.text != harmless
            && let Some(flag) = flags::find(&format!("--{long}"))
        {
            translation.warn(format!("{} has no effect; {}", input.name, flag.instead));
        }
    }
}

/// Like torchrun, it goes on without a name that is no signal's.
fn stop_signals(names: &str, translation: &mut Translation) -> Vec<Signal> {
    let mut signals = Vec::new();
    for name in text::items(names) {
        match Signal::parse(name) {
            Some(Signal::KILL | Signal::STOP | Signal::CHLD) | None => translation.warn(format!(
                "--signals-to-handle names {}, which can't stop the job; give names such as SIGUSR1",
                text::quoted(name)
            )),
            Some(signal) => signals.push(signal),
        }
    }
    signals
}
