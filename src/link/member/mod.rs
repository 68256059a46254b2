//! One node's end of the link: it tells its state, and turns the job's into orders.

mod line;
mod waiting;

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::messages::{JobPhase, JobState, NodeStage, NodeState, Roster, ToHub};
use super::trust::Nonces;
use super::wire::{self, Decoder};
use super::{CANNOT_TELL, Config, Connection, Effect, Effects, Event, SCOUT, SMALL_JOB};
use crate::base::error::Error;
use crate::base::node::Node;
use crate::supervisor::verdict::{Cause, CauseKind, Next, Verdict};
use crate::supervisor::watchdog::Liveness;
use crate::supervisor::{Level, Order, Stage, Supervisor};

const REDIAL_PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
const FIRST_NOTICE: Duration = Duration::from_secs(2);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

enum Line {
    Down {
        redial: Instant,
    },
    /// With both nonces, once the hub has sent its own.
    Greeting {
        since: Instant,
        nonces: Option<(String, String)>,
    },
    Up {
        last_heard: Instant,
    },
    /// There is no more to say.
    Closed,
}

pub struct Member {
    config: Rc<Config>,
    connection: Connection,
    /// The hub is in this process, and can't be lost.
    is_local: bool,
    pub node: Node,
    line: Line,
    decoder: Decoder,
    nonces: Nonces,
    redial_pause: Duration,
    /// Why the line is down.
    fault: String,
    /// What to say if node 0 is never reached, in place of the usual.
    excuse: Option<Error>,
    job: Option<JobState>,
    pub roster: Option<Roster>,
    /// The attempt that this node last took part in, and since when.
    attempt: Option<(u32, Instant)>,
    /// Whether the supervisor has had the verdict on it.
    is_judged: bool,
    /// Whether it has said, since the link went down, that it can't judge its silence.
    has_doubted: bool,
    /// The last stop that the supervisor was ordered to make.
    heeded: Option<(u32, CauseKind)>,
    /// `None` until there is a supervisor.
    state: Option<NodeState>,
    sent: Option<(NodeState, Instant)>,
    /// Since when this node has had nothing to do but wait, and when it next says so.
    idle: Option<(Instant, Duration)>,
    effects: Effects,
}

impl Member {
    pub fn new(now: Instant, config: Rc<Config>, connection: Connection) -> Self {
        Self {
            connection,
            is_local: false,
            node: config.node.clone(),
            line: Line::Down { redial: now },
            decoder: Decoder::default(),
            nonces: Nonces::new(&config.seed, connection as u8),
            redial_pause: REDIAL_PAUSE.0,
            fault: "no answer".to_owned(),
            excuse: None,
            job: None,
            roster: None,
            attempt: None,
            is_judged: true,
            has_doubted: false,
            heeded: None,
            state: None,
            sent: None,
            idle: (connection != SCOUT).then_some((now, FIRST_NOTICE)),
            effects: Effects::new(),
            config,
        }
    }

    pub fn in_process(self) -> Self {
        Self { is_local: true, ..self }
    }

    pub fn give_up_soon(&mut self, error: Error) {
        self.excuse = Some(error);
    }

