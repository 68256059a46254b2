//! A stop in progress. Whoever handles the signal is in charge of what is below it.
//!
//! Each step takes a fresh view of the descendants, and returns whom to signal now.
//! `docs/stop-rules.md` has the rules as users see them; `walk/` applies them.

mod record;
mod tracking;
mod walk;

use std::collections::BTreeMap;
use std::time::Instant;

use record::{Record, Treatment};

use super::table::{Process, ProcessId, ProcessSnapshot, ProcessTable};
use super::{Recipient, Target};
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;

/// What a step of the stop asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Signal(Recipient, Signal),
    /// Become a second reader of the pipes through which `reader` reads its descendants, and empty
    /// them while it is held or once it is gone.
    AdoptPipes {
        reader: Pid,
        is_held: bool,
    },
}

/// A process that trainit itself started. It leads a process group of its own.
#[derive(Debug, Clone, Copy)]
pub struct Leader {
    pub pid: Pid,
    pub is_running: bool,
    pub is_suspended: bool,
}

impl Leader {
    fn running_pids(leaders: &[Self]) -> Vec<Pid> {
        leaders.iter().filter(|leader| leader.is_running).map(|leader| leader.pid).collect()
    }
}

/// A program that the stop reached behind shells and wrappers. Its end says more than theirs.
#[derive(Debug, Clone, PartialEq)]
pub struct InnerProgram {
    pub name: String,
    pub exit: Option<Exit>,
}

#[derive(Debug, Default)]
pub struct Stop {
    /// `None` if a rewrite dropped the signal.
    signal: Option<Signal>,
    /// How many more stop signals have come since the first.
    round: u32,
    target: Target,
    /// A launcher that relays stops is to get its own signal in place of this one.
    may_relay: bool,
    /// Scripts must end, though the signal is neither SIGTERM nor SIGINT.
    ends_scripts: bool,
    records: BTreeMap<ProcessId, Record>,
    has_seen_table: bool,
    /// The workers that ran when the stop began.
    first_workers: Vec<Pid>,
    /// When a process was last seen that a handler had started after the stop.
    clean_up_seen_at: Option<Instant>,
    /// The wrappers above held shells. `su` suspends itself with its shell, and resuming it would
    /// resume the shell.
    held_wrappers: Vec<Pid>,
    /// Groups whose members have all had this round's signal.
    signalled_groups: Vec<Pid>,
    /// Workers that had this round's signal by another way than a walk.
    signalled_workers: Vec<Pid>,
    /// Processes that are already dying of another signal.
    pub exempt: Vec<Pid>,
    /// The stop reached a launcher whose status says nothing of how its ranks ended.
    pub hides_failures: bool,
    /// Workers that got SIGTERM in place of the stop's signal, since they had no trap for that.
    pub substituted: Vec<Pid>,
    pub inner: BTreeMap<Pid, InnerProgram>,
}

impl Stop {
    pub fn new(signal: Option<Signal>, is_from_outside: bool, target: Target) -> Self {
        let may_relay = is_from_outside && signal.is_some_and(Signal::asks_to_stop);
        Self { signal, target, may_relay, ..Self::default() }
    }

    /// For a Ctrl-C, which the terminal has already sent to this worker's whole group.
    pub fn after_interrupt(group: Pid, signal: Signal, target: Target) -> Self {
        Self { signalled_groups: vec![group], ..Self::new(Some(signal), false, target) }
    }

    /// For a stop by a signal such as SIGUSR1 or SIGHUP. A shell with no trap for it gets SIGTERM
    /// instead of being passed over, so that its script starts nothing more.
    pub fn ending_scripts(self) -> Self {
        Self { ends_scripts: true, ..self }
    }

    pub fn signal(&self) -> Option<Signal> {
        self.signal
    }

    /// Another stop signal goes to those that had the first, and still spares the clean-up.
    pub fn repeat(&mut self, signal: Signal) {
        self.signal = Some(signal);
        self.may_relay = signal.asks_to_stop();
        self.round += 1;
        self.signalled_groups.clear();
        self.signalled_workers.clear();
    }

    /// Whether this process is suspended because the stop holds it.
    pub fn is_holding(&self, pid: Pid) -> bool {
        let mut records = self.records.range((pid, 0)..=(pid, u64::MAX));
        records.any(|(_, record)| record.is_held()) || self.held_wrappers.contains(&pid)
    }

