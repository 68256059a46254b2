//! Every decision about this node's workers, with no system call, clock or `/proc`.
//!
//! The driver calls `handle` with each event, carries out what `poll_effect` returns until there
//! is no more, and sleeps until `poll_timeout`. This file keeps the books that all phases share,
//! and `transitions.rs` changes the phase.

mod attempt;
mod context;
mod events;
pub mod judge;
mod leftovers;
mod outcome;
mod ownership;
mod phases;
mod policy;
mod progress;
mod signals;
mod transitions;
mod view;
mod worker;

use std::time::{Duration, Instant};

pub use attempt::Killing;
use attempt::Past;
use context::{Context, Coordination};
pub use events::{
    Collection, Effect, Event, HookCall, Level, Order, Scope, TerminalAction, TrainingCheck,
};
use judge::verdict::{CauseKind, Notice};
pub use judge::{
    Alert, HangLimit, HangPolicy, JobProgress, Milestone, RecoveryPolicy, RestartLimit,
    RestartPolicy, Signs, StopOrigin, StopRequest, verdict,
};
pub use outcome::Outcome;
use phases::Phase;
use phases::diagnosis::HangDiagnosis;
pub use phases::running::MEMORY_WARNING_PERCENT;
pub use policy::{Leftovers, Policy, SavePolicy, StopPolicy, Surroundings, TimedPause};
use signals::{Signals, Suspension};
use transitions::Input;
pub use view::{Stage, WorkerState, WorkerView};
use worker::End;
pub use worker::{Complaint, WorkerSpec};

use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
pub use crate::process_tree::{Recipient, Target};
use crate::training::memory::MemorySample;
use crate::training::sample::RankSample;
use crate::training::stack_groups::StackGroups;
use crate::training::straggler::NodeWaits;

pub struct Supervisor {
    cx: Context,
    phase: Phase,
    signals: Signals,
}

