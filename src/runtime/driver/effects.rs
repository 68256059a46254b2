//! Carrying out what the supervisor has decided.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Instant;

use super::Driver;
use crate::base::error::{Error, Result};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::table::ProcessSnapshot;
use crate::report::hook;
use crate::runtime::memory::Cgroup;
use crate::runtime::saves::SaveRequest;
use crate::runtime::spawner::KillOnParentExit;
use crate::runtime::{logging, procfs, recorder, sending};
use crate::supervisor::{Effect, Event, Recipient, Scope, TerminalAction};
use crate::sys::process::has_child_in_group;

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
            Effect::CheckTraining => return Some(Event::Checked(self.check_training())),
            Effect::LookForSaves => return self.look_for_saves(),
            Effect::SurveyCheckpoints => self.saves.as_mut()?.probe.request(SaveRequest::Survey),
            Effect::SetAside(ruling) => {
                self.saves.as_mut()?.probe.request(SaveRequest::SetAside(ruling));
            }
            Effect::Alert(alert) => self.on_alert(alert),
            Effect::Milestone(milestone) => self.on_milestone(&milestone),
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
            Effect::Collect { has_failed } => return self.begin_collecting(has_failed),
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
            self.begin_attempt();
        }
        let mut variables: Vec<(&str, OsString)> = Vec::new();
        if self.starts_again {
            variables.extend(crate::plan::restart_variables(attempt, max_restarts));
        }
        if let Some(scratch) = &self.scratch {
            variables.push(("TRAINIT_JOB_HEARTBEAT_FILE", scratch.heartbeat_file(worker).into()));
            if self.records_errors {
                variables.push(("TORCHELASTIC_ERROR_FILE", scratch.error_file(worker).into()));
            }
        }
        if let Some(training) = &mut self.training {
            variables
                .extend(training.variables(worker, self.spawner.variable(worker, "PYTHONPATH")));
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
        if let Some(training) = &mut self.training {
            training.observers.note_start(worker, pid);
        }
        Ok(pid)
    }

    fn begin_attempt(&mut self) {
        self.hints.start_attempt();
        if let Some(scratch) = &mut self.scratch {
            scratch.reset();
        }
        if let Some(training) = &mut self.training {
            training.begin_attempt(self.root.as_deref());
        }
    }

    fn look(&mut self, scope: Scope) -> ProcessSnapshot {
        if !procfs::is_available() {
            let pids = self
                .supervisor
                .workers(Instant::now())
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
            TerminalAction::SuspendSelf(signal) => {
                // Node 0 must hear of the pause first, or it would take it for a hang.
                if let Some(driver) = &mut self.link {
                    driver.send_news(&self.supervisor);
                }
                self.terminal.suspend(signal);
            }
        }
        None
    }
}
