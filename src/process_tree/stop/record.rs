//! What a stop remembers of each process from one step to the next.

use std::time::{Duration, Instant};

use crate::base::process::Pid;
use crate::process_tree::table::ProcessId;

#[derive(Debug, Clone)]
pub struct Record {
    /// The worker that the process descends from. `None` for an orphan from before the stop, and
    /// for all below one.
    pub worker: Option<Pid>,
    /// The process started after the stop began.
    pub is_new: bool,
    /// Only shells and wrappers stand between the process and its worker, so it may be the trainer.
    pub is_behind_wrappers_only: bool,
    /// The process is an orphan of a worker that died before the stop, while others lived on.
    pub is_left_by_dead_worker: bool,
    /// The outermost process above this one that is in charge of it.
    pub guardian: Option<ProcessId>,
    /// When the process was first seen without a parent.
    pub orphaned_at: Option<Instant>,
    pub treatment: Treatment,
}

/// What the stop has done with a process so far.
#[derive(Debug, Clone, PartialEq)]
pub enum Treatment {
    Untouched,
    /// Another process still writes to this one's stdin.
    AwaitingWriter,
    /// The writer has ended, and the process has until then to write out what it read.
    DrainingUntil(Instant),
    /// A copying tool that is left to finish.
    Spared,
    /// A shell that SIGSTOP holds until its `commands` and the `awaited` handlers have ended.
    Held {
        commands: Vec<ProcessId>,
        awaited: Vec<ProcessId>,
    },
    Signalled(Signalled),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Signalled {
    /// Which of the stop's signals the process had last.
    pub round: u32,
    /// The process handles the signal, so nothing below it is signalled while it lives.
    pub is_in_charge: bool,
    pub was_shell: bool,
    /// For a shell, the commands that get the signal too.
    pub commands: Vec<ProcessId>,
    pub reminder: Option<Reminder>,
}

/// A launcher misses the signal while it has no ranks yet, so it gets it again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reminder {
    pub due: Instant,
    /// The time between the last signal and `due`.
    pub pause: Duration,
}

impl Reminder {
    pub fn after(now: Instant, pause: Duration) -> Self {
        Self { due: now + pause, pause }
    }
}

impl Record {
    pub fn signalled(&self) -> Option<&Signalled> {
        match &self.treatment {
            Treatment::Signalled(signalled) => Some(signalled),
            _ => None,
        }
    }

    pub fn is_in_charge(&self) -> bool {
        self.signalled().is_some_and(|signalled| signalled.is_in_charge)
    }

    pub fn is_held(&self) -> bool {
        matches!(self.treatment, Treatment::Held { .. })
    }

    /// Whether the process has had its turn: it was signalled, held or spared.
    pub fn is_reached(&self) -> bool {
        matches!(
            self.treatment,
            Treatment::Signalled(_) | Treatment::Held { .. } | Treatment::Spared
        )
    }
}
