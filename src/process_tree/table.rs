//! trainit's descendants at one moment, as data.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::base::process::{Exit, Pid};
use crate::base::signal::{Signal, SignalSet};

/// What the driver can see of the descendants.
#[derive(Debug)]
pub enum ProcessSnapshot {
    Table(Rc<ProcessTable>),
    /// There is no `/proc`.
    GroupsOnly {
        /// The workers whose file is a shell or a shell script.
        shells: Vec<Pid>,
        /// The workers whose group still holds a child of trainit.
        occupied: Vec<Pid>,
    },
}

/// The start time tells a process from a later one that has its number.
pub type ProcessId = (Pid, u64);

#[derive(Debug, Clone)]
pub struct Process {
    pub pid: Pid,
    /// In clock ticks since the machine started.
    pub started: u64,
    pub age: Duration,
    /// `None` for trainit's own children.
    pub parent: Option<Pid>,
    pub group: Pid,
    pub leads_session: bool,
    pub has_terminal: bool,
    pub state: State,
    pub caught: SignalSet,
    pub blocked: SignalSet,
    pub ignored: SignalSet,
    pub program: Program,
    pub stdin: Stdin,
    /// The pipes and files behind stdout and stderr. For a shell, also any other pipe that it writes.
    pub outputs: Vec<Channel>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    Running,
    /// In a driver or a filesystem, where no signal reaches it.
    Uninterruptible,
    Suspended,
    /// A zombie, which its parent has yet to wait for.
    Ended(Exit),
}

/// A name for a pipe or file that is the same at both its ends.
pub type Channel = String;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Stdin {
    Pipe(Channel),
    /// A file or a named pipe. Asking which could hang on a dead mount.
    Named(Channel),
    /// `/dev/null`, read-only, as a shell opens it for a background job.
    Null,
    #[default]
    Other,
    /// trainit lacks the permission to see it.
    Hidden,
}

/// What a process is running.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Program {
    /// For messages, as in `python train.py`.
    pub name: String,
    pub kind: Kind,
    pub launcher: Option<LauncherKind>,
    /// The program provides a mounted filesystem, as gcsfuse and s3fs do.
    pub serves_files: bool,
    /// The length of a `sleep` that will end.
    pub sleeps_for: Option<Duration>,
    /// For a shell whose script could be read.
    pub script: Option<Script>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Kind {
    Shell,
    /// A program that only waits for a command, as `timeout` does. Signalled, it would die, or
    /// signal the command's whole group.
    Wrapper,
    /// A program that starts one command after another, as `xargs` does.
    Runner,
    /// A copying tool, which may be taking a checkpoint to safety.
    Copier,
    /// A program with nothing to lose, such as `sleep`.
    Idler,
    #[default]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LauncherKind {
    /// The launcher gives its ranks time only if a stop from outside comes as this signal.
    Relays(Signal),
    /// The launcher may exit 0 when the signal has killed its ranks.
    HidesFailures,
    /// A launcher's daemon. With no rank to look after, it heeds only SIGKILL.
    Lingers,
}

/// What a shell's text shows, for the questions that its signal masks leave open.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Script {
    pub traps: SignalSet,
    pub kills: bool,
    pub waits: bool,
    /// The script says `wait` in a trap or a function.
    pub trap_may_wait: bool,
    /// The script has `set -e`, or a `sleep` as a condition, so a killed `sleep` would change its
    /// course.
    pub stops_at_failure: bool,
    /// The script has `set -m`.
    pub controls_jobs: bool,
    /// The script sources another file, in which anything may stand.
    pub sources: bool,
}

impl Process {
    pub fn id(&self) -> ProcessId {
        (self.pid, self.started)
    }

    pub fn is_shell(&self) -> bool {
        self.program.kind == Kind::Shell
    }

    /// Whether this is a shell, a wrapper or the like, whose children do the real work.
    pub fn only_runs_commands(&self) -> bool {
        matches!(self.program.kind, Kind::Shell | Kind::Wrapper | Kind::Runner)
    }

    /// Whether the process leads a session that has a terminal.
    pub fn owns_terminal(&self) -> bool {
        self.leads_session && self.has_terminal
    }

