//! Node 0's end of the link, which alone decides when an attempt starts and how it ended.

mod admission;
mod judging;
mod roster;
mod slot;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use admission::Peer;
use slot::{Seat, SeatId};

use super::messages::{JobPhase, JobState, Memory, NodeState, ToMember};
use super::trust::Nonces;
use super::wire::{self, Frame};
use super::{CANNOT_TELL, Config, Connection, Effect, Effects, Event, HEARTBEAT, never_came};
use crate::base::error::Error;
use crate::base::node::{Node, NodeRole};
use crate::supervisor::Level;
use crate::supervisor::verdict::{Budget, Cause, CauseKind, Next, Verdict};

/// How long node 0 outlasts the job, for the others to hear how it ended.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Debug)]
enum Phase {
    Gathering {
        not_before: Instant,
    },
    Running {
        since: Instant,
    },
    /// The order may change from trainit's own stop to the platform's. The trigger never does.
    Stopping {
        order: CauseKind,
        trigger: Trigger,
        ran_for: Duration,
    },
    Over {
        until: Instant,
        awaits_latecomers: bool,
    },
}

/// The first thing that happened in an attempt.
#[derive(Debug, Clone)]
enum Trigger {
    Noticed(Node, CauseKind),
    Replaced(Node),
}

pub struct Hub {
    config: Rc<Config>,
    phase: Phase,
    attempt: u32,
    has_started: bool,
    /// The last in which silence could not be judged.
    doubted_attempt: Option<u32>,
    budget: Budget,
    verdict: Option<Verdict>,
    seats: BTreeMap<SeatId, Seat>,
    peers: BTreeMap<Connection, Peer>,
    /// The connections that have yet to greet, or to get the seat that they claim, with deadlines.
    unseated: BTreeMap<Connection, Instant>,
    max_strangers: usize,
    nonces: Nonces,
    /// Numbers pings, and the order in which nodes noticed something.
    serial: u64,
    next_heartbeat: Instant,
    /// The last state that the members were sent.
    announced: Frame,
    has_news: bool,
    roster_due: Option<Instant>,
    effects: Effects,
}

