//! The hub's connections: accepting, reading, pinging and dropping them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Hub;
use super::phases::Phase;
use super::slot::{Contact, SlotId};
use crate::base::node::NodeRole;
use crate::link::config::{Config, GREETING_TIMEOUT, HEARTBEAT, LOST_AFTER};
use crate::link::events::{Connection, Effect, Fault};
use crate::link::messages::{Hello, Refusal, ToHub, ToMember, VERSION};
use crate::link::trust::Nonces;
use crate::link::wire::{self, Decoder};
use crate::supervisor::Level;

/// How long the holder of a slot has to show that it is alive, when another claims it.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Peers {
    all: BTreeMap<Connection, Peer>,
    /// The connections that have yet to greet, or to get the slot that they claim.
    deadlines: BTreeMap<Connection, Instant>,
    /// The connections that wait for a rank.
    queue: BTreeSet<Connection>,
    max_unauthenticated: usize,
    nonces: Nonces,
    next_heartbeat: Instant,
}

struct Peer {
    decoder: Decoder,
    last_heard: Instant,
    admission: Admission,
}

pub enum Admission {
    Unauthenticated {
        nonce: String,
    },
    /// It wants a slot whose holder has been pinged with this serial.
    Claiming {
        peer: Authenticated,
        slot: SlotId,
        ping: u64,
    },
    /// It has no rank yet.
    Queued(Authenticated),
    Admitted(SlotId),
}

/// A peer that has proved the token and named this job.
#[derive(Clone)]
pub struct Authenticated {
    pub connection: Connection,
    pub hello: Box<Hello>,
    /// The hub's own, which the peer gets with the answer.
    pub proof: String,
}

impl Peers {
    pub fn new(now: Instant, config: &Config, max_unauthenticated: usize) -> Self {
        Self {
            all: BTreeMap::new(),
            deadlines: BTreeMap::new(),
            queue: BTreeSet::new(),
            max_unauthenticated,
            nonces: Nonces::new(&config.seed, u8::MAX),
            next_heartbeat: now + HEARTBEAT,
        }
    }

    pub fn timeout(&self) -> Instant {
        self.deadlines.values().fold(self.next_heartbeat, |first, time| first.min(*time))
    }

    pub fn set_admission(&mut self, now: Instant, connection: Connection, admission: Admission) {
        self.deadlines.remove(&connection);
        self.queue.remove(&connection);
        match admission {
            Admission::Claiming { .. } => {
                _ = self.deadlines.insert(connection, now + CLAIM_TIMEOUT)
            }
            Admission::Queued(_) => _ = self.queue.insert(connection),
            Admission::Unauthenticated { .. } | Admission::Admitted(_) => {}
        }
        if let Some(peer) = self.all.get_mut(&connection) {
            peer.admission = admission;
        }
    }

    /// In the order in which they came.
    pub fn queued(&self) -> impl Iterator<Item = &Authenticated> {
        self.queue.iter().filter_map(|connection| match &self.all.get(connection)?.admission {
            Admission::Queued(peer) => Some(peer),
            _ => None,
        })
    }

    pub fn queue_length(&self) -> usize {
        self.queue.len()
    }

    /// Those that claimed this slot before the ping with this serial.
    pub fn claimants(&self, id: SlotId, serial: u64) -> Vec<Authenticated> {
        let mut claimants = Vec::new();
        for peer in self.deadlines.keys().filter_map(|connection| self.all.get(connection)) {
            if let Admission::Claiming { peer, slot, ping } = &peer.admission
                && *slot == id
                && *ping <= serial
            {
                claimants.push(peer.clone());
            }
        }
        claimants
    }
}

impl Hub {
    pub(super) fn on_accepted(&mut self, now: Instant, connection: Connection) {
        // The oldest goes, since a node of the job greets within a round trip.
        if self.peers.deadlines.len() >= self.peers.max_unauthenticated
            && let Some((&oldest, _)) = self.peers.deadlines.first_key_value()
        {
            self.disconnect(now, oldest, None);
        }
        let nonce = self.peers.nonces.next();
        self.send(connection, ToMember::Challenge { version: VERSION, nonce: nonce.clone() });
        let admission = Admission::Unauthenticated { nonce };
        let peer = Peer { decoder: Decoder::default(), last_heard: now, admission };
        self.peers.all.insert(connection, peer);
        self.peers.deadlines.insert(connection, now + GREETING_TIMEOUT);
    }

