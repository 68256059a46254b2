//! What the supervisor tells of itself: how far it is, and at last how the job ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attempt::StopSummary;
use super::verdict::{Cause, CauseKind, Next, NoRestartReason, NodeReport, Verdict, WorkerEnd};
use super::watchdog::Liveness;
use super::{Awaited, Phase, Supervisor};
use crate::base::error::Error;
use crate::base::signal::Signal;

#[derive(Debug, Default, Clone)]
pub struct Outcome {
    /// trainit's own exit status.
    pub status: u8,
    /// On the last attempt. `None` if a stop came before the first.
    pub verdict: Option<Verdict>,
    pub has_started: bool,
    pub restarts: u32,
    /// The signal from outside that asked for a stop, whether or not that was the first cause.
    pub stop_signal: Option<Signal>,
    pub was_relayed: bool,
    pub no_restart_reason: Option<NoRestartReason>,
    pub has_several_workers: bool,
    pub is_linked: bool,
    pub stop_summary: StopSummary,
}

/// How far this node is with its attempt.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage<'a> {
    /// Nothing runs, and the next attempt may start.
    Ready,
    Running {
        liveness: Liveness,
        has_reported_progress: bool,
    },
    Stopping(CauseKind),
    /// Its processes are gone, and it waits for the verdict.
    Ended(CauseKind, &'a NodeReport, Liveness),
    /// It has the verdict, but isn't ready for another attempt, and may never be.
    Concluding,
}

/// A worker as the status file shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerView {
    pub rank: Option<usize>,
    pub pid: Option<i32>,
    pub state: WorkerState,
    pub status: Option<u8>,
    /// In seconds since 1970. Its start counts, until there is other.
    pub last_progress: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerState {
    Waiting,
    Running,
    Suspended,
    Exited,
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        let (status, cause) = (error.status, Cause::Error(error));
        let verdict = Verdict { attempt: 0, cause, ran_for: Duration::ZERO, next: Next::End(None) };
        Self { status, verdict: Some(verdict), ..Self::default() }
    }
}

impl Outcome {
    pub fn stopped_before_start(signal: Signal) -> Self {
        Self { status: signal.exit_status(), stop_signal: Some(signal), ..Self::default() }
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.verdict.as_ref().map(|verdict| &verdict.cause)
    }

    /// The worker whose status counts: the first that failed anywhere, or else this node's first.
    pub fn subject(&self) -> Option<&WorkerEnd> {
        match self.cause() {
            Some(Cause::Failure(worker)) => Some(worker),
            _ => self.stop_summary.worker.as_ref(),
        }
    }

    /// Whether a stop signal was the first cause.
    pub fn is_stop(&self) -> bool {
        matches!(self.cause(), None | Some(Cause::Stopped { .. })) && self.stop_signal.is_some()
    }
}

impl Supervisor {
    pub fn outcome(&self) -> Outcome {
        let attempt = &self.attempt;
        let verdict = attempt.verdict.clone();
        let stop_signal = self.latch.map(|latch| latch.signal).or(attempt.stop_signal);
        let stop_summary = &attempt.stop_summary;
        let own_status = stop_summary.worker.as_ref().filter(|_| stop_summary.has_failed);
        let is_hidden =
            self.policy.stop_is_failure || stop_summary.hides_failures || !attempt.has_begun();
        let status_of_stop = stop_signal.filter(|_| is_hidden).map(Signal::exit_status);
        let status = (verdict.as_ref().and_then(|verdict| verdict.cause.status()))
            .or(own_status.map(|worker| worker.exit.status()))
            .or(status_of_stop.filter(|status| !self.policy.is_success(*status)));
        let no_restart_reason = match verdict.as_ref().map(|verdict| verdict.next) {
            Some(Next::End(no_restart_reason)) => no_restart_reason,
            _ => self.no_restart_reason,
        };
        Outcome {
            status: status.unwrap_or(0),
            verdict,
            has_started: !attempt.workers.is_empty() || attempt.number > 0,
            restarts: attempt.number,
            stop_signal,
            was_relayed: self.latch.is_some_and(|latch| latch.was_relayed),
            no_restart_reason,
            is_linked: self.policy.recovery.is_linked,
            has_several_workers: self.specs.len() > 1,
            stop_summary: stop_summary.clone(),
        }
    }

    pub fn stage(&self) -> Stage<'_> {
        let attempt = &self.attempt;
        let liveness = attempt.watch.as_ref().map_or(Liveness::Alive, |watch| watch.liveness);
        let has_reported_progress =
            attempt.watch.as_ref().is_some_and(|watch| watch.has_reported_progress());
        match (&self.phase, attempt.cause, &attempt.report) {
            (Phase::Waiting(Awaited::Time(_) | Awaited::Start), ..) => Stage::Ready,
            (Phase::Waiting(Awaited::Verdict), Some(cause), Some(report)) => {
                Stage::Ended(cause, report, liveness)
            }
            (_, _, Some(_)) => Stage::Concluding,
            (_, Some(cause), None) => Stage::Stopping(cause),
            (_, None, None) => Stage::Running { liveness, has_reported_progress },
        }
    }

    /// The phase in one word, for people.
    pub fn phase_name(&self) -> &'static str {
        match self.phase {
            Phase::Waiting(_) => "waiting",
            Phase::Starting { .. } => "starting",
            Phase::Running { .. } => "running",
            Phase::Examining(_) | Phase::Stopping(_) | Phase::Collecting | Phase::Checking(_) => {
                "stopping"
            }
            Phase::Flushing => "flushing",
            Phase::Done => "done",
        }
    }

    /// The platform's signal to this very node.
    pub fn stop_request(&self) -> Option<Signal> {
        self.latch.map(|latch| latch.signal)
    }

    /// Whether the workers may be writing their last checkpoint.
    pub fn is_saving(&self) -> bool {
        self.latch.is_some()
            || self.attempt.stop_signal.is_some()
            || matches!(self.phase, Phase::Stopping(_))
    }

    pub fn is_output_blocked(&self) -> bool {
        self.pause.is_output_blocked
    }

    pub fn rank_of(&self, worker: usize) -> Option<usize> {
        self.specs[worker].rank
    }

    pub fn attempt_number(&self) -> u32 {
        self.attempt.number
    }

    pub fn workers(&self) -> impl Iterator<Item = WorkerView> {
        self.specs.iter().enumerate().map(|(place, spec)| {
            let worker = self.attempt.workers.get(place);
            let status = worker.and_then(|worker| worker.end).map(|(exit, _)| exit.status());
            let state = match worker {
                None => WorkerState::Waiting,
                Some(_) if status.is_some() => WorkerState::Exited,
                Some(worker) if worker.is_suspended => WorkerState::Suspended,
                Some(_) => WorkerState::Running,
            };
            let last_progress = worker.map(|worker| worker.last_progress.unwrap_or(worker.started));
            WorkerView {
                rank: spec.rank,
                pid: worker.map(|worker| worker.pid.as_raw()),
                state,
                status,
                last_progress: last_progress
                    .map(|time| self.surroundings.unix_time(time).as_millis() as f64 / 1e3),
            }
        })
    }
}
