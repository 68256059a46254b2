//! What a node brings to the link, and the limits that both ends share.

use std::rc::Rc;
use std::time::Duration;

use super::messages::{Inventory, RecoveryOptions, Shape};
use super::trust::Key;
use crate::base::error::Error;
use crate::base::node::Node;
use crate::base::text;
use crate::supervisor::Policy;

pub const TOKEN_VARIABLE: &str = "TRAINIT_LINK_TOKEN";
/// A dead host closes no socket, so the hub pings this often.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
pub const LOST_AFTER: Duration = Duration::from_secs(20);
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Up to this many nodes, every node's status shows every worker.
pub const SMALL_JOB: usize = 64;
pub const CANNOT_TELL: &str = "no progress within reach (--hang-timeout), but with the link down \
                               trainit can't tell whether the job hangs, and ends no worker until \
                               --wait-peers has passed";

#[derive(Clone)]
pub struct Config {
    /// Empty if neither a platform nor `--link-name` names the job.
    pub job: String,
    pub key: Key,
    /// Random bytes.
    pub seed: [u8; 32],
    /// Without an index, the hub assigns one.
    pub node: Node,
    pub shape: Shape,
    /// Of the command as it was typed.
    pub command_hash: u64,
    /// The training nodes' names, where they are known.
    pub hosts: Rc<[String]>,
    /// Node 0's host and port, for messages.
    pub address: String,
    /// `--wait-peers`.
    pub join_timeout: Duration,
    pub policy: Policy,
    pub options: RecoveryOptions,
    pub agenda: Agenda,
}

/// What the nodes settle when they meet. By default that is nothing.
#[derive(Clone, Default)]
pub struct Agenda {
    /// torchrun's `--role`. With one, the nodes' workers are summed, and may differ in number.
    pub role: Option<String>,
    /// torchrun's `--local-addr`.
    pub local_addr: Option<String>,
    /// Set where `Shape::trainers` is only the most that may join.
    pub range: Option<SizeRange>,
    /// Set under `--check`.
    pub inventory: Option<Inventory>,
    pub cures: Cures,
}

/// `--nnodes MIN:MAX`.
#[derive(Debug, Clone, Copy)]
pub struct SizeRange {
    pub fewest: usize,
    /// How long the others may still join once there are that many.
    pub last_call: Duration,
}

/// What to do about nodes that can't meet, in the flags that the user wrote.
#[derive(Clone)]
pub struct Cures {
    pub other_size: &'static str,
    pub same_rank: &'static str,
    pub other_job: &'static str,
    pub port_in_use: &'static str,
    /// The option that says how long to wait.
    pub timeout_option: &'static str,
    pub never_came: String,
}

impl Default for Cures {
    fn default() -> Self {
        Self {
            other_size: "give every node the same --num-nodes or --hosts",
            same_rank: "give each node its own --node-rank (TRAINIT_NODE_RANK)",
            other_job: "give each job a --link-port of its own, or all nodes one --link-name",
            port_in_use: "give all nodes another --link-port",
            timeout_option: "--wait-peers",
            never_came: "check that each node has started and can reach node 0's port, or wait \
                         longer"
                .to_owned(),
        }
    }
}

/// Whether this node listens.
pub enum Part {
    Hub {
        max_unauthenticated: usize,
    },
    Member,
    /// It is node 0, but can't bind its port: perhaps a node that says the same has it.
    Displaced(Error),
}

impl Config {
    pub fn incarnation(&self) -> u64 {
        self.seed.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn is_small_job(&self) -> bool {
        self.shape.trainers + self.shape.servers + self.shape.evaluators <= SMALL_JOB
    }

    pub fn never_came(&self, awaited: &str, waited: Duration) -> Error {
        let Cures { timeout_option, never_came, .. } = &self.agenda.cures;
        let waited = text::duration(waited);
        let problem = format!("after {waited} ({timeout_option}) the job still lacks {awaited}");
        Error::new(problem, never_came)
    }
}

/// The warning for a node whose recovery options are not node 0's.
pub fn differing_options(
    node: &Node,
    its: &RecoveryOptions,
    of_node_0: &RecoveryOptions,
) -> Option<String> {
    let mut names: Vec<_> = of_node_0.keys().collect();
    names.extend(its.keys().filter(|name| !of_node_0.contains_key(*name)));
    names.retain(|name| its.get(*name) != of_node_0.get(*name));
    if names.is_empty() {
        return None;
    }
    let list = |options: &RecoveryOptions| {
        let word = |name: &&String| match options.get(*name) {
            Some(value) => format!("{name} {value}").trim_end().to_owned(),
            None => format!("no {name}"),
        };
        names.iter().map(word).collect::<Vec<_>>().join(" and ")
    };
    Some(format!(
        "{node} has {}, but node 0 has {}, which counts for the job; give every node the same",
        list(its),
        list(of_node_0)
    ))
}
