//! From a connection to a seat, and back. Nothing that a stranger does gets past this file.

use std::time::{Duration, Instant};

use super::{Hub, Phase, Seat, SeatId, Trigger};
use crate::base::error::Error;
use crate::base::node::NodeRole;
use crate::base::{limits, text};
use crate::link::messages::{Hello, Refusal, Shape, ToHub, ToMember, VERSION};
use crate::link::trust::Side;
use crate::link::wire::{self, Decoder, Frame};
use crate::link::{Connection, Effect, HEARTBEAT, LOST_AFTER, MEMBER};
use crate::supervisor::Level;
use crate::supervisor::verdict::CauseKind;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the holder of a seat has to show that it is alive, when another claims it.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);
const UNLISTED_EVALUATORS: usize = 64;

pub struct Peer {
    decoder: Decoder,
    last_heard: Instant,
    standing: Admission,
}

enum Admission {
    Stranger {
        nonce: String,
    },
    /// It wants a seat whose holder has been pinged with this serial.
    Claimant {
        guest: Box<Guest>,
        ping: u64,
    },
    Seated(SeatId),
}

/// A peer that has proved the token and named this job.
#[derive(Clone)]
struct Guest {
    connection: Connection,
    hello: Hello,
    /// The hub's own, which the peer gets with the answer.
    proof: String,
    seat: SeatId,
}

impl Hub {
    pub(super) fn on_accepted(&mut self, now: Instant, connection: Connection) {
        // The oldest goes, since a node of the job greets within a round trip.
        if let Some(oldest) =
            self.unseated.keys().next().filter(|_| self.unseated.len() >= self.max_strangers)
        {
            self.disconnect(now, *oldest, "");
        }
        let nonce = self.nonces.next();
        self.send(connection, &ToMember::Challenge { version: VERSION, nonce: nonce.clone() });
        let standing = Admission::Stranger { nonce };
        self.peers
            .insert(connection, Peer { decoder: Decoder::default(), last_heard: now, standing });
        self.unseated.insert(connection, now + GREETING_TIMEOUT);
    }

    pub(super) fn on_bytes(&mut self, now: Instant, connection: Connection, mut bytes: &[u8]) {
        while let Some(peer) = self.peers.get_mut(&connection) {
            peer.decoder.push(std::mem::take(&mut bytes));
            let is_seated = matches!(peer.standing, Admission::Seated(_));
            let message = match peer.decoder.next(if is_seated {
                wire::MESSAGE_BYTES
            } else {
                wire::STRANGER_BYTES
            }) {
                Ok(Some(message)) => message,
                Ok(None) => return,
                Err(wire::Garbage) => return self.disconnect(now, connection, "it sent garbage"),
            };
            peer.last_heard = now;
            match (&peer.standing, message) {
                (Admission::Stranger { nonce }, ToHub::Hello(hello)) => {
                    let nonce = nonce.clone();
                    self.on_hello(now, connection, &nonce, hello);
                }
                (&Admission::Seated(id), ToHub::State(state)) => self.on_state(now, id, state),
                (&Admission::Seated(id), ToHub::Pong(serial)) => self.on_pong(now, id, serial),
                _ => self.disconnect(now, connection, "it spoke out of turn"),
            }
        }
    }

