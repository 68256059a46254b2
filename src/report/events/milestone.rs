//! What the job has just done.

use std::time::Duration;

use crate::base::signal::Signal;
use crate::supervisor::verdict::Verdict;

#[derive(Debug, Clone, PartialEq)]
pub enum Milestone {
    Start { attempt: u32 },
    FirstStep,
    Save { took: Duration, path: Option<String> },
    Stall { still_for: Duration, limit: Duration },
    StallOver,
    Straggler { rank: usize, seconds: f64 },
    Memory { used: u64, limit: u64 },
    Stopping { still_for: Duration },
    StopRequested { signal: Signal, is_pause: bool },
    Ended(Verdict),
}