    pub fn note_exit(&mut self, pid: Pid, exit: Exit) {
        if let Some(inner) = self.inner.get_mut(&pid) {
            inner.exit.get_or_insert(exit);
        }
    }

    /// `workers` are all of the attempt's, those that have ended too.
    pub fn step(
        &mut self,
        now: Instant,
        snapshot: &ProcessSnapshot,
        workers: &[Leader],
    ) -> Vec<Action> {
        match snapshot {
            ProcessSnapshot::Table(table) => self.step_with_table(now, table, workers),
            ProcessSnapshot::GroupsOnly { shells, occupied } => {
                self.step_with_groups(shells, occupied, workers)
            }
        }
    }

    /// The processes that hold the stop up, for a message.
    pub fn awaited<'a>(&self, table: &'a ProcessTable) -> Vec<&'a Process> {
        let is_active = |process: &&Process| {
            self.records.get(&process.id()).is_some_and(|record| {
                record.is_new
                    || matches!(record.treatment, Treatment::Signalled(_) | Treatment::Spared)
            })
        };
        let active: Vec<_> = table.alive().filter(is_active).collect();
        if active.is_empty() { table.roots() } else { active }
    }

    fn step_with_table(
        &mut self,
        now: Instant,
        table: &ProcessTable,
        workers: &[Leader],
    ) -> Vec<Action> {
        self.update_records(now, table, workers);
        if self.reaches_past_workers(workers) {
            return walk::Walk::new(self, now, table, &Leader::running_pids(workers)).run();
        }
        let mut actions = Vec::new();
        for worker in workers.iter().filter(|worker| worker.is_running) {
            self.signal_worker(worker, self.target == Target::Group, &mut actions);
        }
        actions
    }

    /// Without `/proc`, only workers and their process groups can be signalled.
    fn step_with_groups(
        &mut self,
        shells: &[Pid],
        occupied_groups: &[Pid],
        workers: &[Leader],
    ) -> Vec<Action> {
        let mut actions = Vec::new();
        for worker in workers.iter().filter(|worker| worker.is_running) {
            let with_group = match self.target {
                // A shell's commands can only be reached through its group.
                Target::Programs => shells.contains(&worker.pid),
                Target::Group => true,
                Target::Child => false,
            };
            self.signal_worker(worker, with_group, &mut actions);
        }
        if self.reaches_past_workers(workers) {
            for worker in workers {
                if !worker.is_running && occupied_groups.contains(&worker.pid) {
                    self.signal_leftover_group(worker.pid, &mut actions);
                }
            }
        }
        actions
    }

    /// With `-c`, `-g` or a dropped signal, the other descendants wait until the workers have ended.
    fn reaches_past_workers(&self, workers: &[Leader]) -> bool {
        let follows_rules = self.target == Target::Programs && self.signal.is_some();
        follows_rules || workers.iter().all(|worker| !worker.is_running)
    }

    /// What the workers leave behind has no use for a rewritten signal.
    fn signal_for_leftovers(&self) -> Signal {
        match self.signal {
            Some(signal) if signal.asks_to_stop() => signal,
            _ => Signal::TERM,
        }
    }

    fn signal_worker(&mut self, worker: &Leader, with_group: bool, actions: &mut Vec<Action>) {
        let Some(signal) = self.signal else { return };
        let pid = worker.pid;
        if self.signalled_workers.contains(&pid) || self.exempt.contains(&pid) {
            return;
        }
        self.signalled_workers.push(pid);
        let recipient = if with_group {
            self.signalled_groups.push(pid);
            Recipient::WorkerAndGroup(pid)
        } else {
            Recipient::Process(pid)
        };
        actions.push(Action::Signal(recipient, signal));
        if worker.is_suspended {
            actions.push(Action::Signal(recipient, Signal::CONT));
        }
    }

    fn signal_leftover_group(&mut self, group: Pid, actions: &mut Vec<Action>) {
        if !self.signalled_groups.contains(&group) {
            self.signalled_groups.push(group);
            actions.push(Action::Signal(Recipient::Group(group), self.signal_for_leftovers()));
        }
    }
}
