//! One run of the `--on-failure` command.

use std::time::{Duration, Instant};

use super::shutdown::KILL_TIMEOUT;
use crate::base::error::Error;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::base::text;
use crate::process_tree::Recipient;
use crate::supervisor::context::Context;
use crate::supervisor::events::{Effect, HookCall, Level};
use crate::supervisor::judge::verdict::NoRestartReason;
use crate::supervisor::ownership::Owner;

#[derive(Debug)]
pub struct Hook {
    state: State,
    limit: Duration,
    pub deadline: Instant,
}

#[derive(Debug, Clone, Copy)]
enum State {
    Spawning,
    Running(Pid),
    /// It has had SIGKILL at its time limit.
    Killed(Pid),
    Over,
}

impl Hook {
    /// `None` if there is no such command, or no time for it.
    pub fn call(cx: &mut Context, call: HookCall) -> Option<Self> {
        let limit = cx.policy.hook_timeout?;
        if cx.stop_signals > 0 {
            return None;
        }
        cx.emit(Effect::SpawnHook(call));
        Some(Self { state: State::Spawning, limit, deadline: cx.now + limit })
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Over)
    }

    pub fn on_spawned(&mut self, cx: &mut Context, result: Result<Pid, Error>) {
        match result {
            Ok(pid) => {
                self.state = State::Running(pid);
                cx.ownership.note_child(pid, Owner::Hook);
                cx.has_children = true;
            }
            Err(error) => self.fail(cx, &format!("did not start: {error}")),
        }
    }

    pub fn is(&self, process: Pid) -> bool {
        matches!(self.state, State::Running(pid) | State::Killed(pid) if pid == process)
    }

    pub fn on_exit(&mut self, cx: &mut Context, exit: Exit) {
        match (self.state, exit.status()) {
            (State::Killed(_), _) => self.fail_for_time(cx),
            (_, 0) => self.state = State::Over,
            (_, status) => self.fail(cx, &format!("failed with status {status}")),
        }
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        let State::Running(pid) = self.state else { return self.fail_for_time(cx) };
        self.signal(cx, Signal::KILL);
        self.state = State::Killed(pid);
        self.deadline = cx.now + KILL_TIMEOUT;
    }

    pub fn signal(&self, cx: &mut Context, signal: Signal) {
        if let State::Running(pid) | State::Killed(pid) = self.state {
            cx.emit(Effect::Signal(Recipient::WorkerAndGroup(pid), signal));
        }
    }

    fn fail_for_time(&mut self, cx: &mut Context) {
        let limit = text::duration(self.limit);
        self.fail(cx, &format!("was killed at its time limit of {limit} (--on-failure-timeout)"));
    }

    fn fail(&mut self, cx: &mut Context, how: &str) {
        self.state = State::Over;
        // After a stop signal, trainit has ended it, and that says nothing about the node.
        if cx.stop_signals == 0 {
            cx.log(Level::Warn, format!("the --on-failure command {how}"));
            cx.unfit.get_or_insert(NoRestartReason::HookFailed);
        }
    }
}
