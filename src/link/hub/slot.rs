//! One node's place in the job. It outlives the trainits that take it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::base::node::{Node, NodeRole};
use crate::link::messages::{NodeStage, NodeState, Presence};
use crate::link::{Config, Connection};
use crate::supervisor::verdict::NodeReport;
use crate::supervisor::watchdog::Liveness;

pub type SeatId = (NodeRole, usize);

#[derive(Debug, Default)]
pub struct Seat {
    pub node: Node,
    /// Otherwise it is an evaluator that only joined.
    pub is_listed: bool,
    pub incarnation: Option<u64>,
    pub connection: Option<Connection>,
    pub lost: Option<Instant>,
    /// The last that its present trainit said.
    pub state: Option<NodeState>,
    /// The node that had this seat when the attempt began, if another has it now.
    pub replaced: Option<Node>,
    /// Its place in the order in which nodes noticed that something was wrong.
    pub noticed: Option<u64>,
    /// It was showing progress of its own when another node was lost.
    pub was_talking_at_loss: bool,
    pub knows_the_end: bool,
}

impl Seat {
    pub fn all_of(config: &Config) -> BTreeMap<SeatId, Self> {
        let shape = config.shape;
        let counts = [
            (NodeRole::Trainer, shape.trainers),
            (NodeRole::Server, shape.servers),
            (NodeRole::Evaluator, shape.evaluators),
        ];
        let ids =
            counts.into_iter().flat_map(|(role, count)| (0..count).map(move |index| (role, index)));
        let seat = |(role, index): SeatId| {
            let host = config.hosts.get(index).filter(|_| role == NodeRole::Trainer).cloned();
            let node = Node { role, index: Some(index), host: host.unwrap_or_default() };
            ((role, index), Self { node, is_listed: true, ..Self::default() })
        };
        ids.map(seat).collect()
    }

    pub fn begin_attempt(&mut self) {
        (self.replaced, self.noticed, self.was_talking_at_loss) = (None, None, false);
    }

    pub fn is_needed(&self) -> bool {
        self.is_listed || self.connection.is_some()
    }

    pub fn stage(&self, attempt: u32) -> Option<&NodeStage> {
        self.state.as_ref().filter(|state| state.attempt == attempt).map(|state| &state.stage)
    }

    pub fn is_ready_for(&self, attempt: u32) -> bool {
        self.connection.is_some()
            && !self.is_leaving()
            && self.stage(attempt) == Some(&NodeStage::Ready)
    }

    pub fn is_leaving(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.leaving.is_some())
    }

    pub fn is_talking(&self, attempt: u32) -> bool {
        self.stage(attempt)
            == Some(&NodeStage::Running { liveness: Liveness::Alive, has_reported_progress: true })
    }

    pub fn has_reported_progress(&self, attempt: u32) -> bool {
        matches!(self.stage(attempt), Some(NodeStage::Running { has_reported_progress: true, .. }))
    }

    pub fn is_silent(&self, attempt: u32) -> bool {
        matches!(
            self.stage(attempt),
            Some(
                NodeStage::Running { liveness: Liveness::Silent, .. }
                    | NodeStage::Ended { liveness: Liveness::Silent, .. }
            )
        )
    }

    pub fn is_lost_for(&self, time: Duration, now: Instant) -> bool {
        self.lost.is_some_and(|since| now >= since + time)
    }

    pub fn report(&self, attempt: u32) -> Option<&NodeReport> {
        match self.stage(attempt)? {
            NodeStage::Ended { report, .. } => Some(report),
            _ => None,
        }
    }

    /// The node, if it went away in the middle of the attempt without a word.
    pub fn vanished(&self, attempt: u32) -> Option<&Node> {
        let is_gone = self.lost.is_some() && self.is_listed && self.report(attempt).is_none();
        self.replaced.as_ref().or(is_gone.then_some(&self.node))
    }

    pub fn presence(&self) -> Presence {
        match self.state.as_ref().map(|state| &state.stage) {
            _ if self.incarnation.is_none() => Presence::Missing,
            _ if self.connection.is_none() => Presence::Lost,
            None | Some(NodeStage::Ready) => Presence::Waiting,
            Some(NodeStage::Running { .. }) => Presence::Running,
            Some(NodeStage::Stopping(_) | NodeStage::Concluding) => Presence::Stopping,
            Some(NodeStage::Ended { .. }) => Presence::Ended,
        }
    }
}
