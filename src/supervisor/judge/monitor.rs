//! Watching a running attempt: its signs of life, its stalls and its straggler.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::milestone::{JobProgress, Milestone};
use super::policy::RecoveryPolicy;
use super::timeline::Timeline;
use super::verdict::Alarm;
use super::watchdog::{Finding, Watchdog};
use crate::base::text;
use crate::training::stack_groups::StackGroups;
use crate::training::straggler::{NodeWaits, Straggler};

/// A healthy job that stalls at every evaluation must not fill its log with stacks.
const STALLS_WITH_STACKS: u32 = 3;
/// The same straggler is not named again within this time.
const STRAGGLER_PAUSE: Duration = Duration::from_secs(3600);

/// What the monitor has to say. A lone node and node 0 act on it alike.
#[derive(Debug, Clone, PartialEq)]
pub enum Alert {
    Warning(String),
    Milestone(Milestone),
    /// Answered by `note_stacks`.
    TakeStacks,
    ShowStacks(StackGroups),
}

#[derive(Debug)]
pub struct Monitor {
    pub timeline: Timeline,
    check_interval: Duration,
    watchdog: Option<Watchdog>,
    /// Set while the job is past its limit.
    alarm: Option<Alarm>,
    stalls: u32,
    /// By node rank.
    waits: BTreeMap<usize, NodeWaits>,
    straggler: Option<Straggler>,
    /// The last straggler that was named, and when.
    named_straggler: Option<(usize, Instant)>,
}

impl Monitor {
    pub fn new(now: Instant, policy: &RecoveryPolicy) -> Self {
        let check_interval = policy.check_interval();
        Self {
            timeline: Timeline::new(now, check_interval),
            check_interval,
            watchdog: policy.hangs.map(Watchdog::new),
            alarm: None,
            stalls: 0,
            waits: BTreeMap::new(),
            straggler: None,
            named_straggler: None,
        }
    }

    pub fn begin_attempt(&mut self, now: Instant) {
        self.timeline = Timeline::new(now, self.check_interval);
        self.alarm = None;
        self.stalls = 0;
        self.waits.clear();
        self.straggler = None;
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.begin_attempt();
        }
    }

    pub fn note_waits(&mut self, node: usize, waits: NodeWaits) {
        self.waits.insert(node, waits);
    }

    pub fn check(&mut self, now: Instant) -> Vec<Alert> {
        self.timeline.advance(now);
        self.timeline.credit_saves();
        let mut alerts = self.check_straggler(now);
        self.alarm = None;
        match self.watchdog.as_mut().and_then(|watchdog| watchdog.check(&self.timeline)) {
            Some(Finding::Stall { still_for, limit }) => {
                self.stalls += 1;
                alerts.push(Alert::Warning(format!(
                    "no progress for {}; after {} that is a hang (--hang-timeout)",
                    text::duration(still_for),
                    text::duration(limit)
                )));
                alerts.push(Alert::Milestone(Milestone::Stall { still_for, limit }));
                alerts.push(Alert::TakeStacks);
            }
            Some(Finding::StallOver) => alerts.push(Alert::Milestone(Milestone::StallOver)),
            Some(Finding::Hang(alarm)) => self.alarm = Some(alarm),
            None => {}
        }
        alerts
    }

    /// How long after the last check the next is due.
    pub fn time_to_next_check(&self) -> Duration {
        let left = self.watchdog.as_ref().and_then(Watchdog::time_left);
        // The clock may stand still just before the limit, which must not make trainit spin.
        left.map_or(self.check_interval, |left| {
            left.clamp(self.check_interval / 10, self.check_interval)
        })
    }

    /// Set if the job was past its limit at the last check.
    pub fn alarm(&self) -> Option<Alarm> {
        self.alarm
    }

    /// Whether nothing within reach makes progress. `patience` counts where there is no limit.
    pub fn is_lifeless(&self, patience: Duration) -> bool {
        match self.watchdog {
            // Silence alone is no proof here, since the node that prints may be out of reach.
            Some(_) => self.alarm.is_some_and(|alarm| self.timeline.still_for() >= alarm.after),
            None => self.timeline.silent_for().min(self.timeline.still_for()) >= patience,
        }
    }

    pub fn note_hang(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.note_hang();
        }
    }

    pub fn awaits_stacks(&self) -> bool {
        self.watchdog.as_ref().is_some_and(Watchdog::awaits_place)
    }

    pub fn note_stacks(&mut self, stacks: &StackGroups) -> Vec<Alert> {
        let mut alerts = Vec::new();
        let Some(watchdog) = self.watchdog.as_mut().filter(|it| it.awaits_place()) else {
            return alerts;
        };
        if self.stalls <= STALLS_WITH_STACKS {
            alerts.push(Alert::ShowStacks(stacks.clone()));
        }
        if let Some(limit) = watchdog.note_place(stacks.place()) {
            alerts.push(Alert::Warning(format!(
                "the job was ended at this place before, perhaps wrongly, so it now gets {}",
                text::duration(limit)
            )));
        }
        alerts
    }

    pub fn progress(&self) -> JobProgress {
        let steps = self.timeline.steps();
        JobProgress {
            steps: if steps > 0 { Some(steps) } else { None },
            still_for: self.timeline.unproductive_for(),
            straggler: self.straggler,
        }
    }

    fn check_straggler(&mut self, now: Instant) -> Vec<Alert> {
        self.straggler = Straggler::of(&self.waits.values().collect::<Vec<_>>());
        let Some(Straggler { rank, seconds }) = self.straggler else { return Vec::new() };
        if let Some((named, time)) = self.named_straggler
            && named == rank
            && now < time + STRAGGLER_PAUSE
        {
            return Vec::new();
        }
        self.named_straggler = Some((rank, now));
        vec![Alert::Milestone(Milestone::Straggler { rank, seconds })]
    }
}
