//! From a greeting to a slot. Nothing that an unauthenticated peer says gets past this file.

use std::time::Instant;

use super::Hub;
use super::peers::{Admission, Authenticated};
use super::slot::{Contact, Holder, NodeSlot, SlotId};
use crate::base::error::Error;
use crate::base::node::NodeRole;
use crate::base::{limits, text};
use crate::link::config::differing_options;
use crate::link::events::Connection;
use crate::link::messages::{Hello, Refusal, Shape, ToMember};
use crate::link::trust::Side;
use crate::supervisor::Level;
use crate::supervisor::verdict::{CauseKind, Notice};

const UNLISTED_EVALUATORS: usize = 64;
/// If it is node 0 that differs, every other node would be named.
const MOST_NAMED_FOR_OPTIONS: usize = 3;

impl Hub {
    pub(super) fn on_hello(
        &mut self,
        now: Instant,
        connection: Connection,
        nonce: &str,
        mut hello: Box<Hello>,
    ) {
        let config = &self.config;
        if !config.key.accepts(&hello.proof, Side::Member, nonce, &hello.nonce) {
            return self.refuse(now, connection, Refusal::WrongToken);
        }
        if hello.incarnation == config.incarnation() {
            return self.refuse(now, connection, Refusal::Yourself);
        }
        // The next run may have another name or size, so this comes before any comparison.
        if self.comes_for_next_run(&hello) {
            return self.refuse(now, connection, Refusal::TryAgain);
        }
        let is_check = config.agenda.inventory.is_some();
        // A script may start the job as soon as its own node's check has ended.
        if is_check && !hello.is_check {
            return self.refuse(now, connection, Refusal::TryAgain);
        }
        if hello.job != config.job || hello.is_check != is_check {
            return self.refuse(now, connection, Refusal::OtherJob);
        }
        hello.node.host = text::shorten(&hello.node.host, limits::HOST_NAME_BYTES);
        let proof = config.key.prove(Side::Hub, nonce, &hello.nonce);
        let peer = Authenticated { connection, hello, proof };
        if self.is_of_earlier_run(&peer.hello) {
            return self.refuse(now, connection, Refusal::NewRun { proof: peer.proof });
        }
        let role = peer.hello.node.role;
        match peer.hello.node.index.or_else(|| self.rank_given_to(peer.hello.incarnation)) {
            Some(index) => self.on_claim(now, peer, (role, index)),
            None => self.enqueue(now, peer),
        }
    }

    pub(super) fn on_claim(&mut self, now: Instant, mut peer: Authenticated, id: SlotId) {
        peer.hello.node.index = Some(id.1);
        let slot = self.slots.get(&id);
        let incarnation = peer.hello.incarnation;
        let Some(slot) = slot.filter(|slot| slot.holder.is_some() && !slot.is_held_by(incarnation))
        else {
            return self.admit(now, peer, id);
        };
        if peer.hello.memory.is_some() {
            let (node, holder) = (&peer.hello.node, &slot.node);
            let problem = format!("{node} was out of reach, and {holder} has taken its place");
            let error = Error::new(problem, "let only one of them run");
            self.refuse(now, peer.connection, Refusal::Conflict { proof: peer.proof, error });
        } else if let Some(holder) = slot.connection() {
            self.serial += 1;
            let (connection, ping) = (peer.connection, self.serial);
            self.send(holder, ToMember::Ping(ping));
            self.peers.set_admission(now, connection, Admission::Claiming { peer, slot: id, ping });
        } else {
            self.take_over(now, peer, id);
        }
    }

    /// The holder of a slot is alive, so whoever claimed it before this ping is a duplicate.
    pub(super) fn refuse_duplicates(&mut self, now: Instant, id: SlotId, serial: u64) {
        for peer in self.peers.claimants(id, serial) {
            let (holder, host) = (&self.slots[&id].node, &peer.hello.node.host);
            let problem = format!("two nodes claim one rank: {holder}, and another on {host}");
            self.turn_away(now, peer, Error::new(problem, self.config.agenda.cures.same_rank));
        }
    }

