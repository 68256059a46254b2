//! From the end of an attempt to the next one, or to the end of the job.

use std::time::{Duration, Instant};

use super::hanging::HangDiagnosis;
use super::stopping::KILL_TIMEOUT;
use super::verdict::{Cause, CauseKind, Next, NoRestartReason, NodeReport, Verdict};
use super::{Awaited, Effect, HookCall, Leftovers, Level, Order, Phase, Recipient, Supervisor};
use crate::base::error::Error;
use crate::base::node::NodeRole;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::base::text;
use crate::training::evidence::Evidence;
use crate::training::suspect::Hang;

/// A run of the `--on-failure` command.
#[derive(Debug)]
pub struct Hook {
    pid: Option<Pid>,
    pub deadline: Instant,
    is_killed: bool,
}

impl Supervisor {
    pub(super) fn on_order(&mut self, now: Instant, order: Order) {
        let is_running = matches!(self.phase, Phase::Starting { .. } | Phase::Running { .. });
        match order {
            Order::Start { attempt, max_restarts } => {
                if matches!(self.phase, Phase::Waiting(Awaited::Start)) {
                    self.policy.recovery.max_restarts = max_restarts;
                    if attempt > 0 && !self.attempt.has_begun() {
                        self.log(Level::Info, format!("joining the job at restart {attempt}"));
                    }
                    self.start_attempt(now, attempt);
                }
            }
            Order::Stop(CauseKind::Signal(signal)) if self.attempt.stop_signal.is_none() => {
                self.stop_for_platform(now, signal, false);
            }
            Order::Stop(CauseKind::Hang) if is_running => self.begin_exam(),
            Order::Stop(reason) if is_running => {
                self.stop_for(now, reason);
                self.end_attempt_if_over(now);
            }
            Order::Stop(_) => {}
            Order::Verdict(verdict) => self.on_verdict(now, verdict),
            Order::GoAlone => {
                self.policy.recovery.is_linked = false;
                self.policy.recovery.max_restarts = 0;
                match self.phase {
                    Phase::Waiting(Awaited::Start) => self.finish(now),
                    Phase::Waiting(Awaited::Verdict) => self.conclude(now),
                    _ => {}
                }
            }
        }
    }

    fn on_verdict(&mut self, now: Instant, verdict: Verdict) {
        let is_end = matches!(verdict.next, Next::End(_));
        let reason = match (&self.phase, &verdict.cause) {
            (Phase::Flushing | Phase::Done, _) => return,
            (Phase::Waiting(Awaited::Start) | Phase::Checking(_), _) if !is_end => return,
            // An evaluator finishes its work.
            (Phase::Starting { .. } | Phase::Running { .. }, Cause::Success)
                if self.surroundings.node.role == NodeRole::Evaluator =>
            {
                return self.on_order(now, Order::GoAlone);
            }
            (_, Cause::Success) => CauseKind::Finished,
            (_, Cause::Stopped { signal, .. }) => CauseKind::Signal(*signal),
            _ => CauseKind::Failure,
        };
        self.attempt.verdict = Some(verdict);
        // This node may have been out of reach when the others stopped.
        self.on_order(now, Order::Stop(reason));
        match self.phase {
            Phase::Waiting(Awaited::Start) => self.finish(now),
            Phase::Waiting(Awaited::Verdict) => self.conclude(now),
            _ => {}
        }
    }

    pub(super) fn on_collected(&mut self, now: Instant, evidence: &Evidence) {
        self.attempt.report = Some(self.make_report(now, evidence));
        self.phase = Phase::Waiting(Awaited::Verdict);
        if self.attempt.verdict.is_some() || !self.policy.recovery.is_linked {
            self.conclude(now);
        }
    }

    fn conclude(&mut self, now: Instant) {
        let verdict = self.attempt.verdict.take().unwrap_or_else(|| self.own_verdict(now));
        let has_failed = matches!(verdict.cause, Cause::Failure(_) | Cause::Lost { .. })
            && self.attempt.cause != Some(CauseKind::Hang);
        if let Cause::Failure(worker) = &verdict.cause {
            self.effects.extend(worker.rank.map(|rank| Effect::Reveal { rank }));
        }
        self.attempt.verdict = Some(verdict.clone());
        match has_failed.then(|| self.call_hook(now, Some(verdict))).flatten() {
            Some(hook) => self.phase = Phase::Checking(hook),
            None => self.restart_or_finish(now),
        }
    }

