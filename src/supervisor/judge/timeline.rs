//! When a job last showed each sign of life, on a clock that stands still while it can't work.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::signs::Signs;

/// A check that is later than this means that trainit itself was frozen.
const LATE: Duration = Duration::from_millis(50);
/// Output within this time before a failure may be only the failure's own traceback.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// Output that follows a silence of this long begins a new burst.
const BURST_GAP: Duration = Duration::from_secs(1);

/// Of one attempt. All times but `advanced_at` are readings of `clock`.
#[derive(Debug)]
pub struct Timeline {
    check_interval: Duration,
    /// How long the clock has run.
    pub clock: Duration,
    advanced_at: Instant,
    /// By node rank.
    nodes: BTreeMap<usize, NodeRecord>,
    /// How many of the nodes within reach are paused.
    paused_nodes: usize,
    last_output: Duration,
    last_advance: Duration,
    last_activity: Duration,
    /// When the latest burst of output began, and the last output before it.
    burst: (Duration, Duration),
    /// Whether a step or a heartbeat has been seen.
    pub is_training: bool,
}

#[derive(Debug, Default)]
struct NodeRecord {
    signs: Signs,
    last_progress: Duration,
    last_heartbeat_round: Duration,
    /// For a node that is out of reach, when it was last heard.
    lost_after: Option<Duration>,
}

impl Timeline {
    pub fn new(now: Instant, check_interval: Duration) -> Self {
        Self {
            check_interval,
            clock: Duration::ZERO,
            advanced_at: now,
            nodes: BTreeMap::new(),
            paused_nodes: 0,
            last_output: Duration::ZERO,
            last_advance: Duration::ZERO,
            last_activity: Duration::ZERO,
            burst: (Duration::ZERO, Duration::ZERO),
            is_training: false,
        }
    }

    /// Brings the clock up to `now`. A pause on any node stops it for all.
    pub fn advance(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.advanced_at);
        self.advanced_at = now;
        if self.paused_nodes == 0 {
            self.clock += elapsed.min(self.check_interval + LATE);
        }
    }

    pub fn note_signs(&mut self, now: Instant, node: usize, signs: Signs) {
        self.advance(now);
        let clock = self.clock;
        let record = self.nodes.entry(node).or_default();
        self.paused_nodes -= usize::from(record.is_paused());
        self.paused_nodes += usize::from(signs.is_paused);
        record.lost_after = None;
        let before = std::mem::replace(&mut record.signs, signs);
        if signs.heartbeat_rounds != before.heartbeat_rounds {
            record.last_heartbeat_round = clock;
        }
        if signs.activity != before.activity {
            self.last_activity = clock;
        }
        if signs.advances != before.advances {
            record.last_progress = clock;
            self.last_advance = clock;
            self.is_training = true;
        }
        if signs.output != before.output {
            record.last_progress = clock;
            if clock - self.last_output >= BURST_GAP {
                self.burst = (clock, self.last_output);
            }
            self.last_output = clock;
        }
    }

    /// `silent_for` is how long nothing had been heard of it.
    pub fn note_loss(&mut self, now: Instant, node: usize, silent_for: Duration) {
        self.advance(now);
        let record = self.nodes.entry(node).or_default();
        self.paused_nodes -= usize::from(record.is_paused());
        record.lost_after = Some(self.clock.saturating_sub(silent_for));
    }

    /// A save under way is progress, and no rank touches its heartbeat file meanwhile.
    pub fn credit_saves(&mut self) {
        if self.any_within_reach(|signs| signs.is_saving) {
            self.last_advance = self.clock;
            for record in self.nodes.values_mut() {
                record.last_heartbeat_round = self.clock;
            }
        }
    }

    pub fn any_within_reach(&self, test: impl Fn(&Signs) -> bool) -> bool {
        self.within_reach().any(|record| test(&record.signs))
    }

    fn within_reach(&self) -> impl Iterator<Item = &NodeRecord> {
        self.nodes.values().filter(|record| record.lost_after.is_none())
    }

    /// The time since output, a step, a heartbeat or a save.
    pub fn silent_for(&self) -> Duration {
        self.clock - self.last_output.max(self.last_advance)
    }

    /// The time since a step, a collective, a save or any work, whatever was printed.
    pub fn still_for(&self) -> Duration {
        self.clock - self.last_advance.max(self.last_activity)
    }

    /// The time since a step, or since any progress where there are no steps.
    pub fn unproductive_for(&self) -> Duration {
        if self.is_training { self.clock - self.last_advance } else { self.silent_for() }
    }

    /// The longest that a worker within reach has left its heartbeat file untouched.
    pub fn stalest_heartbeat(&self) -> Option<Duration> {
        let beating = self.within_reach().filter(|record| record.signs.has_heartbeats);
        beating.map(|record| self.clock - record.last_heartbeat_round).max()
    }

    /// The time until the last progress, for an attempt that ended in waiting.
    pub fn time_of_last_progress(&self) -> Duration {
        let (burst_began, output_before) = self.burst;
        if self.is_training {
            self.last_advance
        } else if self.clock - burst_began < LAST_WORDS && self.clock - self.last_output < BURST_GAP
        {
            output_before.max(self.last_advance)
        } else {
            self.last_output.max(self.last_advance)
        }
    }

    pub fn steps(&self) -> u64 {
        self.nodes.values().map(|record| record.signs.steps).max().unwrap_or(0)
    }

    /// Whether silence within reach speaks for the whole job. A node that is out of reach may be
    /// the only one that prints, and losing the link to it must end no healthy worker.
    pub fn is_silence_telling(&self, limit: Duration) -> bool {
        // Many ranks print while they start, and never again.
        let shows_progress =
            |record: &NodeRecord| record.last_progress > limit || record.signs.advances > 0;
        let witnesses = self.within_reach().filter(|record| shows_progress(record));
        let last_witnessed = witnesses.map(|record| record.last_progress).max();
        self.nodes.values().all(|record| {
            let Some(last_heard) = record.lost_after else { return true };
            if record.signs.is_paused {
                return false;
            }
            let was_silent_already = last_heard.saturating_sub(record.last_progress) >= limit;
            match last_witnessed {
                Some(time) => !shows_progress(record) || time + limit > last_heard,
                None => was_silent_already && shows_progress(record),
            }
        })
    }
}

impl NodeRecord {
    fn is_paused(&self) -> bool {
        self.signs.is_paused && self.lost_after.is_none()
    }
}
