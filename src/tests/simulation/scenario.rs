//! What is to happen in one history.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::base::node::NodeRole;
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::supervisor::{Leftovers, Target};

pub const USR1: Signal = Signal(nix::libc::SIGUSR1);
pub const USR2: Signal = Signal(nix::libc::SIGUSR2);
pub const SEGV: Signal = Signal(nix::libc::SIGSEGV);

/// How long one step of the training takes.
pub const STEP_TIME: Duration = seconds(1);
/// Every node's `--wait-peers`.
pub const WAIT_PEERS: Duration = seconds(45);

/// A moment, counted from the beginning of the history.
pub type Time = Duration;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[derive(Debug, Clone, Default)]
pub struct Scenario {
    /// Decides the delays of messages and of SIGCHLD.
    pub seed: u64,
    pub options: Options,
    /// The machines are numbered in this order: trainers, parameter servers, evaluators.
    pub trainers: usize,
    pub servers: usize,
    pub evaluators: usize,
    pub workers_per_node: usize,
    pub is_pid_1: bool,
    /// A set-up script has left a process running on each machine.
    pub has_daemon: bool,
    /// The observer shows each rank's steps, and whether it waits in a collective.
    pub is_observed: bool,
    /// The kernel gives each new process the lowest free number.
    pub reuses_pids: bool,
    /// Each machine's script starts trainit again as soon as the first has exited.
    pub second_run: Option<SecondRun>,
    pub hook: Program,
    /// The last entry stands for all attempts that follow.
    pub attempts: Vec<Script>,
    /// When each incident happens, and to which machine.
    pub incidents: Vec<(Time, usize, Incident)>,
    /// The longest that a message takes.
    pub latency: Duration,
}

/// The command line, which is the same on every node.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub target: Target,
    pub rewrites: Vec<(Signal, Option<Signal>)>,
    pub grace: Option<Duration>,
    pub leftovers: Option<Leftovers>,
    pub max_restarts: u32,
    pub restart_reset: Option<Duration>,
    pub fatal_statuses: Vec<u8>,
    pub hang_timeout: Option<Duration>,
    /// The limit is `auto`, with `hang_timeout` as its floor.
    pub learns_limit: bool,
    /// Restarts go on while the job gets further. `max_restarts` is then what it can count on.
    pub keeps_alive: bool,
    /// When the job pauses.
    pub time_limit: Option<Time>,
    pub restarts_at_memory: bool,
    /// `--checkpoints` matches what the saves write.
    pub knows_checkpoints: bool,
    pub start_timeout: Duration,
    pub hook_timeout: Option<Duration>,
    pub assigns_ranks: bool,
    /// The platform or `--link-name` names the job.
    pub is_named: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SecondRun {
    SameCommand,
    OtherCommand,
}

