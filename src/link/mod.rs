//! The agreement between a job's nodes: a star around node 0, with no socket or clock inside.
//!
//! Every node has a `Follower`, which turns the job's state into orders for its supervisor. Node 0
//! has the `Hub`, which decides that state, and the others reach it through a `Client`.
//! `docs/link.md` describes the protocol.

mod client;
mod config;
mod events;
mod follower;
mod hub;
pub mod messages;
mod probe;
pub mod trust;
pub mod wire;

use std::rc::Rc;
use std::time::Instant;

use client::{Client, News};
pub use config::{Agenda, Config, Cures, Part, SizeRange, TOKEN_VARIABLE};
use events::PROBE;
pub use events::{Connection, Effect, Event, FIRST_ACCEPTED, Fault, OWN, Task};
use follower::{Follower, Output};
use hub::Hub;
use messages::{Difference, Roster, ToMember};
use probe::DuplicateProbe;

use crate::base::node::Node;
use crate::job::Placement;
use crate::supervisor::Supervisor;
use crate::training::stack_groups::StackGroups;

pub struct Link {
    follower: Follower,
    end: End,
    settled: Settled,
}

/// What has come of the `Agenda`.
#[derive(Default)]
struct Settled {
    placement: Option<Placement>,
    differences: Option<Vec<Difference>>,
}

impl Settled {
    fn note(&mut self, message: &ToMember) {
        match message {
            ToMember::Placement(placement) => self.placement = Some(*placement),
            ToMember::Differences(differences) => self.differences = Some(differences.clone()),
            _ => {}
        }
    }
}

/// This node's end of the star.
enum End {
    Centre { hub: Box<Hub>, probe: DuplicateProbe },
    Spoke(Client),
}

impl Link {
    pub fn new(now: Instant, config: Config, part: Part) -> Self {
        let config = Rc::new(config);
        let follower = Follower::new(now, Rc::clone(&config), &part);
        let end = match part {
            Part::Hub { max_unauthenticated } => End::Centre {
                probe: DuplicateProbe::new(now, Rc::clone(&config)),
                hub: Box::new(Hub::new(now, config, max_unauthenticated)),
            },
            Part::Member | Part::Displaced(_) => End::Spoke(Client::new(now, config, OWN)),
        };
        Self { follower, end, settled: Settled::default() }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        let is_timeout = matches!(event, Event::Timeout);
        match &mut self.end {
            End::Spoke(client) => {
                let mut news = client.handle(now, event);
                while let Some(item) = news.take().or_else(|| client.poll_news(now)) {
                    if let News::Message(message) = &item {
                        self.settled.note(message);
                    }
                    if let News::Challenged(nonce) = item {
                        let (node, memory) = self.follower.introduction(now);
                        client.greet(now, nonce, node, memory);
                    } else {
                        self.follower.on_news(now, item);
                    }
                }
            }
            End::Centre { hub, probe } => {
                let for_probe = match event {
                    Event::Received(PROBE, _) | Event::Closed(PROBE, _) => event,
                    _ => {
                        hub.handle(now, event);
                        Event::Timeout
                    }
                };
                if let Some(conflict) = probe.handle(now, for_probe) {
                    hub.abandon(now, conflict);
                }
            }
        }
        if is_timeout {
            self.follower.on_timeout(now);
        }
    }

    /// Call it whenever the supervisor may have changed.
    pub fn observe(&mut self, now: Instant, supervisor: &Supervisor) {
        self.follower.observe(now, supervisor);
    }

    /// The hub weighs all that it has heard only here, so a thousand messages cost one weighing.
    pub fn poll_effect(&mut self, now: Instant) -> Option<Effect> {
        loop {
            if let End::Spoke(client) = &mut self.end
                && let Some(effect) = client.poll_effect()
            {
                return Some(effect);
            }
            match (self.follower.poll_output(), &mut self.end) {
                (Some(Output::Effect(effect)), _) => return Some(effect),
                (Some(Output::Send(message)), End::Spoke(client)) => client.send(&message),
                (Some(Output::Close), End::Spoke(client)) => client.close(),
                (None, End::Spoke(_)) => return None,
                (Some(Output::Send(message)), End::Centre { hub, .. }) => {
                    hub.on_own_message(now, message);
                }
                (Some(Output::Close), End::Centre { hub, .. }) => hub.on_own_close(now),
                (None, End::Centre { hub, probe }) => {
                    if let Some(effect) = hub.poll_effect(now) {
                        return Some(effect);
                    }
                    let Some(message) = hub.poll_own_message() else {
                        if hub.has_begun() {
                            probe.client.close();
                        }
                        return probe.client.poll_effect();
                    };
                    self.settled.note(&message);
                    self.follower.on_news(now, News::Message(message));
                }
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let of_end = match &self.end {
            End::Centre { hub, probe } => [hub.poll_timeout(), probe.client.poll_timeout()],
            End::Spoke(client) => [client.poll_timeout(), None],
        };
        of_end.into_iter().chain([self.follower.poll_timeout()]).flatten().min()
    }

    /// Asks for the stacks of the whole job, which come as a `Task`.
    pub fn request_stacks(&mut self) {
        self.follower.request_stacks();
    }

    /// Where this node's own ranks stand.
    pub fn note_stacks(&mut self, stacks: StackGroups) {
        self.follower.note_stacks(stacks);
    }

    /// Node 0 stays until the others have heard how the job ended.
    pub fn may_exit(&self, now: Instant) -> bool {
        match &self.end {
            End::Centre { hub, .. } => hub.may_exit(now),
            End::Spoke(_) => true,
        }
    }

    pub fn index(&self) -> Option<usize> {
        self.follower.node.index
    }

    pub fn placement(&self) -> Option<Placement> {
        self.settled.placement
    }

    /// `None` until all nodes have been compared.
    pub fn differences(&self) -> Option<&[Difference]> {
        self.settled.differences.as_deref()
    }

    /// The nodes that this one has a connection to.
    pub fn neighbours(&self) -> Vec<(Connection, Node)> {
        match &self.end {
            End::Centre { hub, .. } => hub.members(),
            End::Spoke(_) => vec![(OWN, Node { index: Some(0), ..Node::default() })],
        }
    }

    pub fn roster(&self, now: Instant) -> Option<Roster> {
        match &self.end {
            End::Centre { hub, .. } => Some(hub.roster(now)),
            End::Spoke(_) => self.follower.roster(now),
        }
    }

    /// Whom this node waits for, in words.
    pub fn awaited(&self) -> Option<String> {
        self.follower.awaited()
    }

    pub fn is_connected(&self) -> bool {
        self.follower.is_connected()
    }

    /// Whether node 0 can't be reached, and no restart is left with which a new one could join.
    pub fn is_cut_off(&self) -> bool {
        self.follower.is_cut_off()
    }
}
