//! Starting an attempt: setting a torn checkpoint aside, and then one worker after another.

use std::time::{Duration, Instant};

use super::waiting::SlowDisk;
use crate::base::process::Pid;
use crate::supervisor::attempt::{Attempt, Past};
use crate::supervisor::context::Context;
use crate::supervisor::events::Effect;
use crate::supervisor::judge::Milestone;
use crate::supervisor::ownership::Owner;
use crate::supervisor::progress::Progress;
use crate::supervisor::worker::Worker;
use crate::training::saves::TornRuling;

/// How long the first worker may take to listen on its port.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);
const PORT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub struct Starting {
    pub attempt: Attempt,
    step: Step,
}

#[derive(Debug)]
enum Step {
    SettingAside(SlowDisk),
    Spawning,
    /// The first worker has yet to listen on its port.
    AwaitingPort {
        next_check: Instant,
    },
    AllStarted,
}

impl Starting {
    pub fn begin(
        cx: &mut Context,
        past: &Past,
        number: u32,
        max_restarts: u32,
        ruling: TornRuling,
    ) -> Self {
        cx.judge.monitor.begin_attempt(cx.now);
        cx.milestone(Milestone::Start { attempt: number });
        let checkpoints = past.attempt.as_ref().map(|last| last.checkpoints).unwrap_or_default();
        let mut progress = Progress::new(cx, checkpoints);
        progress.publish(cx);
        let attempt = Attempt {
            number,
            max_restarts,
            started: cx.now,
            workers: Vec::new(),
            ended: Vec::new(),
            progress,
        };
        let mut starting = Self { attempt, step: Step::SettingAside(SlowDisk::new(cx.now)) };
        if ruling.torn.is_empty() || cx.policy.saves.checkpoint_marker.is_none() {
            starting.spawn_next(cx);
        } else {
            cx.emit(Effect::SetAside(ruling));
        }
        starting
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.step, Step::AllStarted)
    }

    pub fn timeout(&self) -> Option<Instant> {
        match &self.step {
            Step::SettingAside(disk) => Some(disk.next_notice),
            Step::AwaitingPort { next_check } => Some(*next_check),
            Step::Spawning | Step::AllStarted => None,
        }
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        match &mut self.step {
            Step::SettingAside(disk) => disk.give_notice(cx),
            _ => self.await_port(cx),
        }
    }

    pub fn on_set_aside(&mut self, cx: &mut Context) {
        if let Step::SettingAside(_) = self.step {
            self.spawn_next(cx);
        }
    }

    pub fn on_spawned(&mut self, cx: &mut Context, pid: Pid) {
        self.attempt.workers.push(Worker::new(pid, cx.now));
        cx.ownership.note_child(pid, Owner::Attempt);
        cx.has_children = true;
        if self.attempt.workers.len() == 1 {
            self.await_port(cx);
        } else {
            self.spawn_next(cx);
        }
    }

    pub fn spawn_next(&mut self, cx: &mut Context) {
        let Attempt { number: attempt, max_restarts, .. } = self.attempt;
        let worker = self.attempt.workers.len();
        if worker < cx.specs.len() {
            self.step = Step::Spawning;
            cx.emit(Effect::Spawn { worker, attempt, max_restarts });
        } else {
            self.step = Step::AllStarted;
            cx.emit(Effect::AllStarted);
        }
    }

    fn await_port(&mut self, cx: &mut Context) {
        let first = &self.attempt.workers[0];
        let may_listen = first.is_running() && cx.now < first.started + LISTEN_TIMEOUT;
        match cx.policy.first_listens_on {
            Some(port) if may_listen => {
                self.step = Step::AwaitingPort { next_check: cx.now + PORT_CHECK_INTERVAL };
                cx.emit(Effect::CheckPort(port));
            }
            _ => self.spawn_next(cx),
        }
    }
}
