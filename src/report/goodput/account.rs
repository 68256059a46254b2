//! The running account of one trainit's time.

use std::time::Duration;

use super::{AttemptTimes, Ending, Goodput, Ledger, Millis, Part};

/// What the job does that moves its time from one part to another.
#[derive(Debug, Clone)]
pub enum Change {
    Start {
        attempt: u32,
    },
    FirstStep {
        ago: Duration,
    },
    /// A save is whole. It holds the training up to its beginning.
    Save {
        began_ago: Duration,
    },
    /// A stall is noticed only after it has lasted for a while.
    Stall {
        still_for: Duration,
    },
    StallOver,
    Stopping {
        still_for: Duration,
    },
    Ended {
        ending: Ending,
        will_restart: bool,
    },
}

pub struct Account {
    past: Ledger,
    current: AttemptTimes,
    part: Part,
    /// When `part` began. Like the two below, it counts from trainit's start.
    part_began: Millis,
    /// All time before this is in some part.
    counted_until: Millis,
    trained_until: Millis,
}

impl Account {
    /// With `sees_saves`, a job that has shown no save is known to have made none.
    pub fn new(sees_saves: bool) -> Self {
        Self {
            past: Ledger::default(),
            current: AttemptTimes { sees_saves, ..AttemptTimes::default() },
            part: Part::Waiting,
            part_began: Millis(0),
            counted_until: Millis(0),
            trained_until: Millis(0),
        }
    }

    /// Returns the times of the attempt that `change` belongs to.
    pub fn record(&mut self, elapsed: Duration, change: Change) -> AttemptTimes {
        self.advance(elapsed);
        match change {
            Change::Start { attempt } => {
                self.current.attempt = attempt;
                self.current.has_started = true;
                self.enter(Part::Starting);
            }
            Change::FirstStep { ago } if matches!(self.part, Part::Starting | Part::Stalled) => {
                self.begin_training(ago.into());
            }
            Change::StallOver if self.part == Part::Stalled => {
                self.enter(if self.current.has_stepped { Part::Training } else { Part::Starting });
            }
            Change::FirstStep { .. } | Change::StallOver => {}
            Change::Save { began_ago } => {
                let began = self.counted_until.minus(began_ago.into());
                let trained_since = self.trained_until.minus(began);
                self.current.unsaved_seconds = self.current.unsaved_seconds.min(trained_since);
                self.current.sees_saves = true;
            }
            Change::Stall { still_for } => self.stall(still_for.into()),
            Change::Stopping { still_for } => self.stop(still_for.into()),
            Change::Ended { ending, will_restart } => {
                self.stop(Millis(0));
                self.current.ending = Some(ending);
                if will_restart {
                    return self.await_next_attempt();
                }
            }
        }
        self.current.clone()
    }

    /// The current attempt's times so far.
    pub fn attempt(&mut self, elapsed: Duration) -> AttemptTimes {
        self.advance(elapsed);
        self.current.clone()
    }

    pub fn goodput(&mut self, elapsed: Duration) -> Option<Goodput> {
        let mut ledger = self.past.clone();
        ledger.push(self.attempt(elapsed));
        Some(Goodput { now: Some(self.part), ..ledger.goodput()? })
    }

    pub fn is_stalled(&self) -> bool {
        self.part == Part::Stalled
    }

    fn advance(&mut self, elapsed: Duration) {
        let passed = Millis::from(elapsed).minus(self.counted_until);
        self.counted_until += passed;
        self.current.seconds[self.part] += passed;
        if self.part == Part::Training {
            self.current.unsaved_seconds += passed;
            self.trained_until = self.counted_until;
        }
    }

    fn enter(&mut self, part: Part) {
        self.part = part;
        self.part_began = self.counted_until;
    }

    /// The last `ago` was training already.
    fn begin_training(&mut self, ago: Millis) {
        let trained = ago.min(self.counted_until.minus(self.part_began));
        self.current.seconds.transfer(trained, self.part, Part::Training);
        self.current.unsaved_seconds += trained;
        self.current.has_stepped = true;
        self.trained_until = self.counted_until;
        self.part = Part::Training;
        self.part_began = self.counted_until.minus(trained);
    }

    /// The last `still_for` was taken for work, and was none.
    fn stall(&mut self, still_for: Millis) {
        if !matches!(self.part, Part::Starting | Part::Training) {
            return;
        }
        let mistaken = still_for.min(self.counted_until.minus(self.part_began));
        self.current.seconds.transfer(mistaken, self.part, Part::Stalled);
        if self.part == Part::Training {
            self.current.unsaved_seconds = self.current.unsaved_seconds.minus(mistaken);
            self.trained_until = self.counted_until.minus(mistaken);
        }
        self.part = Part::Stalled;
        self.part_began = self.counted_until.minus(mistaken);
    }

    fn stop(&mut self, still_for: Millis) {
        self.stall(still_for);
        if self.part == Part::Stalled {
            self.current.last_stall_seconds = self.counted_until.minus(self.part_began);
            self.enter(Part::Stopping);
        }
    }

    /// Returns the attempt that is over.
    fn await_next_attempt(&mut self) -> AttemptTimes {
        let next = AttemptTimes {
            attempt: self.current.attempt.saturating_add(1),
            sees_saves: self.current.sees_saves,
            ..AttemptTimes::default()
        };
        let over = std::mem::replace(&mut self.current, next);
        self.past.push(over.clone());
        self.enter(Part::Waiting);
        over
    }
}
