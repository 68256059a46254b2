//! What every phase of the supervisor shares.

use std::collections::VecDeque;
use std::time::Instant;

use super::events::{Effect, Level};
use super::judge::verdict::{CauseKind, NoRestartReason, Notice, Verdict};
use super::judge::{Alert, Judge, Milestone, StopRequest};
use super::ownership::Ownership;
use super::policy::{Policy, Surroundings};
use super::worker::WorkerSpec;
use crate::base::node::Node;

pub struct Context {
    /// The time of the event that is being handled.
    pub now: Instant,
    pub policy: Policy,
    pub node: Node,
    pub is_pid_1: bool,
    pub specs: Vec<WorkerSpec>,
    pub coordination: Coordination,
    /// What has asked this node to stop. That can come during any other stop, and no attempt
    /// starts here afterwards.
    pub request: Option<StopRequest>,
    /// How many signals have asked for that.
    pub stop_signals: u32,
    /// The stop came through a launcher, as `Policy::relayed_stop`.
    pub was_relayed: bool,
    /// Why this node must not restart, whatever the others do.
    pub unfit: Option<NoRestartReason>,
    /// With the link it sees this node only, and its word counts only once node 0 is lost.
    pub judge: Judge,
    pub ownership: Ownership,
    pub has_children: bool,
    /// The whole job has been suspended, as by Ctrl-Z.
    pub is_suspended: bool,
    /// The workers are being held up behind a slow reader or disk.
    pub is_output_blocked: bool,
    effects: VecDeque<Effect>,
}

/// Who decides how an attempt ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Coordination {
    /// This node sees the whole job.
    Alone,
    /// Node 0 will.
    Linked,
    /// Node 0 already has, while this node was out of reach.
    Decided(Box<Verdict>),
    /// No verdict will come, so this node ends by what it knows.
    Detached,
}

impl Context {
    pub fn new(
        now: Instant,
        policy: Policy,
        surroundings: Surroundings,
        specs: Vec<WorkerSpec>,
    ) -> Self {
        Self {
            now,
            node: surroundings.node,
            is_pid_1: surroundings.is_pid_1,
            specs,
            coordination: if policy.is_linked { Coordination::Linked } else { Coordination::Alone },
            request: None,
            stop_signals: 0,
            was_relayed: false,
            unfit: None,
            judge: Judge::new(now, &policy.recovery),
            has_children: !surroundings.daemons.is_empty(),
            ownership: Ownership::new(&surroundings.daemons, surroundings.own_outputs),
            is_suspended: false,
            is_output_blocked: false,
            effects: VecDeque::new(),
            policy,
        }
    }

    pub fn is_alone(&self) -> bool {
        self.coordination == Coordination::Alone
    }

    /// For something that began on this node.
    pub fn notice(&self, kind: CauseKind) -> Notice {
        Notice { kind, node: self.node.clone() }
    }

    /// The first request stands, but that a person's outranks the platform's.
    pub fn note_request(&mut self, request: StopRequest) {
        if !request.is_own() {
            self.stop_signals += 1;
        }
        match self.request {
            None => self.milestone(Milestone::StopRequested {
                signal: request.signal,
                is_pause: request.is_pause(),
            }),
            Some(first) if !first.ends_job() && request.ends_job() && !request.is_pause() => {}
            Some(_) => return,
        }
        self.request = Some(request);
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn milestone(&mut self, milestone: Milestone) {
        self.emit(Effect::Milestone(milestone));
    }

    pub fn raise(&mut self, alerts: Vec<Alert>) {
        self.effects.extend(alerts.into_iter().map(Effect::Alert));
    }

    pub fn log(&mut self, level: Level, line: impl Into<String>) {
        self.emit(Effect::Log(level, line.into()));
    }
}