    fn on_hello(&mut self, now: Instant, connection: Connection, nonce: &str, mut hello: Hello) {
        let config = &self.config;
        if !config.key.accepts(&hello.proof, Side::Member, nonce, &hello.nonce) {
            return self.refuse(now, connection, Refusal::WrongToken);
        } else if hello.job != config.job {
            return self.refuse(now, connection, Refusal::OtherJob);
        } else if hello.incarnation == config.incarnation() && connection != MEMBER {
            return self.refuse(now, connection, Refusal::Yourself);
        }
        hello.node.host = text::shorten(&hello.node.host, limits::HOST_NAME_BYTES);
        let Some(index) = hello.node.index.or_else(|| self.free_index(&hello)) else {
            // It tries again, by when a node that was replaced may have been found lost.
            return self.disconnect(now, connection, "");
        };
        hello.node.index = Some(index);
        let proof = config.key.prove(Side::Hub, nonce, &hello.nonce);
        let guest = Guest { connection, seat: (hello.node.role, index), hello, proof };
        if let Some(error) = self.disagreement(&guest) {
            return self.turn_away(now, guest, error);
        }
        let seat = self.seats.entry(guest.seat).or_default();
        let is_other = seat.incarnation.is_some_and(|known| known != guest.hello.incarnation);
        if is_other && guest.hello.memory.is_some() {
            let problem = format!(
                "{} was out of reach, and {} has taken its place",
                guest.hello.node, seat.node
            );
            let error = Error::new(problem, "let only one of them run");
            self.refuse(now, connection, Refusal::Conflict { proof: guest.proof, error });
        } else if let Some(holder) = seat.connection.filter(|_| is_other) {
            self.serial += 1;
            self.send(holder, &ToMember::Ping(self.serial));
            self.unseated.insert(connection, now + CLAIM_TIMEOUT);
            self.admit(
                connection,
                Admission::Claimant { guest: Box::new(guest), ping: self.serial },
            );
        } else {
            self.seat(now, guest);
        }
    }

    /// For a node that has no rank yet. One that comes back gets its own, if that can be told.
    fn free_index(&self, hello: &Hello) -> Option<usize> {
        let candidates = self.trainers().skip(1).filter(|seat| {
            seat.connection.is_none() || seat.incarnation == Some(hello.incarnation)
        });
        let preference = |seat: &&Seat| {
            (
                seat.incarnation != Some(hello.incarnation),
                seat.incarnation.is_some(),
                seat.node.host != hello.node.host,
            )
        };
        candidates.min_by_key(preference)?.node.index
    }

    fn disagreement(&self, Guest { hello, seat: (role, index), .. }: &Guest) -> Option<Error> {
        let (own, other, node) = (self.config.shape, hello.shape, &hello.node);
        let size = |shape: Shape| match (shape.trainers, shape.servers) {
            (trainers, 0) => format!("{trainers} nodes"),
            (trainers, servers) => format!("{trainers} nodes and {servers} parameter servers"),
        };
        let first = &self.config.node;
        let is_in_range = self.seats.contains_key(&(*role, *index))
            || *role == NodeRole::Evaluator && *index < UNLISTED_EVALUATORS;
        if size(own) != size(other) || !is_in_range {
            let problem = format!(
                "{node} says that the job has {}, but {first} says {}",
                size(other),
                size(own)
            );
            return Some(Error::new(problem, "give every node the same --num-nodes or --hosts"));
        }
        let (theirs, ours) = other.workers.zip(own.workers).filter(|(a, b)| a != b)?;
        let problem = format!("{node} has --nproc {theirs}, but {first} has --nproc {ours}");
        Some(Error::new(
            problem,
            "start as many workers on every node, and check that each sees its GPUs",
        ))
    }

    /// The holder of a seat is alive, so whoever claimed it before this ping is a duplicate.
    fn on_pong(&mut self, now: Instant, id: SeatId, serial: u64) {
        let claimants = self.unseated.keys().filter_map(|connection| {
            match &self.peers.get(connection)?.standing {
                Admission::Claimant { guest, ping } if guest.seat == id && *ping <= serial => {
                    Some(Guest::clone(guest))
                }
                _ => None,
            }
        });
        for guest in claimants.collect::<Vec<_>>() {
            let (holder, host) = (&self.seats[&id].node, &guest.hello.node.host);
            let problem = format!("two nodes claim one rank: {holder}, and another on {host}");
            let error =
                Error::new(problem, "give each node its own --node-rank (TRAINIT_NODE_RANK)");
            self.turn_away(now, guest, error);
        }
    }

    fn turn_away(&mut self, now: Instant, guest: Guest, error: Error) {
        self.on_conflict(now, &error);
        if let Some(seat) = self.seats.get_mut(&guest.seat).filter(|seat| seat.connection.is_none())
        {
            seat.knows_the_end = true;
        }
        self.refuse(now, guest.connection, Refusal::Conflict { proof: guest.proof, error });
    }

