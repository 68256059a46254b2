//! While the workers run: what to look at, when, and what to say.

use std::time::{Duration, Instant};

use super::advice;
pub use super::advice::MEMORY_WARNING_PERCENT;
use crate::base::error::Error;
use crate::base::text;
use crate::process_tree::table::{ProcessSnapshot, ProcessTable, State};
use crate::supervisor::attempt::Attempt;
use crate::supervisor::context::Context;
use crate::supervisor::events::{Effect, Level, Scope};
use crate::supervisor::judge::Milestone;
use crate::supervisor::judge::verdict::Alarm;

/// How long a helper may take to end after the others.
const HELPER_TIMEOUT: Duration = Duration::from_secs(10);
const LAUNCHER_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// ssh gives up on a silent host after about two minutes. Later failures the launcher sees itself.
const LAUNCHER_WATCHED_FOR: Duration = Duration::from_secs(600);
/// Ranks that go on for this long after the first has finished are named.
const FIRST_NOTICE: Duration = Duration::from_secs(10);
/// Each later notice comes when the wait has grown this many times as long.
const NOTICE_GROWTH: u32 = 6;

#[derive(Debug)]
pub struct Running {
    pub attempt: Attempt,
    next_launcher_check: Option<Instant>,
    /// When to see whether the workers could save at a pause. It is done once.
    handler_check: Option<Instant>,
    /// How long after the first worker's end the others are named next.
    next_notice: Duration,
    memory: MemoryLevel,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum MemoryLevel {
    Fine,
    Warned,
    /// The level of `--restart-at-memory` has been reached.
    Exceeded,
}

impl Running {
    pub fn new(cx: &Context, attempt: Attempt) -> Self {
        Self {
            next_launcher_check: cx.policy.watches_launcher.then_some(cx.now),
            handler_check: advice::time_to_check_handlers(cx, &attempt),
            next_notice: FIRST_NOTICE,
            memory: MemoryLevel::Fine,
            attempt,
        }
    }

    /// A job that simply runs has none.
    pub fn timeout(&self, cx: &Context) -> Option<Instant> {
        let notice = self.first_finish(cx).map(|time| time + self.next_notice);
        let times =
            [self.helpers_deadline(cx), self.next_launcher_check, self.handler_check, notice];
        times.into_iter().flatten().min()
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        let is_due = |time: Option<Instant>| time.is_some_and(|time| cx.now >= time);
        if is_due(self.next_launcher_check) || is_due(self.handler_check) {
            cx.emit(Effect::ReadProcesses(Scope::Descendants));
        }
        if let Some(finish) = self.first_finish(cx)
            && cx.now >= finish + self.next_notice
        {
            self.next_notice = (cx.now - finish) * NOTICE_GROWTH;
            self.name_the_unfinished(cx, cx.now - finish);
        }
    }

    /// Whether only helpers are left, and have had their time.
    pub fn are_helpers_overdue(&self, cx: &Context) -> bool {
        self.helpers_deadline(cx).is_some_and(|time| cx.now >= time)
    }

    pub fn needs_restart_for_memory(&self) -> bool {
        self.memory == MemoryLevel::Exceeded
    }

    /// Weighs a check of the training. Returns the alarm if a lone node has hung.
    pub fn after_check(&mut self, cx: &mut Context) -> Option<Alarm> {
        if self.attempt.progress.signs.advances > 0 && self.handler_check.is_some() {
            self.handler_check = Some(cx.now);
        }
        self.check_memory(cx);
        let alerts = cx.judge.monitor.check(cx.now);
        // One node's silence says nothing of a linked job.
        if !cx.is_alone() {
            return None;
        }
        cx.raise(alerts);
        cx.judge.monitor.alarm()
    }

    /// Returns the failure that the launcher has missed, if there is one.
    pub fn on_processes(&mut self, cx: &mut Context, snapshot: &ProcessSnapshot) -> Option<Error> {
        let checks_handlers = self.handler_check.take_if(|time| cx.now >= *time).is_some();
        let checks_launcher = self.next_launcher_check.take().is_some();
        let ProcessSnapshot::Table(table) = snapshot else { return None };
        if checks_handlers {
            advice::check_handlers(cx, &self.attempt, table);
        }
        if checks_launcher { self.check_launcher(cx, table) } else { None }
    }

    fn check_memory(&mut self, cx: &mut Context) {
        let Some(memory) = &self.attempt.progress.memory else { return };
        let restart_level = cx.policy.saves.restart_at_memory.map(f64::from);
        let level = if restart_level.is_some_and(|level| memory.percent() >= level) {
            MemoryLevel::Exceeded
        } else if memory.percent() >= MEMORY_WARNING_PERCENT {
            MemoryLevel::Warned
        } else {
            MemoryLevel::Fine
        };
        if level > self.memory {
            self.memory = level;
            cx.milestone(Milestone::Memory { used: memory.used, limit: memory.limit });
            advice::warn_of_memory(cx, &self.attempt, memory, level == MemoryLevel::Exceeded);
        }
    }

    /// Before 4.1, MPICH's mpirun never asks how its ssh ended, and waits for ever.
    fn check_launcher(&mut self, cx: &Context, table: &ProcessTable) -> Option<Error> {
        let launcher = self.attempt.workers.last().filter(|worker| worker.is_running())?;
        for child in table.with_ended() {
            if let State::Ended(exit) = child.state
                && exit.status() != 0
                && child.parent == Some(launcher.pid)
                && child.leads_session
            {
                let problem = format!(
                    "{} ended with status {}, and {} would wait for its host for ever",
                    child.program.name,
                    exit.status(),
                    cx.specs.last()?.name
                );
                return Some(Error::new(problem, "check that each host can be reached"));
            }
        }
        if cx.now < launcher.started + LAUNCHER_WATCHED_FOR {
            self.next_launcher_check = Some(cx.now + LAUNCHER_CHECK_INTERVAL);
        }
        None
    }

    /// When helpers that outlive the others are stopped.
    fn helpers_deadline(&self, cx: &Context) -> Option<Instant> {
        let mut last_end = None;
        for (spec, worker) in cx.specs.iter().zip(&self.attempt.workers) {
            if !spec.is_helper {
                last_end = last_end.max(Some(worker.end?.time));
            }
        }
        if self.attempt.is_running() { Some(last_end? + HELPER_TIMEOUT) } else { None }
    }

    /// When the first rank exited 0, if others go on.
    fn first_finish(&self, cx: &Context) -> Option<Instant> {
        let first = *self.attempt.ended.first()?;
        let has_helpers = cx.specs.iter().any(|spec| spec.is_helper);
        if has_helpers || !self.attempt.is_running() {
            return None;
        }
        Some(self.attempt.workers[first].end?.time)
    }

    fn name_the_unfinished(&self, cx: &mut Context, waited: Duration) {
        let names = |places: &[usize]| {
            text::some_of(&places.iter().map(|place| &cx.specs[*place].name).collect::<Vec<_>>())
        };
        let line = format!(
            "still waiting for {}, {} after {} finished",
            names(&self.attempt.running()),
            text::duration(waited),
            names(&self.attempt.ended[..1])
        );
        cx.log(Level::Info, line);
    }
}
