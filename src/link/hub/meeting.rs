//! What node 0 settles before the nodes can plan their workers: the job's size, and each node's
//! ranks. Under `--check` it compares the nodes instead of starting them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Hub;
use super::comparison;
use super::phases::Phase;
use super::slot::{NodeSlot, SlotId};
use crate::base::error::Error;
use crate::base::node::NodeRole;
use crate::base::text;
use crate::job::{Placement, Share};
use crate::link::config::{Config, SizeRange};
use crate::link::events::Connection;
use crate::link::messages::{Hello, Inventory, ToMember};
use crate::supervisor::Level;

pub struct Meeting {
    stage: Stage,
    deadline: Instant,
    /// By node rank.
    attendees: BTreeMap<usize, Attendee>,
}

enum Stage {
    /// `--nnodes MIN:MAX`. The last call begins once there are enough nodes.
    Sizing { range: SizeRange, last_call_ends: Option<Instant> },
    /// The size is known, and some nodes have yet to come.
    Gathering,
    /// By node rank. It never changes again.
    Placed(Vec<Placement>),
}

struct Attendee {
    workers: usize,
    /// `None` for a node that takes every other to have as many workers.
    role: Option<String>,
    /// What an earlier node 0 gave this node.
    placement: Option<Placement>,
    inventory: Option<Inventory>,
}

impl Meeting {
    /// `None` where every node can plan by itself.
    pub fn new(now: Instant, config: &Config) -> Option<Self> {
        let agenda = &config.agenda;
        if agenda.role.is_none() && agenda.inventory.is_none() {
            return None;
        }
        let own = Attendee {
            workers: config.shape.workers.unwrap_or(1),
            role: agenda.role.clone(),
            placement: None,
            inventory: agenda.inventory.clone(),
        };
        let stage = match agenda.range {
            Some(range) => Stage::Sizing { range, last_call_ends: None },
            None => Stage::Gathering,
        };
        Some(Self { stage, deadline: now + config.join_timeout, attendees: [(0, own)].into() })
    }

    fn place(&self, nodes: usize) -> Result<Vec<Placement>, Error> {
        let attendees: Vec<_> = self.attendees.values().take(nodes).collect();
        let shares = attendees.iter().map(|attendee| Share {
            workers: attendee.workers,
            role: attendee.role.as_deref().unwrap_or("default"),
        });
        let placements = Placement::of_all(&shares.collect::<Vec<_>>());
        let is_even = attendees.iter().all(|it| it.workers == attendees[0].workers);
        for (attendee, placement) in attendees.iter().zip(&placements) {
            let index = placement.node_rank;
            if attendee.role.is_none() && !is_even {
                let problem = format!(
                    "the nodes have different numbers of workers, and node {index} runs plain \
                     trainit, which needs them equal"
                );
                return Err(Error::new(problem, "run trainit-torchrun on every node"));
            }
            if attendee.placement.is_some_and(|before| !before.has_ranks_of(placement)) {
                let problem = format!(
                    "a node was replaced by one with another number of workers, which would \
                     change the ranks of node {index}"
                );
                return Err(Error::new(problem, SAME_WORKERS));
            }
        }
        Ok(placements)
    }
}

const SAME_WORKERS: &str =
    "give a replacement the same --nproc-per-node, and check that it sees its GPUs";

impl Hub {
    /// Why a node can't have the slot that it claims, once the others rely on that slot's ranks.
    pub(super) fn misfit(&self, hello: &Hello) -> Option<Error> {
        let Stage::Placed(placements) = &self.meeting.as_ref()?.stage else { return None };
        let (node, workers) = (&hello.node, hello.shape.workers?);
        let placement = placements.get(node.index?)?;
        let has_other_ranks = hello.placement.is_some_and(|its| !its.has_ranks_of(placement));
        if workers == placement.workers && !has_other_ranks {
            return None;
        }
        let problem = format!(
            "{node} has {workers} workers, but the job has settled on {} of its {} there",
            placement.workers, placement.world_size
        );
        Some(Error::new(problem, SAME_WORKERS))
    }

    /// For a node that has just been welcomed.
    pub(super) fn attend(&mut self, connection: Connection, hello: &Hello, id: SlotId) {
        let (NodeRole::Trainer, index) = id else { return };
        let workers = hello.shape.workers.unwrap_or(1);
        let Some(meeting) = &mut self.meeting else {
            if hello.role.is_some() {
                // This hub admits only nodes with as many workers as its own.
                let shares = vec![Share { workers, role: "" }; self.config.shape.trainers];
                self.send(connection, ToMember::Placement(Placement::of_all(&shares)[index]));
            }
            return;
        };
        let (role, placement) = (hello.role.clone(), hello.placement);
        meeting.attendees.insert(index, Attendee { workers, role, placement, inventory: None });
        match (&meeting.stage, placement) {
            (Stage::Placed(placements), _) => {
                let message = ToMember::Placement(placements[index]);
                self.send(connection, message);
            }
            // A node 0 that comes as a replacement keeps the size.
            (Stage::Sizing { .. }, Some(placement)) => self.settle_size(placement.nodes),
            _ => {}
        }
    }

