//! One machine's processes, and what signals and time do to them.

use std::collections::VecDeque;
use std::time::Duration;

use super::scenario::{Kind, OnStop, Program, Time, Trap, USR1, USR2, ms};
use crate::base::process::{Exit, Pid};
use crate::base::signal::{Signal, SignalSet};
use crate::process_tree::Recipient;
use crate::process_tree::table::{self, ProcessTable, Script, State, Stdin};

const UPLOAD_TIME: Duration = ms(400);
const TEE_FLUSH_TIME: Duration = ms(20);
/// A rank that is this close to its end needs its peers no more.
const LAST_STEP_TIME: Duration = ms(2000);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owner {
    /// `place` counts this node's workers from 0.
    Worker {
        attempt: u32,
        place: usize,
    },
    Hook,
    Daemon,
}

/// Why a process really ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Why {
    /// It finished or failed by itself, or died of a signal that asked for no stop.
    Itself,
    LostPeer,
    /// trainit stopped it, and it died or saved.
    Stopped,
    /// trainit stopped it, and its save raised an exception.
    RaisedWhileSaving,
    /// The platform or the framework's own timeout ended it.
    GivenUp,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct End {
    pub time: Time,
    pub exit: Exit,
    pub why: Why,
}

#[derive(Debug)]
pub struct Process {
    pub pid: Pid,
    /// Unlike its pid, no other process of this machine ever has its serial.
    pub serial: u64,
    pub program: Program,
    pub owner: Owner,
    pub parent: Option<Pid>,
    pub state: State,
    group: Pid,
    /// trainit itself started it.
    is_leader: bool,
    started: Time,
    end: Option<End>,
    /// It has failed and closed its connections, and is on its way out.
    is_exiting: bool,
    /// The signals that came while it was suspended.
    pending: Vec<Signal>,
    /// The serial of the `tee` that reads its output.
    writes_to: Option<u64>,
    must_upload: bool,
    /// How a shell's first command ended.
    command_end: Option<End>,
}

/// What `waitpid` tells trainit.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    Exited(Pid, Exit),
    Suspended(Pid, Signal),
    Resumed(Pid),
}

/// What the world must hear of, whether or not trainit can see it.
#[derive(Debug, Clone, Copy)]
pub enum News {
    /// A main program takes no more part in the training. It will end in this way.
    Left(Owner, End),
    BeganToSave(Owner),
    /// A process that trainit itself started has ended.
    LeaderEnded(Owner, End),
}

#[derive(Default)]
pub struct Kernel {
    /// In the order in which they started, with those that trainit has yet to reap.
    processes: Vec<Process>,
    reuses_pids: bool,
    spawned: u64,
    changes: VecDeque<Change>,
    pub news: Vec<News>,
}

impl End {
    /// Whether the program ran to its end.
    pub fn is_success(&self) -> bool {
        self.why == Why::Itself && self.exit.status() == 0
    }
}

impl Process {
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Ended(_))
    }

    pub fn is_main_of(&self, attempt: u32) -> bool {
        self.program.kind == Kind::Main && self.belongs_to(attempt)
    }

    pub fn is_training_in(&self, attempt: u32) -> bool {
        self.is_main_of(attempt) && self.state == State::Running && !self.is_exiting
    }

    fn belongs_to(&self, attempt: u32) -> bool {
        matches!(self.owner, Owner::Worker { attempt: own, .. } if own == attempt)
    }

    fn end_by(&mut self, time: Time, exit: Exit, why: Why) {
        if self.end.is_none_or(|end| time < end.time) {
            self.end = Some(End { time, exit, why });
        }
    }

    fn caught(&self) -> SignalSet {
        let handled = SignalSet::of(&[Signal::TERM, Signal::INT, USR1, USR2]);
        match (self.program.kind, self.program.on_stop) {
            (Kind::Shell(Trap::None), _) => SignalSet::of(&[Signal::INT]),
            (Kind::Shell(Trap::Exit), _) => SignalSet::ALL,
            (Kind::Shell(Trap::Term), _) => handled,
            (_, OnStop::Dies) => SignalSet::NONE,
            _ => handled,
        }
    }

    fn has_handler(&self, signal: Signal) -> bool {
        let is_plain_shell = matches!(self.program.kind, Kind::Shell(Trap::None | Trap::Exit));
        !is_plain_shell && self.caught().contains(signal)
    }

    fn as_seen_in_proc(&self, now: Time) -> table::Process {
        let channel = |serial| format!("pipe:[{serial}]");
        let mut program = table::Program::default();
        if let Kind::Shell(trap) = self.program.kind {
            let traps = if trap == Trap::Term { self.caught() } else { SignalSet::NONE };
            program.kind = table::Kind::Shell;
            program.script = Some(Script { traps, ..Script::default() });
        }
        let is_tee = self.program.kind == Kind::Tee;
        table::Process {
            pid: self.pid,
            started: self.serial,
            age: now - self.started,
            parent: self.parent,
            group: self.group,
            leads_session: false,
            has_terminal: false,
            state: self.state,
            caught: self.caught(),
            blocked: SignalSet::NONE,
            ignored: SignalSet::NONE,
            program,
            stdin: if is_tee { Stdin::Pipe(channel(self.serial)) } else { Stdin::Other },
            outputs: self.writes_to.map(channel).into_iter().collect(),
        }
    }
}

