//! The actions that start no worker.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use log::warn;

use super::linking::{self, Membership};
use super::{check, peers, status};
use crate::base::error::{Error, Result, describe};
use crate::base::text;
use crate::cli::{Action, Config, help};
use crate::detect;
use crate::plan::{Plan, PlanInputs, dmlc_mpi, env_file, explain};
use crate::sys::files;

const IS_STATIC: bool = cfg!(target_feature = "crt-static");
const NOT_STATIC: &str = "not static, so it may not run in another image";

/// Returns the exit status.
pub fn show(inputs: &PlanInputs, config: &Config) -> Result<u8> {
    let (page, exit_status) = match &config.action {
        Action::Install(directory) => {
            install(directory)?;
            return Ok(0);
        }
        Action::Status { is_json } => status::show(inputs, config, *is_json)?,
        Action::Check => return check::run(inputs, config, print),
        Action::Help(form) => (help::render(form), 0),
        Action::Version => (version(), 0),
        Action::PrintEnv => {
            let plan = preview(inputs, config)?;
            for warning in &plan.warnings {
                warn!("{warning}");
            }
            print(&env_file::render(&plan.recorded))?;
            return Ok(0);
        }
        Action::ExplainJson => (explain::json(&preview(inputs, config)?), 0),
        Action::Stacks => (super::stacks::show(inputs, config)?, 0),
        Action::Explain | Action::Run => (explain::text(&preview(inputs, config)?), 0),
    };
    print(page.as_bytes())?;
    Ok(exit_status)
}

fn print(page: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout.write_all(page).and_then(|()| stdout.flush()).map_err(|error| {
        Error::new(
            format!("cannot write to stdout: {}", describe(&error)),
            "check where it is redirected",
        )
    })
}

fn version() -> String {
    let caveat = if IS_STATIC { String::new() } else { format!(" ({NOT_STATIC})") };
    format!("trainit {}{caveat}\n", env!("CARGO_PKG_VERSION"))
}

/// The plan, with a note for each step of preparation that a real run would take first.
fn preview(inputs: &PlanInputs, config: &Config) -> Result<Plan> {
    let PlanInputs { host, options, .. } = inputs;
    let mut plan = if options.is_dmlc {
        dmlc_mpi::plan(dmlc_mpi::facts(inputs)?, inputs, |_| -> Result<_> {
            unreachable!("a preview probes nothing")
        })?
        .plan
    } else {
        let destinations = env_file::destinations(host, options);
        let mut plan = Plan::new(inputs, destinations.first().map(env_file::Destination::path))?;
        plan.check_before_start(inputs);
        plan
    };
    // A limit that can't be read matters only to --stop-before, which reports it.
    plan.time_limit = detect::time_limit(host, SystemTime::now()).ok().flatten();
    for script in &options.sources {
        plan.notes
            .push(format!("{} was not sourced, and may change any of this", script.display()));
    }
    if let Some(membership) = linking::membership(&plan, inputs, config, None)? {
        plan.notes.push(membership.describe());
    } else if config.sums_workers() {
        plan.notes.push(Membership::for_meeting(&plan, inputs, config, None)?.describe());
    } else if let Some(timeout) = config.wait_peers {
        let names = peers::needed_names(&plan.job);
        let names = if names.is_empty() { "no name".to_owned() } else { text::some_of(&names) };
        plan.notes.push(format!("a real run waits up to {} for {names}", text::duration(timeout)));
    }
    Ok(plan)
}

fn install(directory: &Path) -> Result<()> {
    const MODE: u32 = 0o755;
    if !IS_STATIC {
        warn!("this build is {NOT_STATIC}; use the binary from make build, or from a package");
    }
    let target = directory.join("trainit");
    let copy = || {
        files::replace(&target, &std::fs::read(files::own_path()?)?, MODE)?;
        // The container that runs it may have another user, whatever the umask here.
        std::fs::set_permissions(&target, PermissionsExt::from_mode(MODE))
    };
    copy().map_err(|error| {
        Error::new(
            format!("cannot install {}: {}", target.display(), describe(&error)),
            "give a directory that this user can write to",
        )
    })
}