    /// For a trainit that comes in place of one that doesn't answer.
    pub(super) fn take_over(&mut self, now: Instant, peer: Authenticated, id: SlotId) {
        if let Some(connection) = self.slots.get(&id).and_then(NodeSlot::connection) {
            self.disconnect(now, connection, None);
        }
        if self.makes_way_for(now, &peer.hello, id) {
            self.refuse(now, peer.connection, Refusal::TryAgain);
        } else {
            self.admit(now, peer, id);
        }
    }

    pub(super) fn disagreement(&self, hello: &Hello) -> Option<Error> {
        let (own, other) = (self.config.shape, hello.shape);
        let (node, first) = (&hello.node, &self.config.node);
        let size = |shape: Shape| match (shape.trainers, shape.servers) {
            (trainers, 0) => format!("{trainers} nodes"),
            (trainers, servers) => format!("{trainers} nodes and {servers} parameter servers"),
        };
        let is_in_range = node.index.is_none_or(|index| {
            self.slots.contains_key(&(node.role, index))
                || node.role == NodeRole::Evaluator && index < UNLISTED_EVALUATORS
        });
        if (own.trainers, own.servers) != (other.trainers, other.servers) || !is_in_range {
            let (its, ours) = (size(other), size(own));
            let problem = format!("{node} says that the job has {its}, but {first} says {ours}");
            return Some(Error::new(problem, self.config.agenda.cures.other_size));
        }
        if self.config.agenda.role.is_some() {
            return self.misfit(hello);
        }
        let (its, ours) = other.workers.zip(own.workers).filter(|(its, ours)| its != ours)?;
        Some(Error::new(
            format!("{node} has --nproc {its}, but {first} has --nproc {ours}"),
            "start as many workers on every node, and check that each sees its GPUs",
        ))
    }

    pub(super) fn turn_away(&mut self, now: Instant, peer: Authenticated, error: Error) {
        self.on_conflict(now, &error);
        let node = &peer.hello.node;
        if let Some(slot) = node.index.and_then(|index| self.slots.get_mut(&(node.role, index)))
            && !slot.is_connected()
        {
            slot.knows_the_end = true;
        }
        self.refuse(now, peer.connection, Refusal::Conflict { proof: peer.proof, error });
    }

    fn admit(&mut self, now: Instant, peer: Authenticated, id: SlotId) {
        if let Some(error) = self.disagreement(&peer.hello) {
            return self.turn_away(now, peer, error);
        }
        let Authenticated { connection, hello, proof } = peer;
        if let Some(earlier) = self.slots.get(&id).and_then(NodeSlot::connection) {
            self.disconnect(now, earlier, None);
        }
        self.give_slot(now, &hello, id);
        if let Some(memory) = hello.memory.clone() {
            self.recall(now, memory);
        }
        let slot = self.slots.entry(id).or_default();
        slot.contact = Contact::Connected(connection);
        slot.knows_the_end = false;
        // What it said before it was away may no longer hold.
        slot.state.take_if(|state| state.stage.cause_kind().is_none());
        self.peers.set_admission(now, connection, Admission::Admitted(id));
        let options = self.config.options.clone();
        self.send(connection, ToMember::Welcome { proof, index: id.1, options });
        self.send(connection, self.job_state());
        self.attend(connection, &hello, id);
        // This node has missed the ping that the hub may be waiting on.
        if self.phase.is_confirming_hang() {
            self.send(connection, ToMember::Ping(self.serial));
        }
        self.note_change(now);
    }

    fn give_slot(&mut self, now: Instant, hello: &Hello, id: SlotId) {
        let slot = self.slots.entry(id).or_default();
        let before = std::mem::replace(&mut slot.node, hello.node.clone());
        if slot.is_held_by(hello.incarnation) {
            return self.log(Level::Info, format!("{before} is back"));
        }
        let holder = Holder { incarnation: hello.incarnation, command_hash: hello.command_hash };
        if slot.holder.replace(holder).is_some() {
            slot.state = None;
            slot.workers = None;
            // An evaluator can start again without the others.
            if id.0 != NodeRole::Evaluator {
                let node = slot.replaced.get_or_insert(before).clone();
                self.stop(now, Notice { kind: CauseKind::NodeLost, node });
            }
        }
        if self.named_for_options < MOST_NAMED_FOR_OPTIONS
            && let Some(line) = differing_options(&hello.node, &hello.options, &self.config.options)
        {
            self.named_for_options += 1;
            self.log(Level::Warn, line);
        }
    }
}
