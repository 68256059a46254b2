//! The processes that trainit itself starts.

use std::time::Instant;

use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::process_tree::stop::Leader;
use crate::training::evidence::WorkerOutput;

#[derive(Debug, Clone, Default)]
pub struct WorkerSpec {
    /// How messages speak of it.
    pub name: String,
    pub rank: Option<usize>,
    /// It serves the others, so the job is over when they end.
    pub is_helper: bool,
}

/// A worker that has started. It leads a process group of its own.
#[derive(Debug, Clone)]
pub struct Worker {
    pub pid: Pid,
    pub started: Instant,
    pub end: Option<End>,
    pub is_suspended: bool,
    pub last_progress: Option<Instant>,
    /// How many times this worker has shown progress.
    pub signs_of_progress: u32,
    pub heartbeat: Heartbeat,
    /// `None` until a step of its is seen.
    pub steps: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct End {
    pub exit: Exit,
    pub time: Instant,
    pub complaint: Complaint,
    /// It still ran when trainit began to stop the workers.
    pub is_late: bool,
}

/// What a failed worker's last words say about the other ranks.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Complaint {
    #[default]
    None,
    LostPeer,
    CollectiveTimeout,
}

/// Whether a worker has touched its heartbeat file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Heartbeat {
    Never,
    InEarlierRound,
    InThisRound,
}

impl Complaint {
    pub fn of(exit: Exit, output: &WorkerOutput) -> Self {
        if !Self::may_explain(exit) {
            Self::None
        } else if output.timed_out_in_collective() {
            Self::CollectiveTimeout
        } else if output.blames_a_peer() {
            Self::LostPeer
        } else {
            Self::None
        }
    }

    /// Whether a worker's last words can be why it ended so. PyTorch's watchdog ends a rank that
    /// waited in vain with SIGABRT.
    pub fn may_explain(exit: Exit) -> bool {
        matches!(exit, Exit::Code(_) | Exit::Killed(Signal::ABRT | Signal::TERM))
    }
}

impl Worker {
    pub fn new(pid: Pid, started: Instant) -> Self {
        Self {
            pid,
            started,
            end: None,
            is_suspended: false,
            last_progress: None,
            signs_of_progress: 0,
            heartbeat: Heartbeat::Never,
            steps: None,
        }
    }

    pub fn note_progress(&mut self, now: Instant) {
        self.last_progress = Some(now);
        self.signs_of_progress = self.signs_of_progress.saturating_add(1);
    }

    pub fn as_leader(&self) -> Leader {
        Leader { pid: self.pid, is_running: self.is_running(), is_suspended: self.is_suspended }
    }

    pub fn is_running(&self) -> bool {
        self.end.is_none()
    }
}
