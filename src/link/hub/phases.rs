//! The job's phases, each with what only it has.

use std::time::{Duration, Instant};

use crate::supervisor::verdict::Notice;
use crate::training::saves::TornRuling;

#[derive(Debug)]
pub enum Phase {
    Gathering { not_before: Instant },
    Running(Running),
    Stopping(Stopping),
    Over(Over),
}

#[derive(Debug)]
pub struct Running {
    pub since: Instant,
    pub ruling: TornRuling,
    pub next_check: Instant,
    /// The job seems to hang. It does if that still holds once all nodes have answered this ping.
    pub confirming_ping: Option<u64>,
    /// A stop of trainit's own, which waits for the saves under way.
    pub held_stop: Option<HeldStop>,
    pub warned_link_down: bool,
}

#[derive(Debug)]
pub struct HeldStop {
    pub notice: Notice,
    pub until: Instant,
}

#[derive(Debug)]
pub struct Stopping {
    /// The first thing that happened. Only a lost peer gives way to what explains it.
    pub notice: Notice,
    /// What the nodes are told, which a later request to stop may sharpen.
    pub order: Notice,
    pub ran_for: Duration,
    /// A node has already been waited for, so no restart can follow.
    pub is_node_gone: bool,
}

#[derive(Debug)]
pub struct Over {
    /// When node 0 stops waiting for the others to hear of the end. `None` once it has.
    pub until: Option<Instant>,
    /// Whether it waits for nodes that aren't connected, too.
    pub awaits_latecomers: bool,
}

impl Phase {
    pub fn is_confirming_hang(&self) -> bool {
        matches!(self, Self::Running(running) if running.confirming_ping.is_some())
    }
}

impl Running {
    pub fn new(now: Instant, ruling: TornRuling) -> Self {
        Self {
            since: now,
            ruling,
            next_check: now,
            confirming_ping: None,
            held_stop: None,
            warned_link_down: false,
        }
    }
}

impl Stopping {
    pub fn new(notice: Notice, ran_for: Duration) -> Self {
        Self { order: notice.clone(), notice, ran_for, is_node_gone: false }
    }
}
