//! Judging a job: whether it hangs, what ended an attempt, and whether another follows.
//!
//! A lone node has a `Judge` for its own workers. With the link, node 0 has one for all nodes.

mod blame;
mod budget;
mod milestone;
mod monitor;
mod policy;
mod signs;
mod stop_request;
mod timeline;
pub mod verdict;
mod watchdog;

use std::time::{Duration, Instant};

pub use blame::Account;
use budget::Effort;
pub use budget::{Budget, LONGEST_BACKOFF};
pub use milestone::{JobProgress, Milestone};
pub use monitor::Alert;
use monitor::Monitor;
pub use policy::{
    FRUITLESS_ATTEMPTS, HangLimit, HangPolicy, RecoveryPolicy, RestartLimit, RestartPolicy,
};
pub use signs::Signs;
pub use stop_request::{PAUSE_STATUS, StopOrigin, StopRequest};
use verdict::{Cause, Gains, Next, NoRestartReason, Notice, Verdict};

#[derive(Debug)]
pub struct Judge {
    restarts: Option<RestartPolicy>,
    pub budget: Budget,
    pub monitor: Monitor,
}

/// An attempt whose workers have all ended, on every node within reach.
pub struct Case<'a> {
    pub attempt: u32,
    /// The first thing that happened.
    pub notice: &'a Notice,
    /// The time until then.
    pub ran_for: Duration,
    /// In the order in which the nodes noticed something.
    pub accounts: &'a [Account<'a>],
}

impl Judge {
    pub fn new(now: Instant, policy: &RecoveryPolicy) -> Self {
        Self {
            restarts: policy.restarts.clone(),
            budget: Budget::default(),
            monitor: Monitor::new(now, policy),
        }
    }

    /// The one place where an attempt is judged.
    pub fn verdict(&mut self, case: &Case) -> Verdict {
        let cause = blame::find_cause(case.notice, case.accounts);
        let mut next = self.next(case, &cause);
        let mut requests = case.accounts.iter().filter_map(|account| account.request);
        if let Next::Restart { .. } = next
            && let Some(request) = requests.find(|request| request.ends_job())
        {
            next = Next::Stop(request);
        }
        Verdict { attempt: case.attempt, cause, ran_for: case.ran_for, next }
    }

    /// Whether a failure or a stopped node could still be followed by a restart.
    pub fn has_restart_left(&self) -> bool {
        self.restarts.as_ref().is_some_and(|policy| self.budget.has_restart_left(policy))
    }

    /// The workers' `TORCHELASTIC_MAX_RESTARTS`.
    pub fn max_restarts(&self, attempt: u32) -> u32 {
        self.restarts.as_ref().map_or(0, |policy| self.budget.max_restarts(attempt, policy))
    }

    fn next(&mut self, case: &Case, cause: &Cause) -> Next {
        let effort = self.effort(case, cause);
        match cause {
            Cause::Success | Cause::Error(_) => return Next::End(None),
            Cause::Stopped { request, .. } if request.ends_job() => return Next::Stop(*request),
            Cause::Stopped { request: StopRequest::MEMORY, .. } => {
                return self.budget.after_stop_for_memory(&effort);
            }
            _ => {}
        }
        let Some(policy) = &self.restarts else { return Next::End(None) };
        if cause.status().is_some_and(|status| policy.fatal_statuses.contains(&status)) {
            return Next::End(Some(NoRestartReason::FatalStatus));
        }
        if matches!(cause, Cause::Hang(_)) && blame::is_training_over(case.accounts) {
            return Next::End(Some(NoRestartReason::TrainingOver));
        }
        self.budget.after_failure(&effort, policy)
    }

    fn effort(&self, case: &Case, cause: &Cause) -> Effort {
        let mut gains = Gains::default();
        for report in case.accounts.iter().filter_map(|account| account.report) {
            gains.knows_checkpoints |= report.gains.knows_checkpoints;
            gains.has_new_checkpoint |= report.gains.has_new_checkpoint;
            gains.was_cut_short |= report.gains.was_cut_short;
            let last_step = |gains: &Gains| gains.steps.as_ref().map(|steps| *steps.end());
            if last_step(&report.gains) > last_step(&gains) {
                gains.steps.clone_from(&report.gains.steps);
            }
        }
        let timeline = &self.monitor.timeline;
        // A silent worker that crashes may have trained until that moment. One that waited did not.
        let has_waited = match cause {
            Cause::Hang(_) => true,
            Cause::Failure(worker) => worker.is_victim,
            _ => false,
        };
        let productive_for = if has_waited || timeline.is_training {
            timeline.time_of_last_progress()
        } else {
            case.ran_for
        };
        Effort { gains, ran_for: case.ran_for, productive_for }
    }
}
