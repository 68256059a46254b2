//! `--assign-ranks`: numbering the nodes that don't know their rank.
//!
//! No rank is given until there is a node for every free slot. A slot that looks free may be that
//! of a healthy node, which has yet to find its new node 0.

use std::time::Instant;

use super::Hub;
use super::peers::{Admission, Authenticated};
use super::phases::Phase;
use super::slot::NodeSlot;
use crate::base::node::NodeRole;
use crate::link::messages::{Refusal, ToMember};
use crate::supervisor::verdict::{Cause, Verdict};

impl Hub {
    /// For a node whose connection broke before it had heard.
    pub(super) fn rank_given_to(&self, incarnation: u64) -> Option<usize> {
        self.trainers().find(|slot| slot.is_held_by(incarnation))?.node.index
    }

    pub(super) fn enqueue(&mut self, now: Instant, peer: Authenticated) {
        if let Some(error) = self.disagreement(&peer.hello) {
            return self.turn_away(now, peer, error);
        }
        let is_same = |other: &&Authenticated| other.hello.incarnation == peer.hello.incarnation;
        let earlier = self.peers.queued().find(is_same).map(|earlier| earlier.connection);
        if let Some(connection) = earlier {
            self.disconnect(now, connection, None);
        }
        self.send(peer.connection, ToMember::Queued { proof: peer.proof.clone() });
        if self.trainers().all(NodeSlot::is_connected) {
            self.send(peer.connection, ToMember::Spare { proof: peer.proof.clone() });
        }
        self.peers.set_admission(now, peer.connection, Admission::Queued(peer));
        self.note_change(now);
    }

    pub(super) fn assign_ranks(&mut self, now: Instant) {
        if self.peers.queue_length() == 0 {
            return;
        }
        if let Phase::Over(_) = self.phase {
            return self.dismiss_queue(now);
        }
        let mut free: Vec<_> = self.trainers().skip(1).filter(|it| !it.is_connected()).collect();
        if free.is_empty() || self.peers.queue_length() < free.len() {
            return;
        }
        let mut newcomers: Vec<_> = self.peers.queued().take(free.len()).cloned().collect();
        // Neighbours by name are often neighbours in the network, and every run numbers them alike.
        newcomers.sort_by(|a, b| name_of(a).cmp(name_of(b)));
        let mut assigned = Vec::new();
        let mut strange_hosts = Vec::new();
        for peer in newcomers {
            // A host that comes back gets its own rank, and with it its own disk's shards.
            match free.iter().position(|slot| slot.node.host == peer.hello.node.host) {
                Some(place) => assigned.push((index_of(free.remove(place)), peer)),
                None => strange_hosts.push(peer),
            }
        }
        assigned.extend(free.into_iter().map(index_of).zip(strange_hosts));
        for (index, peer) in assigned {
            self.on_claim(now, peer, (NodeRole::Trainer, index));
        }
        for peer in self.peers.queued().cloned().collect::<Vec<_>>() {
            self.send(peer.connection, ToMember::Spare { proof: peer.proof });
        }
    }

    /// The nodes of a job that never started hear why. Others may have come for the next run.
    fn dismiss_queue(&mut self, now: Instant) {
        for peer in self.peers.queued().cloned().collect::<Vec<_>>() {
            let refusal = match &self.verdict {
                Some(Verdict { cause: Cause::Error(error), .. }) => {
                    Refusal::Conflict { proof: peer.proof, error: error.clone() }
                }
                _ => Refusal::TryAgain,
            };
            self.refuse(now, peer.connection, refusal);
        }
    }
}

fn name_of(peer: &Authenticated) -> &str {
    peer.hello.local_addr.as_ref().unwrap_or(&peer.hello.node.host)
}

fn index_of(slot: &NodeSlot) -> usize {
    slot.node.index.unwrap_or_default()
}
