//! One pass over the descendants, which applies the rules of a stop.
//!
//! The pass starts at trainit's children and goes down. A process that it comes to is either
//! reached, and then signalled, held, spared or passed over, or it is put in a queue. The queues
//! are served at the end of the pass, in the order of `Turn`, as far as nothing is still ending.

mod shells;
mod signalling;
mod turns;

use std::time::{Duration, Instant};

use super::record::{Record, Treatment};
use super::{Action, Stop};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::table::{Kind, Process, ProcessId, ProcessTable};

/// Long enough for a script to start its next command.
const SETTLE_TIME: Duration = Duration::from_millis(250);

/// The queues of processes that don't get the signal at once.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Turn {
    /// A job with no handler may serve a save, so it waits for the rest of its worker.
    Helper,
    /// An orphan from before the stop waits for all the workers.
    Daemon,
    /// A later stage of a pipeline waits for its writer, and gets a turn only if the writer is
    /// waiting too.
    Reader,
    /// A FUSE daemon waits for everything, since the checkpoint may be on its way through it.
    Mount,
}

pub struct Walk<'a> {
    stop: &'a mut Stop,
    now: Instant,
    table: &'a ProcessTable,
    /// The workers that still run.
    workers: &'a [Pid],
    actions: Vec<Action>,
    queued: Vec<(Turn, &'a Process)>,
    /// The workers among whose processes one is ending, or finishing its work. `None` stands for
    /// the orphans from before the stop.
    busy_workers: Vec<Option<Pid>>,
    is_holding_a_shell: bool,
}

impl<'a> Walk<'a> {
    pub fn new(
        stop: &'a mut Stop,
        now: Instant,
        table: &'a ProcessTable,
        workers: &'a [Pid],
    ) -> Self {
        Self {
            stop,
            now,
            table,
            workers,
            actions: Vec::new(),
            queued: Vec::new(),
            busy_workers: Vec::new(),
            is_holding_a_shell: false,
        }
    }

    pub fn run(mut self) -> Vec<Action> {
        self.stop.held_wrappers.clear();
        for root in self.table.roots() {
            if self.is_worker(root) {
                self.reach(root);
            } else {
                self.consider_orphan(root);
            }
        }
        self.serve_queues();
        self.actions
    }

    /// The stop has come to this process.
    fn reach(&mut self, process: &'a Process) {
        match self.record(process).treatment.clone() {
            Treatment::Signalled(signalled) => self.revisit(process, signalled),
            Treatment::Held { commands, awaited } => self.keep_holding(process, commands, awaited),
            Treatment::Spared => self.wait_for(process),
            _ if self.is_passed_over(process) => self.pass_over(process),
            _ if process.is_shell() => self.reach_shell(process),
            _ if process.program.kind == Kind::Runner => {
                self.signal_with_commands(process, &self.table.children(process));
            }
            _ => self.signal_with_commands(process, &[]),
        }
    }

    fn record(&self, process: &Process) -> &Record {
        &self.stop.records[&process.id()]
    }

    fn set_treatment(&mut self, process: &Process, treatment: Treatment) {
        if let Some(record) = self.stop.records.get_mut(&process.id()) {
            record.treatment = treatment;
        }
    }

    /// Makes the queued processes wait for this one.
    fn wait_for(&mut self, process: &Process) {
        let worker = self.record(process).worker;
        if !self.busy_workers.contains(&worker) {
            self.busy_workers.push(worker);
        }
    }

    fn is_worker(&self, process: &Process) -> bool {
        self.workers.contains(&process.pid)
    }

    /// The signal that stands for the stop in this process.
    fn signal_for(&self, process: &Process) -> Signal {
        let is_leftover = self.workers.is_empty() || self.record(process).orphaned_at.is_some();
        let signal = match self.stop.signal {
            Some(signal) if !is_leftover || process.handles(signal) => signal,
            _ => self.stop.signal_for_leftovers(),
        };
        let would_go_on = if self.ends_with_term(process) {
            true
        } else if process.is_shell() {
            // Bash forgets a SIGINT that its command has handled, and goes on to the next.
            signal == Signal::INT && !process.handles(signal)
        } else {
            // A shell has its background commands ignore these two.
            matches!(signal, Signal::INT | Signal::QUIT)
                && process.ignored.contains(signal)
                && !self.is_worker(process)
        };
        if would_go_on { Signal::TERM } else { signal }
    }

    /// Whether this is a shell or an `xargs` that `Stop::ending_scripts` applies to.
    fn ends_with_term(&self, process: &Process) -> bool {
        let Some(signal) = self.stop.signal else { return false };
        if !self.stop.ends_scripts || signal.asks_to_stop() || signal == Signal::KILL {
            return false;
        }
        match process.program.kind {
            Kind::Shell => {
                // Bash ignores SIGQUIT whatever the script says.
                let has_empty_trap = process.ignored.contains(signal) && signal != Signal::QUIT;
                !process.handles(signal) && !has_empty_trap
            }
            Kind::Runner => true,
            _ => false,
        }
    }

    /// Whether the process runs code of its own at the stop: a handler, a trap or an EXIT trap.
    fn is_handler(&self, process: &Process) -> bool {
        if process.program.serves_files {
            return false;
        }
        let has_exit_trap = process.is_shell() && process.catches_everything();
        has_exit_trap || process.handles(self.signal_for(process))
    }

    /// Whether `top` or a process below it is a handler.
    fn subtree_has_handler(&self, top: &Process) -> bool {
        self.table.subtree(top).into_iter().any(|process| self.is_handler(process))
    }
}

fn contains(processes: &[&Process], process: &Process) -> bool {
    processes.iter().any(|other| other.pid == process.pid)
}

fn ids(processes: &[&Process]) -> Vec<ProcessId> {
    processes.iter().map(|process| process.id()).collect()
}
