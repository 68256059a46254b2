//! What the nodes say to each other. Each side sends its state, not events, so a reconnection
//! needs no history. No message can carry a command, a path or a variable.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::Error;
use crate::base::node::Node;
use crate::base::signal::Signal;
use crate::supervisor::WorkerView;
use crate::supervisor::verdict::{CauseKind, NodeReport, Verdict};
use crate::supervisor::watchdog::Liveness;

pub const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToHub {
    Hello(Hello),
    State(NodeState),
    Pong(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToMember {
    /// The first message. Its form stays the same in every version.
    Challenge {
        version: u32,
        nonce: String,
    },
    Welcome {
        proof: String,
        index: usize,
    },
    Refusal(Refusal),
    State(JobState),
    Roster(Roster),
    Ping(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub job: String,
    pub nonce: String,
    pub proof: String,
    /// Differs between two starts of trainit on one node.
    pub incarnation: u64,
    pub node: Node,
    pub shape: Shape,
    /// What an earlier node 0 last said, from which a new one goes on.
    pub memory: Option<Memory>,
}

/// What all nodes must agree on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub trainers: usize,
    pub servers: usize,
    /// Those that the job lists. Others may join too, but nobody waits for them.
    pub evaluators: usize,
    /// On each training node. Other nodes don't know.
    pub workers: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub attempt: u32,
    pub spent: u32,
    pub phase: JobPhase,
    pub ran_for: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    /// These two come before the hub has proved anything.
    WrongToken,
    OtherJob,
    /// Node 0 has dialled itself.
    Yourself,
    Conflict {
        proof: String,
        error: Error,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    /// The attempt that `stage` speaks of.
    pub attempt: u32,
    pub stage: NodeStage,
    /// The platform has asked this node to stop.
    pub leaving: Option<Signal>,
    /// Only in small jobs.
    pub workers: Vec<WorkerView>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum NodeStage {
    #[default]
    Ready,
    Running {
        liveness: Liveness,
        has_reported_progress: bool,
    },
    Stopping(CauseKind),
    Ended {
        reason: CauseKind,
        report: Box<NodeReport>,
        liveness: Liveness,
    },
    Concluding,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobState {
    pub attempt: u32,
    pub phase: JobPhase,
    pub spent: u32,
    pub max_restarts: u32,
    /// On the last attempt that has ended.
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum JobPhase {
    Gathering,
    Running,
    Stopping(CauseKind),
    Over,
}

/// The whole job, for people. It decides nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// Every node of a small job; of a large one, the first few that differ from most.
    pub lines: Vec<RosterLine>,
    pub counts: Vec<(Presence, usize)>,
    /// The nodes that the next attempt waits for, in words.
    pub awaited: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RosterLine {
    pub node: Node,
    pub presence: Presence,
    pub workers: Vec<WorkerView>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    /// It has never joined.
    Missing,
    Lost,
    Waiting,
    Running,
    Stopping,
    Ended,
}

impl NodeStage {
    pub fn reason(&self) -> Option<CauseKind> {
        match self {
            Self::Stopping(reason) | Self::Ended { reason, .. } => Some(*reason),
            _ => None,
        }
    }
}
