//! What the supervisor shows of itself, to the link and to `--status`.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::judge::Signs;
use super::judge::verdict::{CauseKind, NodeReport};
use super::phases::Phase;
use super::worker::{Worker, WorkerSpec};
use crate::training::saves::CheckpointSurvey;

/// How far this node is with its attempt.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage<'a> {
    /// Nothing runs, and the next attempt may start.
    Ready(&'a CheckpointSurvey),
    Running {
        needs_restart_for_memory: bool,
    },
    Stopping(CauseKind),
    /// Its processes are gone, and it waits for the verdict.
    Ended(CauseKind, &'a NodeReport),
    /// Nothing runs, but it isn't ready for another attempt, and may never be.
    Busy,
}

/// A worker as `--status` shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerView {
    pub rank: Option<usize>,
    pub pid: Option<i32>,
    pub state: WorkerState,
    pub status: Option<u8>,
    pub steps: Option<u64>,
    /// The time since its last progress. Its start counts, until there is other.
    pub progress_age: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerState {
    Waiting,
    Running,
    Suspended,
    Exited,
}

impl WorkerView {
    pub(super) fn of(now: Instant, spec: &WorkerSpec, worker: Option<&Worker>) -> Self {
        let state = match worker {
            None => WorkerState::Waiting,
            Some(worker) if !worker.is_running() => WorkerState::Exited,
            Some(worker) if worker.is_suspended => WorkerState::Suspended,
            Some(_) => WorkerState::Running,
        };
        let last_progress = worker.map(|worker| worker.last_progress.unwrap_or(worker.started));
        Self {
            rank: spec.rank,
            pid: worker.map(|worker| worker.pid.as_raw()),
            state,
            status: worker.and_then(|worker| worker.end).map(|end| end.exit.status()),
            steps: worker.and_then(|worker| worker.steps),
            progress_age: last_progress.map(|time| now.saturating_duration_since(time)),
        }
    }

    /// What stays the same while the worker simply runs.
    pub fn outline(&self) -> (Option<i32>, WorkerState, Option<u8>) {
        (self.pid, self.state, self.status)
    }

    /// The same view, `time` later.
    pub fn aged(&self, time: Duration) -> Self {
        Self { progress_age: self.progress_age.map(|age| age.saturating_add(time)), ..self.clone() }
    }
}

impl Phase {
    pub fn stage(&self) -> Stage<'_> {
        match self {
            Self::Waiting(_, waiting) => waiting.survey().map_or(Stage::Busy, Stage::Ready),
            Self::Starting(_) => Stage::Running { needs_restart_for_memory: false },
            Self::Running(running) => {
                Stage::Running { needs_restart_for_memory: running.needs_restart_for_memory() }
            }
            Self::AwaitingVerdict(reported) => Stage::Ended(reported.notice.kind, &reported.report),
            _ => self.closing().map_or(Stage::Busy, |closing| Stage::Stopping(closing.notice.kind)),
        }
    }

    /// The phase in one word, for people.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Waiting(..) | Self::AwaitingVerdict(_) => "waiting",
            Self::Starting(_) => "starting",
            Self::Running(_) | Self::AwaitingLeftovers(_) => "running",
            Self::Holding(..)
            | Self::Diagnosing(..)
            | Self::Stopping(..)
            | Self::Collecting(_)
            | Self::Checking(..)
            | Self::StoppingDaemons(..) => "stopping",
            Self::Flushing(_) => "flushing",
            Self::Done(_) => "done",
        }
    }

    /// The number and the workers of the present attempt, or between two of the last.
    pub fn latest_attempt(&self) -> (u32, &[Worker]) {
        if let Some(attempt) = self.attempt() {
            return (attempt.number, &attempt.workers);
        }
        let past = match self {
            Self::AwaitingVerdict(reported) => Some(&reported.past),
            _ => self.past().and_then(|past| past.attempt.as_ref()),
        };
        past.map_or((0, &[]), |past| (past.number, &past.workers))
    }

    pub fn signs(&self) -> Option<Signs> {
        match self {
            Self::AwaitingVerdict(reported) => Some(reported.signs),
            _ => self.attempt().map(|attempt| attempt.progress.signs),
        }
    }
}
