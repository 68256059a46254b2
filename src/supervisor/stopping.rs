//! The `Stopping` phase: its deadline, its steps, and when an attempt is over.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::hanging::HangDiagnosis;
use super::verdict::{CauseKind, NoRestartReason};
use super::{Effect, Leftovers, Level, Phase, Recipient, Scope, Supervisor, Target};
use crate::base::node::NodeRole;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::base::text;
use crate::process_tree::stop::Stop;
use crate::process_tree::table::{ProcessId, ProcessSnapshot};

/// For the stops that trainit begins itself.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// Where a restart or other nodes are waiting. With a rank gone, the rest can hardly save.
const RECOVERY_GRACE: Duration = Duration::from_secs(5);
/// For another node's stop signal. The platform enforces its deadline only there.
const RELAYED_GRACE: Duration = Duration::from_secs(600);
/// A process that outlasts SIGKILL by this much is stuck in a driver or a filesystem.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const STEP_INTERVAL: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(100));
/// Processes that end together should cost one look, not one each.
const STEP_AFTER_EXIT: Duration = Duration::from_millis(3);
const FIRST_NOTICE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Stopping {
    pub cause: CauseKind,
    pub stop: Stop,
    kill: Kill,
    began: Instant,
    has_stepped: bool,
    pub next_step: Instant,
    notice_after: Duration,
}

#[derive(Debug)]
enum Kill {
    /// The platform has a deadline of its own.
    Never,
    At(Instant, Duration),
    /// When each process first had SIGKILL.
    Sent(BTreeMap<ProcessId, Instant>),
}

impl Kill {
    fn after(now: Instant, grace: Option<Duration>) -> Self {
        grace.map_or(Self::Never, |grace| Self::At(now + grace, grace))
    }
}

impl Stopping {
    /// Returns the end as it counts.
    pub fn note_exit(&mut self, now: Instant, pid: Pid, exit: Exit) -> Exit {
        self.next_step = self.next_step.min(now + STEP_AFTER_EXIT);
        self.stop.note_exit(pid, exit);
        let is_substituted =
            exit == Exit::Killed(Signal::TERM) && self.stop.substituted.contains(&pid);
        if is_substituted { Exit::Killed(Signal::INT) } else { exit }
    }
}

impl Supervisor {
    /// Begins a stop on trainit's own account.
    pub(super) fn stop_for(&mut self, now: Instant, reason: CauseKind) {
        self.begin_stop(now, reason, self.own_stop());
    }

    pub(super) fn own_stop(&self) -> Stop {
        Stop::new(self.policy.rewritten(Signal::TERM), false, self.policy.target)
    }

    pub(super) fn begin_stop(&mut self, now: Instant, cause: CauseKind, stop: Stop) {
        if let CauseKind::Signal(signal) = cause {
            self.attempt.stop_signal.get_or_insert(signal);
        }
        if cause == CauseKind::Failure {
            self.attempt.stop_summary.others_stopped = self.attempt.running().len();
        }
        self.attempt.cause.get_or_insert(cause);
        let kill = Kill::after(now, self.grace_for(cause));
        let (began, next_step, notice_after) = (now, now + STEP_INTERVAL.0, FIRST_NOTICE);
        self.phase = Phase::Stopping(Box::new(Stopping {
            cause,
            stop,
            kill,
            began,
            has_stepped: false,
            next_step,
            notice_after,
        }));
        self.emit(Effect::ReadProcesses(Scope::Descendants));
    }

    fn grace_for(&self, cause: CauseKind) -> Option<Duration> {
        let is_server = self.surroundings.node.role == NodeRole::Server;
        self.policy.grace.or(match cause {
            _ if self.latch.is_some() => None,
            CauseKind::Signal(_) => Some(RELAYED_GRACE),
            CauseKind::Hang => Some(RECOVERY_GRACE),
            CauseKind::Failure if self.policy.recovery.may_restart() => Some(RECOVERY_GRACE),
            CauseKind::Finished if is_server => Some(RECOVERY_GRACE),
            CauseKind::Failure | CauseKind::Finished => Some(DEFAULT_GRACE),
        })
    }

