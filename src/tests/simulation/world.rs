//! Playing a scenario: the clock, the platform, and what must hold between the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::kernel::{Origin, Process};
use super::network::{Delivery, Network, Packet, Traffic};
use super::node::Node;
use super::scenario::{Incident, OnStop, Program, Scenario, ms, seconds};
use crate::base::signal::Signal;
use crate::link;
use crate::process_tree::table::State;
use crate::supervisor::{Event, Outcome};

/// Nothing in a scenario takes this long, so a job that still runs will never end.
const HORIZON: Duration = seconds(4 * 3600);
/// After that the platform ends what ignores its signal.
const PLATFORM_GRACE: Duration = seconds(60);
/// After that a rank gives up on one that has died, as under NCCL.
const WATCHDOG: Duration = seconds(600);
const STEPS_PER_NODE: usize = 200_000;

#[derive(Debug)]
enum Step {
    /// For the node of this index.
    Incident(usize, Incident),
    /// These four are for the start of trainit with this serial.
    Wake(usize),
    Reap(usize),
    Print(usize),
    EndOfGrace(usize),
    Deliver(Delivery),
    Watchdog(u32),
}

/// How one start of trainit ended.
#[derive(Debug)]
pub struct Exit {
    pub index: usize,
    pub outcome: Outcome,
    pub after: Duration,
    pub log: Vec<String>,
}

#[derive(Debug, Default)]
pub struct History {
    pub exits: Vec<Exit>,
    /// When each attempt's last node started it.
    pub starts: BTreeMap<u32, Duration>,
    /// For each hang, how long before it a line was last printed or an attempt started.
    pub silences: Vec<Duration>,
    pub needed_watchdog: bool,
    pub traffic: Traffic,
}

pub struct World {
    scenario: Rc<Scenario>,
    random: fastrand::Rng,
    began: Instant,
    now: Instant,
    agenda: BTreeMap<(Instant, u64), Step>,
    steps: u64,
    /// By serial, each with the time of its next `Wake`.
    nodes: BTreeMap<usize, (Node, Option<Instant>)>,
    /// The serial of what runs as each node.
    seats: BTreeMap<usize, usize>,
    boots: usize,
    replacements: BTreeMap<usize, Duration>,
    network: Network,
    /// The running attempt, and the nodes that have started it.
    attempt: (u32, BTreeSet<usize>),
    is_broken: bool,
    last_progress: Instant,
    history: History,
}

pub fn play(scenario: &Scenario) -> History {
    let now = Instant::now();
    let mut world = World {
        scenario: Rc::new(scenario.clone()),
        random: fastrand::Rng::with_seed(scenario.seed),
        began: now,
        now,
        agenda: BTreeMap::new(),
        steps: 0,
        nodes: BTreeMap::new(),
        seats: BTreeMap::new(),
        boots: 0,
        replacements: BTreeMap::new(),
        network: Network::new(scenario.seed, scenario.latency),
        attempt: (u32::MAX, BTreeSet::new()),
        is_broken: false,
        last_progress: now,
        history: History::default(),
    };
    for index in 0..scenario.nodes {
        if !scenario.incidents.iter().any(|(_, node, it)| (*node, *it) == (index, Incident::Boot)) {
            world.plan(Duration::ZERO, Step::Incident(index, Incident::Boot));
        }
    }
    for (after, index, incident) in &scenario.incidents {
        world.plan(*after, Step::Incident(*index, *incident));
    }
    while let Some(((time, _), step)) = world.agenda.pop_first() {
        world.now = world.now.max(time);
        let is_endless =
            time - now > HORIZON || world.steps as usize > STEPS_PER_NODE * scenario.nodes;
        assert!(!is_endless || world.nodes.is_empty(), "the job never ends");
        world.take(step);
    }
    assert!(world.nodes.is_empty(), "the job never ends: nothing more will happen");
    History { traffic: world.network.traffic, ..world.history }
}

impl World {
    fn plan(&mut self, after: Duration, step: Step) {
        self.steps += 1;
        self.agenda.insert((self.now + after, self.steps), step);
    }

