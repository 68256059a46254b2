//! What each signal that trainit receives leads to, and each suspension of a worker.

use std::time::Instant;

use super::verdict::CauseKind;
use super::{
    Awaited, Effect, Latch, Level, Phase, Recipient, Scope, Supervisor, Target, TerminalAction,
    routing,
};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::table::{Kind, Process, ProcessSnapshot};

const NO_SUSPENDING: &str = "Ctrl-Z is ignored, since no shell could resume the job";

impl Supervisor {
    pub(super) fn on_signal(&mut self, now: Instant, mut signal: Signal, is_from_terminal: bool) {
        self.log(Level::Debug, format!("received {signal}"));
        let is_relayed = self.policy.relayed_stop == Some(signal);
        if is_relayed {
            signal = Signal::TERM;
            if let Some(latch) = &mut self.latch {
                return latch.was_relayed = true;
            }
        }
        let has_no_worker = self.policy.is_preparation
            || matches!(self.phase, Phase::Waiting(_) | Phase::Checking(_) | Phase::Flushing);
        if signal.asks_to_stop() || has_no_worker && Signal::ENDINGS.contains(&signal) {
            let is_first = self.latch(signal);
            self.latch = self
                .latch
                .map(|latch| Latch { was_relayed: latch.was_relayed || is_relayed, ..latch });
            self.on_stop_request(now, signal, is_first);
        } else if signal.is_for_whole_job() {
            self.on_job_control(signal, is_from_terminal);
        } else if has_no_worker {
            let when = if self.attempt.has_begun() && !self.policy.is_preparation {
                "while no worker ran"
            } else {
                "before the worker started"
            };
            // Kept for the worker, it would arrive before any handler could, and kill it.
            self.log(Level::Warn, format!("{signal} came {when}, and is dropped"));
        } else if let Some(forwarded) = self.policy.rewritten(signal) {
            self.forward(forwarded);
        }
    }

    /// Returns whether this is the first request.
    pub(super) fn latch(&mut self, signal: Signal) -> bool {
        let is_first = self.latch.is_none();
        self.latch.get_or_insert(Latch { signal, was_relayed: false });
        is_first
    }

    fn on_stop_request(&mut self, now: Instant, signal: Signal, is_first: bool) {
        match self.phase {
            Phase::Waiting(Awaited::Time(_) | Awaited::Start) => self.finish(now),
            Phase::Checking(_) => self.end_hook(Signal::TERM),
            // Whoever sent it won't wait for a slow reader either.
            Phase::Flushing => self.phase = Phase::Done,
            _ => self.stop_for_platform(now, signal, !is_first),
        }
    }

    fn on_job_control(&mut self, signal: Signal, is_from_terminal: bool) {
        let is_pid_1 = self.surroundings.is_pid_1;
        if is_pid_1 && is_from_terminal && signal == Signal::TSTP {
            return self.log(Level::Warn, NO_SUSPENDING);
        }
        if signal == Signal::CONT {
            self.pause.is_suspended = false;
            self.emit(Effect::Terminal(TerminalAction::LendAgain));
        }
        let Some(forwarded) = self.policy.rewritten(signal) else { return };
        self.forward(forwarded);
        if signal.asks_to_suspend() {
            self.pause.is_suspended = true;
            if is_pid_1 {
                self.log(
                    Level::Info,
                    format!("passed {signal} to the workers; SIGCONT resumes them"),
                );
            }
            self.suspend_self(signal);
        }
    }

    pub(super) fn suspend_self(&mut self, signal: Signal) {
        if !self.surroundings.is_pid_1 {
            self.emit(Effect::Terminal(TerminalAction::SuspendSelf(signal)));
        }
    }

    pub(super) fn forward(&mut self, signal: Signal) {
        if self.policy.target == Target::Programs && !signal.is_for_whole_job() {
            self.unrouted.push_back(signal);
            self.emit(Effect::ReadProcesses(Scope::Workers));
        } else {
            self.send_to_each(signal, |_| true);
        }
    }

    fn send_to_each(&mut self, signal: Signal, with_group: impl Fn(Pid) -> bool) {
        let is_to_child = self.policy.target == Target::Child;
        let recipients =
            self.attempt.workers.iter().filter_map(|worker| match worker.is_running() {
                true if is_to_child || !with_group(worker.pid) => {
                    Some(Recipient::Process(worker.pid))
                }
                true => Some(Recipient::WorkerAndGroup(worker.pid)),
                false => (!is_to_child).then_some(Recipient::Group(worker.pid)),
            });
        self.effects.extend(recipients.map(|recipient| Effect::Signal(recipient, signal)));
    }

    pub(super) fn route_signals(&mut self, snapshot: &ProcessSnapshot, scope: Scope) {
        let workers = self.attempt.running_pids();
        while let Some(signal) = self.unrouted.pop_front() {
            let table = match snapshot {
                ProcessSnapshot::Table(table) => table,
                ProcessSnapshot::GroupsOnly { shells, .. } => {
                    self.send_to_each(signal, |worker| shells.contains(&worker));
                    continue;
                }
            };
            let takes_it =
                |worker: &Process| worker.program.kind == Kind::Other && worker.handles(signal);
            let is_plain = !workers.is_empty()
                && workers.iter().all(|worker| table.get(*worker).is_some_and(takes_it));
            if scope == Scope::Workers && !is_plain {
                self.unrouted.push_front(signal);
                return self.emit(Effect::ReadProcesses(Scope::Descendants));
            }
            for pid in routing::recipients(table, &workers, signal) {
                self.emit(Effect::Signal(Recipient::Process(pid), signal));
            }
        }
    }

    pub(super) fn on_suspended(&mut self, pid: Pid, signal: Signal, has_terminal: bool) {
        let is_held =
            matches!(&self.phase, Phase::Stopping(stopping) if stopping.stop.is_holding(pid));
        if is_held || self.attempt.place_of(pid).is_none() {
            return;
        }
        self.attempt.set_suspended(pid, true);
        let by_terminal = !self.pause.is_suspended;
        let is_ctrl_z = has_terminal && signal == Signal::TSTP;
        let resume = Effect::Signal(Recipient::WorkerAndGroup(pid), Signal::CONT);
        if by_terminal && [Signal::TTIN, Signal::TTOU].contains(&signal) {
            return self.emit(Effect::Terminal(TerminalAction::Lend(pid, signal)));
        } else if matches!(self.phase, Phase::Stopping(_)) {
            return self.emit(resume);
        } else if is_ctrl_z && by_terminal && self.surroundings.is_pid_1 {
            self.log(Level::Warn, NO_SUSPENDING);
            return self.emit(resume);
        }
        if is_ctrl_z {
            for other in self.attempt.running_pids().into_iter().filter(|other| *other != pid) {
                self.emit(Effect::Signal(Recipient::WorkerAndGroup(other), signal));
            }
            if by_terminal && !self.surroundings.is_pid_1 {
                self.emit(Effect::Terminal(TerminalAction::PassToOwnJob(signal)));
            }
        }
        let workers = &self.attempt.workers;
        let is_whole_job = workers.iter().all(|worker| worker.is_suspended || !worker.is_running());
        // Suspended too, trainit could neither call this a hang nor answer the other nodes.
        let must_watch = signal == Signal::STOP
            && by_terminal
            && (self.attempt.watch.is_some() || self.policy.recovery.is_linked);
        if is_whole_job && !must_watch && self.attempt.cause != Some(CauseKind::Hang) {
            self.suspend_self(signal);
        }
    }
}
