//! Taking what the workers leave behind: their last words, their steps and their last save.

use std::time::{Duration, Instant, SystemTime};

use super::{Driver, Pending};
use crate::base::process::{Exit, Pid};
use crate::runtime::adopted::AdoptedPipes;
use crate::runtime::diagnose;
use crate::supervisor::{Collection, Complaint, Event};
use crate::training::evidence::{Evidence, WorkerOutput};

/// A `tee` may still be writing, but a process that was left running may never close its pipe.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

impl Driver<'_> {
    /// What a process that has just ended says about the other ranks, if it is a worker.
    pub(super) fn complaint_of(&mut self, pid: Pid, exit: Exit) -> Complaint {
        let (Some(worker), Some(output)) = (self.supervisor.place_of(pid), &mut self.output) else {
            return Complaint::None;
        };
        if exit.status() == 0 {
            return Complaint::None;
        }
        let last_words = WorkerOutput {
            stderr: output.stderr_so_far(Instant::now(), worker),
            script_end: self.training.as_mut().and_then(|it| it.observers.script_end(worker)),
            ..WorkerOutput::default()
        };
        Complaint::of(exit, &last_words)
    }

    pub(super) fn begin_collecting(&mut self, has_failed: bool) -> Option<Event> {
        if let Some(saves) = &mut self.saves {
            saves.look_closely();
        }
        self.collect(has_failed, Instant::now() + LAST_OUTPUT_TIMEOUT)
    }

    pub(super) fn collect(&mut self, has_failed: bool, until: Instant) -> Option<Event> {
        let now = Instant::now();
        let has_all_output = self.output.as_mut().is_none_or(|output| output.take_rest(now));
        let has_looked = self.saves.as_ref().is_none_or(|it| it.close_looks_owed == 0);
        if !(has_all_output && has_looked) && now < until {
            self.pending = Some(Pending::Collect { has_failed, until });
            return None;
        }
        self.table = None;
        self.adopted = AdoptedPipes::default();
        let tails = self.output.as_mut().map(|output| output.close()).unwrap_or_default();
        Some(Event::Collected(Collection {
            evidence: if has_failed { self.evidence(tails) } else { Evidence::default() },
            steps: self.training.as_mut().and_then(|training| training.observers.last_steps()),
            unix_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }))
    }

    fn evidence(&mut self, tails: Vec<String>) -> Evidence {
        let statuses: Vec<_> =
            self.supervisor.workers(Instant::now()).map(|it| it.status).collect();
        let files = (0..statuses.len()).map(|worker| self.spawner.file(worker));
        let mut file_faults = diagnose::after_failures(files).into_iter();
        let mut tails = tails.into_iter();
        let mut workers = Vec::new();
        for worker in 0..statuses.len() {
            workers.push(WorkerOutput {
                stderr: tails.next().unwrap_or_default(),
                exception: self.scratch.as_ref().and_then(|scratch| scratch.exception(worker)),
                script_end: self.training.as_mut().and_then(|it| it.observers.script_end(worker)),
                hint: file_faults.next().flatten(),
            });
        }
        self.hints.add_to(&mut workers, statuses);
        let out_of_memory = self.cgroup.take().and_then(|cgroup| cgroup.out_of_memory());
        Evidence { workers, out_of_memory }
    }

    pub(super) fn flush(&mut self) -> Option<Event> {
        let next_look = self.output.as_mut().and_then(|output| output.deliver(Instant::now()));
        self.pending = next_look.map(|next_look| Pending::Flush { next_look });
        if next_look.is_none() { Some(Event::Flushed) } else { None }
    }
}