/// What the workers of one attempt do.
#[derive(Debug, Clone, Default)]
pub struct Script {
    /// Each rank's program, or `None` if it can't start. The last stands for all higher ranks.
    pub ranks: Vec<Option<Program>>,
    pub server: Program,
    pub evaluator: Program,
    /// The training deadlocks after so many steps.
    pub hangs_after: Option<u32>,
    /// Once a step has been made, warnings go on being printed while the training stands still.
    pub warns_while_stalled: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Program {
    pub kind: Kind,
    pub on_stop: OnStop,
    /// Without an end, it runs until something ends it.
    pub end: Option<(Duration, Exit)>,
    /// When it fails, it closes its connections this long before it exits.
    pub lingers: Duration,
    /// It prints a line at each step.
    pub prints: bool,
    /// It touches its heartbeat file at each step.
    pub has_heartbeat: bool,
    /// It dies of a lost connection this soon after another rank has gone.
    pub notices_loss: Option<Duration>,
    pub children: Vec<Program>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Main,
    /// It waits for its children, and ends as the first of them did.
    Shell(Trap),
    Loader,
    /// It reads the output of its elder sibling, and ends after that.
    Tee,
    /// A shell's trap has started it.
    Upload,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum OnStop {
    #[default]
    Dies,
    Saves(Duration),
    /// It tries to save, and raises an exception after this long.
    Raises(Duration),
    Ignores,
    /// Not even SIGKILL ends it.
    IsStuck,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trap {
    None,
    /// The shell uploads after its command has ended.
    Term,
    Exit,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Incident {
    /// The machine starts only now.
    Boot,
    /// Another job is launched on the machine, whatever still runs there.
    NewJob,
    /// The platform signals trainit.
    Signal(Signal),
    /// A person presses Ctrl-C or the quit key, or closes the terminal.
    Terminal(Signal),
    /// SIGTERM comes, and a replacement this long after trainit has exited.
    Preempt(Duration),
    /// The machine dies without a word.
    Kill {
        closes_sockets: bool,
        replaced_after: Option<Duration>,
    },
    /// No message gets to the machine or from it. The platform may take it for dead.
    Partition {
        lasts: Duration,
        replaced_after: Option<Duration>,
    },
    ResetConnections,
    /// trainit itself gets no CPU for so long, while its workers go on.
    Starve(Duration),
    /// The first worker gets SIGSTOP.
    Freeze,
    /// A process that heeds no signal appears beside the workers, and lives so long.
    Fork(Duration),
    /// Nobody reads trainit's output for so long, which holds up the whole training.
    SlowReader(Duration),
    /// trainit gets SIGTSTP, and SIGCONT so much later.
    Suspend(Duration),
    /// The healthy training shows no sign of life for so long, as in an evaluation.
    Lull(Duration),
    /// The same, while one of the machine's ranks computes and the others wait for it.
    Work(Duration),
    /// The same, while one of the machine's ranks writes a checkpoint.
    Save(Duration),
    /// The machine's memory passes the level of `--restart-at-memory`.
    Leak,
}

impl Scenario {
    pub fn on_one_node(programs: &[Program]) -> Self {
        Self {
            trainers: 1,
            workers_per_node: programs.len(),
            is_pid_1: true,
            attempts: vec![Script::of(programs)],
            ..Self::default()
        }
    }

    pub fn machines(&self) -> usize {
        self.trainers + self.servers + self.evaluators
    }

    pub fn is_linked(&self) -> bool {
        self.machines() > 1
    }

    pub fn may_restart(&self) -> bool {
        self.is_linked() || self.options.max_restarts > 0 || self.options.restarts_at_memory
    }

    /// The machine's role, and its index among those with that role.
    pub fn role_of(&self, machine: usize) -> (NodeRole, usize) {
        if machine < self.trainers {
            (NodeRole::Trainer, machine)
        } else if machine < self.trainers + self.servers {
            (NodeRole::Server, machine - self.trainers)
        } else {
            (NodeRole::Evaluator, machine - self.trainers - self.servers)
        }
    }

    pub fn workers_of(&self, role: NodeRole) -> usize {
        if role == NodeRole::Trainer { self.workers_per_node } else { 1 }
    }

    pub fn script(&self, attempt: u32) -> &Script {
        &self.attempts[(attempt as usize).min(self.attempts.len() - 1)]
    }
}

impl Options {
    /// Whether the user has asked that a stopped job never exits 0.
    pub fn has_recovery(&self) -> bool {
        self.max_restarts > 0 || self.hang_timeout.is_some()
    }
}

impl Script {
    pub fn of(programs: &[Program]) -> Self {
        Self { ranks: programs.iter().cloned().map(Some).collect(), ..Self::default() }
    }

    pub fn hanging_after(self, steps: u32) -> Self {
        Self { hangs_after: Some(steps), ..self }
    }

    pub fn program(&self, role: NodeRole, rank: usize) -> Option<&Program> {
        match role {
            NodeRole::Trainer => self.ranks[rank.min(self.ranks.len() - 1)].as_ref(),
            NodeRole::Server => Some(&self.server),
            NodeRole::Evaluator => Some(&self.evaluator),
        }
    }
}

impl Program {
    pub fn that(on_stop: OnStop) -> Self {
        Self { on_stop, ..Self::default() }
    }

    pub fn of_kind(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn exiting(self, after: Duration, code: u8) -> Self {
        Self { end: Some((after, Exit::Code(code))), ..self }
    }

    pub fn printing(self) -> Self {
        Self { prints: true, ..self }
    }

    pub fn with_heartbeat(self) -> Self {
        Self { has_heartbeat: true, ..self }
    }

    pub fn noticing_loss(self, after: Duration) -> Self {
        Self { notices_loss: Some(after), ..self }
    }

    /// The program behind any shells.
    pub fn main(&self) -> &Self {
        if self.kind == Kind::Main { self } else { self.children[0].main() }
    }

    pub fn behind(self, trap: Trap) -> Self {
        Self { children: vec![self], ..Self::of_kind(Kind::Shell(trap)) }
    }

    /// As in `sh -c 'set -o pipefail; program | tee log'`.
    pub fn piped_to_tee(self) -> Self {
        let children = vec![self, Self::of_kind(Kind::Tee)];
        Self { children, ..Self::of_kind(Kind::Shell(Trap::None)) }
    }
}

/// The head of a trace. The programs show in what follows.
impl Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{:?}",
            Self { attempts: Vec::new(), hook: Program::default(), ..self.clone() }
        )?;
        for (number, script) in self.attempts.iter().enumerate() {
            write!(f, "attempt {number} hangs after {:?}:", script.hangs_after)?;
            for program in script.ranks.iter().flatten().map(Program::main) {
                let prints = if program.prints { " prints" } else { "" };
                let heartbeat = if program.has_heartbeat { " heartbeat" } else { "" };
                write!(f, " [{:?}{prints}{heartbeat}]", program.on_stop)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
