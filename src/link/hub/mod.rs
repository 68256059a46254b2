//! Node 0's end of the link, which alone decides when an attempt starts and how it ended.
//!
//! This file hears the nodes and tells them the job's state. `transitions.rs` changes the phase.

mod admission;
mod comparison;
mod meeting;
mod peers;
mod phases;
mod ranks;
mod roster;
mod runs;
mod slot;
mod stacks;
mod transitions;
mod watching;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use meeting::Meeting;
use peers::Peers;
use phases::Phase;
use slot::{Contact, Holder, NODE_0, NodeSlot, SlotId};
use stacks::StacksRound;
use transitions::LINGER;

use super::config::Config;
use super::events::{Connection, Effect, Event, OWN, Task};
use super::messages::{JobPhase, JobState, Run, ToHub, ToMember};
use super::wire::{self, Frame};
use crate::base::node::{Node, NodeRole};
use crate::supervisor::judge::Judge;
use crate::supervisor::verdict::Verdict;
use crate::supervisor::{Alert, Level, WorkerView};

pub struct Hub {
    config: Rc<Config>,
    /// `None` until an attempt starts, or a node tells of the run that it is part of.
    run: Option<Run>,
    /// Whether this very hub has started an attempt.
    has_started: bool,
    phase: Phase,
    attempt: u32,
    judge: Judge,
    verdict: Option<Verdict>,
    slots: BTreeMap<SlotId, NodeSlot>,
    peers: Peers,
    meeting: Option<Meeting>,
    /// Numbers pings, and the order in which nodes noticed something.
    serial: u64,
    /// Whether something has happened that may allow the next step.
    has_news: bool,
    roster_due: Option<Instant>,
    stacks_round: Option<StacksRound>,
    /// How many nodes have been named for their options.
    named_for_options: usize,
    effects: VecDeque<Effect>,
    /// For node 0's own follower.
    own_messages: VecDeque<ToMember>,
}

