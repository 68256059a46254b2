//! One node's processes, and what signals and time do to them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::scenario::{OnStop, Program, Trap, USR1, USR2, ms};
use crate::base::process::{Exit, Pid};
use crate::base::signal::{Signal, SignalSet};
use crate::process_tree::table::{self, Kind, ProcessTable, Script, State, Stdin};
use crate::supervisor::{Event, Recipient};

const UPLOAD_TIME: Duration = ms(400);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    Worker { attempt: u32, rank: usize },
    Hook,
    Daemon,
}

#[derive(Debug)]
pub struct Process {
    pub program: Program,
    pub origin: Origin,
    pub parent: Option<Pid>,
    group: Pid,
    started: Instant,
    pub state: State,
    end: Option<(Instant, Exit)>,
    /// What trainit has sent it, and when.
    pub received: Vec<(Signal, Instant)>,
    /// What came while it was suspended.
    pending: Vec<Signal>,
    must_upload: bool,
    pub is_upload: bool,
}

#[derive(Default)]
pub struct Kernel {
    /// With those of trainit's children that it has yet to reap.
    pub processes: BTreeMap<Pid, Process>,
    last_pid: i32,
    /// Suspensions that trainit has yet to hear of.
    changes: Vec<Event>,
    /// The workers whose last words were of a lost peer.
    pub victims: Vec<Origin>,
    /// The workers that have died since this was last emptied.
    pub deaths: Vec<(Origin, Exit)>,
}

impl Process {
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Ended(_))
    }

    pub fn is_talking(&self, now: Instant) -> bool {
        self.state == State::Running && now - self.started < self.program.talks_for
    }

    fn end_by(&mut self, time: Instant, exit: Exit) {
        self.end = self.end.filter(|(own, _)| *own <= time).or(Some((time, exit)));
    }

    fn caught(&self) -> SignalSet {
        let stops = [Signal::TERM, USR1, USR2];
        match self.program.on_stop {
            OnStop::Dies | OnStop::Shell(Trap::None) => SignalSet::NONE,
            OnStop::Shell(Trap::Exit) => SignalSet::ALL,
            OnStop::Shell(Trap::Term) => SignalSet::of(&stops),
            _ => SignalSet::of(&[&stops[..], &[Signal::ABRT]].concat()),
        }
    }
}

impl Kernel {
    pub fn spawn(
        &mut self,
        now: Instant,
        program: &Program,
        origin: Origin,
        parent: Option<Pid>,
    ) -> Pid {
        self.last_pid += 1;
        let pid = Pid::from_raw(self.last_pid + 1);
        let process = Process {
            program: program.clone(),
            origin,
            parent,
            group: parent.map_or(pid, |parent| self.processes[&parent].group),
            started: now,
            state: State::Running,
            end: program.end.map(|(after, exit)| (now + after, exit)),
            received: Vec::new(),
            pending: Vec::new(),
            must_upload: false,
            is_upload: false,
        };
        self.processes.insert(pid, process);
        for child in &program.children {
            self.spawn(now, child, origin, Some(pid));
        }
        pid
    }

    pub fn alive(&self) -> impl Iterator<Item = (Pid, &Process)> {
        self.processes.iter().filter(|(_, it)| it.is_alive()).map(|(pid, it)| (*pid, it))
    }

    pub fn recipients(&self, recipient: Recipient) -> Vec<Pid> {
        let is_meant = |(pid, process): &(Pid, &Process)| match recipient {
            Recipient::Process(one) => *pid == one,
            Recipient::WorkerAndGroup(leader) | Recipient::Group(leader) => process.group == leader,
        };
        self.alive().filter(is_meant).map(|(pid, _)| pid).collect()
    }

    pub fn deliver(&mut self, now: Instant, pid: Pid, signal: Signal) {
        let process = self.processes.get_mut(&pid).unwrap();
        let (is_child, is_suspended) =
            (process.parent.is_none(), process.state == State::Suspended);
        match (signal, process.program.on_stop) {
            (_, OnStop::IsStuck) => {}
            (Signal::KILL, _) => {
                process.state = State::Running;
                process.end_by(now, Exit::Killed(signal));
            }
            (Signal::STOP | Signal::TSTP, _) => {
                process.state = State::Suspended;
                let change = Event::Suspended { pid, signal, has_terminal: false };
                self.changes.extend((is_child && !is_suspended).then_some(change));
            }
            (Signal::CONT, _) => {
                process.state = State::Running;
                self.changes.extend((is_child && is_suspended).then_some(Event::Resumed(pid)));
                for signal in std::mem::take(&mut process.pending) {
                    self.deliver(now, pid, signal);
                }
            }
            _ if is_suspended => process.pending.push(signal),
            (Signal::ABRT, _) | (_, OnStop::Dies | OnStop::Shell(Trap::None | Trap::Exit)) => {
                process.end_by(now, Exit::Killed(signal));
            }
            (USR1, _) | (_, OnStop::Ignores) => {}
            (_, OnStop::Saves(time)) => process.end_by(now + time, Exit::Code(0)),
            (_, OnStop::Shell(Trap::Term)) => process.must_upload = true,
        }
    }

