//! Wiring: from the command line to a run, or to an action that starts nothing.

mod agenda;
mod check;
mod linking;
mod meeting;
mod mpi_probe;
mod mpi_rank;
mod panic;
mod peers;
mod policy;
mod preparation;
mod publish;
mod recovery;
mod run;
mod shell_state;
mod show;
mod source;
mod stacks;
mod status;
mod telling;
mod variable_file;

use std::ffi::{OsStr, OsString};

use mpi_rank::MpiRank;

use crate::base::env::Environment;
use crate::base::signal::SignalSet;
use crate::cli::{self, Action, Resolved};
use crate::mpi::agent;
use crate::plan::PlanInputs;
use crate::report::Report;
use crate::runtime::{logging, output};
use crate::sys;
use crate::sys::signals;

/// A step that fails, or is stopped, ends the run with its outcome.
type Step<T> = Result<T, Box<Report>>;

/// Called by `sys::entry`. Returns the exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    // First of all, so that a signal during start-up waits for the worker.
    signals::set_mask(SignalSet::ALL);
    panic::install_hook();
    let mut arguments = arguments.into_iter();
    let name = arguments.next().unwrap_or_default();
    let arguments: Vec<_> = arguments.collect();
    if let [flag, fd] = arguments.as_slice()
        && flag == shell_state::FLAG
    {
        return shell_state::record(fd);
    }
    sys::descriptors::reserve_stdio();
    // mpirun starts its agent by the file's name, whichever that is.
    let is_agent = arguments.first().is_some_and(|first| first == agent::FLAG);
    let arguments = if is_agent { arguments } else { cli::with_name(name, arguments) };
    dispatch(arguments, std::env::vars_os().collect())
}

fn dispatch(mut arguments: Vec<OsString>, mut env: Environment) -> u8 {
    let mut rank = MpiRank::detect(&arguments, &env);
    let unpacked = rank.as_mut().map_or(Ok(()), |rank| rank.unpack(&mut arguments, &mut env));
    let parsed = unpacked.and_then(|()| cli::parse(&arguments, &env));
    let Resolved { config, plan } = match parsed {
        Ok(resolved) => resolved,
        Err(error) => {
            logging::start(&env, None, None);
            return run::refuse(error, &arguments, env, rank.as_ref());
        }
    };
    let log_file = if config.action == Action::Run { config.log_file.as_deref() } else { None };
    logging::start(&env, config.log_level, log_file);
    let mut inputs = PlanInputs::new(env, plan, rank.is_some());
    for name in &config.unset_variables {
        inputs.host.env.remove(OsStr::new(name));
    }
    for (name, value) in &config.set_variables {
        inputs.host.env.insert(name.into(), value.into());
    }
    if config.action == Action::Run {
        return run::run(inputs, config, rank, &arguments);
    }
    signals::set_mask(SignalSet::NONE);
    if config.assigns_ranks() {
        meeting::set_rank(&mut inputs, 0);
    }
    let status = show::show(&inputs, &config).unwrap_or_else(|error| {
        log::error!("{error}");
        error.status
    });
    output::drain();
    status
}
