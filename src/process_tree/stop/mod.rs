//! A stop in progress. Whoever handles the signal is in charge of what is below it.
//!
//! Each step takes a fresh view of the descendants, and returns whom to signal now.
//! `docs/stopping.md` has the rules as users see them; `walk/` applies them.

mod walk;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::table::{Process, ProcessId, ProcessSnapshot, ProcessTable, State};
use super::{Recipient, Target};
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;

/// What a step of the stop asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Signal(Recipient, Signal),
    /// Become a second reader of the pipes through which this process reads its descendants, and
    /// empty them while it is held or once it is gone.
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

/// What is remembered of a process from one step to the next.
#[derive(Debug, Clone)]
struct Record {
    /// The worker that it descends from. `None` for a daemon: an orphan from before the stop.
    origin: Option<Pid>,
    /// It started after the stop began.
    is_new: bool,
    /// The outermost process above it that was in charge.
    guardian: Option<ProcessId>,
    orphaned: Option<Instant>,
    treatment: Treatment,
}

#[derive(Debug, Clone, PartialEq)]
enum Treatment {
    Untouched,
    /// Another process still writes to its stdin.
    Fed,
    /// It may write what its writer left until then.
    Draining(Instant),
    /// A copying tool that is left to finish.
    Spared,
    /// A shell that SIGSTOP holds until these have ended.
    Held {
        commands: Vec<ProcessId>,
        awaited: Vec<ProcessId>,
    },
    Told(Told),
}

#[derive(Debug, Clone, PartialEq)]
struct Told {
    /// Which of the stop signals it had last.
    round: u32,
    is_in_charge: bool,
    was_shell: bool,
    /// For a shell, the commands that get the signal too.
    commands: Vec<ProcessId>,
    /// A launcher misses the signal while it has no ranks yet, so it is told ever more rarely.
    again: Option<(Instant, Duration)>,
}

/// A program that handled the stop behind a wrapper.
#[derive(Debug, Clone, PartialEq)]
pub struct Inner {
    pub name: String,
    pub exit: Option<Exit>,
}

#[derive(Debug, Default)]
pub struct Stop {
    /// `None` if a rewrite dropped it.
    signal: Option<Signal>,
    round: u32,
    target: Target,
    may_relay: bool,
    records: BTreeMap<ProcessId, Record>,
    has_looked: bool,
    /// The workers that ran when the stop began.
    origins: Vec<Pid>,
    clean_up_seen: Option<Instant>,
    /// `su` suspends itself with a shell that is held, and would resume it with itself.
    held_wrappers: Vec<Pid>,
    /// Groups whose members have all had this round's signal.
    told_groups: Vec<Pid>,
    /// Workers that had this round's signal by another way than a walk.
    told_workers: Vec<Pid>,
    /// Processes that are already dying of another signal.
    pub exempt: Vec<Pid>,
    /// A launcher was told whose status says nothing of how its ranks ended.
    pub hides_failures: bool,
    /// Shells that got SIGTERM in place of SIGINT.
    pub substituted: Vec<Pid>,
    pub inner: BTreeMap<Pid, Inner>,
}

impl Stop {
    pub fn new(signal: Option<Signal>, is_from_outside: bool, target: Target) -> Self {
        let may_relay = is_from_outside && signal.is_some_and(Signal::asks_to_stop);
        Self { signal, target, may_relay, ..Self::default() }
    }

    /// For a Ctrl-C, which the terminal has already sent to this worker's whole group.
    pub fn after_interrupt(group: Pid, target: Target) -> Self {
        Self { told_groups: vec![group], ..Self::new(Some(Signal::INT), false, target) }
    }

    pub fn signal(&self) -> Option<Signal> {
        self.signal
    }

    /// Another stop signal goes to those that had the first, and still spares the clean-up.
    pub fn repeat(&mut self, signal: Signal) {
        (self.signal, self.may_relay) = (Some(signal), signal.asks_to_stop());
        self.round += 1;
        self.told_groups.clear();
        self.told_workers.clear();
    }

    pub fn is_holding(&self, pid: Pid) -> bool {
        let mut records = self.records.range((pid, 0)..=(pid, u64::MAX));
        records.any(|(_, record)| matches!(record.treatment, Treatment::Held { .. }))
            || self.held_wrappers.contains(&pid)
    }

    pub fn note_exit(&mut self, pid: Pid, exit: Exit) {
        if let Some(inner) = self.inner.get_mut(&pid) {
            inner.exit.get_or_insert(exit);
        }
    }