    fn own_verdict(&mut self, now: Instant) -> Verdict {
        let (attempt, node) = (&self.attempt, &self.surroundings.node);
        let nothing = NodeReport::default();
        let report = attempt.report.as_ref().unwrap_or(&nothing);
        let cause = match attempt.cause {
            Some(CauseKind::Signal(signal)) => Cause::Stopped { node: node.clone(), signal },
            Some(CauseKind::Hang) => {
                let workers: Vec<_> =
                    report.rank_states.iter().map(|standing| (node, standing)).collect();
                let timeout = self.policy.recovery.hang_timeout.unwrap_or_default();
                Cause::Hang(Box::new(Hang::of(&workers, timeout, self.surroundings.unix_time(now))))
            }
            Some(CauseKind::Failure) => {
                Cause::of_failure([report].into_iter()).unwrap_or_else(|| {
                    let problem = "another node failed, and the link broke before it told why";
                    Cause::Error(Error::new(problem, "see node 0's log"))
                })
            }
            Some(CauseKind::Finished) | None => Cause::Success,
        };
        let ran_for = now - attempt.started;
        let next = match self.latch {
            Some(_) => Next::End(None),
            None => self.budget.next(&cause, ran_for, &self.policy.recovery),
        };
        Verdict { attempt: attempt.number, cause, ran_for, next }
    }

    fn restart_or_finish(&mut self, now: Instant) {
        let may_go_on = self.latch.is_none() && self.no_restart_reason.is_none();
        let recovery = &self.policy.recovery;
        match self.attempt.verdict.clone() {
            Some(verdict @ Verdict { next: Next::Restart { after, .. }, .. })
                if may_go_on && recovery.may_restart() =>
            {
                let awaited =
                    if recovery.is_linked { Awaited::Start } else { Awaited::Time(now + after) };
                self.phase = Phase::Waiting(awaited);
                self.emit(Effect::Restarting(verdict));
            }
            _ => self.finish(now),
        }
    }

    /// No attempt follows.
    pub(super) fn finish(&mut self, now: Instant) {
        self.attempt.report.get_or_insert_default();
        let has_daemons =
            !std::mem::take(&mut self.surroundings.daemons).is_empty() && self.has_children;
        if has_daemons
            && self.no_restart_reason != Some(NoRestartReason::Unkillable)
            && self.leftovers(false) == Leftovers::Stop
        {
            self.stop_for(now, CauseKind::Finished);
        } else {
            self.phase = Phase::Flushing;
            self.emit(Effect::Flush);
        }
    }

    pub(super) fn call_hook(&mut self, now: Instant, verdict: Option<Verdict>) -> Option<Hook> {
        let timeout: Duration =
            self.policy.recovery.hook_timeout.filter(|_| self.latch.is_none())?;
        let workers = match verdict {
            Some(_) => self.attempt.workers.iter().map(|worker| worker.pid).collect(),
            None => self.attempt.running_pids(),
        };
        self.emit(Effect::SpawnHook(HookCall { verdict, workers }));
        Some(Hook { pid: None, deadline: now + timeout, is_killed: false })
    }

    fn hook(&mut self) -> Option<&mut Hook> {
        match &mut self.phase {
            Phase::Examining(HangDiagnosis::Hook(hook)) | Phase::Checking(hook) => Some(hook),
            _ => None,
        }
    }

    pub(super) fn on_hook_spawned(&mut self, now: Instant, result: Result<Pid, Error>) {
        match (result, self.hook()) {
            (Ok(pid), Some(hook)) => (hook.pid, self.has_children) = (Some(pid), true),
            (Err(error), Some(_)) => self.after_hook(now, Some(format!("did not start: {error}"))),
            (_, None) => {}
        }
    }

    /// Returns whether that was the hook.
    pub(super) fn on_hook_exit(&mut self, now: Instant, pid: Pid, exit: Exit) -> bool {
        let Some(hook) = self.hook().filter(|hook| hook.pid == Some(pid)) else { return false };
        let fault = match exit.status() {
            _ if hook.is_killed => Some(self.hook_overran()),
            0 => None,
            status => Some(format!("failed with status {status}")),
        };
        self.after_hook(now, fault);
        true
    }

    pub(super) fn on_hook_timeout(&mut self, now: Instant) {
        match self.hook() {
            Some(hook) if !hook.is_killed => {
                (hook.is_killed, hook.deadline) = (true, now + KILL_TIMEOUT);
                self.end_hook(Signal::KILL);
            }
            _ => self.after_hook(now, Some(self.hook_overran())),
        }
    }

    fn hook_overran(&self) -> String {
        let limit = text::duration(self.policy.recovery.hook_timeout.unwrap_or_default());
        format!("was killed at its time limit of {limit} (--on-failure-timeout)")
    }

    pub(super) fn end_hook(&mut self, signal: Signal) {
        if let Some(pid) = self.hook().and_then(|hook| hook.pid) {
            self.emit(Effect::Signal(Recipient::WorkerAndGroup(pid), signal));
        }
    }

    fn after_hook(&mut self, now: Instant, fault: Option<String>) {
        if let Some(fault) = fault.filter(|_| self.latch.is_none()) {
            self.log(Level::Warn, format!("the --on-failure command {fault}"));
            self.no_restart_reason.get_or_insert(NoRestartReason::HookFailed);
        }
        match self.phase {
            Phase::Checking(_) => self.restart_or_finish(now),
            _ => self.trigger_recorder(now),
        }
    }
}
