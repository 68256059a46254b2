//! The rank's side: unpacking what the launcher's trainit passed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{getpid, getppid};

use crate::base::env::{Environment, split_entry};
use crate::base::error::{Error, Result};
use crate::base::signal::Signal;
use crate::base::words::base_name;
use crate::detect::mpi::is_rank;
use crate::host::Host;
use crate::job::VARIABLE_PREFIX;
use crate::mpi::agent::{AGENT_VARIABLES, FLAG, RELAYED_STOP};
use crate::mpi::{bundle, hydra};
use crate::plan::dmlc_mpi;
use crate::supervisor::{Leftovers, Outcome, Policy};
use crate::sys::signals;

/// This trainit is a rank of a job that an outer one passed through mpirun.
pub struct MpiRank {
    /// The outer trainit, not the user, told mpirun to start this one.
    is_agent: bool,
    gets_relayed_stop: bool,
    is_dmlc: bool,
    hydra: Option<hydra::Connection>,
}

impl MpiRank {
    pub fn detect(arguments: &[OsString], env: &Environment) -> Option<Self> {
        let is_agent = arguments.first().is_some_and(|first| first == FLAG);
        let is_open_mpi = env.contains_key(OsStr::new("OMPI_COMM_WORLD_RANK"));
        if !is_agent {
            let has_bundle = bundle::is_in(env);
            if !has_bundle || !is_rank(&Host::new(env.clone(), None, None)) {
                return None;
            }
        }
        Some(Self {
            is_agent,
            gets_relayed_stop: is_agent && is_open_mpi,
            is_dmlc: false,
            hydra: if is_open_mpi { None } else { hydra::Connection::of_rank(env) },
        })
    }

    /// Unpacks the environment bundle into `env`, and turns `arguments` into an ordinary command line.
    pub fn unpack(&mut self, arguments: &mut Vec<OsString>, env: &mut Environment) -> Result<()> {
        let entries = bundle::unpack(|part| env.get(OsStr::new(part)));
        let mut entries = entries.ok_or_else(|| {
            Error::new(
                "the job's variables did not come through mpirun whole",
                "let it forward OMPI_TRAINIT_ENV_*",
            )
        })?;
        let is_own_agent = |name: &OsString, value: &OsString| {
            AGENT_VARIABLES.iter().any(|agent| name == agent)
                && value.as_bytes().ends_with(FLAG.as_bytes())
        };
        env.retain(|name, value| !bundle::is_part(name) && !is_own_agent(name, value));

        let dmlc_command =
            if self.is_agent { dmlc_mpi::take_role(&mut entries, env)? } else { None };
        self.is_dmlc = dmlc_command.is_some();
        add_missing(env, entries);
        let runs_trainit = arguments.get(1).is_some_and(|program| base_name(program) == b"trainit");
        match dmlc_command {
            Some(command) => *arguments = command,
            // The user's own `mpirun … trainit`, whose options may be what this rank needs.
            None if self.is_agent && runs_trainit => {
                arguments.drain(..2);
            }
            None if self.is_agent => arguments[0] = "--".into(),
            None => {}
        }
        Ok(())
    }

    pub fn adjust(&self, policy: &mut Policy) {
        policy.relayed_stop = self.gets_relayed_stop.then_some(RELAYED_STOP);
        if self.is_dmlc {
            policy.stops.leftovers = Some(Leftovers::Stop);
        }
    }

    /// Tells mpirun how this rank ended, and returns the status to exit with. The log and the
    /// reports have had the real one.
    pub fn leave(&self, outcome: &Outcome) -> u8 {
        if outcome.was_relayed {
            // Any other status would have Open MPI kill the ranks that are still saving.
            return 0;
        }
        if outcome.status != 0 && !outcome.is_stop() {
            match &self.hydra {
                Some(hydra) => hydra.abort(outcome.status),
                // Hydra gave no connection (-pmi-port), so a death by signal is all that it heeds.
                None if self.is_dmlc && !self.gets_relayed_stop => {
                    let _ = signals::send(getpid(), Signal::KILL);
                }
                None => {}
            }
        }
        outcome.status
    }
}

/// A value from the user's own `-x` wins; one from this host's login environment doesn't.
fn add_missing(env: &mut Environment, entries: bundle::Entries) {
    let daemon = std::fs::read(format!("/proc/{}/environ", getppid())).unwrap_or_default();
    let daemon: Environment = daemon.split(|byte| *byte == 0).filter_map(split_entry).collect();
    // A parent with the bundle has the launcher's own environment, with any change that a script made.
    let is_launchers = bundle::is_in(&daemon);
    for (name, value) in entries {
        let is_from_login = !is_launchers && env.get(&name) == daemon.get(&name);
        if is_from_login
            || !env.contains_key(&name)
            || name.as_bytes().starts_with(VARIABLE_PREFIX.as_bytes())
        {
            env.insert(name, value);
        }
    }
}
