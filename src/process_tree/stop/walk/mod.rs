//! One pass over the descendants, which applies the rules of a stop.

mod shells;
mod telling;
mod turns;

use std::time::{Duration, Instant};

use super::{Record, Stop, Treatment};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::stop::Action;
use crate::process_tree::table::{Kind, Process, ProcessId, ProcessTable};

/// Long enough for a script to start its next command.
const SETTLE_TIME: Duration = Duration::from_millis(250);

/// Who waits for whom, among those that don't get the signal at once.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Turn {
    /// With no handler, it may serve a save: it waits for the rest of its worker.
    Helper,
    Daemon,
    /// It waits for its writer, and gets a turn only if that waits for it too.
    Reader,
    /// The checkpoint may be on its way through this mount.
    Mount,
}

pub struct Walk<'a> {
    stop: &'a mut Stop,
    now: Instant,
    table: &'a ProcessTable,
    workers: &'a [Pid],
    actions: Vec<Action>,
    waiting: Vec<(Turn, &'a Process)>,
    /// The origins in which something is ending, or finishing its work.
    busy: Vec<Option<Pid>>,
    is_holding: bool,
}

impl<'a> Walk<'a> {
    pub fn new(
        stop: &'a mut Stop,
        now: Instant,
        table: &'a ProcessTable,
        workers: &'a [Pid],
    ) -> Self {
        let (actions, waiting, busy) = Default::default();
        Self { stop, now, table, workers, actions, waiting, busy, is_holding: false }
    }

    pub fn run(mut self) -> Vec<Action> {
        self.stop.held_wrappers.clear();
        for root in self.table.roots() {
            if self.workers.contains(&root.pid) {
                self.reach(root);
            } else {
                self.consider_orphan(root);
            }
        }
        self.release(Turn::Helper, |_, _| true);
        if !self.is_holding && self.busy.iter().all(Option::is_none) {
            for daemon in self.take_waiting(Turn::Daemon, |_| true) {
                self.consider_job(daemon);
            }
            self.release(Turn::Helper, |_, _| true);
        }
        self.release(Turn::Reader, |walk, _| walk.busy.is_empty());
        self.release(Turn::Mount, |walk, _| walk.busy.is_empty() && !walk.is_holding);
        self.actions
    }

    fn record(&self, process: &Process) -> &Record {
        &self.stop.records[&process.id()]
    }

    fn treat(&mut self, process: &Process, treatment: Treatment) {
        if let Some(record) = self.stop.records.get_mut(&process.id()) {
            record.treatment = treatment;
        }
    }

    fn wait_for(&mut self, process: &Process) {
        let origin = self.record(process).origin;
        if !self.busy.contains(&origin) {
            self.busy.push(origin);
        }
    }

    fn is_reached(&self, process: &Process) -> bool {
        let treatment = &self.record(process).treatment;
        matches!(treatment, Treatment::Told(_) | Treatment::Held { .. } | Treatment::Spared)
    }

    /// The signal that stands for the stop in this process.
    fn signal_for(&self, process: &Process) -> Signal {
        let is_leftover = self.workers.is_empty() || self.record(process).orphaned.is_some();
        let signal = match self.stop.signal {
            Some(signal) if !is_leftover || process.handles(signal) => signal,
            _ => self.stop.signal_for_leftovers(),
        };
        let is_deaf = if process.is_shell() {
            // Bash forgets a SIGINT that its command has handled, and goes on to the next.
            signal == Signal::INT && !process.handles(signal)
        } else {
            // A shell has its background commands ignore these two.
            [Signal::INT, Signal::QUIT].contains(&signal)
                && process.ignored.contains(signal)
                && !self.workers.contains(&process.pid)
        };
        if is_deaf { Signal::TERM } else { signal }
    }

    fn is_handler(&self, process: &Process) -> bool {
        let has_exit_trap = process.is_shell() && process.catches_everything();
        !process.program.serves_files
            && (has_exit_trap || process.handles(self.signal_for(process)))
    }

    fn has_handler_below(&self, top: &Process) -> bool {
        self.table.subtree(top).into_iter().any(|process| self.is_handler(process))
    }

    /// The stop has come to this process.
    fn reach(&mut self, process: &'a Process) {
        match self.record(process).treatment.clone() {
            Treatment::Told(told) => self.revisit(process, told),
            Treatment::Held { commands, awaited } => self.keep_holding(process, commands, awaited),
            Treatment::Spared => self.wait_for(process),
            _ if self.is_passed_over(process) => self.pass_over(process),
            _ if process.is_shell() => self.reach_shell(process),
            _ if process.program.kind == Kind::Runner => {
                self.tell(process, &self.table.children(process));
            }
            _ => self.tell(process, &[]),
        }
    }
}

fn contains(processes: &[&Process], process: &Process) -> bool {
    processes.iter().any(|other| other.pid == process.pid)
}

fn ids(processes: &[&Process]) -> Vec<ProcessId> {
    processes.iter().map(|process| process.id()).collect()
}
