//! torchrun's command line, translated into trainit's own options.
//!
//! As under torchrun, the command line and `PET_*` alone give the job its shape.

mod command;
pub mod flags;
mod logs;
mod machine;
mod rendezvous;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use flags::CommandLine;

use super::Flags;
use super::table::Variable;
use super::values::Given;
use crate::base::env::Environment;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::detect::LOCAL;
use crate::job::Input;

const DEFAULT: &str = "torchrun's default";

/// torchrun overwrites these, where trainit would keep a value that is already set.
const OVERWRITTEN: [&str; 14] = [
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

/// The flags that trainit has nothing for, each with the value that asks for nothing.
const UNSUPPORTED: [(&str, &str); 6] = [
    ("event-log-handler", "null"),
    ("logs-specs", "default"),
    ("duplicate-stdout-filters", ""),
    ("duplicate-stderr-filters", ""),
    ("numa-binding", ""),
    ("virtual-local-rank", "0"),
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
    refuse_unsupported(&line)?;
    options.plan.command = command::build(&line, program, env)?;
    options.unset_variables = OVERWRITTEN.into();
    options.set_variables.extend(line.get("role").map(|role| ("ROLE_NAME", role.text.clone())));

    let mut flags = vec![as_flag("nproc", &workers(&line, env)?)];
    rendezvous::translate(&line, env, options, &mut flags)?;
    logs::translate(&line, env, options, &mut flags)?;
    flags.extend(line.get("max-restarts").map(|count| as_flag("max-restarts", count)));
    options.recovery.records_errors = true;
    let timeout = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
    let from_env = env.get(OsStr::new(timeout)).and_then(|value| Input::variable(timeout, value));
    let grace = line.get("shutdown-timeout").or(from_env.as_ref());
    flags.extend(grace.map(|grace| as_flag("grace", grace)));
    flags.extend(line.own);
    Ok(flags)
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

/// trainit's option `long`, with a value whose errors name what the user wrote.
fn as_flag(long: &str, input: &Input) -> Given {
    Given::of(long, &input.name, &input.text)
}

fn own_help(flag: Given) -> Given {
    if flag.spec.long == "help" && flag.is_switch() {
        Given { value: "torchrun".into(), ..flag }
    } else {
        flag
    }
}

fn refuse_unsupported(line: &CommandLine) -> Result<()> {
    for flag in &flags::FLAGS {
        let harmless = UNSUPPORTED.iter().find(|(long, _)| *long == flag.long);
        if let (Some((_, harmless)), Some(input)) = (harmless, line.get(flag.long))
            && input.text != *harmless
        {
            let error = Error::new(format!("trainit has no {}", input.name), flag.instead);
            return Err(error.or_else_try(RUN_THE_REAL_ONE));
        }
    }
    Ok(())
}

const RUN_THE_REAL_ONE: &str = "run PyTorch's own: trainit python -m torch.distributed.run ...";

/// `--nproc-per-node`, as a number or `gpu`.
fn workers(line: &CommandLine, env: &Environment) -> Result<Input> {
    let Some(input) = line.get("nproc-per-node") else { return Ok(Input::new(DEFAULT, "1")) };
    let count = match input.text.as_str() {
        "gpu" => return Ok(input.clone()),
        "auto" if machine::gpus(env) > 0 => return Ok(Input::new(&input.name, "gpu")),
        "auto" | "cpu" => machine::cpus()?,
        _ => {
            let count = input.number_in(1, limits::WORKERS_PER_NODE);
            count.map_err(|error| error.or_else_try("gpu, cpu or auto"))?.value
        }
    };
    Ok(Input::new(&input.name, &count.to_string()))
}
