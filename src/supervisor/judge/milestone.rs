//! What the job has just done, and how far it is, for the events, the metrics and `--status`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::verdict::Verdict;
use crate::base::signal::Signal;
use crate::training::straggler::Straggler;

#[derive(Debug, Clone, PartialEq)]
pub enum Milestone {
    Start {
        attempt: u32,
    },
    /// It is seen only at the next check.
    FirstStep {
        ago: Duration,
    },
    /// A save has been whole for `ago`.
    Save {
        ago: Duration,
        took: Duration,
        path: Option<String>,
    },
    /// The job is halfway to its limit for a hang.
    Stall {
        still_for: Duration,
        limit: Duration,
    },
    StallOver,
    Straggler {
        rank: usize,
        seconds: f64,
    },
    Memory {
        used: u64,
        limit: u64,
    },
    /// The attempt begins to end. `still_for` is the time that it has already spent waiting.
    Stopping {
        still_for: Duration,
    },
    /// The first request to stop that this node gets.
    StopRequested {
        signal: Signal,
        is_pause: bool,
    },
    Ended(Verdict),
}

/// The running attempt as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobProgress {
    /// `None` until a step is seen.
    pub steps: Option<u64>,
    /// The time since the last step, or since any progress where there are no steps.
    pub still_for: Duration,
    pub straggler: Option<Straggler>,
}
