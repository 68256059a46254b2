//! What the user has asked of the supervisor, and where it finds itself.

use std::time::{Duration, Instant};

use crate::base::node::Node;
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::Target;
use crate::process_tree::table::ProcessId;

#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub target: Target,
    /// `None` drops a signal.
    pub rewrites: Vec<(Signal, Option<Signal>)>,
    pub grace: Option<Duration>,
    pub leftovers: Option<Leftovers>,
    pub success_statuses: Vec<u8>,
    pub warn_reaped: bool,
    /// The signal that stands for SIGTERM after a launcher has relayed it.
    pub relayed_stop: Option<Signal>,
    /// The status can't be trusted to show a stop, so one never counts as success.
    pub stop_is_failure: bool,
    /// The last worker starts others on remote hosts, and may wait for ever for one that failed.
    pub watches_launcher: bool,
    /// The others start once the first listens on this TCP port.
    pub first_listens_on: Option<u16>,
    /// The workers come later, so their signals are dropped.
    pub is_preparation: bool,
    pub recovery: Recovery,
}

/// What the user has said about signals and stops.
#[derive(Debug, Clone, Default)]
pub struct StopPolicy {
    pub target: Target,
    /// `None` drops a signal.
    pub rewrites: Vec<(Signal, Option<Signal>)>,
    pub grace: Option<Duration>,
    pub leftovers: Option<Leftovers>,
    pub success_statuses: Vec<u8>,
    pub warn_reaped: bool,
    /// Signals that ask for a stop as SIGTERM does, such as torchrun's `--signals-to-handle`.
    pub stop_signals: Vec<Signal>,
    /// The platform's early warnings, which pause the job.
    pub pause_signals: Vec<Signal>,
    /// Whether a third SIGINT kills. tini and dumb-init only ever forward it.
    pub kills_at_third_interrupt: bool,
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

impl RestartPolicy {
    /// How many restarts the first attempt can count on.
    pub fn first_budget(&self) -> u32 {
        match self.limit {
            RestartLimit::Count(count) => count,
            RestartLimit::WhileAdvancing => 3,
        }
    }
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

impl HangLimit {
    pub const DEFAULT_FLOOR: Duration = Duration::from_secs(60);
}

#[derive(Debug, Clone, Default)]
pub struct Recovery {
    pub max_restarts: u32,
    pub restart_reset: Option<Duration>,
    pub fatal_statuses: Vec<u8>,
    pub hang_timeout: Option<Duration>,
    pub start_timeout: Duration,
    /// The time limit of the `--on-failure` command, if there is one.
    pub hook_timeout: Option<Duration>,
    /// Other nodes have a say in when to start, and in how an attempt ended.
    pub is_linked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Leftovers {
    Stop,
    Wait,
    Leave,
}

#[derive(Debug, Clone)]
pub struct Surroundings {
    pub is_pid_1: bool,
    pub node: Node,
    /// What ran before the first attempt, each with its group. These outlive a restart.
    pub daemons: Vec<(ProcessId, Pid)>,
    /// One moment on both clocks: the steady one, and the time since 1970.
    pub epoch: (Instant, Duration),
}

impl Policy {
    pub fn rewritten(&self, signal: Signal) -> Option<Signal> {
        self.rewrites.iter().rfind(|(from, _)| *from == signal).map_or(Some(signal), |(_, to)| *to)
    }

    pub fn is_success(&self, status: u8) -> bool {
        status == 0 || self.success_statuses.contains(&status)
    }
}

impl Recovery {
    pub fn may_restart(&self) -> bool {
        self.max_restarts > 0 || self.is_linked
    }
}

impl Surroundings {
    pub fn unix_time(&self, moment: Instant) -> Duration {
        self.epoch.1 + moment.saturating_duration_since(self.epoch.0)
    }
}