    fn take(&mut self, step: Step) {
        let now = self.now;
        match step {
            Step::Incident(index, Incident::Boot) => self.boot(index),
            Step::Incident(index, incident) => {
                if let Some(serial) = self.seats.get(&index) {
                    self.befall(*serial, incident);
                }
            }
            Step::Wake(serial) => {
                if self
                    .nodes
                    .get_mut(&serial)
                    .and_then(|(_, wake)| wake.take_if(|it| *it <= now))
                    .is_some()
                {
                    self.on_node(serial, |node| node.on_timeout(now));
                }
            }
            Step::Reap(serial) => self.on_node(serial, |node| node.reap(now)),
            Step::Print(serial) => self.print(serial),
            Step::Deliver(delivery) if self.network.arrives(&delivery) => {
                let (serial, connection) = delivery.to;
                let event = match &delivery.packet {
                    Packet::Accepted => link::Event::Accepted(connection),
                    Packet::Bytes(bytes) => link::Event::Received(connection, bytes),
                    Packet::Closed => link::Event::Closed(connection, "closed".to_owned()),
                };
                self.on_node(serial, |node| node.link.as_mut().unwrap().handle(now, event));
            }
            Step::EndOfGrace(serial) if self.nodes.contains_key(&serial) => {
                let is_left = |process: &Process| {
                    matches!(process.program.on_stop, OnStop::Ignores | OnStop::IsStuck)
                        || process.state == State::Suspended
                };
                self.on_node(serial, |node| _ = node.kernel.end_workers(now, is_left));
                self.plan(PLATFORM_GRACE, Step::EndOfGrace(serial));
            }
            Step::Deliver(_) | Step::EndOfGrace(_) => {}
            Step::Watchdog(broken) => {
                let is_left = |it: &Process| matches!(it.origin, Origin::Worker { attempt, .. } if attempt == broken);
                self.history.needed_watchdog |= self.end_workers(is_left);
            }
        }
    }

    fn boot(&mut self, index: usize) {
        self.boots += 1;
        let serial = self.boots;
        self.nodes.insert(serial, (Node::new(self.now, &self.scenario, index, serial), None));
        self.seats.insert(index, serial);
        self.on_node(serial, |_| {});
        if self.scenario.policy.recovery.hang_timeout.is_some() {
            self.plan(seconds(1), Step::Print(serial));
        }
    }

    fn befall(&mut self, serial: usize, incident: Incident) {
        let (now, index) = (self.now, self.nodes[&serial].0.index);
        let first_worker = |node: &Node| {
            let mut workers =
                node.kernel.alive().filter(|(_, it)| matches!(it.origin, Origin::Worker { .. }));
            workers.next().map(|(pid, process)| (pid, process.origin))
        };
        match incident {
            Incident::Signal(signal) => {
                if signal == Signal::TERM {
                    self.plan(PLATFORM_GRACE, Step::EndOfGrace(serial));
                }
                self.on_node(serial, |node| {
                    node.tell(now, Event::Signal { signal, is_from_terminal: false })
                });
            }
            Incident::Preempt(replaced_after) => {
                self.replacements.insert(index, replaced_after);
                self.befall(serial, Incident::Signal(Signal::TERM));
            }
            Incident::Freeze => {
                if let Some((pid, _)) = first_worker(&self.nodes[&serial].0) {
                    self.is_broken = true;
                    self.on_node(serial, |node| node.kernel.deliver(now, pid, Signal::STOP));
                }
            }
            Incident::Fork(lifetime) => self.on_node(serial, |node| {
                if let Some((_, origin)) = first_worker(node) {
                    node.kernel.spawn(
                        now,
                        &Program::that(OnStop::IsStuck).exiting(lifetime, 0),
                        origin,
                        None,
                    );
                }
            }),
            Incident::Kill { closes_sockets, replaced_after } => {
                self.replacements.extend(replaced_after.map(|after| (index, after)));
                if self.remove(serial, closes_sockets).live_attempts().next().is_some() {
                    self.lose_rank(self.attempt.0);
                }
            }
            Incident::Partition(time) => _ = self.network.cut_until.insert(serial, now + time),
            Incident::ResetConnections => self.network.reset(now, serial),
            Incident::Boot => unreachable!("it needs no running node"),
        }
        self.post();
    }

    fn print(&mut self, serial: usize) {
        let (now, Some((node, _))) = (self.now, self.nodes.get(&serial)) else { return };
        let talkers = node.kernel.alive().filter(|(_, it)| it.is_talking(now) && !self.is_broken);
        let places: Vec<_> = talkers
            .filter_map(|(_, process)| match process.origin {
                Origin::Worker { rank, .. } => Some(rank % self.scenario.workers_per_node),
                _ => None,
            })
            .collect();
        for place in places {
            self.last_progress = now;
            self.on_node(serial, |node| node.tell(now, Event::Progress(place)));
        }
        self.plan(seconds(1), Step::Print(serial));
    }

