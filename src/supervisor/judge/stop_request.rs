//! A request that the job save and stop, from a signal, a person or a clock.

use serde::{Deserialize, Serialize};

use crate::base::signal::Signal;

/// `EX_TEMPFAIL`: the job is not finished, and wants to be run again.
pub const PAUSE_STATUS: u8 = 75;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StopRequest {
    /// What the workers get, before any rewrite.
    pub signal: Signal,
    pub origin: StopOrigin,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum StopOrigin {
    /// The platform ends this node, and may replace it.
    Platform,
    /// A person pressed Ctrl-C or the quit key, or closed the terminal.
    Terminal,
    /// A `--stop-signal`.
    EarlyWarning,
    /// `--stop-before` or `--time-limit`.
    TimeLimit,
    /// `--restart-at-memory`.
    Memory,
}

impl StopRequest {
    pub const TIME_LIMIT: Self = Self { signal: Signal::TERM, origin: StopOrigin::TimeLimit };
    pub const MEMORY: Self = Self { signal: Signal::TERM, origin: StopOrigin::Memory };

    pub fn from_platform(signal: Signal) -> Self {
        Self { signal, origin: StopOrigin::Platform }
    }

    pub fn from_terminal(signal: Signal) -> Self {
        Self { signal, origin: StopOrigin::Terminal }
    }

    /// A third Ctrl-C turns a request's signal into SIGKILL, but the job was stopped by the first.
    pub fn as_first_made(self) -> Self {
        if self.signal == Signal::KILL { Self { signal: Signal::INT, ..self } } else { self }
    }

    /// Whether every node exits with `PAUSE_STATUS`.
    pub fn is_pause(self) -> bool {
        matches!(self.origin, StopOrigin::EarlyWarning | StopOrigin::TimeLimit)
    }

    /// Whether nothing restarts afterwards, on any node.
    pub fn ends_job(self) -> bool {
        self.is_pause() || self.origin == StopOrigin::Terminal
    }

    /// Whether trainit chose the moment, so that it can wait for a save under way.
    pub fn is_own(self) -> bool {
        matches!(self.origin, StopOrigin::TimeLimit | StopOrigin::Memory)
    }
}
