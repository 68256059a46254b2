//! One node's part in the job: it tells its state, and turns the job's state into orders.

mod telling;
mod waiting;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use telling::Teller;
use waiting::Wait;

use super::client::News;
use super::config::{CANNOT_TELL, Config, HEARTBEAT, Part, differing_options};
use super::events::{Effect, Fault, Task};
use super::messages::{JobPhase, JobState, Memory, NodeStage, NodeState, Roster, ToHub, ToMember};
use crate::base::error::Error;
use crate::base::node::{Node, NodeRole};
use crate::supervisor::verdict::{Cause, CauseKind, Next, NoRestartReason, Notice, Verdict};
use crate::supervisor::{Alert, Level, Order, Stage, Supervisor};
use crate::training::stack_groups::StackGroups;

pub struct Follower {
    config: Rc<Config>,
    pub node: Node,
    line: Line,
    /// Why this node 0 is no hub. It is the error if no other hub takes this node either.
    bind_error: Option<Error>,
    job: Option<JobState>,
    /// The last one, and when it came.
    roster: Option<(Roster, Instant)>,
    participation: Option<Participation>,
    teller: Teller,
    /// Set while this node has nothing to do but wait.
    wait: Option<Wait>,
    outputs: VecDeque<Output>,
}

#[derive(Debug)]
pub enum Output {
    Send(ToHub),
    Close,
    Effect(Effect),
}

/// How this node reaches the hub.
#[derive(Debug)]
enum Line {
    /// The hub is in this process, and can't be lost.
    Local,
    Up,
    /// The hub has this node in its queue for a rank.
    Queued,
    Down(Outage),
    /// There is no more to say.
    Closed,
}

#[derive(Debug)]
struct Outage {
    since: Instant,
    fault: Fault,
    warned_link_down: bool,
}

/// The attempt that this node last took part in.
#[derive(Debug)]
struct Participation {
    attempt: u32,
    since: Instant,
    /// Whether the supervisor has had the verdict on it.
    is_judged: bool,
    last_stop_order: Option<Notice>,
}

