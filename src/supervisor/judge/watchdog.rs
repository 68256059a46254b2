//! `--hang-timeout`: how long a job may go without progress, fixed or learned.

use std::time::Duration;

use super::policy::{HangLimit, HangPolicy};
use super::timeline::Timeline;
use super::verdict::Alarm;
use crate::training::suspect::Limit;

/// `auto` allows this many times the longest standstill that the job has got over.
const MARGIN: u32 = 5;
/// In floors: the limit where no rank waits for another, and the limit before the first step.
const WITHOUT_COLLECTIVE: u32 = 10;
const BEFORE_FIRST_STEP: u32 = 30;
const MOST_DOUBLINGS: u32 = 10;
/// How long `auto` waits for the stacks that tell whether the job hung here before.
const PLACE_TIMEOUT: Duration = Duration::from_secs(3);

/// It lives through all attempts, since `auto` learns from them.
#[derive(Debug)]
pub struct Watchdog {
    policy: HangPolicy,
    longest_before_first_step: Duration,
    longest_in_training: Duration,
    /// Where `auto` last found a hang, and how many times in a row it has there.
    last_hang: Option<(u64, u32)>,
    /// The reading at the last check.
    last: Option<Reading>,
    stall: Option<Stall>,
}

/// How long the job has gone without progress, and how long it may.
#[derive(Debug, Clone, Copy)]
struct Reading {
    elapsed: Duration,
    limit: Duration,
    is_training: bool,
}

/// The job is past half its limit.
#[derive(Debug)]
struct Stall {
    noticed: Duration,
    /// A hash of where the ranks stand, once their stacks have come.
    place: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finding {
    Stall { still_for: Duration, limit: Duration },
    StallOver,
    Hang(Alarm),
}

impl Watchdog {
    pub fn new(policy: HangPolicy) -> Self {
        Self {
            policy,
            longest_before_first_step: Duration::ZERO,
            longest_in_training: Duration::ZERO,
            last_hang: None,
            last: None,
            stall: None,
        }
    }

    pub fn begin_attempt(&mut self) {
        self.last = None;
        self.stall = None;
    }

    /// A hang is found at every check for as long as it lasts, and the others once.
    pub fn check(&mut self, timeline: &Timeline) -> Option<Finding> {
        self.learn(timeline);
        let reading = self.read(timeline);
        self.last = Some(reading);
        if reading.elapsed < reading.limit / 2 {
            return self.stall.take().map(|_| Finding::StallOver);
        }
        let Some(stall) = &self.stall else {
            self.stall = Some(Stall { noticed: timeline.clock, place: None });
            return Some(Finding::Stall { still_for: reading.elapsed, limit: reading.limit });
        };
        let awaits_place = self.last_hang.is_some()
            && stall.place.is_none()
            && timeline.clock < stall.noticed + PLACE_TIMEOUT;
        let limit = reading.limit * self.factor();
        if reading.elapsed < limit || awaits_place {
            return None;
        }
        Some(Finding::Hang(match self.policy.limit {
            HangLimit::Fixed(after) => Alarm { limit: Limit::Fixed, after },
            HangLimit::Auto { .. } => Alarm { limit: Limit::Auto, after: limit },
        }))
    }

    /// The time from the last check to the limit, if that has yet to come.
    pub fn time_left(&self) -> Option<Duration> {
        let reading = self.last?;
        let left = (reading.limit * self.factor()).saturating_sub(reading.elapsed);
        if left.is_zero() { None } else { Some(left) }
    }

    pub fn awaits_place(&self) -> bool {
        self.stall.as_ref().is_some_and(|stall| stall.place.is_none())
    }

    /// Returns the longer limit, if the job has hung at this place before.
    pub fn note_place(&mut self, place: u64) -> Option<Duration> {
        self.stall.as_mut()?.place = Some(place);
        let factor = self.factor();
        if factor > 1 { Some(self.last?.limit * factor) } else { None }
    }

    /// The job was ended for the present stall. If that was a mistake, it will come here again.
    pub fn note_hang(&mut self) {
        if matches!(self.policy.limit, HangLimit::Auto { .. }) {
            let place = self.stall.as_ref().and_then(|stall| stall.place).unwrap_or_default();
            self.last_hang = Some((place, MOST_DOUBLINGS.min(self.hangs_here() + 1)));
        }
    }

    fn hangs_here(&self) -> u32 {
        match (&self.stall, self.last_hang) {
            (Some(stall), Some((place, count))) if stall.place.unwrap_or_default() == place => {
                count
            }
            _ => 0,
        }
    }

    fn factor(&self) -> u32 {
        1 << self.hangs_here()
    }

    /// A standstill that has ended was no hang.
    fn learn(&mut self, timeline: &Timeline) {
        let Some(last) = self.last else { return };
        if self.read(timeline).elapsed >= last.elapsed {
            return;
        }
        let longest = if last.is_training {
            &mut self.longest_in_training
        } else {
            &mut self.longest_before_first_step
        };
        *longest = last.elapsed.max(*longest);
    }

    fn read(&self, timeline: &Timeline) -> Reading {
        let (elapsed, limit) = match self.policy.limit {
            HangLimit::Fixed(limit) => self.read_fixed(timeline, limit),
            HangLimit::Auto { floor } => self.read_auto(timeline, floor),
        };
        Reading { elapsed, limit, is_training: timeline.is_training }
    }

    /// Of the rules that apply, the one that is nearest to its limit.
    fn read_fixed(&self, timeline: &Timeline, limit: Duration) -> (Duration, Duration) {
        let start_timeout = self.policy.start_timeout.unwrap_or_default();
        let not_while_starting = |elapsed: Duration| {
            let began = timeline.clock - elapsed;
            (elapsed, limit.max(start_timeout.saturating_sub(began)))
        };
        let mut rules = vec![not_while_starting(timeline.silent_for())];
        rules.extend(timeline.stalest_heartbeat().map(not_while_starting));
        if timeline.any_within_reach(|signs| signs.waits_in_collective) {
            let still_for = timeline.still_for();
            let has_started = timeline.is_training;
            rules.push(if has_started {
                (still_for, limit)
            } else {
                not_while_starting(still_for)
            });
        }
        let nearest =
            rules.into_iter().min_by_key(|(elapsed, limit)| limit.saturating_sub(*elapsed));
        nearest.unwrap_or((Duration::ZERO, limit))
    }

    fn read_auto(&self, timeline: &Timeline, floor: Duration) -> (Duration, Duration) {
        let has_raised = timeline.any_within_reach(|signs| signs.has_raised);
        let is_blocked = has_raised || timeline.any_within_reach(|signs| signs.waits_in_collective);
        // Warnings go on during a hang, so output counts only where nothing shows one.
        let elapsed = if is_blocked {
            timeline.still_for()
        } else {
            timeline.still_for().min(timeline.silent_for())
        };
        let limit = if !timeline.is_training && !has_raised {
            let least = self.policy.start_timeout.unwrap_or(floor * BEFORE_FIRST_STEP);
            least.max(floor).max(self.longest_before_first_step * MARGIN)
        } else if is_blocked {
            floor.max(self.longest_in_training * MARGIN)
        } else {
            (floor * WITHOUT_COLLECTIVE).max(self.longest_in_training * MARGIN)
        };
        (elapsed, limit)
    }
}
