//! How an attempt ended, and whether another follows. One node decides as many do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::policy::Recovery;
use crate::base::error::{Error, OWN_FAILURE};
use crate::base::node::Node;
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::training::evidence::{Exception, OutOfMemory};
use crate::training::suspect::{Hang, RankState};

/// As `timeout` has it.
pub const HANG_STATUS: u8 = 124;
/// An attempt that ends sooner has hardly trained.
const YOUNG: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

/// Why the workers are stopped.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CauseKind {
    Failure,
    Hang,
    /// The platform asked, on this node or another.
    Signal(Signal),
    /// The work is done, and only helpers or leftovers remain.
    Finished,
}

/// How one worker ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerEnd {
    pub name: String,
    pub rank: Option<usize>,
    pub node: Node,
    pub exit: Exit,
    /// Since 1970.
    pub time: Duration,
    pub ran_for: Duration,
    pub last_lines: Vec<String>,
    pub error_line: Option<String>,
    pub exception: Option<Exception>,
    /// It seems only to have lost a peer.
    pub is_victim: bool,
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Success,
    Failure(Box<WorkerEnd>),
    Hang(Box<Hang>),
    Stopped {
        node: Node,
        signal: Signal,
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
    /// `spent` counts this restart too.
    Restart {
        spent: u32,
        of: u32,
        after: Duration,
    },
    End(Option<NoRestartReason>),
}

/// Why a job that was given restarts ends after a failure.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum NoRestartReason {
    Spent(u32),
    FatalStatus,
    HookFailed,
    Unkillable,
}

impl Cause {
    /// `reports` are in the order in which their nodes noticed something.
    pub fn of_failure<'a>(reports: impl Iterator<Item = &'a NodeReport> + Clone) -> Option<Self> {
        let error = reports.clone().find_map(|report| report.error.clone());
        let failures = reports.filter_map(|report| report.failure.as_ref());
        // Victims often die within milliseconds of the culprit, and sometimes before it.
        let culprit = failures.min_by_key(|failure| failure.is_victim);
        error.map(Self::Error).or_else(|| Some(Self::Failure(Box::new(culprit?.clone()))))
    }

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

/// The restarts that a job has left.
#[derive(Debug, Clone, Default)]
pub struct Budget {
    pub spent: u32,
    /// How many attempts in a row have died young.
    streak: u32,
}

impl Budget {
    pub fn next(&mut self, cause: &Cause, ran_for: Duration, recovery: &Recovery) -> Next {
        if matches!(cause, Cause::Success | Cause::Error(_)) || recovery.max_restarts == 0 {
            return Next::End(None);
        }
        if cause.status().is_some_and(|status| recovery.fatal_statuses.contains(&status)) {
            return Next::End(Some(NoRestartReason::FatalStatus));
        }
        let is_refilled = recovery.restart_reset.is_some_and(|long_enough| ran_for >= long_enough);
        if is_refilled {
            self.spent = 0;
        }
        if self.spent >= recovery.max_restarts {
            return Next::End(Some(NoRestartReason::Spent(recovery.max_restarts)));
        }
        self.spent += 1;
        self.streak = if is_refilled || ran_for >= YOUNG { 0 } else { self.streak + 1 };
        let after = self.streak.checked_sub(2).map_or(Duration::ZERO, |doublings| {
            LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << doublings.min(16)))
        });
        Next::Restart { spent: self.spent, of: recovery.max_restarts, after }
    }
}