    /// A rank of this attempt has died. Those that would notice are given their end.
    pub fn lose_peer(&mut self, now: Instant, attempt: u32) {
        for process in self.processes.values_mut() {
            let is_peer =
                matches!(process.origin, Origin::Worker { attempt: own, .. } if own == attempt);
            if let Some(after) = process.program.notices_loss.take_if(|_| is_peer)
                && process.end.is_none_or(|(time, _)| time > now + after)
            {
                process.end = Some((now + after, Exit::Code(1)));
                self.victims.push(process.origin);
            }
        }
    }

    /// As the platform does at the end of its grace period, and a watchdog at its timeout.
    pub fn end_workers(&mut self, now: Instant, is_meant: impl Fn(&Process) -> bool) -> bool {
        let mut has_ended_one = false;
        for process in self.processes.values_mut().filter(|it| it.is_alive() && is_meant(it)) {
            (process.state, has_ended_one) = (State::Running, true);
            process.end_by(now, Exit::Killed(Signal::ABRT));
        }
        has_ended_one
    }

    fn next_end(&self) -> Option<(Instant, Pid, Exit)> {
        let running = self.alive().filter(|(_, process)| process.state == State::Running);
        let ends = running.filter_map(|(pid, it)| it.end.map(|(time, exit)| (time, pid, exit)));
        ends.min_by_key(|(time, ..)| *time)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_end().map(|(time, ..)| time)
    }

    pub fn advance(&mut self, now: Instant) {
        while let Some((_, pid, exit)) = self.next_end().filter(|(time, ..)| *time <= now) {
            for child in self.processes.values_mut().filter(|it| it.parent == Some(pid)) {
                child.parent = None;
            }
            let process = self.processes.get_mut(&pid).unwrap();
            process.state = State::Ended(exit);
            let Some(parent) = process.parent else {
                self.deaths.extend((process.group == pid).then_some((process.origin, exit)));
                continue;
            };
            let was_upload = self.processes.remove(&pid).unwrap().is_upload;
            let shell = self.processes.get_mut(&parent).unwrap();
            if shell.must_upload && !was_upload {
                let (origin, upload) = (shell.origin, Program::default().exiting(UPLOAD_TIME, 0));
                let pid = self.spawn(now, &upload, origin, Some(parent));
                self.processes.get_mut(&pid).unwrap().is_upload = true;
            } else if matches!(shell.program.on_stop, OnStop::Shell(_)) {
                // Even so short a delay lets a signal that is on its way come first.
                shell.end_by(now + ms(1), Exit::Code(exit.status()));
            }
        }
    }

    pub fn has_news(&self) -> bool {
        !self.changes.is_empty() || self.processes.values().any(|process| !process.is_alive())
    }

    /// What `waitpid` gives next.
    pub fn wait(&mut self) -> Option<Event> {
        if !self.changes.is_empty() {
            return Some(self.changes.remove(0));
        }
        let (pid, exit) = self.processes.iter().find_map(|(pid, process)| match process.state {
            State::Ended(exit) => Some((*pid, exit)),
            _ => None,
        })?;
        self.processes.remove(&pid);
        Some(Event::Exited { pid, exit, had_terminal: false })
    }

    pub fn table(&self, now: Instant) -> ProcessTable {
        let view = |(pid, process): (&Pid, &Process)| {
            let is_shell = matches!(process.program.on_stop, OnStop::Shell(_));
            table::Process {
                pid: *pid,
                started: 0,
                age: now - process.started,
                parent: process.parent,
                group: process.group,
                leads_session: false,
                has_terminal: false,
                state: process.state,
                caught: process.caught(),
                blocked: SignalSet::NONE,
                ignored: SignalSet::NONE,
                program: table::Program {
                    kind: if is_shell { Kind::Shell } else { Kind::Other },
                    script: is_shell.then(Script::default),
                    ..table::Program::default()
                },
                stdin: Stdin::Other,
                outputs: Vec::new(),
            }
        };
        self.processes.iter().map(view).collect()
    }
}
