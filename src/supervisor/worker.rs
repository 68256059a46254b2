//! The processes that trainit itself starts.

use std::time::Instant;

use crate::base::process::{Exit, Pid};
use crate::process_tree::stop::Leader;

#[derive(Debug, Clone, Default)]
pub struct WorkerSpec {
    /// How messages speak of it.
    pub name: String,
    pub rank: Option<usize>,
    /// It serves the others, so the job is over when they end.
    pub is_helper: bool,
}

/// One that has started. It leads a process group of its own.
#[derive(Debug, Clone)]
pub struct Worker {
    pub pid: Pid,
    pub started: Instant,
    pub end: Option<(Exit, Instant)>,
    pub is_suspended: bool,
    pub last_progress: Option<Instant>,
    pub signs_of_progress: u32,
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
