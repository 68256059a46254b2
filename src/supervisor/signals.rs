//! What each signal that trainit receives leads to, and each suspension of a worker.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::context::Context;
use super::events::{Effect, Level, Scope, TerminalAction};
use super::judge::{StopOrigin, StopRequest};
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::process_tree::table::{Kind, Process, ProcessSnapshot};
use crate::process_tree::{Recipient, Target, routing};

const NO_SUSPENDING: &str = "Ctrl-Z is ignored, since no shell could resume the job";
/// The third SIGINT within this time kills.
const INTERRUPT_WINDOW: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Signals {
    /// Signals for the workers that wait for a view of the processes.
    unrouted: VecDeque<Signal>,
    /// When the last few SIGINTs came.
    interrupts: Vec<Instant>,
    /// A third SIGINT has come.
    pub has_lost_patience: bool,
}

/// The request to stop that a signal stands for, if any. Any ending signal is one while no worker
/// runs.
pub fn as_request(
    cx: &Context,
    signal: Signal,
    is_from_terminal: bool,
    has_workers: bool,
) -> Option<StopRequest> {
    let stops = &cx.policy.stops;
    if stops.pause_signals.contains(&signal) && !is_from_terminal {
        return Some(StopRequest { signal, origin: StopOrigin::EarlyWarning });
    }
    let is_ending = Signal::ENDINGS.contains(&signal);
    // Otherwise the workers' death of the quit key or a hangup would be taken for a crash.
    let ends_for_person = is_from_terminal && is_ending && cx.policy.may_restart();
    let is_stop = signal.asks_to_stop()
        || stops.stop_signals.contains(&signal)
        || ends_for_person
        || is_ending && !has_workers;
    match (is_stop, is_from_terminal) {
        (false, _) => None,
        (true, true) => Some(StopRequest::from_terminal(signal)),
        (true, false) => Some(StopRequest::from_platform(signal)),
    }
}

/// The terminal's signal that a worker may have died of, while it had the terminal to itself.
pub fn terminal_signal_behind(cx: &Context, exit: Exit) -> Option<Signal> {
    if !cx.policy.may_restart() {
        return if exit == Exit::Killed(Signal::INT) { Some(Signal::INT) } else { None };
    }
    // A trainer that handles the signal exits as a shell would, and must not be restarted.
    let signals = [Signal::INT, Signal::QUIT, Signal::HUP];
    signals.into_iter().find(|signal| signal.exit_status() == exit.status())
}

impl Signals {
    /// Returns whether this is the third SIGINT, which kills.
    pub fn count_interrupt(&mut self, cx: &mut Context) -> bool {
        if !cx.policy.stops.kills_at_third_interrupt || self.has_lost_patience {
            return false;
        }
        self.interrupts.retain(|time| cx.now < *time + INTERRUPT_WINDOW);
        self.interrupts.push(cx.now);
        match self.interrupts.len() {
            1 => {}
            2 => cx.log(Level::Warn, "still stopping; a third Ctrl-C (SIGINT) kills the workers"),
            _ => self.has_lost_patience = true,
        }
        self.has_lost_patience
    }

    /// For the signals that a terminal sends to a whole job: Ctrl-Z, SIGCONT and SIGWINCH.
    pub fn on_job_control(
        &mut self,
        cx: &mut Context,
        attempt: Option<&Attempt>,
        signal: Signal,
        is_from_terminal: bool,
    ) {
        if cx.is_pid_1 && is_from_terminal && signal == Signal::TSTP {
            return cx.log(Level::Warn, NO_SUSPENDING);
        }
        if signal == Signal::CONT {
            cx.is_suspended = false;
            cx.emit(Effect::Terminal(TerminalAction::LendAgain));
        }
        let Some(forwarded) = cx.policy.rewritten(signal) else { return };
        if let Some(attempt) = attempt {
            self.forward(cx, attempt, forwarded);
        }
        if signal.asks_to_suspend() {
            cx.is_suspended = true;
            if cx.is_pid_1 {
                cx.log(
                    Level::Info,
                    format!("passed {signal} to the workers; SIGCONT resumes them"),
                );
            }
            suspend_self(cx, signal);
        }
    }

