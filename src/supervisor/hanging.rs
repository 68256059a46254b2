//! Noticing a hang, and the `Examining` phase that follows.

use std::time::{Duration, Instant};

use super::restarting::Hook;
use super::verdict::CauseKind;
use super::watchdog::Liveness;
use super::{Awaited, Effect, Level, Phase, Scope, Supervisor, routing};
use crate::base::text;
use crate::process_tree::table::{Process, ProcessSnapshot, State};
use crate::training::suspect::{Condition, RankState};

/// How long NCCL's flight recorder gets to write its dump.
const RECORDER_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum HangDiagnosis {
    /// For each worker's state, before anything has disturbed it.
    Looking,
    Hook(Hook),
    Dumping {
        until: Instant,
    },
    /// For the processes that will print their stacks as they die.
    Aborting,
}

impl Supervisor {
    pub(super) fn wind_watch(&mut self, now: Instant) {
        if let Some(watch) = &mut self.attempt.watch {
            watch.wind(now, self.pause.is_suspended || self.pause.is_output_blocked);
        }
    }

    /// A node that has finished keeps looking, since its last output still speaks for the job.
    pub(super) fn next_look_for_hang(&self) -> Option<Instant> {
        let is_watched = match self.phase {
            Phase::Running { .. } => {
                self.attempt.cause.is_none() && !self.attempt.running().is_empty()
            }
            Phase::Waiting(Awaited::Verdict) => self.attempt.cause == Some(CauseKind::Finished),
            _ => false,
        };
        self.attempt.watch.as_ref().filter(|_| is_watched).map(|watch| watch.next_look)
    }

    pub(super) fn on_progress(&mut self, now: Instant, place: usize) {
        let watch = self.attempt.watch.as_mut();
        let Some(worker) = self.attempt.workers.get_mut(place) else { return };
        if watch.as_ref().is_none_or(|watch| !watch.has_heartbeat(place)) {
            worker.note_progress(now);
        }
        if let Some(watch) = watch {
            watch.note_progress();
        }
    }

    pub(super) fn on_heartbeats(&mut self, now: Instant, places: &[usize]) {
        let (is_watched, running) = (self.next_look_for_hang().is_some(), self.attempt.running());
        let Some(watch) = self.attempt.watch.as_mut().filter(|_| is_watched) else { return };
        for place in places {
            watch.note_heartbeat(*place);
            self.attempt.workers[*place].note_progress(now);
        }
        watch.look(now, &running);
        let is_hang = match watch.liveness {
            Liveness::Alive => false,
            Liveness::Silent => !self.policy.recovery.is_linked,
            Liveness::Stale => true,
        };
        if is_hang {
            self.begin_exam();
        }
    }

    pub(super) fn begin_exam(&mut self) {
        self.attempt.cause.get_or_insert(CauseKind::Hang);
        let time = self.policy.recovery.hang_timeout.map(text::duration);
        let time = time.map(|time| format!(" for {time} (--hang-timeout)")).unwrap_or_default();
        self.log(
            Level::Warn,
            format!("no progress{time}; aborting the workers to see where each stands"),
        );
        self.phase = Phase::Examining(HangDiagnosis::Looking);
        self.emit(Effect::ReadProcesses(Scope::Descendants));
    }

    pub(super) fn examine(&mut self, now: Instant, snapshot: ProcessSnapshot) {
        match self.phase {
            Phase::Examining(HangDiagnosis::Looking) => {
                let standing = |place| (place, self.standing(now, place, &snapshot));
                self.attempt.rank_states =
                    self.attempt.running().into_iter().map(standing).collect();
                match self.call_hook(now, None) {
                    Some(hook) => self.phase = Phase::Examining(HangDiagnosis::Hook(hook)),
                    None => self.trigger_recorder(now),
                }
            }
            Phase::Examining(HangDiagnosis::Aborting) => {
                let mut stop = self.own_stop();
                if let ProcessSnapshot::Table(table) = &snapshot {
                    let workers =
                        self.attempt.running_pids().into_iter().filter_map(|pid| table.get(pid));
                    let dumpers = workers.filter_map(|worker| routing::stack_dumper(table, worker));
                    // A stop signal on top would end them before they have printed.
                    stop.exempt = dumpers.map(|process| process.pid).collect();
                }
                self.effects.extend(stop.exempt.iter().copied().map(Effect::Abort));
                self.begin_stop(now, CauseKind::Hang, stop);
                self.end_attempt_if_over(now);
            }
            _ => {}
        }
    }

    pub(super) fn trigger_recorder(&mut self, now: Instant) {
        self.phase = Phase::Examining(HangDiagnosis::Dumping { until: now + RECORDER_TIME });
        self.emit(Effect::TriggerRecorder);
    }

    pub(super) fn on_recorder_triggered(&mut self, now: Instant, is_dumping: bool) {
        if is_dumping {
            self.phase = Phase::Examining(HangDiagnosis::Dumping { until: now + RECORDER_TIME });
        } else {
            self.phase = Phase::Examining(HangDiagnosis::Aborting);
            self.emit(Effect::ReadProcesses(Scope::Descendants));
        }
    }

    fn standing(&self, now: Instant, place: usize, snapshot: &ProcessSnapshot) -> RankState {
        let (spec, worker) = (&self.specs[place], &self.attempt.workers[place]);
        let processes: Vec<&Process> = match snapshot {
            ProcessSnapshot::Table(table) => {
                table.get(worker.pid).map(|top| table.subtree(top)).unwrap_or_default()
            }
            ProcessSnapshot::GroupsOnly { .. } => Vec::new(),
        };
        let has = |state| processes.iter().any(|process| process.state == state);
        let condition = if worker.is_suspended || has(State::Suspended) {
            Condition::Suspended
        } else if has(State::Uninterruptible) {
            Condition::Uninterruptible
        } else {
            Condition::Running
        };
        RankState {
            rank: spec.rank,
            silent_for: worker.last_progress.map(|time| now - time),
            signs_of_progress: worker.signs_of_progress,
            has_stale_heartbeat: self.attempt.watch.as_ref().is_some_and(|it| it.is_stale(place)),
            ..RankState::unknown(spec.name.clone(), condition)
        }
    }
}
