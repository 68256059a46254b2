//! How the job ended, and trainit's own exit status.

use super::attempt::{Past, StopSummary};
use super::context::Context;
use super::judge::verdict::{Cause, Next, NoRestartReason, Verdict, WorkerEnd};
use super::judge::{PAUSE_STATUS, StopRequest};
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
    /// What asked for a stop, on this node or another, whether or not that was the first cause.
    pub stop_request: Option<StopRequest>,
    /// The job is not finished, and can be run again from its checkpoint.
    pub is_paused: bool,
    pub was_relayed: bool,
    pub no_restart_reason: Option<NoRestartReason>,
    pub has_several_workers: bool,
    pub is_linked: bool,
    pub stop_summary: StopSummary,
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Verdict::without_attempt(0, Cause::Error(error)).into()
    }
}

/// For a job that ended before this node had a supervisor.
impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        let outcome = match verdict.cause {
            Cause::Stopped { request, .. } => Self::stopped_before_start_by(request),
            ref cause => Self { status: cause.status().unwrap_or_default(), ..Self::default() },
        };
        Self { verdict: Some(verdict), ..outcome }
    }
}

impl Outcome {
    pub fn stopped_before_start(signal: Signal) -> Self {
        Self::stopped_before_start_by(StopRequest::from_platform(signal))
    }

    fn stopped_before_start_by(request: StopRequest) -> Self {
        let is_paused = request.is_pause();
        let status = if is_paused { PAUSE_STATUS } else { request.signal.exit_status() };
        Self { status, stop_request: Some(request), is_paused, ..Self::default() }
    }

    pub(super) fn of(cx: &Context, past: &Past) -> Self {
        let attempt = past.attempt.as_ref();
        let next = past.verdict.as_ref().map(|verdict| verdict.next);
        let job_request = match (next, past.verdict.as_ref().map(|verdict| &verdict.cause)) {
            (Some(Next::Stop(request)), _) | (_, Some(&Cause::Stopped { request, .. })) => {
                Some(request)
            }
            _ => attempt.and_then(|attempt| attempt.stop_request),
        };
        // A job that finished or failed for good is not paused by a request that came too late.
        let could_go_on = !matches!(next, Some(Next::End(_)));
        let own_request = cx.request.filter(|request| could_go_on || !request.is_own());
        let stop_request = own_request.or(job_request);
        let mut outcome = Self {
            status: 0,
            verdict: past.verdict.clone(),
            has_started: attempt.is_some_and(|it| !it.workers.is_empty() || it.number > 0),
            restarts: attempt.map_or(0, |attempt| attempt.number),
            stop_request,
            is_paused: could_go_on && stop_request.is_some_and(StopRequest::is_pause),
            was_relayed: cx.was_relayed,
            no_restart_reason: match next {
                Some(Next::End(reason)) => reason,
                Some(Next::Stop(_)) => None,
                Some(Next::Restart { .. }) | None => cx.unfit,
            },
            is_linked: cx.policy.is_linked,
            has_several_workers: cx.specs.len() > 1,
            stop_summary: attempt.map(|attempt| attempt.summary.clone()).unwrap_or_default(),
        };
        outcome.status = outcome.exit_status(cx);
        outcome
    }

    fn exit_status(&self, cx: &Context) -> u8 {
        if self.is_paused {
            return PAUSE_STATUS;
        }
        if let Some(status) = self.cause().and_then(Cause::status) {
            return status;
        }
        let summary = &self.stop_summary;
        if let Some(worker) = &summary.worker
            && summary.has_failed
        {
            return worker.exit.status();
        }
        // The workers have exited 0 after a stop, or never started.
        let must_show_stop =
            cx.policy.stop_is_failure || summary.hides_failures || summary.worker.is_none();
        match self.stop_signal().map(Signal::exit_status) {
            Some(status) if must_show_stop && !cx.policy.is_success(status) => status,
            _ => 0,
        }
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.verdict.as_ref().map(|verdict| &verdict.cause)
    }

    pub fn stop_signal(&self) -> Option<Signal> {
        self.stop_request.map(|request| request.signal)
    }

    /// The worker whose status counts: the first that failed anywhere, or else this node's first.
    pub fn subject(&self) -> Option<&WorkerEnd> {
        match self.cause() {
            Some(Cause::Failure(worker)) => Some(worker),
            _ => self.stop_summary.worker.as_ref(),
        }
    }

    /// Whether a request to stop was the first cause.
    pub fn is_stop(&self) -> bool {
        matches!(self.cause(), None | Some(Cause::Stopped { .. })) && self.stop_request.is_some()
    }
}