    pub fn step(
        &mut self,
        now: Instant,
        snapshot: &ProcessSnapshot,
        workers: &[Leader],
    ) -> Vec<Action> {
        let running: Vec<_> = workers.iter().filter(|worker| worker.is_running).collect();
        let mut actions = Vec::new();
        match snapshot {
            ProcessSnapshot::Table(table) => {
                let pids: Vec<_> = running.iter().map(|worker| worker.pid).collect();
                self.remember(now, table, &pids);
                if running.is_empty() || self.target == Target::Programs && self.signal.is_some() {
                    return walk::Walk::new(self, now, table, &pids).run();
                }
                for worker in running {
                    self.tell_worker(worker, self.target == Target::Group, &mut actions);
                }
            }
            ProcessSnapshot::GroupsOnly { shells, occupied } => {
                for worker in &running {
                    // A shell's commands can only be reached through its group.
                    let is_shell = self.target == Target::Programs && shells.contains(&worker.pid);
                    self.tell_worker(
                        worker,
                        is_shell || self.target == Target::Group,
                        &mut actions,
                    );
                }
                if running.is_empty() || self.target == Target::Programs && self.signal.is_some() {
                    let ended = workers.iter().filter(|worker| !worker.is_running);
                    for worker in ended.filter(|worker| occupied.contains(&worker.pid)) {
                        self.tell_leftover_group(worker.pid, &mut actions);
                    }
                }
            }
        }
        actions
    }

    /// What the workers leave behind has no use for a rewritten signal.
    fn signal_for_leftovers(&self) -> Signal {
        self.signal.filter(|signal| signal.asks_to_stop()).unwrap_or(Signal::TERM)
    }

    fn tell_worker(&mut self, worker: &Leader, with_group: bool, actions: &mut Vec<Action>) {
        let pid = worker.pid;
        let is_untold = !self.told_workers.contains(&pid) && !self.exempt.contains(&pid);
        let Some(signal) = self.signal.filter(|_| is_untold) else { return };
        self.told_workers.push(pid);
        self.told_groups.extend(with_group.then_some(pid));
        let recipient =
            if with_group { Recipient::WorkerAndGroup(pid) } else { Recipient::Process(pid) };
        actions.push(Action::Signal(recipient, signal));
        if worker.is_suspended {
            actions.push(Action::Signal(recipient, Signal::CONT));
        }
    }

    fn tell_leftover_group(&mut self, group: Pid, actions: &mut Vec<Action>) {
        if !self.told_groups.contains(&group) {
            self.told_groups.push(group);
            actions.push(Action::Signal(Recipient::Group(group), self.signal_for_leftovers()));
        }
    }

    /// Brings the records up to date with `table`.
    fn remember(&mut self, now: Instant, table: &ProcessTable, workers: &[Pid]) {
        for process in table.with_ended() {
            if let State::Ended(exit) = process.state {
                self.note_exit(process.pid, exit);
            }
        }
        self.records.retain(|id, _| table.find(*id).is_some());
        let is_new = std::mem::replace(&mut self.has_looked, true);
        if !is_new {
            self.origins = workers.to_vec();
        }
        for process in table.alive() {
            let parent = table.parent(process).and_then(|parent| {
                let record = self.records.get(&parent.id())?;
                let guardian = record.guardian.filter(|id| table.find(*id).is_some());
                Some((record.origin, guardian.or(record.is_in_charge().then(|| parent.id()))))
            });
            let is_worker = workers.contains(&process.pid);
            let record = self.records.entry(process.id()).or_insert_with(|| Record {
                origin: match parent {
                    Some((origin, _)) => origin,
                    None => (is_worker || is_new).then_some(process.group),
                },
                is_new,
                guardian: None,
                orphaned: None,
                treatment: Treatment::Untouched,
            });
            match parent {
                Some((_, guardian)) => record.guardian = guardian,
                None if is_worker => {}
                None => _ = record.orphaned.get_or_insert(now),
            }
            if record.is_new && record.guardian.is_some() && parent.is_some() {
                self.clean_up_seen = Some(now);
            }
        }
    }

    /// The processes that hold the stop up: those with nothing but threads or helpers below them.
    pub fn awaited<'a>(&self, table: &'a ProcessTable) -> Vec<&'a Process> {
        let is_active = |process: &&Process| {
            self.records.get(&process.id()).is_some_and(|record| {
                record.is_new || matches!(record.treatment, Treatment::Told(_) | Treatment::Spared)
            })
        };
        let active: Vec<_> = table.alive().filter(is_active).collect();
        if active.is_empty() { table.roots() } else { active }
    }
}

impl Record {
    fn is_in_charge(&self) -> bool {
        matches!(&self.treatment, Treatment::Told(told) if told.is_in_charge)
    }
}