    pub(super) fn on_bytes(&mut self, now: Instant, connection: Connection, mut bytes: &[u8]) {
        while let Some(peer) = self.peers.all.get_mut(&connection) {
            peer.decoder.push(std::mem::take(&mut bytes));
            let is_admitted = matches!(peer.admission, Admission::Admitted(_));
            let limit = if is_admitted { wire::MESSAGE_BYTES } else { wire::GREETING_BYTES };
            let message = match peer.decoder.next(limit) {
                Ok(Some(message)) => message,
                Ok(None) => return,
                Err(wire::Garbage) => {
                    return self.disconnect(now, connection, Some("it sent garbage".into()));
                }
            };
            peer.last_heard = now;
            match (&peer.admission, message) {
                (Admission::Unauthenticated { nonce }, ToHub::Hello(hello)) => {
                    let nonce = nonce.clone();
                    self.on_hello(now, connection, &nonce, hello);
                }
                (Admission::Queued(_), ToHub::Pong(_)) => {}
                (&Admission::Admitted(id), message) if !matches!(message, ToHub::Hello(_)) => {
                    self.on_message(now, id, message);
                }
                _ => self.disconnect(now, connection, Some("it spoke out of turn".into())),
            }
        }
    }

    pub(super) fn check_connections(&mut self, now: Instant) {
        let overdue = self.peers.deadlines.iter().filter(|(_, deadline)| now >= **deadline);
        for connection in overdue.map(|(connection, _)| *connection).collect::<Vec<_>>() {
            match self.peers.all.get(&connection).map(|peer| &peer.admission) {
                Some(Admission::Claiming { peer, slot, .. }) => {
                    let (peer, slot) = (peer.clone(), *slot);
                    self.take_over(now, peer, slot);
                }
                _ => self.disconnect(now, connection, None),
            }
        }
        if now >= self.peers.next_heartbeat {
            self.drop_the_silent(now);
            self.peers.next_heartbeat = now + HEARTBEAT;
            self.ping_all();
            for peer in self.peers.queued().cloned().collect::<Vec<_>>() {
                self.send(peer.connection, ToMember::Queued { proof: peer.proof });
            }
        }
    }

    fn drop_the_silent(&mut self, now: Instant) {
        // After a suspension of its own, node 0 has heard nothing because it asked nothing.
        let has_asked = now < self.peers.next_heartbeat + HEARTBEAT;
        let mut silent = Vec::new();
        for (connection, peer) in &mut self.peers.all {
            if !has_asked {
                peer.last_heard = now;
            } else if now >= peer.last_heard + LOST_AFTER {
                silent.push(*connection);
            }
        }
        for connection in silent {
            self.disconnect(now, connection, Some(Fault::NoAnswer));
        }
    }

    pub(super) fn refuse(&mut self, now: Instant, connection: Connection, refusal: Refusal) {
        self.send(connection, ToMember::Refusal(refusal));
        self.disconnect(now, connection, None);
    }

    pub(super) fn disconnect(
        &mut self,
        now: Instant,
        connection: Connection,
        fault: Option<Fault>,
    ) {
        self.effects.push_back(Effect::Close(connection));
        self.forget(now, connection, fault);
    }

    /// Without a `fault`, the loss is not worth a line in the log.
    pub(super) fn forget(&mut self, now: Instant, connection: Connection, fault: Option<Fault>) {
        self.peers.deadlines.remove(&connection);
        self.peers.queue.remove(&connection);
        let Some(Peer { admission: Admission::Admitted(id), last_heard, .. }) =
            self.peers.all.remove(&connection)
        else {
            return;
        };
        let slot = self.slots.entry(id).or_default();
        slot.contact = Contact::LostSince(now);
        // A node that has ended the attempt has no more signs to give.
        if let (NodeRole::Trainer, index) = id
            && slot.report(self.attempt).is_none()
        {
            let silent_for =
                if fault == Some(Fault::NoAnswer) { now - last_heard } else { Duration::ZERO };
            self.judge.monitor.timeline.note_loss(now, index, silent_for);
        }
        if let (Phase::Running(_), Some(fault), None) = (&self.phase, fault, slot.request()) {
            let line = format!("lost the link to {} ({fault}); this ends no worker", slot.node);
            self.log(Level::Warn, line);
        }
        self.note_change(now);
    }
}