    /// The platform has signalled this node, or another. `is_repeat` says that it did so before.
    pub(super) fn stop_for_platform(&mut self, now: Instant, signal: Signal, is_repeat: bool) {
        let forwarded = if self.policy.is_preparation {
            Some(Signal::TERM)
        } else {
            self.policy.rewritten(signal)
        };
        self.attempt.stop_signal.get_or_insert(signal);
        if matches!(self.phase, Phase::Examining(HangDiagnosis::Hook(_))) {
            self.end_hook(Signal::KILL);
        }
        match &mut self.phase {
            Phase::Starting { .. } | Phase::Running { .. } | Phase::Examining(_) => {
                self.begin_stop(
                    now,
                    CauseKind::Signal(signal),
                    Stop::new(forwarded, true, self.policy.target),
                );
                self.end_attempt_if_over(now);
            }
            Phase::Stopping(stopping) => {
                stopping.cause = CauseKind::Signal(signal);
                if self.policy.grace.is_none() && matches!(stopping.kill, Kill::At(..)) {
                    stopping.kill = Kill::after(now, self.latch.is_none().then_some(RELAYED_GRACE));
                }
                // A peer's preemption often begins a stop here just before this node's own signal.
                if let Some(signal) =
                    forwarded.filter(|_| is_repeat || forwarded != stopping.stop.signal())
                {
                    stopping.stop.repeat(signal);
                    self.emit(Effect::ReadProcesses(Scope::Descendants));
                }
            }
            _ => {}
        }
    }

    /// Once the workers have ended, what they left decides what happens next.
    pub(super) fn end_attempt_if_over(&mut self, now: Instant) {
        let is_stopping = match self.phase {
            Phase::Running { .. } => false,
            Phase::Stopping(_) => true,
            _ => return,
        };
        if self.attempt.workers.iter().any(|worker| worker.is_running()) {
            return;
        }
        // After a stop signal, a leftover may be the trainer itself, saving behind a dead wrapper.
        let may_be_saving =
            self.attempt.stop_signal.is_some() && self.policy.target == Target::Programs;
        match self.leftovers(is_stopping) {
            _ if !self.has_children => self.end_stop(),
            Leftovers::Leave if !may_be_saving => {
                if self.policy.target == Target::Group && !is_stopping {
                    self.forward(Signal::TERM);
                }
                self.end_stop();
            }
            _ if is_stopping => {}
            Leftovers::Wait => {}
            _ => self.stop_for(now, self.attempt.cause.unwrap_or(CauseKind::Finished)),
        }
    }

    pub(super) fn leftovers(&self, is_stopping: bool) -> Leftovers {
        let has_failed = self.attempt.cause.is_some_and(|cause| cause != CauseKind::Finished);
        let recovery = &self.policy.recovery;
        let may_restart = recovery.max_restarts > 0 && self.attempt.report.is_none();
        let is_init = self.surroundings.is_pid_1 && !self.policy.is_preparation;
        match self.policy.leftovers {
            // Two attempts must never overlap.
            _ if may_restart && has_failed => Leftovers::Stop,
            None | Some(Leftovers::Leave) if may_restart && recovery.is_linked => Leftovers::Stop,
            Some(chosen) => chosen,
            None if is_init || has_failed || is_stopping => Leftovers::Stop,
            None => Leftovers::Leave,
        }
    }

    pub(super) fn step_stop(&mut self, now: Instant, snapshot: ProcessSnapshot) {
        let snapshot = self.without_daemons(snapshot);
        let Phase::Stopping(stopping) = &mut self.phase else { return };
        let is_empty = match &snapshot {
            // Where no daemon is kept, the kernel's word that no child is left is the surer one.
            ProcessSnapshot::Table(table) => {
                !self.surroundings.daemons.is_empty() && table.alive().next().is_none()
            }
            // A process that left its worker's group can't be told to stop.
            ProcessSnapshot::GroupsOnly { occupied, .. } => occupied.is_empty(),
        };
        if is_empty && self.attempt.running().is_empty() {
            return self.end_stop();
        }
        if let (ProcessSnapshot::Table(table), false) = (&snapshot, stopping.has_stepped) {
            let has_ended = |pid: &Pid| table.get(*pid).is_none();
            self.attempt.ended_unasked =
                self.attempt.running_pids().into_iter().filter(has_ended).collect();
        }
        let lasted = now - stopping.began;
        stopping.next_step = now + (lasted / 10).clamp(STEP_INTERVAL.0, STEP_INTERVAL.1);
        match stopping.kill {
            Kill::At(time, _) if now < time => stopping.next_step = stopping.next_step.min(time),
            // However short the grace, the stop signal comes before SIGKILL.
            Kill::At(..) if !stopping.has_stepped => stopping.next_step = now,
            Kill::Never => {}
            Kill::At(..) | Kill::Sent(_) => return self.kill_all(now, &snapshot),
        }
        stopping.has_stepped = true;
        let leaders: Vec<_> =
            self.attempt.workers.iter().map(|worker| worker.as_leader()).collect();
        self.effects
            .extend(stopping.stop.step(now, &snapshot, &leaders).into_iter().map(Effect::from));
        if lasted >= stopping.notice_after {
            stopping.notice_after = lasted * 4;
            let names: Vec<_> = match &snapshot {
                ProcessSnapshot::Table(table) => (stopping.stop.awaited(table).iter())
                    .map(|process| format!("{} (process {})", process.program.name, process.pid))
                    .collect(),
                ProcessSnapshot::GroupsOnly { occupied, .. } => {
                    occupied.iter().map(|group| format!("process group {group}")).collect()
                }
            };
            let (lasted, names) = (text::duration(lasted), text::some_of(&names));
            let why = self.why_stopping();
            self.log(
                Level::Info,
                format!("still stopping after {lasted}: waiting for {names}{why}"),
            );
        }
    }

