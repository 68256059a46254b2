//! Looking at the training: the ranks, their stacks and their memory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use log::{Level, log, warn};

use super::Driver;
use crate::base::error::Result;
use crate::report::{PLAIN, hang};
use crate::runtime::TrainingSetup;
use crate::runtime::memory::MemoryWatch;
use crate::runtime::observer::{Observers, StacksServer};
use crate::runtime::saves::SaveRequest;
use crate::supervisor::{Alert, Event, MEMORY_WARNING_PERCENT, Policy, TrainingCheck};
use crate::training::stack_groups::StackGroups;

pub struct Training {
    /// They see from outside what no observer tells.
    pub observers: Observers,
    /// Whether the workers get the observer.
    observes: bool,
    pub stacks_server: Option<StacksServer>,
    memory: Option<MemoryWatch>,
    /// From this share of the memory limit on, the process that grew is looked for.
    grower_from_percent: f64,
    /// `--restart-at-memory` is given, and the first attempt has yet to look for the limit.
    expects_memory_limit: bool,
}

impl Training {
    pub fn new(setup: &TrainingSetup, policy: &Policy, scratch_places: &[PathBuf]) -> Result<Self> {
        let shortest_limit = policy.recovery.hangs.map_or(Duration::MAX, |it| it.limit.shortest());
        let mut stacks_server = None;
        if setup.serves_stacks {
            stacks_server = StacksServer::bind().inspect_err(|error| warn!("{error}")).ok();
        }
        let restart_level = policy.saves.restart_at_memory.map_or(f64::MAX, f64::from);
        Ok(Self {
            observers: Observers::new(scratch_places, shortest_limit)?,
            observes: setup.observes,
            stacks_server,
            memory: None,
            grower_from_percent: restart_level.min(MEMORY_WARNING_PERCENT),
            expects_memory_limit: policy.saves.restart_at_memory.is_some(),
        })
    }

    pub fn begin_attempt(&mut self, root: Option<&Path>) {
        self.observers.reset();
        self.memory = MemoryWatch::start(root, self.grower_from_percent);
        if std::mem::take(&mut self.expects_memory_limit) && self.memory.is_none() {
            warn!(
                "--restart-at-memory does nothing here, since no cgroup limits the memory; set a \
                 limit, as with docker run --memory or sbatch --mem"
            );
        }
    }

    /// `pythonpath` is the one that the worker would have had.
    pub fn variables(
        &mut self,
        worker: usize,
        pythonpath: Option<OsString>,
    ) -> Vec<(&'static str, OsString)> {
        if self.observes {
            self.observers.variables(worker, pythonpath.as_deref())
        } else {
            Vec::new()
        }
    }
}

impl Driver<'_> {
    pub(super) fn check_training(&mut self) -> TrainingCheck {
        let now = Instant::now();
        let mut check = TrainingCheck::default();
        if let Some(scratch) = &mut self.scratch {
            check.heartbeats = scratch.fresh_heartbeats();
        }
        if let Some(saves) = &mut self.saves {
            saves.probe.request(SaveRequest::Look);
        }
        if let Some(training) = &mut self.training {
            check.ranks = training.observers.samples(now);
            check.waits = training.observers.waits();
            check.memory = training.memory.as_mut().and_then(|memory| memory.sample(now));
        }
        check
    }

    /// For the supervisor's own monitor and for node 0's alike.
    pub(super) fn on_alert(&mut self, alert: Alert) {
        match alert {
            Alert::Warning(line) => warn!("{line}"),
            Alert::Milestone(milestone) => self.on_milestone(&milestone),
            Alert::ShowStacks(stacks) => {
                for line in hang::quoted_stacks(&stacks) {
                    log!(target: PLAIN, Level::Warn, "{line}");
                }
            }
            Alert::TakeStacks => {
                if let Some(training) = &mut self.training {
                    training.observers.request_stacks(Instant::now());
                }
            }
        }
    }

    /// Somebody may have run `trainit --stacks`.
    pub(super) fn on_stacks_client(&mut self) {
        let server = self.training.as_mut().and_then(|training| training.stacks_server.as_mut());
        if !server.is_some_and(StacksServer::accept) {
            return;
        }
        match &mut self.link {
            Some(driver) if driver.link.is_connected() => driver.link.request_stacks(),
            _ => self.on_alert(Alert::TakeStacks),
        }
    }

    /// Passes this node's stacks to all who may have asked, once they have come.
    pub(super) fn deliver_stacks(&mut self) {
        let Some(training) = &mut self.training else { return };
        let Some(ranks) = training.observers.take_stacks(Instant::now()) else { return };
        let mut stacks = self.supervisor.group_stacks(&ranks);
        match &mut self.link {
            Some(driver) if driver.link.is_connected() => driver.link.note_stacks(stacks),
            Some(_) => {
                stacks.note_missing("the other nodes, since the link is down".to_owned());
                self.answer_stacks_clients(&stacks);
            }
            None => self.answer_stacks_clients(&stacks),
        }
        self.tell(Event::Stacks(ranks));
    }

    pub(super) fn answer_stacks_clients(&mut self, stacks: &StackGroups) {
        if let Some(server) = self.training.as_mut().and_then(|it| it.stacks_server.as_mut()) {
            server.answer(stacks);
        }
    }
}