    fn seat(&mut self, now: Instant, Guest { connection, hello, proof, seat: id }: Guest) {
        if let Some(earlier) = self.seats.get(&id).and_then(|seat| seat.connection) {
            self.disconnect(now, earlier, "");
        }
        let seat = self.seats.entry(id).or_default();
        let before = std::mem::replace(&mut seat.node, hello.node);
        let was_lost = seat.lost.take().is_some();
        match seat.incarnation.replace(hello.incarnation) {
            Some(known) if known != hello.incarnation => {
                seat.state = None;
                let trigger = Trigger::Replaced(seat.replaced.get_or_insert(before).clone());
                // An evaluator can start again without the others.
                if id.0 != NodeRole::Evaluator {
                    self.stop(now, CauseKind::Failure, trigger);
                }
            }
            Some(_) if was_lost => {
                self.effects.push_back(Effect::Log(Level::Info, format!("{before} is back")));
            }
            _ => {}
        }
        if let Some(memory) = hello.memory {
            self.recall(now, memory);
        }
        let seat = self.seats.entry(id).or_default();
        (seat.connection, seat.knows_the_end) =
            (Some(connection), matches!(self.phase, Phase::Over { .. }));
        // What it said before it was away may no longer hold.
        seat.state.take_if(|state| state.stage.reason().is_none());
        self.unseated.remove(&connection);
        self.admit(connection, Admission::Seated(id));
        self.send(connection, &ToMember::Welcome { proof, index: id.1 });
        self.effects.push_back(Effect::Send(connection, Frame::clone(&self.announced)));
        self.note_change(now);
    }

    fn admit(&mut self, connection: Connection, standing: Admission) {
        if let Some(peer) = self.peers.get_mut(&connection) {
            peer.standing = standing;
        }
    }

    pub(super) fn check_connections(&mut self, now: Instant) {
        let overdue = self.unseated.iter().filter(|(_, deadline)| now >= **deadline);
        for connection in overdue.map(|(connection, _)| *connection).collect::<Vec<_>>() {
            match self.peers.get(&connection).map(|peer| &peer.standing) {
                Some(Admission::Claimant { guest, .. }) => self.seat(now, Guest::clone(guest)),
                _ => self.disconnect(now, connection, ""),
            }
        }
        if now < self.next_heartbeat {
            return;
        }
        // After a suspension of its own, node 0 has heard nothing because it asked nothing.
        let has_asked = now < self.next_heartbeat + HEARTBEAT;
        let mut silent = Vec::new();
        for (connection, peer) in &mut self.peers {
            if !has_asked {
                peer.last_heard = now;
            } else if now >= peer.last_heard + LOST_AFTER && *connection != MEMBER {
                silent.push(*connection);
            }
        }
        for connection in silent {
            self.disconnect(now, connection, "no answer");
        }
        (self.next_heartbeat, self.serial) = (now + HEARTBEAT, self.serial + 1);
        self.broadcast(&wire::encode(&ToMember::Ping(self.serial)));
    }

    fn refuse(&mut self, now: Instant, connection: Connection, refusal: Refusal) {
        self.send(connection, &ToMember::Refusal(refusal));
        self.disconnect(now, connection, "");
    }

    fn disconnect(&mut self, now: Instant, connection: Connection, fault: &str) {
        self.effects.push_back(Effect::Close(connection));
        self.forget(now, connection, fault);
    }

    /// An empty `fault` is not worth a line in the log.
    pub(super) fn forget(&mut self, now: Instant, connection: Connection, fault: &str) {
        self.unseated.remove(&connection);
        let Some(Peer { standing: Admission::Seated(id), .. }) = self.peers.remove(&connection)
        else {
            return;
        };
        let is_running = matches!(self.phase, Phase::Running { .. });
        if is_running {
            for seat in self.seats.values_mut() {
                seat.was_talking_at_loss = seat.is_talking(self.attempt);
            }
        }
        let seat = self.seats.entry(id).or_default();
        (seat.connection, seat.lost) = (None, Some(now));
        if is_running && !fault.is_empty() && !seat.is_leaving() {
            let line = format!("lost the link to {} ({fault}); this ends no worker", seat.node);
            self.effects.push_back(Effect::Log(Level::Warn, line));
        }
        self.note_change(now);
    }

    fn send(&mut self, connection: Connection, message: &ToMember) {
        self.effects.push_back(Effect::Send(connection, wire::encode(message)));
    }
}