    pub fn forward(&mut self, cx: &mut Context, attempt: &Attempt, signal: Signal) {
        if cx.policy.stops.target == Target::Programs && !signal.is_for_whole_job() {
            self.unrouted.push_back(signal);
            cx.emit(Effect::ReadProcesses(Scope::Workers));
        } else {
            send_to_workers(cx, attempt, signal, |_| true);
        }
    }

    /// Sends the signals that waited for this view of the processes.
    pub fn route(
        &mut self,
        cx: &mut Context,
        attempt: &Attempt,
        snapshot: &ProcessSnapshot,
        scope: Scope,
    ) {
        let workers = attempt.running_pids();
        while let Some(signal) = self.unrouted.pop_front() {
            let table = match snapshot {
                ProcessSnapshot::Table(table) => table,
                ProcessSnapshot::GroupsOnly { shells, .. } => {
                    send_to_workers(cx, attempt, signal, |worker| shells.contains(&worker));
                    continue;
                }
            };
            let takes_it =
                |worker: &Process| worker.program.kind == Kind::Other && worker.handles(signal);
            let all_take_it = !workers.is_empty()
                && workers.iter().all(|worker| table.get(*worker).is_some_and(takes_it));
            if scope == Scope::Workers && !all_take_it {
                self.unrouted.push_front(signal);
                return cx.emit(Effect::ReadProcesses(Scope::Descendants));
            }
            for pid in routing::recipients(table, &workers, signal) {
                cx.emit(Effect::Signal(Recipient::Process(pid), signal));
            }
        }
    }
}

/// `with_group` says for a running worker whether its process group gets the signal too.
pub fn send_to_workers(
    cx: &mut Context,
    attempt: &Attempt,
    signal: Signal,
    with_group: impl Fn(Pid) -> bool,
) {
    let reaches_groups = cx.policy.stops.target != Target::Child;
    for worker in &attempt.workers {
        let recipient = match (worker.is_running(), reaches_groups) {
            (true, true) if with_group(worker.pid) => Recipient::WorkerAndGroup(worker.pid),
            (true, _) => Recipient::Process(worker.pid),
            (false, true) => Recipient::Group(worker.pid),
            (false, false) => continue,
        };
        cx.emit(Effect::Signal(recipient, signal));
    }
}

pub fn suspend_self(cx: &mut Context, signal: Signal) {
    if !cx.is_pid_1 {
        cx.emit(Effect::Terminal(TerminalAction::SuspendSelf(signal)));
    }
}

/// A signal has suspended a worker.
pub struct Suspension {
    pub pid: Pid,
    pub signal: Signal,
    pub has_terminal: bool,
    /// The workers are being stopped, so none may stay suspended.
    pub is_stopping: bool,
}

pub fn on_suspension(cx: &mut Context, attempt: &Attempt, suspension: &Suspension) {
    let &Suspension { pid, signal, has_terminal, is_stopping } = suspension;
    let is_unasked = !cx.is_suspended;
    let is_ctrl_z = has_terminal && signal == Signal::TSTP;
    let resume = Effect::Signal(Recipient::WorkerAndGroup(pid), Signal::CONT);
    if is_unasked && [Signal::TTIN, Signal::TTOU].contains(&signal) {
        return cx.emit(Effect::Terminal(TerminalAction::Lend(pid, signal)));
    }
    if is_stopping {
        return cx.emit(resume);
    }
    if is_ctrl_z && is_unasked && cx.is_pid_1 {
        cx.log(Level::Warn, NO_SUSPENDING);
        return cx.emit(resume);
    }
    if is_ctrl_z {
        for other in attempt.running_pids().into_iter().filter(|other| *other != pid) {
            cx.emit(Effect::Signal(Recipient::WorkerAndGroup(other), signal));
        }
        if is_unasked && !cx.is_pid_1 {
            cx.emit(Effect::Terminal(TerminalAction::PassToOwnJob(signal)));
        }
    }
    let is_whole_job = attempt.workers.iter().all(|it| it.is_suspended || !it.is_running());
    // Suspended too, trainit could neither call this a hang nor answer the other nodes.
    let must_watch = signal == Signal::STOP
        && is_unasked
        && (cx.policy.recovery.hangs.is_some() || cx.policy.is_linked);
    if is_whole_job && !must_watch {
        suspend_self(cx, signal);
    }
}
