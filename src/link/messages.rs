//! What the nodes say to each other. Each side sends its state, not events, so a reconnection
//! needs no history. No message can carry a command, or a variable to set.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::Error;
use crate::base::node::Node;
use crate::job::Placement;
use crate::supervisor::judge::Budget;
use crate::supervisor::verdict::{CauseKind, Next, NodeReport, Notice, Verdict};
use crate::supervisor::{JobProgress, Signs, StopRequest, WorkerView};
use crate::training::saves::{CheckpointSurvey, TornRuling};
use crate::training::stack_groups::StackGroups;
use crate::training::straggler::NodeWaits;

pub const VERSION: u32 = 2;

/// The value of each recovery option that a node was given, by the option's name.
pub type RecoveryOptions = BTreeMap<String, String>;
/// What `--check` compares: each value under the name that a message gives it.
pub type Inventory = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToHub {
    Hello(Box<Hello>),
    State(NodeState),
    Signs {
        attempt: u32,
        signs: Signs,
    },
    Details(Details),
    /// Somebody has run `trainit --stacks` on this node.
    StacksWanted,
    /// The answer to `TakeStacks`.
    Stacks(StackGroups),
    Inventory(Inventory),
    Pong(u64),
    /// The node has heard that the job is over.
    Farewell,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToMember {
    /// The first message. Its form stays the same in every version.
    Challenge {
        version: u32,
        nonce: String,
    },
    /// For a node that has no rank yet. `Welcome` follows once the hub can give it one.
    Queued {
        proof: String,
    },
    /// Follows `Queued` where the job has all its nodes.
    Spare {
        proof: String,
    },
    Welcome {
        proof: String,
        index: usize,
        options: RecoveryOptions,
    },
    Refusal(Refusal),
    State(Box<JobState>),
    Roster(Roster),
    TakeStacks,
    /// The answer to `StacksWanted`.
    Stacks(StackGroups),
    /// Comes once every node has told its number of workers.
    Placement(Placement),
    /// Comes once every node has sent its `Inventory`.
    Differences(Vec<Difference>),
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
    pub command_hash: u64,
    pub options: RecoveryOptions,
    /// Set if this trainit has been part of a run.
    pub memory: Option<Memory>,
    /// torchrun's `--role`. A node that gives one waits for a `Placement`.
    pub role: Option<String>,
    /// The one that this trainit has had, perhaps from an earlier node 0.
    pub placement: Option<Placement>,
    /// torchrun's `--local-addr`, by which the node is sorted in place of its host's name.
    pub local_addr: Option<String>,
    /// This is `trainit --check`, which is part of no run.
    #[serde(default)]
    pub is_check: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub subject: String,
    /// Which nodes have which value.
    pub text: String,
}

/// What all nodes must agree on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub trainers: usize,
    pub servers: usize,
    /// The evaluators that the job lists. Others may join too, but nobody waits for them.
    pub evaluators: usize,
    /// The workers on each training node. Other nodes don't know.
    pub workers: Option<usize>,
}

/// One run of a job, from its first start to its last verdict. It outlives a replaced node 0.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: u64,
    /// Of node 0's command.
    pub command_hash: u64,
}

/// What an earlier node 0 last said, from which a new one goes on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub run: Run,
    pub attempt: u32,
    pub budget: Budget,
    pub phase: JobPhase,
    /// What followed the attempt before, if this node knows.
    pub last_next: Option<Next>,
    pub ran_for: Duration,
    /// Whether this node's workers have all succeeded.
    pub has_finished: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    /// This and `OtherJob` come before the hub has proved anything.
    WrongToken,
    OtherJob,
    /// Node 0 has dialled itself.
    Yourself,
    /// The node has come for a later run than the hub's, which is about to make way.
    TryAgain,
    /// The node belongs to an earlier run than the hub's, whose node 0 is gone for good.
    NewRun {
        proof: String,
    },
    Conflict {
        proof: String,
        error: Error,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    /// The attempt that `stage` speaks of.
    pub attempt: u32,
    pub stage: NodeStage,
    /// What has asked this node to stop. It then starts no other attempt.
    pub request: Option<StopRequest>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum NodeStage {
    Ready(CheckpointSurvey),
    Running {
        needs_restart_for_memory: bool,
    },
    Stopping(CauseKind),
    Ended {
        kind: CauseKind,
        report: Box<NodeReport>,
    },
    /// Nothing runs, but the node isn't ready for another attempt.
    Busy,
}

/// What people want to know of a node. It decides nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// Empty in a large job.
    pub workers: Vec<WorkerView>,
    pub waits: NodeWaits,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobState {
    pub run: Run,
    pub attempt: u32,
    pub phase: JobPhase,
    pub budget: Budget,
    pub max_restarts: u32,
    pub has_restart_left: bool,
    /// How often the hub wants to hear of signs of life.
    pub check_interval: Duration,
    /// What to set aside before this attempt.
    pub ruling: TornRuling,
    /// On the last attempt that has ended.
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum JobPhase {
    Gathering,
    Running,
    Stopping(Notice),
    Over,
}

/// The whole job, for people. It decides nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// Every node of a small job; of a large one, the first few that differ from most.
    pub lines: Vec<RosterLine>,
    pub counts: Vec<(Presence, usize)>,
    /// The nodes that the job's next step waits for, in words.
    pub awaited: String,
    pub progress: JobProgress,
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
    /// The node has never joined.
    Missing,
    Lost,
    Waiting,
    Running,
    Stopping,
    Ended,
}

impl NodeStage {
    /// What has ended this node's attempt, or is ending it.
    pub fn cause_kind(&self) -> Option<CauseKind> {
        match self {
            Self::Stopping(kind) | Self::Ended { kind, .. } => Some(*kind),
            _ => None,
        }
    }
}

impl Roster {
    /// The same roster, `time` later.
    pub fn aged(&self, time: Duration) -> Self {
        let mut roster = self.clone();
        roster.progress.still_for = roster.progress.still_for.saturating_add(time);
        for worker in roster.lines.iter_mut().flat_map(|line| &mut line.workers) {
            *worker = worker.aged(time);
        }
        roster
    }
}
