//! The agreement between a job's nodes: a star around node 0, with no socket or clock inside.
//!
//! Every node has a `Member`, which turns the job's state into orders for its supervisor. Node 0
//! also has the `Hub`, which decides that state. `docs/link.md` describes the protocol.

mod hub;
mod member;
pub mod messages;
pub mod trust;
pub mod wire;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hub::Hub;
use member::Member;
use messages::{Roster, Shape};
use trust::Key;
use wire::Frame;

use crate::base::error::Error;
use crate::base::node::Node;
use crate::base::text;
use crate::supervisor::{Level, Order, Recovery, Supervisor};

pub const TOKEN_VARIABLE: &str = "TRAINIT_LINK_TOKEN";
/// A dead host closes no socket.
const HEARTBEAT: Duration = Duration::from_secs(5);
const LOST_AFTER: Duration = Duration::from_secs(20);
const CANNOT_TELL: &str = "no progress within reach (--hang-timeout), but with the link down \
                           trainit can't tell whether the job hangs, and ends no worker";
/// Up to this many nodes, every node's status shows every worker.
const SMALL_JOB: usize = 64;

/// Names a connection. The driver numbers those that it accepts from `FIRST_ACCEPTED` on.
pub type Connection = u64;
const MEMBER: Connection = 0;
const SCOUT: Connection = 1;
pub const FIRST_ACCEPTED: Connection = 2;

pub struct Config {
    pub job: String,
    pub key: Key,
    /// Random bytes.
    pub seed: [u8; 32],
    /// Without an index, the hub assigns one.
    pub node: Node,
    pub shape: Shape,
    /// The training nodes' names, where they are known.
    pub hosts: Rc<[String]>,
    /// Node 0's host and port, for messages.
    pub address: String,
    pub join_timeout: Duration,
    pub recovery: Recovery,
    /// One moment on both clocks: the steady one, and the time since 1970.
    pub epoch: (Instant, Duration),
}

/// Whether this node listens.
pub enum Part {
    Hub {
        max_strangers: usize,
    },
    Member,
    /// It is node 0, but its port is taken: perhaps by a node that says the same.
    Displaced(Error),
}

#[derive(Debug)]
pub enum Event<'a> {
    Timeout,
    Accepted(Connection),
    Received(Connection, &'a [u8]),
    /// Also where dialling failed. The text says why.
    Closed(Connection, String),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Connect to node 0.
    Dial(Connection),
    Send(Connection, Frame),
    /// After what has been sent. No `Closed` follows.
    Close(Connection),
    Order(Order),
    Log(Level, String),
}

type Effects = VecDeque<Effect>;

pub struct Link {
    hub: Option<Hub>,
    member: Member,
    /// Node 0 dials the coordinator's address once, in case another node there says that it is 0.
    scout: Option<Member>,
}

impl Config {
    fn incarnation(&self) -> u64 {
        self.seed.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }
}

impl Link {
    pub fn new(now: Instant, config: Config, part: Part) -> Self {
        let config = Rc::new(config);
        let mut member = Member::new(now, Rc::clone(&config), MEMBER);
        match part {
            Part::Hub { max_strangers } => Self {
                scout: Some(Member::new(now, Rc::clone(&config), SCOUT)),
                hub: Some(Hub::new(now, config, max_strangers)),
                member: member.in_process(),
            },
            Part::Member => Self { hub: None, member, scout: None },
            Part::Displaced(error) => {
                member.give_up_soon(error);
                Self { hub: None, member, scout: None }
            }
        }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        let connection = match event {
            Event::Accepted(id) | Event::Received(id, _) | Event::Closed(id, _) => id,
            Event::Timeout => {
                for member in [&mut self.member].into_iter().chain(&mut self.scout) {
                    member.handle(now, Event::Timeout);
                }
                FIRST_ACCEPTED
            }
        };
        match (connection, &mut self.scout, &mut self.hub) {
            (MEMBER, ..) => self.member.handle(now, event),
            (SCOUT, Some(scout), _) => scout.handle(now, event),
            (FIRST_ACCEPTED.., _, Some(hub)) => hub.handle(now, event),
            _ => {}
        }
    }

    /// Call it whenever the supervisor may have changed.
    pub fn observe(&mut self, now: Instant, supervisor: &Supervisor) {
        self.member.observe(now, supervisor);
    }

    /// The hub weighs all that it has heard only here, so a thousand messages cost one weighing.
    pub fn poll_effect(&mut self, now: Instant) -> Option<Effect> {
        let Some(hub) = &mut self.hub else { return self.member.poll_effect() };
        loop {
            match self.member.poll_effect() {
                Some(Effect::Dial(_)) => hub.handle(now, Event::Accepted(MEMBER)),
                Some(Effect::Send(_, frame)) => hub.handle(now, Event::Received(MEMBER, &frame)),
                Some(Effect::Close(_)) => hub.handle(now, Event::Closed(MEMBER, String::new())),
                Some(effect) => return Some(effect),
                None => match hub.poll_effect(now) {
                    Some(Effect::Send(MEMBER, frame)) => {
                        self.member.handle(now, Event::Received(MEMBER, &frame));
                    }
                    Some(Effect::Close(MEMBER)) => {}
                    Some(effect) => return Some(effect),
                    None => break,
                },
            }
        }
        if hub.has_started() && self.scout.take().is_some() {
            return Some(Effect::Close(SCOUT));
        }
        loop {
            match self.scout.as_mut()?.poll_effect()? {
                Effect::Log(..) => {}
                Effect::Order(Order::Verdict(verdict)) => {
                    hub.abandon(now, verdict);
                    return self.poll_effect(now);
                }
                effect => return Some(effect),
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let members = [&self.member].into_iter().chain(&self.scout).map(Member::poll_timeout);
        members.chain(self.hub.as_ref().map(Hub::poll_timeout)).flatten().min()
    }

    /// Node 0 stays until the others have heard how the job ended.
    pub fn may_exit(&self, now: Instant) -> bool {
        self.hub.as_ref().is_none_or(|hub| hub.may_exit(now))
    }

    pub fn index(&self) -> Option<usize> {
        self.member.node.index
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.member.roster.as_ref()
    }

    /// In words.
    pub fn awaited(&self) -> Option<String> {
        self.member.awaited()
    }

    pub fn is_connected(&self) -> bool {
        self.member.is_joined()
    }
}

fn never_came(awaited: &str, waited: Duration) -> Error {
    Error::new(
        format!("after {} (--wait-peers) the job still lacks {awaited}", text::duration(waited)),
        "check that each node has started and can reach node 0's port, or wait longer",
    )
}
