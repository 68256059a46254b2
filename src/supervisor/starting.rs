//! From `Waiting` through `Starting` to `Running`, and each worker's end.

use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::verdict::CauseKind;
use super::watchdog::Watchdog;
use super::{Effect, Level, Phase, Supervisor, Worker};
use crate::base::error::Error;
use crate::base::node::NodeRole;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::process_tree::stop::Stop;
use crate::process_tree::table::{ProcessSnapshot, State};

/// How long a helper may take to start listening, and to end after the others.
const HELPER_TIMEOUT: Duration = Duration::from_secs(10);
const PORT_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const LAUNCHER_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// ssh gives up on a silent host after about two minutes. Later failures the launcher sees itself.
const LAUNCHER_WATCHED_FOR: Duration = Duration::from_secs(600);

impl Supervisor {
    pub(super) fn start_attempt(&mut self, now: Instant, number: u32) {
        let recovery = &self.policy.recovery;
        self.attempt = Attempt::new(number, now);
        let timeout =
            recovery.hang_timeout.filter(|_| self.surroundings.node.role == NodeRole::Trainer);
        self.attempt.watch = timeout
            .map(|timeout| Watchdog::new(now, timeout, recovery.start_timeout, self.specs.len()));
        self.phase = Phase::Starting { retry: None };
        self.spawn_next(now);
    }

    pub(super) fn spawn_next(&mut self, now: Instant) {
        let Phase::Starting { retry } = &mut self.phase else { return };
        *retry = None;
        let (worker, attempt) = (self.attempt.workers.len(), self.attempt.number);
        if worker < self.specs.len() {
            let max_restarts = self.policy.recovery.max_restarts;
            return self.emit(Effect::Spawn { worker, attempt, max_restarts });
        }
        let next_look_at_launcher = self.policy.watches_launcher.then_some(now);
        self.phase = Phase::Running { next_look_at_launcher };
        self.emit(Effect::AllStarted);
    }

    pub(super) fn on_spawned(&mut self, now: Instant, result: Result<Pid, Error>) {
        match result {
            Ok(pid) => {
                self.attempt.workers.push(Worker::new(pid, now));
                self.has_children = true;
                if self.attempt.workers.len() == 1 {
                    self.await_port(now)
                } else {
                    self.spawn_next(now)
                }
            }
            Err(error) => {
                self.attempt.error = Some(error);
                self.stop_for(now, CauseKind::Failure);
                self.end_attempt_if_over(now);
            }
        }
    }

    pub(super) fn await_port(&mut self, now: Instant) {
        let first = &self.attempt.workers[0];
        let may_listen = first.is_running() && now < first.started + HELPER_TIMEOUT;
        match self.policy.first_listens_on.filter(|_| may_listen) {
            Some(port) => {
                self.phase = Phase::Starting { retry: Some(now + PORT_CHECK_INTERVAL) };
                self.emit(Effect::CheckPort(port));
            }
            None => self.spawn_next(now),
        }
    }

    /// When helpers that outlive the others are stopped.
    pub(super) fn helpers_deadline(&self) -> Option<Instant> {
        let workers = || self.specs.iter().zip(&self.attempt.workers);
        workers().find(|(spec, worker)| spec.is_helper && worker.is_running())?;
        let ends = workers().filter(|(spec, _)| !spec.is_helper).map(|(_, worker)| worker.end);
        let last = ends.collect::<Option<Vec<_>>>()?.into_iter().map(|(_, time)| time).max()?;
        Some(last + HELPER_TIMEOUT)
    }

    pub(super) fn on_exit(&mut self, now: Instant, pid: Pid, mut exit: Exit, had_terminal: bool) {
        if let Phase::Stopping(stopping) = &mut self.phase {
            exit = stopping.note_exit(now, pid, exit);
        }
        let Some(place) = self.attempt.place_of(pid) else {
            if !self.on_hook_exit(now, pid, exit) && self.policy.warn_reaped {
                self.log(Level::Warn, format!("Reaped zombie process with pid={pid}"));
            }
            return;
        };
        self.attempt.workers[place].end = Some((exit, now));
        if let Some(watch) = &mut self.attempt.watch {
            watch.note_progress();
        }
        let line = format!("{} ended with status {}", self.specs[place].name, exit.status());
        self.log(Level::Debug, line);
        let is_own_stop = self.attempt.cause.is_some() && !self.attempt.is_stopped_by_platform();
        if self.policy.is_success(exit.status()) || is_own_stop {
            return;
        }
        self.attempt.first_failure.get_or_insert(place);
        if self.attempt.cause.is_some() {
            return;
        }
        if had_terminal && exit == Exit::Killed(Signal::INT) {
            // trainit never saw this Ctrl-C. The wrapper that it killed may leave a worker saving.
            self.latch(Signal::INT);
            self.begin_stop(
                now,
                CauseKind::Signal(Signal::INT),
                Stop::after_interrupt(pid, self.policy.target),
            );
        } else if self.attempt.running().is_empty() && matches!(self.phase, Phase::Running { .. }) {
            self.attempt.cause = Some(CauseKind::Failure);
        } else {
            self.stop_for(now, CauseKind::Failure);
        }
    }

    /// Before 4.1, MPICH's mpirun never asks how its ssh ended, and waits for ever.
    pub(super) fn look_at_launcher(&mut self, now: Instant, snapshot: &ProcessSnapshot) {
        let Phase::Running { next_look_at_launcher: next @ Some(_) } = &mut self.phase else {
            return;
        };
        *next = None;
        let launcher = self.attempt.workers.last().filter(|worker| worker.is_running());
        let (ProcessSnapshot::Table(table), Some(launcher)) = (snapshot, launcher) else { return };
        let unnoticed = table.with_ended().find_map(|child| match child.state {
            State::Ended(exit) if child.parent == Some(launcher.pid) && child.leads_session => {
                (exit.status() != 0).then_some((&child.program.name, exit.status()))
            }
            _ => None,
        });
        if let Some((name, status)) = unnoticed {
            let launcher = &self.specs[self.specs.len() - 1].name;
            let problem = format!(
                "{name} ended with status {status}, and {launcher} would wait for its host for ever"
            );
            self.attempt.error = Some(Error::new(problem, "check that each host can be reached"));
            self.stop_for(now, CauseKind::Failure);
        } else if now < launcher.started + LAUNCHER_WATCHED_FOR {
            *next = Some(now + LAUNCHER_CHECK_INTERVAL);
        }
    }
}