impl Kernel {
    pub fn new(reuses_pids: bool) -> Self {
        Self { reuses_pids, ..Self::default() }
    }

    pub fn spawn(
        &mut self,
        now: Time,
        program: &Program,
        owner: Owner,
        parent: Option<Pid>,
    ) -> Pid {
        self.spawned += 1;
        let pid = self.free_pid();
        self.processes.push(Process {
            pid,
            serial: self.spawned,
            program: Program { children: Vec::new(), ..*program },
            owner,
            parent,
            state: State::Running,
            group: parent.and_then(|parent| self.get(parent)).map_or(pid, |parent| parent.group),
            is_leader: parent.is_none(),
            started: now,
            end: program.end.map(|(after, exit)| End { time: now + after, exit, why: Why::Itself }),
            is_exiting: false,
            pending: Vec::new(),
            writes_to: None,
            must_upload: false,
            command_end: None,
        });
        let mut elder = None;
        for child in &program.children {
            if let (Kind::Tee, Some(writer)) = (child.kind, elder) {
                self.get_mut(writer).writes_to = Some(self.spawned + 1);
            }
            elder = Some(self.spawn(now, child, owner, Some(pid)));
        }
        pid
    }

    /// Starts a process that has left its parent and its group, as a daemon does.
    pub fn spawn_orphan(&mut self, now: Time, program: &Program, owner: Owner) {
        let pid = self.spawn(now, program, owner, None);
        self.get_mut(pid).is_leader = false;
    }