impl Follower {
    pub fn new(now: Instant, config: Rc<Config>, part: &Part) -> Self {
        let outage = Outage { since: now, fault: Fault::NoAnswer, warned_link_down: false };
        Self {
            node: config.node.clone(),
            line: if let Part::Hub { .. } = part { Line::Local } else { Line::Down(outage) },
            bind_error: if let Part::Displaced(error) = part { Some(error.clone()) } else { None },
            job: None,
            roster: None,
            participation: None,
            teller: Teller::new(&config),
            wait: Some(Wait::new(now)),
            outputs: VecDeque::new(),
            config,
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        if let Line::Closed = self.line {
            return None;
        }
        let update = if self.is_connected() { self.teller.poll_timeout() } else { None };
        let notice = self.wait.as_ref().map(Wait::next_notice);
        [self.deadline(), self.own_pause(), notice, update].into_iter().flatten().min()
    }

    pub fn on_timeout(&mut self, now: Instant) {
        let is_due = |time: Option<Instant>| time.is_some_and(|time| now >= time);
        if is_due(self.own_pause()) {
            return self.pause_alone(now);
        }
        if is_due(self.deadline()) {
            return self.give_up(now);
        }
        if self.wait.as_mut().is_some_and(|wait| wait.take_notice(now))
            && let Some(awaited) = self.awaited()
        {
            self.log(Level::Info, format!("waiting for {awaited}"));
        }
        self.tell(now);
    }

    /// Who this node is, and what it knows of its run, for a greeting.
    pub fn introduction(&self, now: Instant) -> (Node, Option<Memory>) {
        let memory = self.job.as_ref().map(|job| Memory {
            run: job.run,
            attempt: job.attempt,
            budget: job.budget.clone(),
            phase: job.phase.clone(),
            last_next: job.verdict.as_ref().map(|verdict| verdict.next),
            ran_for: self.ran_for(now),
            has_finished: self.has_finished(),
        });
        (self.node.clone(), memory)
    }

    pub fn on_news(&mut self, now: Instant, news: News) {
        if let Line::Closed = self.line {
            return;
        }
        match news {
            News::Welcomed { index, options } => {
                self.node.index.get_or_insert(index);
                self.line = Line::Up;
                self.bind_error = None;
                if self.job.is_some() {
                    self.log(Level::Info, "the link to node 0 is back".to_owned());
                } else if let Some(line) =
                    differing_options(&self.node, &self.config.options, &options)
                {
                    self.log(Level::Warn, line);
                }
                self.teller.begin_anew();
            }
            News::Message(message) => self.on_message(now, message),
            News::Queued => self.line = Line::Queued,
            News::Down(fault) => self.go_down(now, fault),
            // What hasn't proved the token can't end a job that has begun.
            News::Foreign(error) if self.job.is_some() => {
                self.go_down(now, Fault::Other(error.to_string()));
            }
            News::Foreign(error) => self.fail(self.bind_error.clone().unwrap_or(error)),
            News::Conflict(error) => self.fail(error),
            News::NewRun => {
                self.log(Level::Warn, "another job has begun at node 0's address".to_owned());
                self.leave_without_node_0(now);
            }
            News::Challenged(_) | News::DialledItself => {}
        }
    }

    fn on_message(&mut self, now: Instant, message: ToMember) {
        match message {
            ToMember::State(job) => {
                self.teller.signs_interval = job.check_interval.min(HEARTBEAT);
                self.job = Some(*job);
                self.follow(now);
            }
            ToMember::Roster(roster) => self.roster = Some((roster, now)),
            ToMember::TakeStacks => {
                self.teller.owes_stacks = true;
                self.task(Task::Alert(Alert::TakeStacks));
            }
            ToMember::Stacks(stacks) => self.task(Task::Stacks(stacks)),
            ToMember::Ping(serial) => {
                self.outputs.extend(self.teller.note_ping(serial).map(Output::Send));
            }
            _ => {}
        }
    }

    fn go_down(&mut self, now: Instant, fault: Fault) {
        if let Line::Down(outage) = &mut self.line {
            outage.fault = fault;
            return;
        }
        let is_expected = self.job.as_ref().is_none_or(|job| match &job.phase {
            JobPhase::Stopping(notice) => matches!(notice.kind, CauseKind::Stop(_)),
            phase => *phase == JobPhase::Gathering,
        });
        if !is_expected {
            let line = format!(
                "lost the link to node 0 ({fault}); this ends no worker, and trainit keeps trying"
            );
            self.log(Level::Warn, line);
        }
        if self.wait.is_some() && !self.is_ready() {
            self.wait = Some(Wait::new(now));
        }
        self.line = Line::Down(Outage { since: now, fault, warned_link_down: false });
    }

    pub fn observe(&mut self, now: Instant, supervisor: &Supervisor) {
        let state = self.state_of(supervisor);
        let was_ready = self.is_ready();
        let request_before = self.teller.state().and_then(|before| before.request);
        let is_ready = matches!(state.stage, NodeStage::Ready(_));
        if !is_ready && !matches!(state.stage, NodeStage::Ended { .. }) {
            self.wait = None;
        } else if self.wait.is_none() || is_ready != was_ready || state.request != request_before {
            self.wait = Some(Wait::new(now));
        }
        self.teller.observe(now, state, supervisor);
        self.watch_alone(now, supervisor);
        self.follow(now);
        self.tell(now);
    }

    fn state_of(&self, supervisor: &Supervisor) -> NodeState {
        let own_attempt = self.participation.as_ref().map_or(0, |own| own.attempt);
        let (attempt, stage) = match (supervisor.stage(), &self.job) {
            // The attempt was over before this node heard of it.
            (
                Stage::Ready(_),
                Some(JobState { attempt, phase: JobPhase::Stopping(notice), .. }),
            ) => (*attempt, NodeStage::Ended { kind: notice.kind, report: Box::default() }),
            (Stage::Ready(survey), job) => {
                (job.as_ref().map_or(0, |job| job.attempt), NodeStage::Ready(survey.clone()))
            }
            (Stage::Running { needs_restart_for_memory }, _) => {
                (own_attempt, NodeStage::Running { needs_restart_for_memory })
            }
            (Stage::Stopping(kind), _) => (own_attempt, NodeStage::Stopping(kind)),
            (Stage::Ended(kind, report), _) => {
                (own_attempt, NodeStage::Ended { kind, report: Box::new(report.clone()) })
            }
            (Stage::Busy, _) => (own_attempt, NodeStage::Busy),
        };
        NodeState { attempt, stage, request: supervisor.stop_request() }
    }

    /// With the link down, only this node's own workers can show whether the job lives.
    fn watch_alone(&mut self, now: Instant, supervisor: &Supervisor) {
        let Line::Down(outage) = &mut self.line else { return };
        let patience = self.config.join_timeout;
        // An evaluator needs no peer, and ends by itself.
        if self.node.role == NodeRole::Evaluator {
            return;
        }
        if now >= outage.since + patience && supervisor.is_lifeless(patience) {
            self.leave_without_node_0(now);
        } else if supervisor.seems_hung() && !outage.warned_link_down {
            outage.warned_link_down = true;
            self.log(Level::Warn, CANNOT_TELL.to_owned());
        }
    }

    /// Orders whatever brings this node in line with the job.
    fn follow(&mut self, now: Instant) {
        if !self.is_connected() {
            return;
        }
        let Some(job) = &self.job else { return };
        let mut orders = Vec::new();
        let is_behind = |own: &Participation| !own.is_judged && own.attempt != job.attempt;
        if let Some(verdict) = &job.verdict
            && (job.phase == JobPhase::Over || self.participation.as_ref().is_some_and(is_behind))
        {
            orders.push(Order::Verdict(verdict.clone()));
            if let Some(own) = &mut self.participation {
                own.is_judged = true;
            }
        }
        let may_start = self.teller.state().is_some_and(|state| {
            matches!(state.stage, NodeStage::Ready(_)) && state.request.is_none()
        });
        match (&job.phase, &mut self.participation) {
            (JobPhase::Running, own)
                if may_start && own.as_ref().is_none_or(|own| own.attempt < job.attempt) =>
            {
                let (attempt, max_restarts) = (job.attempt, job.max_restarts);
                *own = Some(Participation {
                    attempt,
                    since: now,
                    is_judged: false,
                    last_stop_order: None,
                });
                orders.push(Order::Start { attempt, max_restarts, ruling: job.ruling.clone() });
            }
            (JobPhase::Stopping(notice), Some(own))
                if own.attempt == job.attempt && own.last_stop_order.as_ref() != Some(notice) =>
            {
                own.last_stop_order = Some(notice.clone());
                orders.push(Order::Stop(notice.clone()));
            }
            _ => {}
        }
        let is_over = job.phase == JobPhase::Over;
        for order in orders {
            self.task(Task::Order(order));
        }
        if is_over {
            self.outputs.push_back(Output::Send(ToHub::Farewell));
            self.close();
        }
    }

    /// This run's node 0 won't come back.
    fn leave_without_node_0(&mut self, now: Instant) {
        if self.has_own_ending() {
            return self.go_alone();
        }
        let node = Node { role: NodeRole::Trainer, index: Some(0), host: String::new() };
        self.end(Verdict {
            attempt: self.job.as_ref().map_or(0, |job| job.attempt),
            cause: Cause::Lost { node, status: None },
            ran_for: self.ran_for(now),
            next: Next::End(Some(NoRestartReason::NodeGone)),
        });
    }

    fn fail(&mut self, error: Error) {
        let attempt = self.job.as_ref().map_or(0, |job| job.attempt);
        self.end(Verdict::without_attempt(attempt, Cause::Error(error)));
    }

    fn end(&mut self, verdict: Verdict) {
        self.task(Task::Order(Order::Verdict(verdict)));
        self.close();
    }

    fn go_alone(&mut self) {
        self.task(Task::Order(Order::GoAlone));
        self.close();
    }

    fn close(&mut self) {
        self.line = Line::Closed;
        self.outputs.push_back(Output::Close);
    }

    pub fn request_stacks(&mut self) {
        if self.is_connected() {
            self.outputs.push_back(Output::Send(ToHub::StacksWanted));
        }
    }

    pub fn note_stacks(&mut self, stacks: StackGroups) {
        if std::mem::take(&mut self.teller.owes_stacks) && self.is_connected() {
            self.outputs.push_back(Output::Send(ToHub::Stacks(stacks)));
        }
    }

    fn tell(&mut self, now: Instant) {
        if self.is_connected() {
            self.outputs.extend(self.teller.take_due(now).into_iter().map(Output::Send));
        }
    }

    pub fn roster(&self, now: Instant) -> Option<Roster> {
        let (roster, came) = self.roster.as_ref()?;
        Some(roster.aged(now.saturating_duration_since(*came)))
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.line, Line::Local | Line::Up)
    }

    pub fn is_cut_off(&self) -> bool {
        matches!(self.line, Line::Down(_)) && self.job.is_some() && !self.may_restart()
    }

    fn may_restart(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.has_restart_left)
    }

    /// Before it has a supervisor, a node counts as ready.
    fn is_ready(&self) -> bool {
        self.teller.state().is_none_or(|state| matches!(state.stage, NodeStage::Ready(_)))
    }

    fn cause_kind(&self) -> Option<CauseKind> {
        self.teller.state()?.stage.cause_kind()
    }

    fn has_finished(&self) -> bool {
        self.cause_kind() == Some(CauseKind::Finished)
    }

    /// Of an attempt that has yet to be judged.
    fn ran_for(&self, now: Instant) -> Duration {
        match &self.participation {
            Some(own) if !own.is_judged => now - own.since,
            _ => Duration::ZERO,
        }
    }

    fn task(&mut self, task: Task) {
        self.outputs.push_back(Output::Effect(Effect::Task(task)));
    }

    fn log(&mut self, level: Level, line: String) {
        self.outputs.push_back(Output::Effect(Effect::Log(level, line)));
    }
}
