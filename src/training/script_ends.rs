//! How each worker's script ended, of all the Pythons that ran in that worker.

use std::collections::BTreeMap;

use super::evidence::{Exception, ScriptEnd};
use super::tracker::Tracker;
use crate::base::process::Pid;

#[derive(Debug, Default)]
pub struct ScriptEnds(BTreeMap<usize, WorkerEnds>);

#[derive(Debug)]
struct WorkerEnds {
    pid: Pid,
    /// That of the worker's own process, if it is a Python.
    own: Option<ScriptEnd>,
    /// Of the ranks beneath it, the first that raised an error of its own, or else the first.
    raised_beneath: Option<Exception>,
}

impl ScriptEnds {
    pub fn note_start(&mut self, worker: usize, pid: Pid) {
        self.0.insert(worker, WorkerEnds { pid, own: None, raised_beneath: None });
    }

    pub fn has_worker(&self, worker: usize) -> bool {
        self.0.contains_key(&worker)
    }

    pub fn note(&mut self, process: &Tracker) {
        let Some(ends) = self.0.get_mut(&process.worker()) else { return };
        if process.pid() == ends.pid {
            ends.own = process.script_end().cloned();
            return;
        }
        // A wrapper may run other Pythons before and after the trainer, and ignore their errors.
        if let Some(ScriptEnd::Raised(error)) = process.script_end()
            && process.is_training()
            && ends
                .raised_beneath
                .as_ref()
                .is_none_or(|it| it.blames_a_peer() && !error.blames_a_peer())
        {
            ends.raised_beneath = Some(error.clone());
        }
    }

    /// A launcher's own exception only says that a rank has failed, so the rank's comes first.
    pub fn of(&self, worker: usize) -> Option<ScriptEnd> {
        let ends = self.0.get(&worker)?;
        ends.raised_beneath.clone().map(ScriptEnd::Raised).or_else(|| ends.own.clone())
    }
}
