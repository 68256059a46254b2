//! What the driver tells the supervisor, and what the supervisor asks of it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::judge::verdict::{Notice, Verdict};
use super::judge::{Alert, Milestone};
use super::worker::Complaint;
use crate::base::error::Error;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::process_tree::Recipient;
use crate::process_tree::stop::Action;
use crate::process_tree::table::ProcessSnapshot;
use crate::training::evidence::Evidence;
use crate::training::memory::MemorySample;
use crate::training::sample::RankSample;
use crate::training::saves::{CheckpointSurvey, SaveSample, TornRuling};
use crate::training::straggler::NodeWaits;

/// Workers are named by their place in the list that the supervisor was given.
#[derive(Debug)]
pub enum Event {
    /// The time that `poll_timeout` gave has come.
    Timeout,
    Signal {
        signal: Signal,
        is_from_terminal: bool,
    },
    Spawned(Result<Pid, Error>),
    Exited {
        pid: Pid,
        exit: Exit,
        had_terminal: bool,
        complaint: Complaint,
    },
    Suspended {
        pid: Pid,
        signal: Signal,
        has_terminal: bool,
    },
    Resumed(Pid),
    /// There is no more to reap just now.
    Reaped {
        has_children: bool,
    },
    Processes(ProcessSnapshot, Scope),
    PortIsOpen,
    /// trainit is in the background itself, so it has no terminal to lend.
    TerminalRefused(Signal),
    /// A worker wrote something that counts as progress.
    Progress(usize),
    Checked(TrainingCheck),
    /// The answer to `LookForSaves`, or else to the look that goes with `CheckTraining`.
    Saves {
        sample: SaveSample,
        is_close_look: bool,
    },
    Surveyed(CheckpointSurvey),
    /// What `SetAside` asked for is done.
    SetAside,
    /// Where each of this node's ranks stands. It may have been asked for by somebody else.
    Stacks(Vec<RankSample>),
    /// Whether workers are being held up behind a slow reader or disk.
    OutputBlocked(bool),
    HookSpawned(Result<Pid, Error>),
    /// Whether any rank had a flight recorder to trigger.
    RecorderTriggered(bool),
    Collected(Collection),
    Flushed,
    Order(Order),
}

/// One regular look at the running workers.
#[derive(Debug, Default)]
pub struct TrainingCheck {
    /// The workers that have touched their heartbeat files since the last look.
    pub heartbeats: Vec<usize>,
    pub ranks: Vec<RankSample>,
    pub waits: NodeWaits,
    pub memory: Option<MemorySample>,
}

/// What an attempt's workers left behind.
#[derive(Debug, Default)]
pub struct Collection {
    pub evidence: Evidence,
    /// The steps of the furthest rank, if any were seen.
    pub steps: Option<RangeInclusive<u64>>,
    /// The time since 1970. The system's clock may have been set since the start.
    pub unix_time: Duration,
}

/// What the job's nodes have agreed on.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    Start {
        attempt: u32,
        max_restarts: u32,
        ruling: TornRuling,
    },
    Stop(Notice),
    Verdict(Verdict),
    /// No verdict will come, so this node ends by what it knows.
    GoAlone,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Answered by `Spawned`.
    Spawn {
        worker: usize,
        attempt: u32,
        max_restarts: u32,
    },
    /// No more will start in this attempt.
    AllStarted,
    Signal(Recipient, Signal),
    /// Send SIGABRT, and let it leave no core file.
    Abort(Pid),
    /// Become a second reader of the pipes through which this process reads its descendants, and
    /// empty them while it is held or once it is gone.
    AdoptPipes {
        reader: Pid,
        is_held: bool,
    },
    /// Answered by `Processes`.
    ReadProcesses(Scope),
    /// Answered by `PortIsOpen`, if it is.
    CheckPort(u16),
    /// Answered by `Checked`, and later by `Saves`.
    CheckTraining,
    /// Look at every open file. Answered by `Saves`, unless a mount is dead.
    LookForSaves,
    /// Answered by `Surveyed`.
    SurveyCheckpoints,
    /// Answered by `SetAside`.
    SetAside(TornRuling),
    Alert(Alert),
    Milestone(Milestone),
    /// Answered by `HookSpawned`.
    SpawnHook(HookCall),
    /// Answered by `RecorderTriggered`.
    TriggerRecorder,
    Terminal(TerminalAction),
    /// Take the workers' last output. Answered by `Collected`.
    Collect {
        has_failed: bool,
    },
    /// Show this rank's last lines, if its output was hidden.
    Reveal {
        rank: usize,
    },
    /// An attempt is over, and another is to follow.
    Restarting(Verdict),
    /// Deliver what is queued, and answer with `Flushed`.
    Flush,
    Log(Level, String),
}

impl From<Action> for Effect {
    fn from(action: Action) -> Self {
        match action {
            Action::Signal(recipient, signal) => Self::Signal(recipient, signal),
            Action::AdoptPipes { reader, is_held } => Self::AdoptPipes { reader, is_held },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    /// Only the running workers and their signal masks, which is quick.
    Workers,
    Descendants,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TerminalAction {
    /// Lend it to a worker that this signal suspended, and resume that; else `TerminalRefused`.
    Lend(Pid, Signal),
    /// Give it back to the worker that had it before trainit was suspended.
    LendAgain,
    /// Pass Ctrl-Z to the script or pager that shares trainit's job.
    PassToOwnJob(Signal),
    SuspendSelf(Signal),
}

/// What the `--on-failure` command is told.
#[derive(Debug, Clone, PartialEq)]
pub struct HookCall {
    /// `None` at a hang, where it runs before the verdict.
    pub verdict: Option<Verdict>,
    pub workers: Vec<Pid>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Level {
    Warn,
    Info,
    Debug,
}
