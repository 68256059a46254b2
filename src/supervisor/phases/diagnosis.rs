//! At a hang: learning where each rank stands, before the workers are ended.

use std::time::{Duration, Instant};

use super::hook::Hook;
use crate::base::process::Pid;
use crate::base::text;
use crate::process_tree::routing;
use crate::process_tree::table::{ProcessSnapshot, State};
use crate::supervisor::attempt::{Attempt, ClosingAttempt};
use crate::supervisor::context::Context;
use crate::supervisor::events::{Effect, HookCall, Level, Scope};
use crate::supervisor::judge::verdict::Alarm;
use crate::supervisor::judge::{Alert, HangLimit};
use crate::supervisor::worker::Heartbeat;
use crate::training::sample::RankSample;
use crate::training::suspect::{Condition, Limit, RankState};

/// The driver answers well within this, even where a rank doesn't.
const STACKS_TIMEOUT: Duration = Duration::from_secs(3);
/// How long NCCL's flight recorder gets to write its dump.
const RECORDER_TIME: Duration = Duration::from_secs(5);

/// The steps, in their order.
#[derive(Debug)]
pub enum HangDiagnosis {
    /// For each worker's condition, before anything has disturbed it.
    ReadingProcesses,
    TakingStacks {
        until: Instant,
    },
    Hook(Hook),
    Dumping {
        until: Instant,
    },
    /// For the processes that will print their stacks as they die.
    FindingDumpers,
}

impl HangDiagnosis {
    pub fn begin(cx: &mut Context, alarm: Alarm) -> Self {
        let what = match alarm.limit {
            Limit::Collective => "a collective timed out".to_owned(),
            _ => format!("no progress for {} (--hang-timeout)", text::duration(alarm.after)),
        };
        cx.log(Level::Warn, format!("{what}; aborting the workers to see where each stands"));
        cx.emit(Effect::ReadProcesses(Scope::Descendants));
        Self::ReadingProcesses
    }

    pub fn timeout(&self) -> Option<Instant> {
        match self {
            Self::TakingStacks { until } | Self::Dumping { until } => Some(*until),
            Self::Hook(hook) => Some(hook.deadline),
            Self::ReadingProcesses | Self::FindingDumpers => None,
        }
    }

    pub fn on_timeout(&mut self, cx: &mut Context, closing: &mut ClosingAttempt) {
        match self {
            Self::TakingStacks { .. } => self.on_stacks(cx, closing, &[]),
            Self::Hook(hook) => {
                hook.on_timeout(cx);
                self.go_on_after_hook(cx);
            }
            _ => self.find_dumpers(cx),
        }
    }

    /// Returns the processes to abort, once the diagnosis is over.
    pub fn on_processes(
        &mut self,
        cx: &mut Context,
        closing: &mut ClosingAttempt,
        snapshot: &ProcessSnapshot,
    ) -> Option<Vec<Pid>> {
        let attempt = &closing.attempt;
        match self {
            Self::ReadingProcesses => {
                let state = |place| (place, rank_state(cx, attempt, place, snapshot));
                closing.rank_states = attempt.running().into_iter().map(state).collect();
                cx.emit(Effect::Alert(Alert::TakeStacks));
                *self = Self::TakingStacks { until: cx.now + STACKS_TIMEOUT };
                None
            }
            Self::FindingDumpers => Some(stack_dumpers(attempt, snapshot)),
            _ => None,
        }
    }

    pub fn on_stacks(
        &mut self,
        cx: &mut Context,
        closing: &mut ClosingAttempt,
        ranks: &[RankSample],
    ) {
        let Self::TakingStacks { .. } = self else { return };
        for (place, state) in std::mem::take(&mut closing.rank_states) {
            let own: Vec<_> = ranks.iter().filter(|rank| rank.worker == place).cloned().collect();
            closing.rank_states.extend(state.with_samples(&own).into_iter().map(|it| (place, it)));
        }
        match Hook::call(cx, HookCall { verdict: None, workers: closing.attempt.running_pids() }) {
            Some(hook) => *self = Self::Hook(hook),
            None => self.trigger_recorder(cx),
        }
    }

    pub fn go_on_after_hook(&mut self, cx: &mut Context) {
        if matches!(self, Self::Hook(hook) if hook.is_over()) {
            self.trigger_recorder(cx);
        }
    }

    pub fn on_recorder_triggered(&mut self, cx: &mut Context, is_dumping: bool) {
        if is_dumping {
            *self = Self::Dumping { until: cx.now + RECORDER_TIME };
        } else {
            self.find_dumpers(cx);
        }
    }

    fn trigger_recorder(&mut self, cx: &mut Context) {
        *self = Self::Dumping { until: cx.now + RECORDER_TIME };
        cx.emit(Effect::TriggerRecorder);
    }

    fn find_dumpers(&mut self, cx: &mut Context) {
        *self = Self::FindingDumpers;
        cx.emit(Effect::ReadProcesses(Scope::Descendants));
    }
}

fn stack_dumpers(attempt: &Attempt, snapshot: &ProcessSnapshot) -> Vec<Pid> {
    let ProcessSnapshot::Table(table) = snapshot else { return Vec::new() };
    let workers = attempt.running_pids().into_iter().filter_map(|pid| table.get(pid));
    workers.filter_map(|worker| Some(routing::stack_dumper(table, worker)?.pid)).collect()
}

fn rank_state(
    cx: &Context,
    attempt: &Attempt,
    place: usize,
    snapshot: &ProcessSnapshot,
) -> RankState {
    let (spec, worker) = (&cx.specs[place], &attempt.workers[place]);
    let mut states = Vec::new();
    if let ProcessSnapshot::Table(table) = snapshot
        && let Some(top) = table.get(worker.pid)
    {
        states.extend(table.subtree(top).iter().map(|process| process.state));
    }
    let condition = if worker.is_suspended || states.contains(&State::Suspended) {
        Condition::Suspended
    } else if states.contains(&State::Uninterruptible) {
        Condition::Uninterruptible
    } else {
        Condition::Running
    };
    let silent_for = worker.last_progress.map(|time| cx.now - time);
    let limit = cx.policy.recovery.hangs.map(|hangs| HangLimit::shortest(hangs.limit));
    RankState {
        rank: spec.rank,
        silent_for,
        signs_of_progress: worker.signs_of_progress,
        has_stale_heartbeat: worker.heartbeat != Heartbeat::Never && silent_for >= limit,
        ..RankState::unknown(spec.name.clone(), condition)
    }
}
