//! Following one process through its observer's reports, and judging whether it is at work.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::evidence::ScriptEnd;
use super::messages::{Hello, Report};
use super::sample::{Condition, GroupCount, RankSample};
use super::stack::Stack;
use super::straggler::WaitHistory;
use super::usage::{Meter, Usage};
use crate::base::process::Pid;

/// After this many periods without a report, the GIL is held or the process is stopped.
const STALE_PERIODS: u32 = 6;
const RECENT_PLACES: usize = 16;
/// A loop that polls for a collective visits fewer places than this.
const MANY_PLACES: usize = 6;
const MAX_GROUPS: usize = 64;
const NAME_BYTES: usize = 64;

/// How often things are looked at. All are well within the shortest limit on a hang.
#[derive(Debug, Clone, Copy)]
pub struct Periods {
    pub report: Duration,
    /// Between two readings of CPU and I/O, which are taken only of a rank that makes no progress.
    pub usage: Duration,
    /// How long a backlog lasts before the observer checks it, which takes some 100 ms.
    pub recount: Duration,
}

impl Periods {
    pub fn within(limit: Duration) -> Self {
        let millis = Duration::from_millis;
        Self {
            report: (limit / 20).clamp(millis(50), millis(500)),
            usage: (limit / 8).clamp(millis(200), millis(2000)),
            recount: (limit / 6).clamp(millis(200), millis(10_000)),
        }
    }
}

/// Whether the main thread goes from place to place.
#[derive(Debug, Default)]
struct Movement {
    home: Option<i64>,
    is_away: bool,
    last_move: Option<Instant>,
    recent: VecDeque<i64>,
}

impl Movement {
    /// A loop that polls is now and then seen outside its `sleep`, so a move takes two reports.
    fn note(&mut self, now: Instant, place: i64) {
        if *self.home.get_or_insert(place) == place {
            self.is_away = false;
        } else if self.is_away {
            self.home = Some(place);
            self.is_away = false;
            self.last_move = Some(now);
        } else {
            self.is_away = true;
        }
        if self.recent.len() == RECENT_PLACES {
            self.recent.pop_front();
        }
        self.recent.push_back(place);
    }

    fn has_moved_within(&self, now: Instant, time: Duration) -> bool {
        self.last_move.is_some_and(|last_move| now < last_move + time)
    }

    fn is_wide(&self) -> bool {
        self.recent.iter().collect::<BTreeSet<_>>().len() >= MANY_PLACES
    }
}

/// What has been seen of a rank since it last made progress.
#[derive(Debug)]
struct Pause {
    since: Instant,
    movement: Movement,
    meter: Meter,
    was_recounted: bool,
}

impl Pause {
    fn new(since: Instant) -> Self {
        Self { since, movement: Movement::default(), meter: Meter::default(), was_recounted: false }
    }
}

#[derive(Debug)]
pub struct Tracker {
    /// `None` for a worker that is seen only from outside.
    pub hello: Option<Hello>,
    pub waits: WaitHistory,
    periods: Periods,
    /// All but the signs that depend on the time.
    sample: RankSample,
    reported_at: Instant,
    place: i64,
    completed: Option<u64>,
    backlog: u32,
    /// The most steps that it took between two reports, lately.
    steps_per_report: u64,
    pause: Pause,
}

impl Tracker {
    pub fn unobserved(now: Instant, periods: Periods, worker: usize, pid: Pid) -> Self {
        Self {
            hello: None,
            waits: WaitHistory::default(),
            periods,
            sample: RankSample::unobserved(worker, pid),
            reported_at: now,
            place: 0,
            completed: None,
            backlog: 0,
            steps_per_report: 0,
            pause: Pause::new(now),
        }
    }

    pub fn observed(now: Instant, periods: Periods, hello: Hello, pid: Pid) -> Self {
        let mut tracker = Self::unobserved(now, periods, hello.worker, pid);
        tracker.sample.is_observed = true;
        tracker.hello = Some(hello);
        tracker
    }

    pub fn pid(&self) -> Pid {
        self.sample.pid
    }

    pub fn worker(&self) -> usize {
        self.sample.worker
    }

    pub fn rank(&self) -> Option<usize> {
        self.sample.rank
    }

    pub fn script_end(&self) -> Option<&ScriptEnd> {
        self.sample.script_end.as_ref()
    }

    pub fn is_training(&self) -> bool {
        self.sample.steps > 0 || self.sample.collectives > 0 || !self.sample.groups.is_empty()
    }

    pub fn uses_resources(&self) -> bool {
        self.pause.meter.shows_work()
    }