    /// The cause is told in full only once all have ended, which may take a while.
    fn why_stopping(&self) -> String {
        match (self.attempt.cause, self.attempt.first_failure) {
            (Some(CauseKind::Failure), Some(place)) => {
                format!(" ({} failed)", self.specs[place].name)
            }
            (Some(CauseKind::Failure), None) => " (the job failed)".to_owned(),
            (Some(CauseKind::Hang), _) => " (the job hung)".to_owned(),
            _ => String::new(),
        }
    }

    /// What a set-up script left running outlives each attempt.
    pub(super) fn without_daemons(&self, snapshot: ProcessSnapshot) -> ProcessSnapshot {
        let daemons = &self.surroundings.daemons;
        match snapshot {
            ProcessSnapshot::Table(table) => ProcessSnapshot::Table(table.without(|orphan| {
                daemons.iter().any(|(id, group)| *id == orphan.id() || *group == orphan.group)
            })),
            groups => groups,
        }
    }

    fn kill_all(&mut self, now: Instant, snapshot: &ProcessSnapshot) {
        let why = self.why_stopping();
        let Phase::Stopping(stopping) = &mut self.phase else { return };
        if let Kill::At(_, grace) = stopping.kill {
            stopping.kill = Kill::Sent(BTreeMap::new());
            self.attempt.stop_summary.killed_after = Some(grace);
            if !self.attempt.is_stopped_by_platform() {
                let line =
                    format!("sent SIGKILL to what still ran after {}{why}", text::duration(grace));
                self.effects.push_back(Effect::Log(Level::Warn, line));
            }
        }
        let Kill::Sent(sent) = &mut stopping.kill else { return };
        let survivors: Vec<(ProcessId, Recipient)> = match snapshot {
            ProcessSnapshot::Table(table) => {
                table.alive().map(|it| (it.id(), Recipient::Process(it.pid))).collect()
            }
            ProcessSnapshot::GroupsOnly { occupied, .. } => {
                let groups = occupied.iter().map(|pid| ((*pid, 0), Recipient::Group(*pid)));
                let workers = self.attempt.running_pids().into_iter();
                groups.chain(workers.map(|pid| ((pid, 0), Recipient::Process(pid)))).collect()
            }
        };
        let mut is_hopeless = !survivors.is_empty();
        for (id, recipient) in &survivors {
            is_hopeless &= now >= *sent.entry(*id).or_insert(now) + KILL_TIMEOUT;
            self.effects.push_back(Effect::Signal(*recipient, Signal::KILL));
        }
        if is_hopeless {
            let mut pids: Vec<_> = survivors.iter().map(|((pid, _), _)| pid.to_string()).collect();
            pids.dedup();
            let pids = text::some_of(&pids);
            self.log(
                Level::Warn,
                format!("SIGKILL did not end process {pids}; not waiting any longer"),
            );
            self.no_restart_reason = Some(NoRestartReason::Unkillable);
            self.end_stop();
        }
    }

    fn end_stop(&mut self) {
        if self.attempt.report.is_some() {
            // It was the stop of the daemons, which comes last.
            self.phase = Phase::Flushing;
            return self.emit(Effect::Flush);
        }
        if let Phase::Stopping(stopping) = std::mem::replace(&mut self.phase, Phase::Collecting) {
            self.attempt.stop_summary.hides_failures = stopping.stop.hides_failures;
            self.attempt.stop_summary.inner = stopping.stop.inner.into_values().collect();
        }
        let cause = *self.attempt.cause.get_or_insert(CauseKind::Finished);
        self.emit(Effect::Collect { has_failed: cause != CauseKind::Finished });
    }
}