impl Hub {
    pub fn new(now: Instant, config: Rc<Config>, max_unauthenticated: usize) -> Self {
        let mut slots = NodeSlot::all_of(&config);
        let own = slots.entry(NODE_0).or_default();
        own.node = config.node.clone();
        own.contact = Contact::Connected(OWN);
        own.holder =
            Some(Holder { incarnation: config.incarnation(), command_hash: config.command_hash });
        let mut hub = Self {
            run: None,
            has_started: false,
            phase: Phase::Gathering { not_before: now },
            attempt: 0,
            judge: Judge::new(now, &config.policy.recovery),
            verdict: None,
            slots,
            peers: Peers::new(now, &config, max_unauthenticated),
            meeting: Meeting::new(now, &config),
            serial: 0,
            has_news: false,
            roster_due: None,
            stacks_round: None,
            named_for_options: 0,
            effects: VecDeque::new(),
            own_messages: VecDeque::new(),
            config,
        };
        hub.announce(now);
        hub
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Accepted(connection) => self.on_accepted(now, connection),
            Event::Received(connection, bytes) => self.on_bytes(now, connection, bytes),
            Event::Closed(connection, fault) => self.forget(now, connection, Some(fault)),
            Event::Timeout => {
                self.check_connections(now);
                self.has_news = true;
            }
        }
    }

    pub fn on_own_message(&mut self, now: Instant, message: ToHub) {
        self.on_message(now, NODE_0, message);
    }

    pub fn on_own_close(&mut self, now: Instant) {
        self.slots.entry(NODE_0).or_default().contact = Contact::LostSince(now);
    }

    pub fn poll_effect(&mut self, now: Instant) -> Option<Effect> {
        while self.effects.is_empty() && std::mem::take(&mut self.has_news) {
            self.advance_meeting(now);
            self.advance(now);
            self.finish_stacks_round(now);
            if self.roster_due.take_if(|time| now >= *time).is_some() {
                let mut roster = self.roster(now);
                // No node is ready during the meeting, but only the absent ones hold it up.
                roster.awaited = self.absent_from_meeting().unwrap_or(roster.awaited);
                self.broadcast(ToMember::Roster(roster));
            }
        }
        self.effects.pop_front()
    }

    pub fn poll_own_message(&mut self) -> Option<ToMember> {
        self.own_messages.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let stacks = self.stacks_round.as_ref().map(|round| round.deadline);
        let times = [self.phase_timeout(), self.roster_due, stacks, Some(self.peers.timeout())];
        times.into_iter().chain([self.meeting_timeout()]).flatten().min()
    }

    /// The other nodes that are connected.
    pub fn members(&self) -> Vec<(Connection, Node)> {
        let others = self.slots.values().skip(1);
        others.filter_map(|slot| Some((slot.connection()?, slot.node.clone()))).collect()
    }

    /// Whether it is settled that this hub is the job's only one, or no longer matters.
    pub fn has_begun(&self) -> bool {
        self.has_started || matches!(self.phase, Phase::Over(_))
    }

    pub fn may_exit(&self, now: Instant) -> bool {
        let Phase::Over(over) = &self.phase else { return true };
        let is_done = |slot: &NodeSlot| match slot.contact {
            Contact::Connected(_) => false,
            _ if slot.knows_the_end || slot.is_lost_for(self.config.join_timeout, now) => true,
            // A node that has only just lost its connection is dialling again.
            Contact::LostSince(time) if now < time + LINGER && slot.request().is_none() => false,
            _ => !over.awaits_latecomers,
        };
        over.until.is_none_or(|until| now >= until) || self.slots.values().all(is_done)
    }

    fn on_message(&mut self, now: Instant, id: SlotId, message: ToHub) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let (role, index) = id;
        match message {
            ToHub::State(state) => {
                slot.state = Some(state);
                self.on_state(now, id);
                self.note_change(now);
            }
            ToHub::Signs { attempt, signs }
                if attempt == self.attempt && role == NodeRole::Trainer =>
            {
                self.judge.monitor.timeline.note_signs(now, index, signs);
                self.note_progress(now);
            }
            ToHub::Details(details) => {
                let is_only_progress = slot.workers.as_ref().is_some_and(|(before, _)| {
                    before
                        .iter()
                        .map(WorkerView::outline)
                        .eq(details.workers.iter().map(WorkerView::outline))
                });
                slot.workers = Some((details.workers, now));
                if role == NodeRole::Trainer {
                    self.judge.monitor.note_waits(index, details.waits);
                }
                if is_only_progress { self.note_progress(now) } else { self.note_change(now) }
            }
            ToHub::StacksWanted => self.take_stacks(now, Some(id)),
            ToHub::Stacks(stacks) => self.note_stacks(id, stacks),
            ToHub::Inventory(inventory) => self.note_inventory(id, inventory),
            ToHub::Pong(serial) => {
                slot.last_pong = serial;
                self.refuse_duplicates(now, id, serial);
                self.has_news |= self.phase.is_confirming_hang();
            }
            ToHub::Farewell => slot.knows_the_end = true,
            ToHub::Hello(_) | ToHub::Signs { .. } => {}
        }
    }

    fn trainers(&self) -> impl Iterator<Item = &NodeSlot> {
        self.slots.values().take_while(|slot| slot.is_trainer())
    }

    fn job_state(&self) -> ToMember {
        let (phase, ruling) = match &self.phase {
            Phase::Gathering { .. } => (JobPhase::Gathering, Default::default()),
            Phase::Running(running) => (JobPhase::Running, running.ruling.clone()),
            Phase::Stopping(stopping) => {
                (JobPhase::Stopping(stopping.order.clone()), Default::default())
            }
            Phase::Over(_) => (JobPhase::Over, Default::default()),
        };
        // Every node has had the verdict before an attempt starts, but for an evaluator that was away.
        let needs_verdict = matches!(phase, JobPhase::Gathering | JobPhase::Over)
            || self.slots.last_key_value().is_some_and(|(_, slot)| !slot.is_listed);
        ToMember::State(Box::new(JobState {
            run: self.run.unwrap_or_else(|| self.own_run()),
            attempt: self.attempt,
            phase,
            budget: self.judge.budget.clone(),
            max_restarts: self.judge.max_restarts(self.attempt),
            has_restart_left: self.judge.has_restart_left(),
            check_interval: self.config.policy.recovery.check_interval(),
            ruling,
            verdict: if needs_verdict { self.verdict.clone() } else { None },
        }))
    }

    fn announce(&mut self, now: Instant) {
        self.broadcast(self.job_state());
        self.note_change(now);
    }

    fn broadcast(&mut self, message: ToMember) {
        let frame = wire::encode(&message);
        let connections = self.slots.values().filter_map(NodeSlot::connection);
        for connection in connections.filter(|connection| *connection != OWN) {
            self.effects.push_back(Effect::Send(connection, Frame::clone(&frame)));
        }
        self.own_messages.push_back(message);
    }

    fn send(&mut self, connection: Connection, message: ToMember) {
        if connection == OWN {
            self.own_messages.push_back(message);
        } else {
            self.effects.push_back(Effect::Send(connection, wire::encode(&message)));
        }
    }

    /// Returns its serial.
    fn ping_all(&mut self) -> u64 {
        self.serial += 1;
        self.broadcast(ToMember::Ping(self.serial));
        self.serial
    }

    fn raise(&mut self, now: Instant, alerts: Vec<Alert>) {
        for alert in alerts {
            match alert {
                Alert::TakeStacks => self.take_stacks(now, None),
                alert => self.effects.push_back(Effect::Task(Task::Alert(alert))),
            }
        }
    }

    fn log(&mut self, level: Level, line: String) {
        self.effects.push_back(Effect::Log(level, line));
    }
}
