//! One node's signs of life in an attempt.

use serde::{Deserialize, Serialize};

/// The counters only grow, and only their changes matter. So a report that is late or skipped
/// loses nothing, and no two clocks are compared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Signs {
    /// Grows with output that counts as progress, and when a worker ends.
    pub output: u64,
    /// Grows with steps and heartbeats.
    pub advances: u64,
    /// Grows when a collective is entered or completed, and while a rank is at work.
    pub activity: u64,
    /// Grows each time that all workers with a heartbeat have touched their files.
    pub heartbeat_rounds: u64,
    /// Whether a running worker has touched its heartbeat file in this attempt.
    pub has_heartbeats: bool,
    /// The optimizer steps of the rank that has taken most.
    pub steps: u64,
    pub waits_in_collective: bool,
    /// An exception has ended a rank's script, and the rank has yet to exit.
    pub has_raised: bool,
    pub is_saving: bool,
    /// The workers can't be expected to work: suspended, in a debugger, or behind a slow reader.
    pub is_paused: bool,
}