    pub fn is_joined(&self) -> bool {
        matches!(self.line, Line::Up { .. })
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let notice = self
            .idle
            .filter(|_| !matches!(self.line, Line::Closed))
            .map(|(since, after)| since + after);
        let is_behind = |(sent, _): &&(NodeState, Instant)| {
            self.is_joined() && Some(sent) != self.state.as_ref()
        };
        let update =
            self.sent.as_ref().filter(is_behind).map(|(_, time)| *time + PROGRESS_INTERVAL);
        [self.line_timeout(), self.deadline(), notice, update].into_iter().flatten().min()
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Timeout => self.on_timeout(now),
            Event::Received(_, bytes)
                if matches!(self.line, Line::Greeting { .. } | Line::Up { .. }) =>
            {
                self.decoder.push(bytes);
                self.read_messages(now);
            }
            Event::Closed(_, fault)
                if matches!(self.line, Line::Greeting { .. } | Line::Up { .. }) =>
            {
                self.go_down(now, fault);
            }
            _ => {}
        }
    }

    fn on_timeout(&mut self, now: Instant) {
        if self.line_timeout().is_some_and(|time| now >= time) {
            if let Line::Down { .. } = self.line {
                self.line = Line::Greeting { since: now, nonces: None };
                self.effects.push_back(Effect::Dial(self.connection));
            } else {
                self.hang_up(now, "no answer");
            }
        }
        if self.deadline().is_some_and(|time| now >= time) {
            return self.give_up(now);
        }
        if let Some((since, after)) = self.idle.filter(|(since, after)| now >= *since + *after) {
            self.idle = Some((since, after.max(now - since) * 5));
            if let Some(awaited) = self.awaited() {
                self.log(Level::Info, format!("waiting for {awaited}"));
            }
        }
        self.send_state(now);
    }

    fn fail(&mut self, error: Error) {
        let attempt = self.job.as_ref().map_or(0, |job| job.attempt);
        let (cause, next) = (Cause::Error(error), Next::End(None));
        self.order(Order::Verdict(Verdict { attempt, cause, ran_for: Duration::ZERO, next }));
        self.close();
    }

    pub fn observe(&mut self, now: Instant, supervisor: &Supervisor) {
        let own_attempt = self.attempt.map(|(attempt, _)| attempt);
        let (job_attempt, job_phase) =
            self.job.as_ref().map(|job| (job.attempt, job.phase)).unzip();
        let (attempt, stage) = match (supervisor.stage(), job_phase) {
            // The attempt was over before this node heard of it.
            (Stage::Ready, Some(JobPhase::Stopping(reason))) => (
                job_attempt,
                NodeStage::Ended { reason, report: Box::default(), liveness: Liveness::Alive },
            ),
            (Stage::Ready, _) => (job_attempt, NodeStage::Ready),
            (Stage::Running { liveness, has_reported_progress }, _) => {
                (own_attempt, NodeStage::Running { liveness, has_reported_progress })
            }
            (Stage::Stopping(reason), _) => (own_attempt, NodeStage::Stopping(reason)),
            (Stage::Ended(reason, report, liveness), _) => (
                own_attempt,
                NodeStage::Ended { reason, report: Box::new(report.clone()), liveness },
            ),
            (Stage::Concluding, _) => (own_attempt, NodeStage::Concluding),
        };
        let is_silent = matches!(stage, NodeStage::Running { liveness: Liveness::Silent, .. });
        if is_silent && !self.is_joined() && !std::mem::replace(&mut self.has_doubted, true) {
            self.log(Level::Warn, CANNOT_TELL.to_owned());
        }
        let leaving = supervisor.stop_request();
        let is_idle = matches!(stage, NodeStage::Ready | NodeStage::Ended { .. });
        let is_same_wait = self.state.as_ref().is_none_or(|before| {
            (before.stage == NodeStage::Ready) == (stage == NodeStage::Ready)
                && before.leaving == leaving
        });
        self.idle =
            self.idle.filter(|_| is_same_wait).or(Some((now, FIRST_NOTICE))).filter(|_| is_idle);
        let is_small = self.config.shape.trainers <= SMALL_JOB;
        let workers =
            if is_small { supervisor.workers().take(SMALL_JOB).collect() } else { Vec::new() };
        self.state = Some(NodeState { attempt: attempt.unwrap_or(0), stage, leaving, workers });
        self.follow(now);
        self.send_state(now);
    }

    fn stage(&self) -> &NodeStage {
        self.state.as_ref().map_or(&NodeStage::Ready, |state| &state.stage)
    }

    /// Orders whatever brings this node in line with the job.
    fn follow(&mut self, now: Instant) {
        let Some(job) = self.job.clone().filter(|_| self.is_joined()) else { return };
        let own = self.attempt.map(|(attempt, _)| attempt);
        let is_past = !self.is_judged && own != Some(job.attempt);
        if let Some(verdict) = job.verdict.filter(|_| is_past || job.phase == JobPhase::Over) {
            self.is_judged = true;
            self.order(Order::Verdict(verdict));
        }
        let may_start = self
            .state
            .as_ref()
            .is_some_and(|it| it.stage == NodeStage::Ready && it.leaving.is_none());
        match job.phase {
            JobPhase::Over => self.close(),
            JobPhase::Running if may_start && own < Some(job.attempt) => {
                (self.attempt, self.is_judged) = (Some((job.attempt, now)), false);
                self.order(Order::Start { attempt: job.attempt, max_restarts: job.max_restarts });
            }
            JobPhase::Stopping(reason)
                if own == Some(job.attempt) && self.heeded != Some((job.attempt, reason)) =>
            {
                self.heeded = Some((job.attempt, reason));
                self.order(Order::Stop(reason));
            }
            _ => {}
        }
    }

    fn send_state(&mut self, now: Instant) {
        let Some(state) = self.state.as_ref().filter(|_| self.is_joined()) else { return };
        let is_due = self.sent.as_ref().is_none_or(|(sent, time)| {
            (sent.attempt, &sent.stage, sent.leaving)
                != (state.attempt, &state.stage, state.leaving)
                || sent != state && now >= *time + PROGRESS_INTERVAL
        });
        if is_due {
            self.sent = Some((state.clone(), now));
            self.send(&ToHub::State(state.clone()));
        }
    }

    fn send(&mut self, message: &ToHub) {
        self.effects.push_back(Effect::Send(self.connection, wire::encode(message)));
    }

    fn order(&mut self, order: Order) {
        self.effects.push_back(Effect::Order(order));
    }

    fn log(&mut self, level: Level, line: String) {
        self.effects.push_back(Effect::Log(level, line));
    }
}
