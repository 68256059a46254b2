//! One node's place in the job. It outlives the trainits that take it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::base::node::{Node, NodeRole};
use crate::link::config::Config;
use crate::link::events::Connection;
use crate::link::messages::{NodeStage, NodeState, Presence};
use crate::supervisor::judge::Account;
use crate::supervisor::verdict::{CauseKind, NodeReport};
use crate::supervisor::{StopRequest, WorkerView};
use crate::training::saves::CheckpointSurvey;

pub type SlotId = (NodeRole, usize);
pub const NODE_0: SlotId = (NodeRole::Trainer, 0);

#[derive(Debug, Default)]
pub struct NodeSlot {
    pub node: Node,
    /// Otherwise it is an evaluator that only joined.
    pub is_listed: bool,
    /// The trainit that has this slot, or last had it.
    pub holder: Option<Holder>,
    pub contact: Contact,
    /// The last that the holder said.
    pub state: Option<NodeState>,
    /// The holder's workers, and when it told of them.
    pub workers: Option<(Vec<WorkerView>, Instant)>,
    /// The serial of the last ping that the holder has answered.
    pub last_pong: u64,
    /// The node that had this slot when the attempt began, if another has it now.
    pub replaced: Option<Node>,
    /// This node's place in the order in which nodes noticed that something was wrong.
    pub noticed: Option<u64>,
    pub knows_the_end: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Holder {
    pub incarnation: u64,
    pub command_hash: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Contact {
    #[default]
    Never,
    Connected(Connection),
    LostSince(Instant),
}

impl NodeSlot {
    pub fn all_of(config: &Config) -> BTreeMap<SlotId, Self> {
        let shape = config.shape;
        let counts = [
            (NodeRole::Trainer, shape.trainers),
            (NodeRole::Server, shape.servers),
            (NodeRole::Evaluator, shape.evaluators),
        ];
        let mut slots = BTreeMap::new();
        for (role, count) in counts {
            for index in 0..count {
                let host = if role == NodeRole::Trainer { config.hosts.get(index) } else { None };
                let node =
                    Node { role, index: Some(index), host: host.cloned().unwrap_or_default() };
                slots.insert((role, index), Self { node, is_listed: true, ..Self::default() });
            }
        }
        slots
    }

    pub fn begin_attempt(&mut self) {
        self.replaced = None;
        self.noticed = None;
    }

    pub fn connection(&self) -> Option<Connection> {
        match self.contact {
            Contact::Connected(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection().is_some()
    }

    pub fn is_trainer(&self) -> bool {
        self.node.role == NodeRole::Trainer
    }

    pub fn is_held_by(&self, incarnation: u64) -> bool {
        self.holder.is_some_and(|holder| holder.incarnation == incarnation)
    }

    /// Whether an attempt can't start without this node.
    pub fn is_needed(&self) -> bool {
        self.is_listed || self.is_connected()
    }

    pub fn stage(&self, attempt: u32) -> Option<&NodeStage> {
        self.state.as_ref().filter(|state| state.attempt == attempt).map(|state| &state.stage)
    }

    /// `None` until this node is ready for that attempt.
    pub fn survey(&self, attempt: u32) -> Option<&CheckpointSurvey> {
        match self.stage(attempt)? {
            NodeStage::Ready(survey) if self.is_connected() && self.request().is_none() => {
                Some(survey)
            }
            _ => None,
        }
    }

    pub fn request(&self) -> Option<StopRequest> {
        self.state.as_ref()?.request
    }

    pub fn is_lost_for(&self, time: Duration, now: Instant) -> bool {
        matches!(self.contact, Contact::LostSince(since) if now >= since + time)
    }

    pub fn report(&self, attempt: u32) -> Option<&NodeReport> {
        match self.stage(attempt)? {
            NodeStage::Ended { report, .. } => Some(report),
            _ => None,
        }
    }

    /// Whether all its workers have succeeded.
    pub fn has_finished(&self, attempt: u32) -> bool {
        matches!(self.stage(attempt), Some(NodeStage::Ended { kind: CauseKind::Finished, .. }))
    }

    /// The node, if it went away in the middle of the attempt without a word.
    pub fn vanished(&self, attempt: u32) -> Option<&Node> {
        let is_lost = matches!(self.contact, Contact::LostSince(_));
        match &self.replaced {
            Some(node) => Some(node),
            None if is_lost && self.is_listed && self.report(attempt).is_none() => Some(&self.node),
            None => None,
        }
    }

    pub fn account(&self, attempt: u32) -> Account<'_> {
        let vanished = self.vanished(attempt);
        Account {
            node: vanished.unwrap_or(&self.node),
            report: self.report(attempt),
            request: self.request().map(StopRequest::as_first_made),
            has_vanished: vanished.is_some(),
        }
    }

    pub fn presence(&self) -> Presence {
        match (self.contact, self.state.as_ref().map(|state| &state.stage)) {
            (Contact::Never, _) => Presence::Missing,
            (Contact::LostSince(_), _) => Presence::Lost,
            (_, None | Some(NodeStage::Ready(_))) => Presence::Waiting,
            (_, Some(NodeStage::Running { .. })) => Presence::Running,
            (_, Some(NodeStage::Stopping(_) | NodeStage::Busy)) => Presence::Stopping,
            (_, Some(NodeStage::Ended { .. })) => Presence::Ended,
        }
    }
}