    /// A process that is killed takes its last steps unreported.
    pub fn steps(&self) -> RangeInclusive<u64> {
        let is_exact = self.sample.script_end.is_some() || self.has_paused(self.reported_at);
        let unreported = if is_exact { 0 } else { self.steps_per_report.saturating_mul(2) };
        self.sample.steps..=self.sample.steps.saturating_add(unreported)
    }

    pub fn note_report(&mut self, now: Instant, mut report: Report) {
        let new_steps = report.steps.saturating_sub(self.sample.steps);
        if new_steps > 0 && self.sample.steps == 0 {
            let age = Duration::from_millis(report.first_step_age_ms);
            self.sample.first_step = now.checked_sub(age);
        }
        if new_steps > 0 {
            self.steps_per_report = new_steps.max(self.steps_per_report / 2);
            self.sample.steps = report.steps;
        }
        let new_collectives = self.note_collectives(&mut report);
        if new_steps > 0 || new_collectives > 0 {
            self.pause = Pause::new(now);
            self.sample.condition = Condition::Running;
        }
        self.pause.movement.note(now, report.place);
        self.waits.note(now, new_steps, new_collectives, &report.backlogs);

        if report.stack.is_some() || report.place != self.place {
            self.sample.stack = Rc::new(report.stack.unwrap_or_default());
            self.sample.handling = report.handling;
        }
        let knew_status = matches!(self.script_end(), Some(ScriptEnd::Exited { status: Some(_) }));
        if !(knew_status && report.script_end == Some(ScriptEnd::Exited { status: None })) {
            self.sample.script_end = report.script_end;
        }
        self.sample.rank = report.rank.or(self.sample.rank);
        self.place = report.place;
        self.reported_at = now;
    }

    /// Returns how many collectives the rank has entered since the last report. One that only
    /// completed counts too.
    fn note_collectives(&mut self, report: &mut Report) -> u64 {
        self.backlog = report.backlog;
        let Some(entered) = report.entered.take() else { return 0 };
        let groups =
            entered.into_iter().take(MAX_GROUPS).filter(|(name, _)| name.len() < NAME_BYTES);
        let groups: Vec<_> = groups.map(|(name, entered)| GroupCount { name, entered }).collect();
        let total = |groups: &[GroupCount]| {
            groups.iter().fold(0, |total: u64, group| total.saturating_add(group.entered))
        };
        let mut new = total(&groups).saturating_sub(total(&self.sample.groups));
        if new == 0 && report.completed != self.completed {
            new = 1;
        }
        self.sample.collectives = self.sample.collectives.saturating_add(new);
        self.sample.groups = groups;
        self.completed = report.completed;
        new
    }

    /// faulthandler's dump, from a process whose observer could not answer.
    pub fn note_stack(&mut self, stack: Stack) {
        if !stack.is_empty() {
            self.sample.stack = Rc::new(stack);
        }
    }

    pub fn note_condition(&mut self, condition: Condition) {
        self.sample.condition = condition;
    }

    pub fn note_usage(&mut self, now: Instant, usage: Usage) {
        self.pause.meter.note(now, self.sample.pid.as_raw(), usage);
    }

    /// Whether it has gone without progress for long enough that its usage is worth reading.
    pub fn has_paused(&self, now: Instant) -> bool {
        now >= self.pause.since + self.periods.report * 2
    }

    /// True once for a backlog that lasts although the rank doesn't seem to wait for it.
    pub fn take_doubt_about_backlog(&mut self, now: Instant) -> bool {
        let is_in_doubt = self.backlog > 0
            && !self.pause.was_recounted
            && now >= self.pause.since + self.periods.recount
            && !self.sample.stack.may_wait_for_peers();
        self.pause.was_recounted |= is_in_doubt;
        is_in_doubt
    }

    pub fn sample(&self, now: Instant) -> RankSample {
        let Pause { movement, meter, .. } = &self.pause;
        let stack = &self.sample.stack;
        // The last report may have caught the rank in a collective that it has long left.
        let is_stale = now > self.reported_at + self.periods.report * STALE_PERIODS;
        let has_backlog = self.backlog > 0 && !is_stale;
        let is_moving = movement.has_moved_within(now, self.periods.usage);
        let is_at_work = if has_backlog {
            is_moving && movement.is_wide() || meter.shows_transfer()
        } else {
            is_moving || meter.shows_work()
        };
        // Gloo's sends and JAX's collectives are in no counter, and without the flight recorder
        // neither is the end of any other.
        let has_only_its_stack = self.completed.is_none() && !self.sample.groups.is_empty();
        let stands_in_collective =
            stack.is_in_collective() || has_only_its_stack && stack.may_wait_for_peers();
        RankSample {
            is_at_work,
            waits_in_collective: has_backlog || stands_in_collective && !is_at_work,
            is_in_debugger: stack.is_in_debugger(),
            ..self.sample.clone()
        }
    }
}
