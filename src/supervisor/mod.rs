//! Every decision about this node's workers, with no system call, clock or `/proc`.
//!
//! The driver calls `handle` with each event, carries out what `poll_effect` returns until there
//! is no more, and sleeps until `poll_timeout`. This file has the phases and the table of
//! transitions; the files beside it have one group of them each.

mod attempt;
mod events;
mod hanging;
mod outcome;
mod policy;
mod restarting;
mod signalling;
mod starting;
mod stopping;
pub mod verdict;
pub mod watchdog;
mod worker;

use std::collections::VecDeque;
use std::time::Instant;

use crate::process_tree::routing;
pub use crate::process_tree::{Recipient, Target};
use attempt::Attempt;
pub use events::{Effect, Event, HookCall, Level, Order, Scope, TerminalAction};
use hanging::HangDiagnosis;
pub use outcome::{Outcome, Stage, WorkerState, WorkerView};
pub use policy::{
    HangLimit, HangPolicy, Leftovers, Policy, Recovery, RestartLimit, RestartPolicy, StopPolicy,
    Surroundings,
};
use restarting::Hook;
use stopping::Stopping;
use verdict::{Budget, NoRestartReason};
pub use worker::{Worker, WorkerSpec};

use crate::base::signal::Signal;

#[derive(Debug)]
enum Phase {
    Waiting(Awaited),
    /// `retry` is set while the first worker has yet to listen on its port.
    Starting {
        retry: Option<Instant>,
    },
    Running {
        next_look_at_launcher: Option<Instant>,
    },
    /// The job hangs. What there is to learn must be learnt before the workers are ended.
    Examining(HangDiagnosis),
    Stopping(Box<Stopping>),
    /// The processes are gone, and the driver takes their last output.
    Collecting,
    /// The `--on-failure` command runs.
    Checking(Hook),
    Flushing,
    Done,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Awaited {
    /// The first start, or the end of a back-off.
    Time(Instant),
    /// The other nodes' word to start.
    Start,
    /// Their word on how the attempt ended.
    Verdict,
}

pub struct Supervisor {
    policy: Policy,
    surroundings: Surroundings,
    specs: Vec<WorkerSpec>,
    phase: Phase,
    /// The platform has asked this node to stop. That can come during any other stop and outranks
    /// it, and nothing starts afterwards.
    latch: Option<Latch>,
    /// The current attempt, or between two the last.
    attempt: Attempt,
    budget: Budget,
    /// Why this node must not restart, whatever the others do.
    no_restart_reason: Option<NoRestartReason>,
    has_children: bool,
    pause: Pause,
    /// Signals that wait for a view of the processes.
    unrouted: VecDeque<Signal>,
    effects: VecDeque<Effect>,
}

#[derive(Debug, Clone, Copy)]
struct Latch {
    signal: Signal,
    was_relayed: bool,
}

/// Reasons why silence is no hang.
#[derive(Debug, Default)]
struct Pause {
    is_suspended: bool,
    is_output_blocked: bool,
}

impl Supervisor {
    pub fn new(
        now: Instant,
        policy: Policy,
        surroundings: Surroundings,
        specs: Vec<WorkerSpec>,
    ) -> Self {
        let awaited = if policy.recovery.is_linked { Awaited::Start } else { Awaited::Time(now) };
        Self {
            has_children: !surroundings.daemons.is_empty(),
            policy,
            surroundings,
            specs,
            phase: Phase::Waiting(awaited),
            latch: None,
            attempt: Attempt::new(0, now),
            budget: Budget::default(),
            no_restart_reason: None,
            pause: Pause::default(),
            unrouted: VecDeque::new(),
            effects: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        self.wind_watch(now);
        match event {
            Event::Timeout => self.on_timeout(now),
            Event::Signal { signal, is_from_terminal } => {
                self.on_signal(now, signal, is_from_terminal)
            }
            Event::Spawned(result) => self.on_spawned(now, result),
            Event::PortIsOpen => self.spawn_next(now),
            Event::Exited { pid, exit, had_terminal } => self.on_exit(now, pid, exit, had_terminal),
            Event::Reaped { has_children } => {
                self.has_children = has_children;
                self.end_attempt_if_over(now);
            }
            Event::Suspended { pid, signal, has_terminal } => {
                self.on_suspended(pid, signal, has_terminal)
            }
            Event::Resumed(pid) => self.attempt.set_suspended(pid, false),
            Event::TerminalRefused(signal) => self.suspend_self(signal),
            Event::Processes(snapshot, scope) => {
                self.route_signals(&snapshot, scope);
                match self.phase {
                    _ if scope == Scope::Workers => {}
                    Phase::Running { .. } => self.look_at_launcher(now, &snapshot),
                    Phase::Examining(_) => self.examine(now, snapshot),
                    Phase::Stopping(_) => self.step_stop(now, snapshot),
                    _ => {}
                }
            }
            Event::Progress(worker) => self.on_progress(now, worker),
            Event::Heartbeats(workers) => self.on_heartbeats(now, &workers),
            Event::OutputBlocked(is_blocked) => self.pause.is_output_blocked = is_blocked,
            Event::RecorderTriggered(is_dumping) => self.on_recorder_triggered(now, is_dumping),
            Event::HookSpawned(result) => self.on_hook_spawned(now, result),
            Event::Collected(evidence) => self.on_collected(now, &evidence),
            Event::Order(order) => self.on_order(now, order),
            Event::Flushed => self.phase = Phase::Done,
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// A job that simply runs has none, so trainit never wakes.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.phase_timeout().into_iter().chain(self.next_look_for_hang()).min()
    }

    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    fn phase_timeout(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Waiting(Awaited::Time(time)) => Some(*time),
            Phase::Starting { retry } => *retry,
            Phase::Running { next_look_at_launcher } => {
                self.helpers_deadline().into_iter().chain(*next_look_at_launcher).min()
            }
            Phase::Examining(HangDiagnosis::Dumping { until }) => Some(*until),
            Phase::Examining(HangDiagnosis::Hook(hook)) | Phase::Checking(hook) => {
                Some(hook.deadline)
            }
            Phase::Stopping(stopping) => Some(stopping.next_step),
            _ => None,
        }
    }

    fn on_timeout(&mut self, now: Instant) {
        if self.next_look_for_hang().is_some_and(|time| now >= time) {
            self.emit(Effect::ReadHeartbeats);
        }
        if self.phase_timeout().is_none_or(|time| now < time) {
            return;
        }
        match self.phase {
            Phase::Waiting(_) => {
                self.start_attempt(now, self.attempt.number + u32::from(self.attempt.has_begun()));
            }
            Phase::Starting { .. } => self.await_port(now),
            Phase::Running { .. } if self.helpers_deadline().is_some_and(|time| now >= time) => {
                self.stop_for(now, verdict::CauseKind::Finished);
            }
            Phase::Examining(HangDiagnosis::Hook(_)) | Phase::Checking(_) => {
                self.on_hook_timeout(now)
            }
            Phase::Examining(_) => self.on_recorder_triggered(now, false),
            _ => self.emit(Effect::ReadProcesses(Scope::Descendants)),
        }
    }

    fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    fn log(&mut self, level: Level, line: impl Into<String>) {
        self.emit(Effect::Log(level, line.into()));
    }
}
