//! TCP between node 0 and the others: in order on each connection, but late, in pieces or never.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{LaunchId, Traffic};
use super::scenario::Time;

/// A launch's own name for a connection.
pub type Connection = u64;
type End = (LaunchId, Connection);

/// The names below this are for the connections that a launch dials.
const FIRST_ACCEPTED: Connection = 100;

/// What a launch asks of the network.
#[derive(Debug)]
pub enum Request {
    Dial(Connection),
    Send(Connection, Vec<u8>),
    Close(Connection),
}

#[derive(Debug)]
pub enum Packet {
    Accepted,
    Bytes(Vec<u8>),
    Closed,
    /// Nobody listens at the address that was dialled.
    Refused,
}

/// A packet on its way.
#[derive(Debug)]
pub struct Delivery {
    pub from: LaunchId,
    pub to: LaunchId,
    pub connection: Connection,
    pub packet: Packet,
    /// Tells a connection from a later one with the same name.
    wire: u64,
}

struct Socket {
    wire: u64,
    /// `None` once the connection has been reset.
    peer: Option<End>,
    /// When the last packet from this socket arrives.
    busy_until: Time,
}

pub struct Network {
    random: fastrand::Rng,
    latency: Duration,
    sockets: BTreeMap<End, Socket>,
    last_wire: u64,
    cut_until: BTreeMap<LaunchId, Time>,
    pub outgoing: Vec<(Time, Delivery)>,
    pub traffic: Traffic,
}

impl Network {
    pub fn new(seed: u64, latency: Duration) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            latency,
            sockets: BTreeMap::new(),
            last_wire: FIRST_ACCEPTED,
            cut_until: BTreeMap::new(),
            outgoing: Vec::new(),
            traffic: Traffic::default(),
        }
    }

    /// `listener` is the launch that has node 0's address just now.
    pub fn carry_out(
        &mut self,
        now: Time,
        from: LaunchId,
        listener: Option<LaunchId>,
        request: Request,
    ) {
        match request {
            Request::Dial(connection) => self.dial(now, (from, connection), listener),
            Request::Send(connection, mut bytes) => {
                self.traffic.messages += 1;
                self.traffic.bytes += bytes.len();
                if self.random.u8(..8) == 0 {
                    let rest = bytes.split_off(self.random.usize(1..bytes.len()));
                    self.send(now, (from, connection), Packet::Bytes(bytes));
                    bytes = rest;
                }
                self.send(now, (from, connection), Packet::Bytes(bytes));
            }
            Request::Close(connection) => self.close(now, (from, connection)),
        }
    }

    fn dial(&mut self, now: Time, own: End, listener: Option<LaunchId>) {
        self.last_wire += 1;
        let wire = self.last_wire;
        let socket_to = |peer| Socket { wire, peer: Some(peer), busy_until: now };
        if let Some(listener) = listener {
            self.sockets.insert(own, socket_to((listener, wire)));
            self.sockets.insert((listener, wire), socket_to(own));
            self.send(now, own, Packet::Accepted);
        } else {
            // The refusal comes back to the socket that dialled.
            self.sockets.insert(own, socket_to(own));
            self.send(now, own, Packet::Refused);
        }
    }

    fn send(&mut self, now: Time, from: End, packet: Packet) {
        let Some(socket) = self.sockets.get_mut(&from) else { return };
        let Some((to, connection)) = socket.peer else { return };
        let cuts = [from.0, to].into_iter().filter_map(|launch| self.cut_until.get(&launch));
        let leaves = cuts.fold(now, |latest, healed| latest.max(*healed));
        let arrives = leaves + self.latency.mul_f64(self.random.f64());
        socket.busy_until = socket.busy_until.max(arrives);
        let delivery = Delivery { from: from.0, to, connection, packet, wire: socket.wire };
        self.outgoing.push((socket.busy_until, delivery));
    }

    fn close(&mut self, now: Time, end: End) {
        self.send(now, end, Packet::Closed);
        self.sockets.remove(&end);
    }

    fn ends_of(&self, launch: LaunchId) -> Vec<End> {
        self.sockets.range((launch, 0)..(launch + 1, 0)).map(|(end, _)| *end).collect()
    }

    pub fn cut_off(&mut self, launch: LaunchId, until: Time) {
        let healed = self.cut_until.entry(launch).or_default();
        *healed = until.max(*healed);
    }

    /// A dead host closes no socket.
    pub fn remove(&mut self, now: Time, launch: LaunchId, closes_sockets: bool) {
        for end in self.ends_of(launch) {
            if closes_sockets {
                self.close(now, end);
            }
            self.sockets.remove(&end);
        }
    }

    /// Both ends of each of this launch's connections hear that it is broken.
    pub fn reset(&mut self, now: Time, launch: LaunchId) {
        for own in self.ends_of(launch) {
            let Socket { wire, peer, .. } = self.sockets[&own];
            for end in [Some(own), peer].into_iter().flatten() {
                if let Some(socket) = self.sockets.get_mut(&end)
                    && socket.wire == wire
                {
                    socket.peer = None;
                    let (to, connection) = end;
                    let packet = Packet::Closed;
                    let arrives = now + self.latency.mul_f64(self.random.f64());
                    self.outgoing
                        .push((arrives, Delivery { from: launch, to, connection, packet, wire }));
                }
            }
        }
    }

    /// Returns whether the packet's socket is still there to take it.
    pub fn arrives(&mut self, delivery: &Delivery) -> bool {
        let end = (delivery.to, delivery.connection);
        let is_open = self.sockets.get(&end).is_some_and(|socket| socket.wire == delivery.wire);
        if is_open && matches!(delivery.packet, Packet::Closed | Packet::Refused) {
            self.sockets.remove(&end);
        }
        is_open
    }
}
