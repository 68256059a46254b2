//! The clock that notices a hang. It stands still while the workers can't be expected to work.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// A wake-up that is later than this means that trainit itself was frozen.
const LATE: Duration = Duration::from_millis(50);
const LOOKS_PER_TIMEOUT: u32 = 50;
const LOOK_INTERVAL: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

/// What one node can say. Only all of them together know whether silence is a hang.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Liveness {
    #[default]
    Alive,
    Silent,
    /// A worker has stopped touching its heartbeat file, which is a hang whatever the others do.
    Stale,
}

#[derive(Debug)]
pub struct Watchdog {
    timeout: Duration,
    start_timeout: Duration,
    /// How long the clock has run. The other durations are readings of it.
    clock: Duration,
    wound_at: Instant,
    last_progress: Duration,
    /// For each worker that has touched its file.
    heartbeats: Vec<Option<Duration>>,
    pub next_look: Instant,
    pub liveness: Liveness,
}

impl Watchdog {
    pub fn new(now: Instant, timeout: Duration, start_timeout: Duration, workers: usize) -> Self {
        Self {
            timeout,
            start_timeout,
            clock: Duration::ZERO,
            wound_at: now,
            last_progress: Duration::ZERO,
            heartbeats: vec![None; workers],
            next_look: now,
            liveness: Liveness::Alive,
        }
    }

    /// Brings the clock up to `now`. `was_paused` holds for the time since the last call.
    pub fn wind(&mut self, now: Instant, was_paused: bool) {
        let end = if now > self.next_look + LATE { self.next_look } else { now };
        if !was_paused {
            self.clock += end.saturating_duration_since(self.wound_at);
        }
        self.wound_at = now;
    }

    pub fn note_progress(&mut self) {
        self.last_progress = self.clock;
        if self.liveness == Liveness::Silent {
            self.liveness = Liveness::Alive;
        }
    }

    pub fn note_heartbeat(&mut self, worker: usize) {
        self.heartbeats[worker] = Some(self.clock);
        self.note_progress();
    }

    /// Whether it showed progress after the start-up, when many ranks print that later won't.
    pub fn has_reported_progress(&self) -> bool {
        self.last_progress > self.timeout
    }

    pub fn has_heartbeat(&self, worker: usize) -> bool {
        self.heartbeats[worker].is_some()
    }

    pub fn is_stale(&self, worker: usize) -> bool {
        self.heartbeats[worker].is_some_and(|last| self.left_after(last).is_zero())
    }

    fn left_after(&self, progress: Duration) -> Duration {
        (progress + self.timeout).max(self.start_timeout).saturating_sub(self.clock)
    }

    /// Takes the pulse, and sets the time of the next look.
    pub fn look(&mut self, now: Instant, running: &[usize]) {
        let left = self.left_after(self.last_progress);
        self.liveness = if running.iter().any(|worker| self.is_stale(*worker)) {
            Liveness::Stale
        } else if left.is_zero() {
            Liveness::Silent
        } else {
            Liveness::Alive
        };
        let interval = (self.timeout / LOOKS_PER_TIMEOUT).clamp(LOOK_INTERVAL.0, LOOK_INTERVAL.1);
        self.next_look = now + if left.is_zero() { interval } else { interval.min(left) };
    }
}
