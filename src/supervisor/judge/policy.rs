//! What the user has asked for about restarts and hangs.

use std::time::Duration;

/// With `--keep-alive`, so many attempts in a row that get no further end the job.
pub const FRUITLESS_ATTEMPTS: u32 = 3;

#[derive(Debug, Clone, Default)]
pub struct RecoveryPolicy {
    pub restarts: Option<RestartPolicy>,
    pub hangs: Option<HangPolicy>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RestartPolicy {
    pub limit: RestartLimit,
    /// An attempt that makes progress for this long refills the budget.
    pub reset_after: Option<Duration>,
    pub fatal_statuses: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RestartLimit {
    Count(u32),
    /// `--keep-alive`: for as long as the job gets further.
    WhileAdvancing,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct HangPolicy {
    pub limit: HangLimit,
    pub start_timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HangLimit {
    Fixed(Duration),
    Auto { floor: Duration },
}

impl RestartPolicy {
    /// How many restarts the first attempt can count on.
    pub fn first_budget(&self) -> u32 {
        match self.limit {
            RestartLimit::Count(count) => count,
            RestartLimit::WhileAdvancing => FRUITLESS_ATTEMPTS,
        }
    }
}

impl HangLimit {
    pub const DEFAULT_FLOOR: Duration = Duration::from_secs(60);

    /// No hang is declared after less than this.
    pub fn shortest(self) -> Duration {
        match self {
            Self::Fixed(limit) | Self::Auto { floor: limit } => limit,
        }
    }
}

impl RecoveryPolicy {
    /// How often a running job is looked at.
    pub fn check_interval(&self) -> Duration {
        const CHECKS_PER_LIMIT: u32 = 50;
        const SHORTEST: Duration = Duration::from_millis(10);
        const LONGEST: Duration = Duration::from_secs(1);
        match self.hangs {
            Some(hangs) => (hangs.limit.shortest() / CHECKS_PER_LIMIT).clamp(SHORTEST, LONGEST),
            None => LONGEST,
        }
    }
}