    pub(super) fn note_inventory(&mut self, (_, index): SlotId, inventory: Inventory) {
        if let Some(attendee) = self.meeting.as_mut().and_then(|it| it.attendees.get_mut(&index)) {
            attendee.inventory = Some(inventory);
            self.has_news = true;
        }
    }

    /// Takes the steps that the nodes which have come allow.
    pub(super) fn advance_meeting(&mut self, now: Instant) {
        if self.meeting.is_none() || matches!(self.phase, Phase::Over(_)) {
            return self.assign_ranks(now);
        }
        self.hold_last_call(now);
        self.assign_ranks(now);
        self.place_nodes(now);
        self.compare_nodes();
        if let Some(absent) = self.absent_from_meeting()
            && self.meeting.as_ref().is_some_and(|meeting| now >= meeting.deadline)
        {
            self.abandon(now, self.config.never_came(&absent, self.config.join_timeout));
        }
    }

    pub(super) fn meeting_timeout(&self) -> Option<Instant> {
        let meeting = self.meeting.as_ref()?;
        match (&self.phase, &meeting.stage) {
            (Phase::Over(_), _) | (_, Stage::Placed(_)) => None,
            (_, Stage::Sizing { last_call_ends: Some(end), .. }) => Some(*end),
            _ => Some(meeting.deadline),
        }
    }

    /// Whom the meeting waits for, in words. `None` once it waits for nobody.
    pub(super) fn absent_from_meeting(&self) -> Option<String> {
        let (nodes, present) = (self.trainers().count(), self.present());
        match &self.meeting.as_ref()?.stage {
            Stage::Placed(_) => None,
            Stage::Sizing { last_call_ends: Some(_), .. } => {
                Some(format!("up to {} more nodes, until the last call", nodes - present))
            }
            Stage::Sizing { range, .. } => {
                let lacking = range.fewest.saturating_sub(present);
                Some(format!("{lacking} of the {} nodes that it needs", range.fewest))
            }
            Stage::Gathering if self.peers.queue_length() > 0 => {
                Some(format!("{} of its {nodes} nodes", nodes - present))
            }
            Stage::Gathering => {
                let absent = self.trainers().filter(|slot| !slot.is_connected());
                Some(text::some_of(&absent.map(|slot| slot.node.to_string()).collect::<Vec<_>>()))
            }
        }
    }

    /// How many slots have a node, or could be given one from the queue.
    fn present(&self) -> usize {
        let connected = self.trainers().filter(|slot| slot.is_connected()).count();
        self.trainers().count().min(connected + self.peers.queue_length())
    }

    fn hold_last_call(&mut self, now: Instant) {
        let (most, present) = (self.config.shape.trainers, self.present());
        let Some(meeting) = &mut self.meeting else { return };
        let Stage::Sizing { range, last_call_ends } = &mut meeting.stage else { return };
        if present < range.fewest {
            *last_call_ends = None;
            return;
        }
        let end = *last_call_ends.get_or_insert(meeting.deadline.min(now + range.last_call));
        if present == most {
            self.settle_size(most);
        } else if now >= end {
            self.log(
                Level::Info,
                format!("the last call has ended with {present} of {most} nodes"),
            );
            self.settle_size(present);
        }
    }

    fn settle_size(&mut self, nodes: usize) {
        let last_connected = self.trainers().filter(|slot| slot.is_connected()).last();
        let fewest = last_connected.and_then(|slot| slot.node.index).unwrap_or(0) + 1;
        self.slots
            .retain(|(role, index), _| *role != NodeRole::Trainer || *index < nodes.max(fewest));
        if let Some(meeting) = &mut self.meeting {
            meeting.stage = Stage::Gathering;
        }
    }

    fn place_nodes(&mut self, now: Instant) {
        let Some(meeting @ Meeting { stage: Stage::Gathering, .. }) = &self.meeting else { return };
        if !self.trainers().all(NodeSlot::is_connected) {
            return;
        }
        let connections: Vec<_> = self.trainers().filter_map(NodeSlot::connection).collect();
        let placements = match meeting.place(connections.len()) {
            Ok(placements) => placements,
            Err(error) => return self.abandon(now, error),
        };
        for (connection, placement) in connections.into_iter().zip(&placements) {
            self.send(connection, ToMember::Placement(*placement));
        }
        if let Some(meeting) = &mut self.meeting {
            meeting.stage = Stage::Placed(placements);
        }
    }

    fn compare_nodes(&mut self) {
        let Some(Meeting { stage: Stage::Placed(_), attendees, .. }) = &self.meeting else {
            return;
        };
        let mut inventories = Vec::new();
        for (slot, attendee) in self.trainers().zip(attendees.values()) {
            let Some(inventory) = &attendee.inventory else { return };
            inventories.push((&slot.node, inventory));
        }
        self.broadcast(ToMember::Differences(comparison::differences(&inventories)));
    }
}
