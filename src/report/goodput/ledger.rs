//! Adding up the attempts of a job.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Goodput, Millis, Part, Restart, Times};

/// A crash loop must not grow trainit without bound, so only so many restarts keep their line.
const RESTARTS_KEPT: usize = 20;

/// One attempt, with the wait before it. The events file stores this, so keys are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttemptTimes {
    pub attempt: u32,
    /// Here `training` includes what may yet be lost.
    pub seconds: Times,
    /// The training since the last save began.
    pub unsaved_seconds: Millis,
    /// The stall in which the attempt ended.
    pub last_stall_seconds: Millis,
    pub has_started: bool,
    pub has_stepped: bool,
    pub sees_saves: bool,
    pub ending: Option<Ending>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub is_success: bool,
    pub cause: String,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    /// Until it is known whether saves are seen, `lost` holds all that was not seen to be saved.
    seconds: Times,
    has_stepped: bool,
    sees_saves: bool,
    /// The cost so far of an attempt's end that no start has followed.
    open_restart: Option<Restart>,
    restarts: VecDeque<Restart>,
    earlier_restarts: u64,
}

impl Ledger {
    pub fn push(&mut self, attempt: AttemptTimes) {
        let mut seconds = attempt.seconds;
        self.has_stepped |= attempt.has_stepped;
        self.sees_saves |= attempt.sees_saves;
        if let Some(restart) = &mut self.open_restart {
            restart.seconds[Part::Waiting] += seconds[Part::Waiting];
            restart.seconds[Part::Starting] += seconds[Part::Starting];
        }
        if attempt.has_started {
            self.close_restart();
        }
        if let Some(Ending { is_success: false, cause }) = attempt.ending
            && attempt.has_started
        {
            seconds.transfer(attempt.unsaved_seconds, Part::Training, Part::Lost);
            let mut cost = Times::default();
            cost[Part::Lost] = seconds[Part::Lost];
            cost[Part::Stalled] = attempt.last_stall_seconds;
            cost[Part::Stopping] = seconds[Part::Stopping];
            self.open_restart = Some(Restart { cause, seconds: cost, ..Restart::default() });
        }
        self.seconds += seconds;
    }

    fn close_restart(&mut self) {
        self.restarts.extend(self.open_restart.take());
        if self.restarts.len() > RESTARTS_KEPT {
            self.restarts.pop_front();
            self.earlier_restarts += 1;
        }
    }

    /// `None` if no step was seen, since nothing then tells training from starting.
    pub fn goodput(self) -> Option<Goodput> {
        if !self.has_stepped {
            return None;
        }
        let mut goodput = Goodput {
            is_upper_bound: !self.sees_saves,
            seconds: self.seconds,
            restarts: self.restarts.into(),
            earlier_restarts: self.earlier_restarts,
            ..Goodput::default()
        };
        if goodput.is_upper_bound {
            goodput.seconds.transfer(Millis(u64::MAX), Part::Lost, Part::Training);
        }
        for restart in &mut goodput.restarts {
            if goodput.is_upper_bound {
                restart.seconds[Part::Lost] = Millis(0);
            }
            restart.cost_seconds = restart.seconds.total();
        }
        goodput.update_totals();
        Some(goodput)
    }
}
