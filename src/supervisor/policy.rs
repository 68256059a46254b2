//! What the user has asked of the supervisor, and where it finds itself. Neither ever changes.

use std::time::{Duration, Instant};

use super::judge::{RecoveryPolicy, StopOrigin, StopRequest};
use crate::base::node::Node;
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::Target;
use crate::process_tree::table::{Channel, ProcessId};

/// How long a save may hold off a hang or a stop, where `--grace` doesn't say.
pub const SAVE_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub stops: StopPolicy,
    pub recovery: RecoveryPolicy,
    pub saves: SavePolicy,
    /// The time limit of the `--on-failure` command, if there is one.
    pub hook_timeout: Option<Duration>,
    /// Other nodes have a say in when to start, and in how an attempt ended.
    pub is_linked: bool,
    /// trainit looks at the running workers regularly: their steps, saves and memory.
    pub checks_training: bool,
    /// Without those looks, it still looks for a save before it stops the siblings of a failure.
    pub spares_siblings_save: bool,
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

#[derive(Debug, Clone, Default)]
pub struct SavePolicy {
    pub pause: Option<TimedPause>,
    /// With one, torn checkpoints are set aside before each attempt.
    pub checkpoint_marker: Option<String>,
    /// The share of the memory limit, in percent, at which the job is restarted.
    pub restart_at_memory: Option<u8>,
}

/// The stop before a time limit.
#[derive(Debug, Clone, Copy)]
pub struct TimedPause {
    pub due: Instant,
    /// The time from then to the limit.
    pub lead: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Leftovers {
    Stop,
    Wait,
    Leave,
}

#[derive(Debug, Clone, Default)]
pub struct Surroundings {
    pub is_pid_1: bool,
    pub node: Node,
    /// What ran before the first attempt, each with its process group.
    pub daemons: Vec<(ProcessId, Pid)>,
    /// The pipes behind trainit's own stdout and stderr.
    pub own_outputs: Vec<Channel>,
}

impl Policy {
    pub fn rewritten(&self, signal: Signal) -> Option<Signal> {
        match self.stops.rewrites.iter().rfind(|(from, _)| *from == signal) {
            Some((_, to)) => *to,
            None => Some(signal),
        }
    }

    pub fn is_success(&self, status: u8) -> bool {
        status == 0 || self.stops.success_statuses.contains(&status)
    }

    /// Whether a second attempt is possible. With the link, node 0 decides that.
    pub fn may_restart(&self) -> bool {
        self.is_linked || self.recovery.restarts.is_some() || self.saves.restart_at_memory.is_some()
    }

    /// How long a save under way may hold off a hang, or a stop for a failure.
    pub fn save_patience(&self) -> Duration {
        self.stops.grace.unwrap_or(SAVE_PATIENCE)
    }

    /// How long a save under way may hold off this request. A pause needs time for its own save.
    pub fn save_patience_before(&self, request: StopRequest) -> Duration {
        match (request.origin, self.saves.pause) {
            (StopOrigin::TimeLimit, Some(pause)) if !pause.lead.is_zero() => {
                self.save_patience().min(pause.lead / 2)
            }
            _ if request.is_own() => self.save_patience(),
            _ => Duration::ZERO,
        }
    }
}