    /// As in Linux, a number stays taken while a group has it.
    fn free_pid(&self) -> Pid {
        let first = if self.reuses_pids { 2 } else { self.spawned as i32 + 1 };
        let is_free =
            |pid: &Pid| self.processes.iter().all(|it| it.pid != *pid && it.group != *pid);
        (first..).map(Pid::from_raw).find(is_free).unwrap()
    }

    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.processes.iter().find(|process| process.pid == pid)
    }

    fn get_mut(&mut self, pid: Pid) -> &mut Process {
        self.processes.iter_mut().find(|process| process.pid == pid).unwrap()
    }

    pub fn alive(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| process.is_alive())
    }

    pub fn has_children(&self) -> bool {
        !self.processes.is_empty()
    }

    /// Whether this is a `tee` whose writer still runs.
    pub fn is_fed(&self, process: &Process) -> bool {
        self.alive().any(|writer| writer.writes_to == Some(process.serial))
    }

    pub fn recipients(&self, recipient: Recipient) -> Vec<Pid> {
        let is_meant = |process: &&Process| match recipient {
            Recipient::Process(pid) => process.pid == pid,
            Recipient::WorkerAndGroup(leader) | Recipient::Group(leader) => process.group == leader,
        };
        self.alive().filter(is_meant).map(|process| process.pid).collect()
    }

    pub fn deliver(&mut self, now: Time, pid: Pid, signal: Signal) {
        let process = self.get_mut(pid);
        let is_child = process.parent.is_none();
        let is_suspended = process.state == State::Suspended;
        if process.program.on_stop == OnStop::IsStuck {
            return;
        }
        match signal {
            Signal::KILL => {
                process.state = State::Running;
                process.end_by(now, Exit::Killed(signal), Why::Stopped);
            }
            Signal::STOP | Signal::TSTP => {
                process.state = State::Suspended;
                if is_child && !is_suspended {
                    self.changes.push_back(Change::Suspended(pid, signal));
                }
            }
            Signal::CONT => {
                process.state = State::Running;
                let pending = std::mem::take(&mut process.pending);
                if is_child && is_suspended {
                    self.changes.push_back(Change::Resumed(pid));
                }
                for signal in pending {
                    self.deliver(now, pid, signal);
                }
            }
            _ if is_suspended => process.pending.push(signal),
            _ if process.has_handler(signal) => self.run_handler(now, pid, signal),
            USR1 | Signal::HUP | Signal::QUIT => {
                process.end_by(now, Exit::Killed(signal), Why::Itself);
            }
            _ => process.end_by(now, Exit::Killed(signal), Why::Stopped),
        }
    }

    fn run_handler(&mut self, now: Time, pid: Pid, signal: Signal) {
        let process = self.get_mut(pid);
        if signal == USR1 || process.is_exiting {
            return;
        }
        match (process.program.kind, process.program.on_stop) {
            (Kind::Shell(_), _) => process.must_upload = true,
            (_, OnStop::Saves(time)) => {
                process.end.take_if(|end| end.is_success());
                process.end_by(now + time, Exit::Code(0), Why::Stopped);
                let owner = process.owner;
                self.news.push(News::BeganToSave(owner));
            }
            (_, OnStop::Raises(time)) => {
                process.end.take_if(|end| end.is_success());
                process.end_by(now + time, Exit::Code(1), Why::RaisedWhileSaving);
            }
            _ => {}
        }
    }

    /// This attempt's training can't go on, so its ranks will never finish.
    pub fn stall(&mut self, now: Time, attempt: u32) {
        for process in self.processes.iter_mut().filter(|it| it.is_main_of(attempt)) {
            process.end.take_if(|end| end.is_success() && end.time > now + LAST_STEP_TIME);
        }
    }

    /// A rank of this attempt has gone, and those that notice will die of it.
    pub fn lose_peer(&mut self, now: Time, attempt: u32) {
        for process in self.processes.iter_mut().filter(|it| it.is_main_of(attempt)) {
            if let Some(after) = process.program.notices_loss.take()
                && !process.is_exiting
            {
                process.end_by(now + after, Exit::Code(1), Why::LostPeer);
            }
        }
    }

    /// This attempt's training is held up, so its ranks come to these ends so much later.
    pub fn postpone(&mut self, attempt: u32, by: Duration, is_held_up: fn(&End) -> bool) {
        for process in self.processes.iter_mut().filter(|it| it.is_main_of(attempt)) {
            if let Some(end) = &mut process.end
                && is_held_up(end)
                && !process.is_exiting
            {
                end.time += by;
            }
        }
    }

    /// This rank writes a checkpoint. Until that is whole, it needs no peer and doesn't fail.
    pub fn begin_save(&mut self, pid: Pid, until: Time) {
        let process = self.get_mut(pid);
        process.program.notices_loss = None;
        if let Some(end) = &mut process.end {
            end.time = end.time.max(until + ms(1));
        }
    }

    /// As the platform does at the end of its grace period, and a framework at its timeout.
    pub fn give_up_on(&mut self, now: Time, is_meant: impl Fn(&Process) -> bool) {
        for process in self.processes.iter_mut().filter(|it| it.is_alive() && is_meant(it)) {
            process.state = State::Running;
            process.end_by(now, Exit::Killed(Signal::ABRT), Why::GivenUp);
        }
    }

    fn next_end(&self) -> Option<(Pid, End)> {
        let running = self.processes.iter().filter(|process| process.state == State::Running);
        running.filter_map(|it| Some((it.pid, it.end?))).min_by_key(|(_, end)| end.time)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.next_end().map(|(_, end)| end.time)
    }

    pub fn advance(&mut self, now: Time) {
        while let Some((pid, end)) = self.next_end()
            && end.time <= now
        {
            let process = self.get_mut(pid);
            let owner = process.owner;
            let was_training = process.program.kind == Kind::Main && !process.is_exiting;
            let lingers = process.program.lingers;
            process.is_exiting = true;
            if was_training && end.why == Why::Itself && !lingers.is_zero() {
                process.end = Some(End { time: now + lingers, ..end });
            } else {
                self.exit(pid, End { time: now, ..end });
            }
            if was_training {
                self.news.push(News::Left(owner, End { time: now, ..end }));
            }
        }
    }

    fn exit(&mut self, pid: Pid, end: End) {
        let process = self.get_mut(pid);
        process.state = State::Ended(end.exit);
        let Process { owner, parent, is_leader, writes_to, .. } = *process;
        let kind = process.program.kind;
        for other in &mut self.processes {
            if other.parent == Some(pid) {
                other.parent = None;
            }
            if Some(other.serial) == writes_to {
                other.end_by(end.time + TEE_FLUSH_TIME, Exit::Code(0), Why::Itself);
            }
        }
        match parent {
            Some(parent) => {
                self.processes.retain(|process| process.pid != pid);
                self.tell_parent(parent, kind, end);
            }
            None if is_leader => self.news.push(News::LeaderEnded(owner, end)),
            None => {}
        }
    }

    fn tell_parent(&mut self, parent: Pid, child: Kind, end: End) {
        let has_other_children = self.alive().any(|process| process.parent == Some(parent));
        let shell = self.get_mut(parent);
        if !matches!(shell.program.kind, Kind::Shell(_)) {
            return;
        }
        if matches!(child, Kind::Main | Kind::Shell(_)) {
            shell.command_end = Some(end);
        }
        if has_other_children {
            return;
        }
        if shell.must_upload && child != Kind::Upload {
            let owner = shell.owner;
            let upload = Program::of_kind(Kind::Upload).exiting(UPLOAD_TIME, 0);
            self.spawn(end.time, &upload, owner, Some(parent));
        } else if let Some(command) = shell.command_end {
            // Even so short a delay lets a signal that is on its way come first.
            shell.end_by(end.time + ms(1), Exit::Code(command.exit.status()), command.why);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || self.processes.iter().any(|process| !process.is_alive())
    }

    /// What `waitpid` gives next.
    pub fn wait(&mut self) -> Option<Change> {
        if let Some(change) = self.changes.pop_front() {
            return Some(change);
        }
        let place = self.processes.iter().position(|process| !process.is_alive())?;
        let process = self.processes.remove(place);
        Some(Change::Exited(process.pid, process.end?.exit))
    }

    pub fn table(&self, now: Time) -> ProcessTable {
        self.processes.iter().map(|process| process.as_seen_in_proc(now)).collect()
    }
}
