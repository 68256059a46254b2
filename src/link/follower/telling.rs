//! What a node tells the hub, and how often: a change of state at once, and progress rarely.

use std::time::{Duration, Instant};

use crate::link::config::{Config, SMALL_JOB};
use crate::link::messages::{Details, NodeState, ToHub};
use crate::supervisor::{Signs, Supervisor, WorkerView};

const DETAILS_INTERVAL: Duration = Duration::from_secs(1);
const DETAILS_INTERVAL_IN_LARGE_JOB: Duration = Duration::from_secs(5);

pub struct Teller {
    is_small_job: bool,
    pub signs_interval: Duration,
    /// `None` until there is a supervisor.
    latest: Option<Snapshot>,
    sent_state: Option<NodeState>,
    sent_signs: Option<Snapshot>,
    sent_details: Option<Snapshot>,
    /// A ping that is answered after the next look at the supervisor, behind fresh signs.
    unanswered_ping: Option<u64>,
    /// The hub has asked where this node's ranks stand.
    pub owes_stacks: bool,
}

/// The supervisor at one moment.
#[derive(Clone)]
struct Snapshot {
    time: Instant,
    state: NodeState,
    signs: Option<Signs>,
    details: Details,
}

impl Teller {
    pub fn new(config: &Config) -> Self {
        Self {
            is_small_job: config.is_small_job(),
            signs_interval: config.policy.recovery.check_interval(),
            latest: None,
            sent_state: None,
            sent_signs: None,
            sent_details: None,
            unanswered_ping: None,
            owes_stacks: false,
        }
    }

    /// The hub may be another than before, and know nothing.
    pub fn begin_anew(&mut self) {
        self.sent_state = None;
        self.sent_signs = None;
        self.sent_details = None;
        self.unanswered_ping = None;
    }

    pub fn state(&self) -> Option<&NodeState> {
        self.latest.as_ref().map(|latest| &latest.state)
    }

    pub fn observe(&mut self, now: Instant, state: NodeState, supervisor: &Supervisor) {
        let shown = if self.is_small_job { SMALL_JOB } else { 0 };
        let workers = supervisor.workers(now).take(shown).collect();
        let details = Details { workers, waits: supervisor.waits() };
        self.latest = Some(Snapshot { time: now, state, signs: supervisor.signs(), details });
    }

    /// Returns the answer, if there is no supervisor to look at first.
    pub fn note_ping(&mut self, serial: u64) -> Option<ToHub> {
        if self.latest.is_none() {
            return Some(ToHub::Pong(serial));
        }
        self.unanswered_ping = Some(serial);
        None
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        [self.signs_due(), self.details_due()].into_iter().flatten().min()
    }

    /// The signs go first, since the hub may judge an attempt as soon as it has the state.
    pub fn take_due(&mut self, now: Instant) -> Vec<ToHub> {
        let mut messages = Vec::new();
        let Some(latest) = &self.latest else { return messages };
        let is_new_state = self.sent_state.as_ref() != Some(&latest.state);
        let is_urgent = is_new_state || self.unanswered_ping.is_some();
        if self.signs_due().is_some_and(|time| is_urgent || now >= time) {
            let attempt = latest.state.attempt;
            messages.extend(latest.signs.map(|signs| ToHub::Signs { attempt, signs }));
            self.sent_signs = Some(Snapshot { time: now, ..latest.clone() });
        }
        if self.details_due().is_some_and(|time| now >= time) {
            let age = now - latest.time;
            let workers = latest.details.workers.iter().map(|view| view.aged(age)).collect();
            messages.push(ToHub::Details(Details { workers, waits: latest.details.waits.clone() }));
            self.sent_details = Some(Snapshot { time: now, ..latest.clone() });
        }
        if is_new_state {
            messages.push(ToHub::State(latest.state.clone()));
            self.sent_state = Some(latest.state.clone());
        }
        messages.extend(self.unanswered_ping.take().map(ToHub::Pong));
        messages
    }

    fn signs_due(&self) -> Option<Instant> {
        let latest = self.latest.as_ref()?;
        let signs = latest.signs?;
        let Some(Snapshot { time, state, signs: Some(sent), .. }) = &self.sent_signs else {
            return Some(latest.time);
        };
        // The hub must hear at once of what holds off a hang or a stop.
        let begins_hold = signs.is_paused && !sent.is_paused || signs.is_saving && !sent.is_saving;
        if begins_hold || state.attempt != latest.state.attempt {
            Some(latest.time)
        } else if signs != *sent {
            Some(*time + self.signs_interval)
        } else {
            None
        }
    }

    fn details_due(&self) -> Option<Instant> {
        let latest = self.latest.as_ref()?;
        let Some(sent) = &self.sent_details else { return Some(latest.time) };
        let outline = WorkerView::outline;
        if !latest.details.workers.iter().map(outline).eq(sent.details.workers.iter().map(outline))
        {
            return Some(latest.time);
        }
        if !self.is_small_job {
            let has_changed = latest.details.waits != sent.details.waits;
            return has_changed.then_some(sent.time + DETAILS_INTERVAL_IN_LARGE_JOB);
        }
        let progress = |snapshot: &Snapshot| snapshot.signs.map(|it| (it.output, it.advances));
        (progress(latest) != progress(sent)).then_some(sent.time + DETAILS_INTERVAL)
    }
}