    fn end_workers(&mut self, is_meant: impl Fn(&Process) -> bool) -> bool {
        let (now, mut has_ended_one) = (self.now, false);
        for serial in self.nodes.keys().copied().collect::<Vec<_>>() {
            self.on_node(serial, |node| has_ended_one |= node.kernel.end_workers(now, &is_meant));
        }
        has_ended_one
    }

    /// The other ranks stall, and some die of it.
    fn lose_rank(&mut self, attempt: u32) {
        let now = self.now;
        if attempt == self.attempt.0 && !std::mem::replace(&mut self.is_broken, true) {
            for serial in self.nodes.keys().copied().collect::<Vec<_>>() {
                self.on_node(serial, |node| node.kernel.lose_peer(now, attempt));
            }
        }
        self.plan(WATCHDOG, Step::Watchdog(attempt));
    }

    /// Does something to a node, and then all that follows from it at this moment.
    fn on_node(&mut self, serial: usize, action: impl FnOnce(&mut Node)) {
        let (now, Some((node, wake))) = (self.now, self.nodes.get_mut(&serial)) else { return };
        let known_lines = node.log.len();
        action(node);
        for effect in node.settle(now) {
            self.network.carry_out(now, serial, self.seats.get(&0).copied(), effect);
        }
        node.kernel.advance(now);
        if node.log[known_lines..].iter().any(|line| line.starts_with("no progress")) {
            self.history.silences.push(now - self.last_progress);
        }
        let (starts, deaths) =
            (std::mem::take(&mut node.starts), std::mem::take(&mut node.kernel.deaths));
        let (index, has_news, outcome) = (node.index, node.kernel.has_news(), node.outcome(now));
        if let Some(time) = node.deadline().filter(|time| wake.is_none_or(|wake| *time < wake)) {
            *wake = Some(time);
            self.plan(time.saturating_duration_since(now), Step::Wake(serial));
        }
        if has_news {
            let delay = ms(2).mul_f64(self.random.f64());
            self.plan(delay, Step::Reap(serial));
        }
        for attempt in starts {
            self.check_start(serial, index, attempt);
        }
        if let Some(outcome) = outcome {
            let node = self.remove(serial, true);
            node.referee.check_ending(&outcome);
            self.history.exits.push(Exit {
                index,
                outcome,
                after: now - self.began,
                log: node.log,
            });
        }
        self.post();
        for (origin, exit) in deaths {
            if let Origin::Worker { attempt, .. } = origin
                && exit.status() != 0
                && !self.is_broken
            {
                self.lose_rank(attempt);
            }
        }
    }

    fn check_start(&mut self, serial: usize, index: usize, attempt: u32) {
        let (current, nodes) = &mut self.attempt;
        if attempt != *current || !nodes.insert(index) {
            let others = self.nodes.iter().filter(|(other, _)| **other != serial);
            let alive: Vec<_> = others.flat_map(|(_, (node, _))| node.live_attempts()).collect();
            assert!(alive.is_empty(), "attempt {attempt} started beside {alive:?} on other nodes");
            (self.attempt, self.is_broken) = ((attempt, [index].into()), false);
            if !self.scenario.has_sound_network() {
                // With the node that prints out of reach, nobody else may call silence a hang.
                self.plan(WATCHDOG, Step::Watchdog(attempt));
            }
        }
        self.last_progress = self.last_progress.max(self.now);
        self.history.starts.insert(attempt, self.now - self.began);
    }

    fn remove(&mut self, serial: usize, closes_sockets: bool) -> Node {
        let (node, _) = self.nodes.remove(&serial).unwrap();
        self.seats.remove(&node.index);
        self.network.remove(self.now, serial, closes_sockets);
        if let Some(after) = self.replacements.remove(&node.index) {
            self.plan(after, Step::Incident(node.index, Incident::Boot));
        }
        node
    }

    fn post(&mut self) {
        for (time, delivery) in std::mem::take(&mut self.network.outgoing) {
            self.plan(time - self.now, Step::Deliver(delivery));
        }
    }
}
