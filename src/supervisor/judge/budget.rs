//! The restarts that a job has left.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::policy::{FRUITLESS_ATTEMPTS, RestartLimit, RestartPolicy};
use super::verdict::{Allowance, Gains, Measure, Next, NoRestartReason};

/// An attempt that ends sooner has hardly trained.
const YOUNG: Duration = Duration::from_secs(5);
/// Without steps or checkpoints to go by, an attempt that makes progress for this long got further.
const LONG_RUN: Duration = Duration::from_secs(10 * 60);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

/// Every node has a copy, from which a new node 0 goes on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// The restarts of `--max-restarts` that are used up.
    spent: u32,
    /// How many attempts in a row have got no further.
    fruitless: u32,
    /// How many attempts in a row have died young.
    died_young: u32,
    /// The steps at which the last few attempts ended.
    last_steps: Vec<RangeInclusive<u64>>,
}

/// An attempt that did not succeed, as the budget weighs it.
#[derive(Debug, Clone, Default)]
pub struct Effort {
    pub gains: Gains,
    pub ran_for: Duration,
    /// The time from its start to its last progress.
    pub productive_for: Duration,
}

impl Budget {
    pub fn after_failure(&mut self, effort: &Effort, policy: &RestartPolicy) -> Next {
        let RestartLimit::Count(limit) = policy.limit else {
            let (measure, got_further) = self.measure(effort, policy);
            return self.while_advancing(effort, measure, got_further);
        };
        let is_refilled = policy.reset_after.is_some_and(|time| effort.productive_for >= time);
        if is_refilled {
            self.spent = 0;
        }
        if self.spent >= limit {
            return Next::End(Some(NoRestartReason::Spent(limit)));
        }
        self.spent += 1;
        let allowance = Allowance::Counted { spent: self.spent, of: limit };
        Next::Restart { allowance, after: self.backoff(!is_refilled && effort.ran_for < YOUNG) }
    }

    /// A leak takes as many steps in every attempt, so here steps can't tell whether it got further.
    pub fn after_stop_for_memory(&mut self, effort: &Effort) -> Next {
        let gains = &effort.gains;
        if gains.knows_checkpoints {
            self.while_advancing(effort, Measure::Checkpoints, gains.has_new_checkpoint)
        } else {
            let got_further = !gains.was_cut_short || effort.productive_for >= LONG_RUN;
            self.while_advancing(effort, Measure::Saves, got_further)
        }
    }

    /// Whether the next failure may still be followed by a restart.
    pub fn has_restart_left(&self, policy: &RestartPolicy) -> bool {
        match policy.limit {
            RestartLimit::Count(limit) => self.spent < limit || policy.reset_after.is_some(),
            RestartLimit::WhileAdvancing => true,
        }
    }

    /// The workers' `TORCHELASTIC_MAX_RESTARTS`.
    pub fn max_restarts(&self, attempt: u32, policy: &RestartPolicy) -> u32 {
        match policy.limit {
            RestartLimit::Count(limit) => limit,
            RestartLimit::WhileAdvancing => {
                attempt.saturating_add(FRUITLESS_ATTEMPTS.saturating_sub(self.fruitless))
            }
        }
    }

    /// The best measure that there is, and whether the attempt got further by it.
    fn measure(&mut self, effort: &Effort, policy: &RestartPolicy) -> (Measure, bool) {
        if effort.gains.knows_checkpoints {
            return (Measure::Checkpoints, effort.gains.has_new_checkpoint);
        }
        let Some(steps) = effort.gains.steps.clone() else {
            let long_run = policy.reset_after.unwrap_or(LONG_RUN);
            return (Measure::Time(long_run), effort.productive_for >= long_run);
        };
        // Ranks can be a step apart when one of them fails.
        let is_same_end = |other: &RangeInclusive<u64>| {
            *steps.start() <= other.end().saturating_add(1)
                && *other.start() <= steps.end().saturating_add(1)
        };
        // More than the last attempt count, or two faults that take turns would never end the job.
        let got_further = !self.last_steps.iter().any(is_same_end);
        self.last_steps.insert(0, steps);
        self.last_steps.truncate(FRUITLESS_ATTEMPTS as usize);
        (Measure::Steps, got_further)
    }

    fn while_advancing(&mut self, effort: &Effort, measure: Measure, got_further: bool) -> Next {
        self.fruitless = if got_further { 0 } else { self.fruitless.saturating_add(1) };
        if self.fruitless >= FRUITLESS_ATTEMPTS {
            return Next::End(Some(NoRestartReason::NoProgress(measure)));
        }
        let allowance = Allowance::WhileAdvancing { fruitless: self.fruitless };
        Next::Restart { allowance, after: self.backoff(effort.ran_for < YOUNG) }
    }

    /// The first restart is immediate. Attempts that keep dying young wait longer each time.
    fn backoff(&mut self, has_died_young: bool) -> Duration {
        self.died_young = if has_died_young { self.died_young.saturating_add(1) } else { 0 };
        match self.died_young.checked_sub(2) {
            Some(doublings) => LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << doublings.min(16))),
            None => Duration::ZERO,
        }
    }
}