impl Hub {
    pub fn new(now: Instant, config: Rc<Config>, max_strangers: usize) -> Self {
        let mut hub = Self {
            phase: Phase::Gathering { not_before: now },
            attempt: 0,
            has_started: false,
            doubted_attempt: None,
            budget: Budget::default(),
            verdict: None,
            seats: Seat::all_of(&config),
            peers: BTreeMap::new(),
            unseated: BTreeMap::new(),
            max_strangers,
            nonces: Nonces::new(&config.seed, u8::MAX),
            serial: 0,
            next_heartbeat: now + HEARTBEAT,
            announced: Frame::default(),
            has_news: false,
            roster_due: None,
            effects: Effects::new(),
            config,
        };
        hub.announce();
        hub
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Accepted(connection) => self.on_accepted(now, connection),
            Event::Received(connection, bytes) => self.on_bytes(now, connection, bytes),
            Event::Closed(connection, fault) => self.forget(now, connection, &fault),
            Event::Timeout => {
                self.check_connections(now);
                self.has_news = true;
            }
        }
    }

    pub fn poll_effect(&mut self, now: Instant) -> Option<Effect> {
        if self.effects.is_empty() && std::mem::take(&mut self.has_news) {
            self.advance(now);
            if self.roster_due.take_if(|time| now >= *time).is_some() {
                self.broadcast(&wire::encode(&ToMember::Roster(self.roster())));
            }
        }
        self.effects.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let of_phase = match self.phase {
            Phase::Gathering { not_before } if self.awaited().next().is_none() => Some(not_before),
            Phase::Gathering { not_before } => Some(not_before + self.config.join_timeout),
            Phase::Over { until, .. } => {
                Some(until).filter(|until| *until > self.next_heartbeat - HEARTBEAT)
            }
            _ => None,
        };
        let unseated = self.unseated.values().min().copied();
        [of_phase, unseated, self.roster_due, Some(self.next_heartbeat)].into_iter().flatten().min()
    }

    pub fn has_started(&self) -> bool {
        self.has_started || matches!(self.phase, Phase::Over { .. })
    }

    pub fn may_exit(&self, now: Instant) -> bool {
        let Phase::Over { until, awaits_latecomers } = self.phase else { return true };
        let is_done =
            |seat: &Seat| seat.connection.is_none() && (seat.knows_the_end || !awaits_latecomers);
        now >= until || self.seats.values().all(is_done)
    }

    /// Ends the job for a reason that was found elsewhere.
    pub fn abandon(&mut self, now: Instant, verdict: Verdict) {
        self.end(now, verdict.cause, Duration::ZERO, false);
    }

    fn on_state(&mut self, now: Instant, id: SeatId, state: NodeState) {
        self.serial += 1;
        let Some(seat) = self.seats.get_mut(&id) else { return };
        let reason = state
            .stage
            .reason()
            .filter(|it| *it != CauseKind::Finished && state.attempt == self.attempt);
        let (noticed, leaving) = (reason.or(state.leaving.map(CauseKind::Signal)), state.leaving);
        seat.state = Some(state);
        if let Some(reason) = noticed {
            seat.noticed.get_or_insert(self.serial);
            let trigger = Trigger::Noticed(seat.node.clone(), reason);
            self.stop(now, reason, trigger);
        }
        if let (Some(signal), Phase::Stopping { order, .. }) = (leaving, &mut self.phase)
            && !matches!(order, CauseKind::Signal(_))
        {
            *order = CauseKind::Signal(signal);
            self.announce();
        }
        self.note_change(now);
    }

    /// Does nothing unless the job is running.
    fn stop(&mut self, now: Instant, order: CauseKind, trigger: Trigger) {
        if let Phase::Running { since } = self.phase {
            self.phase = Phase::Stopping { order, trigger, ran_for: now - since };
            self.announce();
        }
    }

    /// Takes the step, if any, that the nodes' states allow.
    fn advance(&mut self, now: Instant) {
        match self.phase {
            Phase::Gathering { not_before } => self.gather(now, not_before),
            Phase::Running { since } => self.watch(now, since),
            Phase::Stopping { ref trigger, ran_for, .. } => {
                let has_ended =
                    |seat: &Seat| seat.connection.is_none() || seat.report(self.attempt).is_some();
                if self.seats.values().all(has_ended) {
                    let cause = self.cause(now, trigger);
                    self.conclude(now, cause, ran_for);
                }
            }
            Phase::Over { .. } => {}
        }
    }

    fn awaited(&self) -> impl Iterator<Item = &Seat> {
        self.seats.values().filter(|seat| seat.is_needed() && !seat.is_ready_for(self.attempt))
    }

    fn gather(&mut self, now: Instant, not_before: Instant) {
        let config = &self.config;
        if let Some(stopped) = self.stop_by_platform().filter(|_| config.recovery.max_restarts == 0)
        {
            self.end(now, stopped, Duration::ZERO, false);
        } else if self.awaited().next().is_some() {
            if now >= not_before + config.join_timeout {
                let error = never_came(&self.awaited_names(), config.join_timeout);
                self.end(now, Cause::Error(error), Duration::ZERO, false);
            }
        } else if now >= not_before {
            for seat in self.seats.values_mut() {
                seat.begin_attempt();
            }
            (self.phase, self.has_started) = (Phase::Running { since: now }, true);
            self.announce();
        }
    }

    fn trainers(&self) -> impl Iterator<Item = &Seat> {
        self.seats.values().take_while(|seat| seat.node.role == NodeRole::Trainer)
    }

    fn watch(&mut self, now: Instant, since: Instant) {
        let attempt = self.attempt;
        let has_finished = |seat: &Seat| seat.report(attempt).is_some();
        if self.trainers().all(has_finished) {
            return self.end(now, Cause::Success, now - since, true);
        }
        if self.is_silent_within_reach() {
            if self.is_surely_hung(now) {
                let trigger = Trigger::Noticed(self.config.node.clone(), CauseKind::Hang);
                return self.stop(now, CauseKind::Hang, trigger);
            }
            if self.doubted_attempt.replace(attempt) != Some(attempt) {
                self.effects.push_back(Effect::Log(Level::Warn, CANNOT_TELL.to_owned()));
            }
        }
        // Only nodes that are out of reach keep the job from ending.
        let is_overdue = |seat: &Seat| seat.is_lost_for(self.config.join_timeout, now);
        let mut unfinished = self.trainers().filter(|seat| !has_finished(seat)).peekable();
        let first = unfinished.peek().map(|seat| seat.node.clone());
        if let Some(node) = first.filter(|_| unfinished.all(is_overdue)) {
            drop(unfinished);
            self.stop(now, CauseKind::Failure, Trigger::Replaced(node));
        }
    }

    fn conclude(&mut self, now: Instant, cause: Cause, ran_for: Duration) {
        let next = self.budget.next(&cause, ran_for, &self.config.recovery);
        self.phase = match next {
            Next::Restart { after, .. } => Phase::Gathering { not_before: now + after },
            Next::End(_) => {
                Phase::Over { until: now + LINGER, awaits_latecomers: !self.has_started }
            }
        };
        self.verdict = Some(Verdict { attempt: self.attempt, cause, ran_for, next });
        if let Next::Restart { .. } = next {
            self.attempt = self.attempt.saturating_add(1);
        }
        self.announce();
        self.note_change(now);
    }

    fn end(&mut self, now: Instant, cause: Cause, ran_for: Duration, awaits_latecomers: bool) {
        self.verdict =
            Some(Verdict { attempt: self.attempt, cause, ran_for, next: Next::End(None) });
        self.phase = Phase::Over { until: now + LINGER, awaits_latecomers };
        self.announce();
    }

    /// Before the first start a disagreement ends the job. Later it is only the newcomer's.
    fn on_conflict(&mut self, now: Instant, error: &Error) {
        if matches!(self.phase, Phase::Gathering { .. }) && self.attempt == 0 {
            self.end(now, Cause::Error(error.clone()), Duration::ZERO, true);
        }
    }

    /// A node 0 that the platform has replaced learns from the others where the job stood.
    fn recall(&mut self, now: Instant, memory: Memory) {
        if self.has_started() || memory.attempt < self.attempt {
            return;
        }
        let node = Node { host: String::new(), ..self.config.node.clone() };
        let cause = match memory.phase {
            JobPhase::Stopping(CauseKind::Signal(signal)) => Cause::Stopped { node, signal },
            _ => Cause::Lost { node, status: None },
        };
        let (Memory { attempt, spent, ran_for, .. }, of) =
            (memory, self.config.recovery.max_restarts);
        if memory.phase != JobPhase::Gathering {
            (self.attempt, self.budget.spent) = (attempt, spent);
            self.conclude(now, cause, ran_for);
        } else if attempt > self.attempt {
            (self.attempt, self.budget.spent) = (attempt, spent);
            let next = Next::Restart { spent, of, after: Duration::ZERO };
            self.verdict = Some(Verdict { attempt: attempt - 1, cause, ran_for, next });
            self.announce();
        }
    }

    fn announce(&mut self) {
        let phase = match self.phase {
            Phase::Gathering { .. } => JobPhase::Gathering,
            Phase::Running { .. } => JobPhase::Running,
            Phase::Stopping { order, .. } => JobPhase::Stopping(order),
            Phase::Over { .. } => JobPhase::Over,
        };
        // Every node has had it before an attempt starts, but for an evaluator that was away.
        let is_needed = matches!(phase, JobPhase::Gathering | JobPhase::Over)
            || self.seats.values().any(|seat| !seat.is_listed);
        self.announced = wire::encode(&ToMember::State(JobState {
            attempt: self.attempt,
            phase,
            spent: self.budget.spent,
            max_restarts: self.config.recovery.max_restarts,
            verdict: self.verdict.clone().filter(|_| is_needed),
        }));
        self.broadcast(&Frame::clone(&self.announced));
        self.has_news = true;
    }

    fn broadcast(&mut self, frame: &Frame) {
        let is_over = matches!(self.phase, Phase::Over { .. });
        for seat in self.seats.values_mut() {
            if let Some(connection) = seat.connection {
                seat.knows_the_end = is_over;
                self.effects.push_back(Effect::Send(connection, Frame::clone(frame)));
            }
        }
    }
}
