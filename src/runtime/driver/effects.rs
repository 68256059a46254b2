//! Carrying out what the supervisor has decided.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Driver, Pending};
use crate::base::error::{Error, Result};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::table::ProcessSnapshot;
use crate::report::hook;
use crate::runtime::adopted::AdoptedPipes;
use crate::runtime::memory::Cgroup;
use crate::runtime::spawner::KillOnParentExit;
use crate::runtime::{diagnose, logging, procfs, recorder, sending};
use crate::supervisor::{Effect, Event, Recipient, Scope, TerminalAction};
use crate::sys::process::has_child_in_group;
use crate::training::evidence::{Evidence, WorkerOutput};

/// A `tee` may still be writing, but a process that was left running may never close its pipe.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

impl Driver<'_> {
    /// Returns the answer, where the effect has one at once.
    pub(super) fn carry_out(&mut self, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Spawn { worker, attempt, max_restarts } => {
                return Some(Event::Spawned(self.spawn(worker, attempt, max_restarts)));
            }
            Effect::AllStarted => {
                self.cgroup = Cgroup::find(self.root.as_deref());
                if !self.starts_again {
                    self.spawner.release();
                }
            }
            Effect::Signal(recipient, signal) => sending::send(recipient, signal),
            Effect::Abort(pid) => sending::abort(pid),
            Effect::AdoptPipes { reader, is_held } => {
                self.adopted.adopt(reader, is_held, self.table.as_ref()?)
            }
            Effect::ReadProcesses(scope) => return Some(Event::Processes(self.look(scope), scope)),
            Effect::CheckPort(port) => {
                return procfs::is_listening(port).then_some(Event::PortIsOpen);
            }
            Effect::ReadHeartbeats => {
                let fresh = self.scratch.as_mut().map(|scratch| scratch.fresh_heartbeats());
                return Some(Event::Heartbeats(fresh.unwrap_or_default()));
            }
            Effect::SpawnHook(call) => {
                let variables = hook::variables(&call, self.supervisor.attempt_number());
                return self.spawner.start_hook(variables).map(Event::HookSpawned);
            }
            Effect::TriggerRecorder => {
                return Some(Event::RecorderTriggered(
                    self.recorder_pipes.as_deref().is_some_and(recorder::trigger),
                ));
            }
            Effect::Terminal(action) => return self.use_terminal(action),
            Effect::Collect { has_failed } => {
                return self.collect(has_failed, Instant::now() + LAST_OUTPUT_TIMEOUT);
            }
            Effect::Reveal { rank } => self.output.as_mut()?.reveal(Instant::now(), rank),
            Effect::Restarting(verdict) => {
                self.history.restart(&verdict, &self.supervisor.outcome())
            }
            Effect::Flush => return self.flush(),
            Effect::Log(level, line) => logging::write(level, &line),
        }
        None
    }

    fn spawn(&mut self, worker: usize, attempt: u32, max_restarts: u32) -> Result<Pid> {
        if worker == 0 {
            self.hints.start_attempt();
        }
        let mut variables: Vec<(&str, OsString)> = Vec::new();
        if self.starts_again {
            variables.extend(crate::plan::restart_variables(attempt, max_restarts));
        }
        if let Some(scratch) = &mut self.scratch {
            if worker == 0 {
                scratch.reset();
            }
            variables.push(("TRAINIT_JOB_HEARTBEAT_FILE", scratch.heartbeat_file(worker).into()));
            variables.extend(
                self.records_errors
                    .then(|| ("TORCHELASTIC_ERROR_FILE", scratch.error_file(worker).into())),
            );
        }
        let rank = self.supervisor.rank_of(worker);
        let pipes =
            self.output.as_mut().map(|output| output.add(worker, rank, attempt)).transpose();
        let pipes = pipes.map_err(|error| {
            Error::new(
                format!("cannot make a pipe for the workers' output: {}", error.desc()),
                "raise the limit on open files",
            )
        })?;
        let piped = pipes.as_ref().map(|[out, err]| [out.as_fd(), err.as_fd()]);
        let output = piped.or(self.capture.as_ref().map(|file| [file.as_fd(); 2]));
        let pid = self.spawner.start(worker, output, variables, &mut self.terminal)?;
        self.workers.insert(pid, KillOnParentExit::of(pid));
        Ok(pid)
    }

    fn look(&mut self, scope: Scope) -> ProcessSnapshot {
        if !procfs::is_available() {
            let pids = self
                .supervisor
                .workers()
                .enumerate()
                .filter_map(|(place, it)| Some((place, Pid::from_raw(it.pid?))));
            let pids: Vec<_> = pids.collect();
            return ProcessSnapshot::GroupsOnly {
                shells: pids
                    .iter()
                    .filter(|(place, _)| self.spawner.is_shell(*place))
                    .map(|(_, pid)| *pid)
                    .collect(),
                occupied: pids
                    .iter()
                    .map(|(_, pid)| *pid)
                    .filter(|pid| has_child_in_group(*pid))
                    .collect(),
            };
        }
        if scope == Scope::Workers {
            return ProcessSnapshot::Table(Rc::new(procfs::workers(self.workers.keys().copied())));
        }
        let table = Rc::new(self.procfs.table());
        let table = match self.notifier() {
            Some(notifier) => table.without(|process| notifier.owns_group(process.group)),
            None => table,
        };
        self.adopted.update(&table);
        ProcessSnapshot::Table(Rc::clone(self.table.insert(table)))
    }

    fn use_terminal(&mut self, action: TerminalAction) -> Option<Event> {
        match action {
            TerminalAction::Lend(worker, _) if self.terminal.lend(worker) => {
                sending::send(Recipient::WorkerAndGroup(worker), Signal::CONT);
            }
            TerminalAction::Lend(_, signal) => return Some(Event::TerminalRefused(signal)),
            TerminalAction::LendAgain => self.terminal.lend_again(),
            TerminalAction::PassToOwnJob(signal) => self.terminal.pass_to_own_job(signal),
            TerminalAction::SuspendSelf(signal) => self.terminal.suspend(signal),
        }
        None
    }

    pub(super) fn collect(&mut self, has_failed: bool, until: Instant) -> Option<Event> {
        let now = Instant::now();
        if self.output.as_mut().is_some_and(|output| !output.take_rest(now)) && now < until {
            self.pending = Some(Pending::Collect { has_failed, until });
            return None;
        }
        (self.table, self.adopted) = (None, AdoptedPipes::default());
        let mut tails =
            self.output.as_mut().map(|output| output.close()).unwrap_or_default().into_iter();
        if !has_failed {
            return Some(Event::Collected(Evidence::default()));
        }
        let files = (0..self.supervisor.workers().count()).map(|worker| self.spawner.file(worker));
        let mut file_faults = diagnose::after_failures(files).into_iter();
        let remains = |(worker, _)| WorkerOutput {
            stderr: tails.next().unwrap_or_default(),
            exception: self.scratch.as_ref().and_then(|scratch| scratch.exception(worker)),
            script_end: None,
            hint: file_faults.next().flatten(),
        };
        let mut workers: Vec<_> = self.supervisor.workers().enumerate().map(remains).collect();
        self.hints.add_to(&mut workers, self.supervisor.workers().map(|it| it.status).collect());
        Some(Event::Collected(Evidence {
            workers,
            out_of_memory: self.cgroup.take().and_then(|cgroup| cgroup.out_of_memory()),
        }))
    }

    pub(super) fn flush(&mut self) -> Option<Event> {
        let next_look = self.output.as_mut().and_then(|output| output.deliver(Instant::now()));
        self.pending = next_look.map(|next_look| Pending::Flush { next_look });
        next_look.is_none().then_some(Event::Flushed)
    }
}
