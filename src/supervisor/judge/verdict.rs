//! How an attempt ended, and whether another follows.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stop_request::StopRequest;
use crate::base::error::{Error, OWN_FAILURE};
use crate::base::node::Node;
use crate::base::process::Exit;
use crate::training::evidence::{Exception, OutOfMemory};
use crate::training::suspect::{Hang, Limit, RankState};

/// The status after a hang, as `timeout` has it.
pub const HANG_STATUS: u8 = 124;

/// What is known of a cause at first, before the workers have ended and told the rest.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CauseKind {
    /// The work is done, and only helpers or leftovers remain.
    Finished,
    Failure,
    /// A worker failed, but only of a lost connection. The culprit may still be on its way out.
    LostPeer,
    /// A node's trainit vanished.
    NodeLost,
    Hang(Alarm),
    Stop(StopRequest),
}

/// The limit that a hung job ran into.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Alarm {
    pub limit: Limit,
    pub after: Duration,
}

/// Why an attempt is ending, and on which node that began.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: CauseKind,
    pub node: Node,
}

/// How one worker ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerEnd {
    pub name: String,
    pub rank: Option<usize>,
    pub node: Node,
    pub exit: Exit,
    /// When it ended, since 1970.
    pub time: Duration,
    pub ran_for: Duration,
    pub last_lines: Vec<String>,
    pub error_line: Option<String>,
    pub exception: Option<Exception>,
    /// It seems only to have lost a peer.
    pub is_victim: bool,
    /// A signal had killed one of its data loaders.
    pub has_lost_loader: bool,
    /// It ended after trainit had begun to stop the workers.
    pub was_late: bool,
    pub out_of_memory: Option<OutOfMemory>,
    /// What else is known about a failure.
    pub hint: Option<String>,
}

/// One node's account of an attempt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub failure: Option<WorkerEnd>,
    /// Why not everything started.
    pub error: Option<Error>,
    /// After a hang, where each worker stood.
    pub rank_states: Vec<RankState>,
    /// When this node began to end the attempt, since 1970.
    pub time: Duration,
    /// Whether a worker had exited 0 by then.
    pub has_finished_worker: bool,
    pub gains: Gains,
}

/// What an attempt achieved.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gains {
    /// The steps of the furthest rank. A killed rank may have taken a few since it last reported.
    pub steps: Option<RangeInclusive<u64>>,
    /// Whether `--checkpoints` matches a whole checkpoint, of this attempt or an earlier one.
    pub knows_checkpoints: bool,
    pub has_new_checkpoint: bool,
    /// Whether a stop signal killed a worker, which then can't have saved.
    pub was_cut_short: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Success,
    Failure(Box<WorkerEnd>),
    Hang(Box<Hang>),
    Stopped {
        node: Node,
        request: StopRequest,
    },
    /// Its trainit vanished. The status is that of a worker that noticed.
    Lost {
        node: Node,
        status: Option<u8>,
    },
    Error(Error),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub attempt: u32,
    pub cause: Cause,
    pub ran_for: Duration,
    pub next: Next,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Next {
    Restart {
        allowance: Allowance,
        after: Duration,
    },
    /// The job could go on, but a pause or a person ends it.
    Stop(StopRequest),
    End(Option<NoRestartReason>),
}

/// Why a restart is allowed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Allowance {
    /// `spent` counts this restart too.
    Counted { spent: u32, of: u32 },
    /// `fruitless` counts the last attempts in a row that got no further.
    WhileAdvancing { fruitless: u32 },
}

/// Why a job that was given restarts ends after a failure.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum NoRestartReason {
    Spent(u32),
    /// Several attempts in a row got no further, by this measure.
    NoProgress(Measure),
    FatalStatus,
    /// The training is over, and only Python's shutdown hung.
    TrainingOver,
    /// A node has been away for `--wait-peers`, or now runs another job.
    NodeGone,
    HookFailed,
    Unkillable,
}

/// How trainit tells whether an attempt got further.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Measure {
    Checkpoints,
    Steps,
    Time(Duration),
    /// After a stop for memory: whether the workers handled the signal.
    Saves,
}

impl Verdict {
    /// For a job that ends between two attempts, or before the first.
    pub fn without_attempt(attempt: u32, cause: Cause) -> Self {
        let next = match cause {
            Cause::Stopped { request, .. } if request.ends_job() => Next::Stop(request),
            _ => Next::End(None),
        };
        Self { attempt, cause, ran_for: Duration::ZERO, next }
    }

    pub fn restarts(&self) -> bool {
        matches!(self.next, Next::Restart { .. })
    }
}

impl Cause {
    /// `None` after a stop, where each node has its own workers' status.
    pub fn status(&self) -> Option<u8> {
        match self {
            Self::Success => Some(0),
            Self::Failure(failure) => Some(failure.exit.status()),
            Self::Hang(_) => Some(HANG_STATUS),
            Self::Stopped { .. } => None,
            Self::Lost { status, .. } => Some(status.unwrap_or(OWN_FAILURE)),
            Self::Error(error) => Some(error.status),
        }
    }
}

impl CauseKind {
    pub fn is_collective_timeout(self) -> bool {
        matches!(self, Self::Hang(Alarm { limit: Limit::Collective, .. }))
    }
}

impl WorkerEnd {
    /// The failure with the least of this is blamed. Victims often die within milliseconds of the
    /// culprit, and sometimes before it, so the order alone can't tell.
    pub fn innocence(&self) -> (bool, bool) {
        (self.is_victim, self.was_late)
    }
}