impl Supervisor {
    pub fn new(
        now: Instant,
        policy: Policy,
        surroundings: Surroundings,
        specs: Vec<WorkerSpec>,
    ) -> Self {
        let mut cx = Context::new(now, policy, surroundings, specs);
        let phase = transitions::first(&mut cx);
        Self { cx, phase, signals: Signals::default() }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        self.cx.now = now;
        match event {
            Event::Timeout => self.on_timeout(),
            Event::Signal { signal, is_from_terminal } => self.on_signal(signal, is_from_terminal),
            Event::Exited { pid, exit, had_terminal, complaint } => {
                self.on_exit(pid, exit, had_terminal, complaint);
            }
            Event::Reaped { has_children } => self.on_reaped(has_children),
            Event::Suspended { pid, signal, has_terminal } => {
                self.on_suspended(pid, signal, has_terminal);
            }
            Event::Resumed(pid) => {
                self.set_suspended(pid, false);
            }
            Event::TerminalRefused(signal) => signals::suspend_self(&mut self.cx, signal),
            Event::Processes(snapshot, scope) => {
                if let Some(attempt) = self.phase.attempt() {
                    self.signals.route(&mut self.cx, attempt, &snapshot, scope);
                }
                if scope == Scope::Descendants {
                    self.step(Input::Processes(snapshot));
                }
            }
            Event::Progress(place) => {
                if let Some(attempt) = self.phase.attempt_mut()
                    && let Some(worker) = attempt.workers.get_mut(place)
                {
                    attempt.progress.note_output(&mut self.cx, worker);
                }
            }
            Event::OutputBlocked(is_blocked) => {
                self.cx.is_output_blocked = is_blocked;
                self.publish_pause();
            }
            Event::Checked(check) => self.on_check(check),
            Event::Saves { sample, is_close_look } => {
                if let Some(attempt) = self.phase.attempt_mut() {
                    attempt.progress.note_saves(&mut self.cx, &sample);
                }
                if is_close_look {
                    self.step(Input::Saves(sample));
                }
            }
            Event::Stacks(ranks) => self.on_stacks(ranks),
            Event::Order(order) => self.on_order(order),
            Event::Spawned(result) => self.step(Input::Spawned(result)),
            Event::PortIsOpen => self.step(Input::PortIsOpen),
            Event::Surveyed(survey) => self.step(Input::Surveyed(survey)),
            Event::SetAside => self.step(Input::SetAside),
            Event::HookSpawned(result) => self.step(Input::HookSpawned(result)),
            Event::RecorderTriggered(is_dumping) => self.step(Input::RecorderTriggered(is_dumping)),
            Event::Collected(collection) => self.step(Input::Collected(collection)),
            Event::Flushed => self.step(Input::Flushed),
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.cx.next_effect()
    }

    /// A job that simply runs has none, so trainit never wakes.
    pub fn poll_timeout(&self) -> Option<Instant> {
        [self.phase.timeout(&self.cx), self.next_check(), self.pause_due()]
            .into_iter()
            .flatten()
            .min()
    }

    fn step(&mut self, input: Input) {
        let phase = std::mem::take(&mut self.phase);
        self.phase = transitions::next(&mut self.cx, phase, input);
    }

    fn next_check(&self) -> Option<Instant> {
        self.phase.attempt()?.progress.next_check
    }

    /// With the link, node 0's clock pauses all nodes.
    fn pause_due(&self) -> Option<Instant> {
        if self.cx.is_alone() && self.cx.request.is_none() && !self.phase.is_final() {
            Some(self.cx.policy.saves.pause?.due)
        } else {
            None
        }
    }

    fn on_timeout(&mut self) {
        let now = self.cx.now;
        let is_due = |time: Option<Instant>| time.is_some_and(|time| now >= time);
        if is_due(self.pause_due()) {
            self.request_stop(StopRequest::TIME_LIMIT);
        } else if is_due(self.phase.timeout(&self.cx)) {
            self.step(Input::Timeout);
        } else if is_due(self.next_check()) {
            self.cx.emit(Effect::CheckTraining);
        }
    }

    fn on_check(&mut self, check: TrainingCheck) {
        let Some(attempt) = self.phase.attempt_mut() else { return };
        attempt.progress.note_check(&mut self.cx, &mut attempt.workers, check);
        self.step(Input::Checked);
        if let Some(attempt) = self.phase.attempt_mut() {
            attempt.progress.plan_next_check(&self.cx);
        }
    }

    fn on_stacks(&mut self, ranks: Vec<RankSample>) {
        if self.cx.is_alone() && self.cx.judge.monitor.awaits_stacks() {
            let stacks = self.group_stacks(&ranks);
            let alerts = self.cx.judge.monitor.note_stacks(&stacks);
            self.cx.raise(alerts);
        }
        self.step(Input::Stacks(ranks));
    }

    fn on_signal(&mut self, mut signal: Signal, is_from_terminal: bool) {
        let cx = &mut self.cx;
        cx.log(Level::Debug, format!("received {signal}"));
        if cx.policy.relayed_stop == Some(signal) {
            signal = Signal::TERM;
            cx.was_relayed = true;
            // The launcher repeats its signal until the ranks have ended.
            if cx.stop_signals > 0 {
                return;
            }
        }
        let attempt = self.phase.attempt();
        let has_workers = attempt.is_some() && !cx.policy.is_preparation;
        if let Some(request) = signals::as_request(cx, signal, is_from_terminal, has_workers) {
            self.request_stop(request);
            if signal == Signal::INT && self.signals.count_interrupt(&mut self.cx) {
                self.lose_patience();
            }
        } else if signal.is_for_whole_job() {
            self.signals.on_job_control(cx, attempt, signal, is_from_terminal);
            self.publish_pause();
        } else if let Some(attempt) = attempt
            && has_workers
        {
            if let Some(forwarded) = cx.policy.rewritten(signal) {
                self.signals.forward(cx, attempt, forwarded);
            }
        } else {
            let has_begun = !self.phase.latest_attempt().1.is_empty() && !cx.policy.is_preparation;
            let when = if has_begun { "while no worker ran" } else { "before the worker started" };
            // Kept for the worker, it would arrive before any handler could, and kill it.
            cx.log(Level::Warn, format!("{signal} came {when}, and is dropped"));
        }
    }

    fn request_stop(&mut self, request: StopRequest) {
        let is_repeat = self.cx.stop_signals > 0;
        self.cx.note_request(request);
        self.step(Input::StopRequested { request, is_repeat });
    }

    /// Whoever pressed Ctrl-C three times won't wait for the other nodes either.
    fn lose_patience(&mut self) {
        if self.cx.coordination == Coordination::Linked {
            self.cx.coordination = Coordination::Detached;
        }
        self.step(Input::Kill);
    }

    fn on_order(&mut self, order: Order) {
        match &order {
            Order::Verdict(verdict) if self.cx.coordination != Coordination::Detached => {
                self.cx.coordination = Coordination::Decided(Box::new(verdict.clone()));
            }
            Order::GoAlone => self.cx.coordination = Coordination::Detached,
            Order::Stop(Notice { kind: CauseKind::Stop(request), node })
                if request.signal == Signal::KILL =>
            {
                let kind = CauseKind::Stop(StopRequest::from_terminal(Signal::INT));
                self.step(Input::Order(Order::Stop(Notice { kind, node: node.clone() })));
                return self.step(Input::Kill);
            }
            _ => {}
        }
        self.step(Input::Order(order));
    }

    fn on_exit(&mut self, pid: Pid, mut exit: Exit, had_terminal: bool, complaint: Complaint) {
        let cx = &mut self.cx;
        let mut is_late = false;
        match &mut self.phase {
            Phase::Stopping(_, shutdown) | Phase::StoppingDaemons(_, shutdown) => {
                (exit, is_late) = shutdown.note_exit(cx.now, pid, exit);
            }
            Phase::Checking(_, hook) | Phase::Diagnosing(_, HangDiagnosis::Hook(hook))
                if hook.is(pid) =>
            {
                return self.step(Input::HookExited(exit));
            }
            _ => {}
        }
        let worker = self.phase.attempt_mut().and_then(|it| Some((it.place_of(pid)?, it)));
        let Some((place, attempt)) = worker else {
            if cx.policy.stops.warn_reaped {
                cx.log(Level::Warn, format!("Reaped zombie process with pid={pid}"));
            }
            return;
        };
        attempt.workers[place].end = Some(End { exit, time: cx.now, complaint, is_late });
        attempt.ended.push(place);
        attempt.progress.note_exit(cx);
        let line = format!("{} ended with status {}", cx.specs[place].name, exit.status());
        cx.log(Level::Debug, line);
        if cx.policy.is_success(exit.status()) {
            return;
        }
        match signals::terminal_signal_behind(cx, exit) {
            Some(signal) if had_terminal && self.phase.closing().is_none() => {
                self.step(Input::InterruptedAtTerminal { worker: pid, signal });
            }
            _ => self.step(Input::WorkerFailed(complaint)),
        }
    }

    fn on_reaped(&mut self, has_children: bool) {
        self.cx.has_children = has_children;
        if !has_children {
            self.cx.ownership.forget_all();
        }
        self.step(Input::Reaped);
    }

    fn on_suspended(&mut self, pid: Pid, signal: Signal, has_terminal: bool) {
        let is_held = matches!(&self.phase, Phase::Stopping(_, it) if it.stop.is_holding(pid));
        if is_held || !self.set_suspended(pid, true) {
            return;
        }
        let is_stopping = matches!(self.phase, Phase::Stopping(..));
        // A debugger in the hook suspends workers for a moment.
        if let Some(attempt) = self.phase.attempt()
            && !matches!(self.phase, Phase::Diagnosing(..))
        {
            let suspension = Suspension { pid, signal, has_terminal, is_stopping };
            signals::on_suspension(&mut self.cx, attempt, &suspension);
        }
    }

    /// Returns whether that process is a worker.
    fn set_suspended(&mut self, pid: Pid, is_suspended: bool) -> bool {
        let Some(attempt) = self.phase.attempt_mut() else { return false };
        let Some(place) = attempt.place_of(pid) else { return false };
        attempt.workers[place].is_suspended = is_suspended;
        true
    }

    fn publish_pause(&mut self) {
        if let Some(attempt) = self.phase.attempt_mut() {
            attempt.progress.publish(&mut self.cx);
        }
    }
}

/// What the driver and the link may ask.
impl Supervisor {
    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done(_))
    }

    /// How the job has ended, or would if no attempt followed.
    pub fn outcome(&self) -> Outcome {
        Outcome::of(&self.cx, self.phase.past().unwrap_or(&Past::default()))
    }

    pub fn stage(&self) -> Stage<'_> {
        self.phase.stage()
    }

    pub fn phase_name(&self) -> &'static str {
        self.phase.name()
    }

    /// What has asked this very node to stop. After a third Ctrl-C, its signal is SIGKILL.
    pub fn stop_request(&self) -> Option<StopRequest> {
        let request = self.cx.request?;
        if self.signals.has_lost_patience && request.origin == StopOrigin::Terminal {
            return Some(StopRequest { signal: Signal::KILL, ..request });
        }
        Some(request)
    }

    /// Whether the workers may be writing their last checkpoint.
    pub fn is_saving(&self) -> bool {
        self.cx.request.is_some()
            || matches!(self.phase, Phase::Holding(..) | Phase::Stopping(..))
            || self.phase.closing().is_some_and(|closing| closing.stop_request.is_some())
    }

    pub fn is_output_blocked(&self) -> bool {
        self.cx.is_output_blocked
    }

    pub fn rank_of(&self, worker: usize) -> Option<usize> {
        self.cx.specs[worker].rank
    }

    /// The place of a running worker.
    pub fn place_of(&self, pid: Pid) -> Option<usize> {
        self.phase.attempt()?.place_of(pid)
    }

    pub fn attempt_number(&self) -> u32 {
        self.phase.latest_attempt().0
    }

    pub fn workers(&self, now: Instant) -> impl Iterator<Item = WorkerView> {
        let (_, workers) = self.phase.latest_attempt();
        let specs = self.cx.specs.iter().enumerate();
        specs.map(move |(place, spec)| WorkerView::of(now, spec, workers.get(place)))
    }

    /// This node's signs of life, from the start of an attempt to its verdict.
    pub fn signs(&self) -> Option<Signs> {
        self.phase.signs()
    }

    pub fn waits(&self) -> NodeWaits {
        self.phase.attempt().map(|attempt| attempt.progress.waits.clone()).unwrap_or_default()
    }

    pub fn memory(&self) -> Option<&MemorySample> {
        self.phase.attempt()?.progress.memory.as_ref()
    }

    /// The attempt as this node's own workers show it.
    pub fn progress(&self) -> JobProgress {
        self.cx.judge.monitor.progress()
    }

    /// Whether this node's workers make no progress. `patience` counts where there is no limit.
    pub fn is_lifeless(&self, patience: Duration) -> bool {
        matches!(self.phase, Phase::Running(_)) && self.cx.judge.monitor.is_lifeless(patience)
    }

    /// Whether this node's own workers are past the limit of `--hang-timeout`.
    pub fn seems_hung(&self) -> bool {
        matches!(self.phase, Phase::Running(_)) && self.cx.judge.monitor.alarm().is_some()
    }

    pub fn group_stacks(&self, ranks: &[RankSample]) -> StackGroups {
        StackGroups::of(ranks, &|worker| self.cx.specs[worker].name.clone())
    }
}