    pub fn controls_jobs(&self) -> bool {
        self.program.script.is_some_and(|script| script.controls_jobs)
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Ended(_))
    }

    /// Bash with an EXIT trap catches every deadly signal, and so does any Go program. Nobody
    /// catches SIGVTALRM on purpose, so that one gives them away.
    pub fn catches_everything(&self) -> bool {
        self.caught.contains(Signal::VTALRM)
    }

    /// Whether the process has a handler or trap of its own for `signal`.
    pub fn handles(&self, signal: Signal) -> bool {
        let script = self.program.script;
        let is_in_script = script.is_some_and(|script| script.traps.contains(signal));
        match self.program.kind {
            Kind::Wrapper | Kind::Runner => false,
            Kind::Shell if !self.caught.contains(signal) => false,
            Kind::Shell if self.catches_everything() => is_in_script,
            // Every shell catches SIGINT, with or without a trap.
            Kind::Shell if signal == Signal::INT => {
                is_in_script || script.is_none_or(|script| script.sources)
            }
            Kind::Shell => true,
            _ => self.caught.contains(signal) || self.blocked.contains(signal),
        }
    }

    pub fn input(&self) -> Option<&Channel> {
        match &self.stdin {
            Stdin::Pipe(channel) | Stdin::Named(channel) => Some(channel),
            _ => None,
        }
    }

    /// Whether this process writes to the stdin of `reader`.
    pub fn feeds(&self, reader: &Self) -> bool {
        reader.input().is_some_and(|input| self.outputs.contains(input))
    }
}

#[derive(Debug, Default)]
pub struct ProcessTable {
    /// Parents before their children, and siblings in the order in which they started.
    processes: Vec<Process>,
    /// Each process's index in `processes`.
    indices: BTreeMap<Pid, usize>,
    /// The indices of each process's children. `None` stands for trainit.
    children: BTreeMap<Option<Pid>, Vec<usize>>,
}

impl FromIterator<Process> for ProcessTable {
    fn from_iter<I: IntoIterator<Item = Process>>(processes: I) -> Self {
        let mut table = Self::default();
        for (index, process) in processes.into_iter().enumerate() {
            table.indices.insert(process.pid, index);
            table.children.entry(process.parent).or_default().push(index);
            table.processes.push(process);
        }
        table
    }
}

impl ProcessTable {
    pub fn with_ended(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter()
    }

    pub fn alive(&self) -> impl Iterator<Item = &Process> {
        self.with_ended().filter(|process| process.is_alive())
    }

    /// The process with this number, if it is alive.
    pub fn get(&self, pid: Pid) -> Option<&Process> {
        let process = &self.processes[*self.indices.get(&pid)?];
        if process.is_alive() { Some(process) } else { None }
    }

    pub fn find(&self, id: ProcessId) -> Option<&Process> {
        self.get(id.0).filter(|process| process.id() == id)
    }

    pub fn parent(&self, child: &Process) -> Option<&Process> {
        self.get(child.parent?)
    }

    /// trainit's own children: workers and orphans.
    pub fn roots(&self) -> Vec<&Process> {
        self.below(None)
    }

    pub fn children(&self, parent: &Process) -> Vec<&Process> {
        self.below(Some(parent.pid))
    }

    fn below(&self, parent: Option<Pid>) -> Vec<&Process> {
        let indices = self.children.get(&parent).into_iter().flatten();
        indices.map(|index| &self.processes[*index]).filter(|child| child.is_alive()).collect()
    }

    /// `top` and all below it, parents first.
    pub fn subtree<'a>(&'a self, top: &'a Process) -> Vec<&'a Process> {
        let mut found = vec![top];
        let mut next = 0;
        while let Some(process) = found.get(next) {
            found.extend(self.children(process));
            next += 1;
        }
        found
    }

    /// The table without those children of trainit that `is_left_out` accepts, and all below them.
    pub fn without(self: Rc<Self>, is_left_out: impl Fn(&Process) -> bool) -> Rc<Self> {
        let tops = self.roots().into_iter().filter(|root| is_left_out(root));
        let gone: Vec<_> = tops.flat_map(|top| self.subtree(top)).map(Process::id).collect();
        if gone.is_empty() {
            return self;
        }
        Rc::new(
            self.with_ended().filter(|process| !gone.contains(&process.id())).cloned().collect(),
        )
    }
}
