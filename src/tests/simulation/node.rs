//! The simulation's driver: one start of trainit, with a kernel of its own.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::kernel::{Kernel, Origin};
use super::referee::Referee;
use super::scenario::{Program, Scenario, seconds};
use crate::base::error::Error;
use crate::base::signal::Signal;
use crate::link::messages::Shape;
use crate::link::{self, Config, Link, Part};
use crate::process_tree::table::ProcessSnapshot;
use crate::supervisor::{Effect, Event, Outcome, Recipient, Supervisor, Surroundings, WorkerSpec};
use crate::training::evidence::{Evidence, WorkerOutput};

pub const JOIN_TIMEOUT: Duration = seconds(120);

pub struct Node {
    pub index: usize,
    scenario: Rc<Scenario>,
    pub supervisor: Supervisor,
    pub link: Option<Link>,
    pub kernel: Kernel,
    pub referee: Referee,
    pub log: Vec<String>,
    /// The attempts that it has started since this was last emptied.
    pub starts: Vec<u32>,
}

impl Node {
    /// `serial` differs between any two.
    pub fn new(now: Instant, scenario: &Rc<Scenario>, index: usize, serial: usize) -> Self {
        let node = crate::base::node::Node {
            index: Some(index),
            host: format!("host-{serial}"),
            ..Default::default()
        };
        let (mut kernel, epoch) = (Kernel::default(), (now, Duration::ZERO));
        let daemon = scenario
            .has_daemon
            .then(|| kernel.spawn(now, &Program::default(), Origin::Daemon, None));
        let surroundings = Surroundings {
            is_pid_1: scenario.is_pid_1,
            node: node.clone(),
            daemons: daemon.map(|pid| ((pid, 0), pid)).into_iter().collect(),
            epoch,
        };
        let spec = |place| {
            let rank = index * scenario.workers_per_node + place;
            WorkerSpec { name: format!("rank {rank}"), rank: Some(rank), is_helper: false }
        };
        let specs = (0..scenario.workers_per_node).map(spec).collect();
        let mut seed = [0; 32];
        seed[..size_of::<usize>()].copy_from_slice(&serial.to_le_bytes());
        let config = Config {
            job: "job".to_owned(),
            key: Default::default(),
            seed,
            node,
            shape: Shape {
                trainers: scenario.nodes,
                workers: Some(scenario.workers_per_node),
                ..Shape::default()
            },
            hosts: Rc::default(),
            address: "hub".to_owned(),
            join_timeout: JOIN_TIMEOUT,
            recovery: scenario.policy.recovery.clone(),
            epoch,
        };
        let part =
            if index == 0 { Part::Hub { max_strangers: scenario.nodes + 8 } } else { Part::Member };
        Self {
            index,
            supervisor: Supervisor::new(now, scenario.policy.clone(), surroundings, specs),
            link: scenario.policy.recovery.is_linked.then(|| Link::new(now, config, part)),
            kernel,
            referee: Referee::new(scenario),
            scenario: Rc::clone(scenario),
            log: Vec::new(),
            starts: Vec::new(),
        }
    }

    pub fn tell(&mut self, now: Instant, event: Event) {
        self.handle(now, event);
        while let Some(effect) = self.supervisor.poll_effect() {
            self.referee.check_effect(now, &effect, &self.kernel);
            if let Some(answer) = self.carry_out(now, effect) {
                self.handle(now, answer);
            }
        }
    }

    fn handle(&mut self, now: Instant, event: Event) {
        self.referee.note_event(&event, self.supervisor.is_done());
        self.supervisor.handle(now, event);
    }

    fn carry_out(&mut self, now: Instant, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Spawn { worker, attempt, .. } => {
                self.starts.extend((worker == 0).then_some(attempt));
                let rank = self.supervisor.rank_of(worker)?;
                let program = self.scenario.program(attempt, rank);
                let pid = program
                    .map(|it| self.kernel.spawn(now, it, Origin::Worker { attempt, rank }, None));
                return Some(Event::Spawned(pid.ok_or(Error::new("cannot fork", "free memory"))));
            }
            Effect::SpawnHook(_) => {
                let pid = self.kernel.spawn(now, &self.scenario.hook, Origin::Hook, None);
                return Some(Event::HookSpawned(Ok(pid)));
            }
            Effect::Signal(recipient, signal) => self.send(now, recipient, signal),
            Effect::Abort(pid) => {
                self.send(now, Recipient::Process(pid), Signal::ABRT);
                self.send(now, Recipient::Process(pid), Signal::CONT);
            }
            Effect::ReadProcesses(scope) => {
                return Some(Event::Processes(
                    ProcessSnapshot::Table(Rc::new(self.kernel.table(now))),
                    scope,
                ));
            }
            Effect::ReadHeartbeats => return Some(Event::Heartbeats(Vec::new())),
            Effect::TriggerRecorder => {
                return Some(Event::RecorderTriggered(self.scenario.seed % 5 == 1));
            }
            Effect::Collect { .. } => return Some(Event::Collected(self.evidence())),
            Effect::Flush => return Some(Event::Flushed),
            Effect::Log(_, line) => self.log.push(line),
            _ => {}
        }
        None
    }

    fn send(&mut self, now: Instant, recipient: Recipient, signal: Signal) {
        for pid in self.kernel.recipients(recipient) {
            self.kernel.processes.get_mut(&pid).unwrap().received.push((signal, now));
            self.kernel.deliver(now, pid, signal);
        }
    }

    fn evidence(&self) -> Evidence {
        let attempt = self.supervisor.attempt_number();
        let remains = |rank| {
            let is_victim = self.kernel.victims.contains(&Origin::Worker { attempt, rank });
            let stderr = if is_victim { "Connection reset by peer" } else { "" }.to_owned();
            WorkerOutput { stderr, ..WorkerOutput::default() }
        };
        let ranks = self.supervisor.workers().filter_map(|worker| worker.rank);
        Evidence { workers: ranks.map(remains).collect(), ..Evidence::default() }
    }

    pub fn reap(&mut self, now: Instant) {
        while let Some(event) = self.kernel.wait() {
            self.tell(now, event);
        }
        self.tell(now, Event::Reaped { has_children: !self.kernel.processes.is_empty() });
    }

    pub fn on_timeout(&mut self, now: Instant) {
        if let Some(link) =
            self.link.as_mut().filter(|link| link.poll_timeout().is_some_and(|time| time <= now))
        {
            link.handle(now, link::Event::Timeout);
        }
        if self.supervisor.poll_timeout().is_some_and(|time| time <= now) {
            self.tell(now, Event::Timeout);
        }
    }

    /// Lets the link and the supervisor answer each other. Returns what is for the network.
    pub fn settle(&mut self, now: Instant) -> Vec<link::Effect> {
        let mut outgoing = Vec::new();
        while let Some(link) = &mut self.link {
            let effect = link.poll_effect(now).or_else(|| {
                link.observe(now, &self.supervisor);
                link.poll_effect(now)
            });
            match effect {
                Some(link::Effect::Order(order)) => self.tell(now, Event::Order(order)),
                Some(link::Effect::Log(_, line)) => self.log.push(line),
                Some(effect) => outgoing.push(effect),
                None => break,
            }
        }
        outgoing
    }

    pub fn deadline(&self) -> Option<Instant> {
        let of_link = self.link.as_ref().and_then(Link::poll_timeout);
        [of_link, self.supervisor.poll_timeout(), self.kernel.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Once trainit would exit.
    pub fn outcome(&self, now: Instant) -> Option<Outcome> {
        let is_done =
            self.supervisor.is_done() && self.link.as_ref().is_none_or(|link| link.may_exit(now));
        is_done.then(|| self.supervisor.outcome())
    }

    /// The attempts whose processes are alive here.
    pub fn live_attempts(&self) -> impl Iterator<Item = u32> {
        self.kernel.alive().filter_map(|(_, process)| match process.origin {
            Origin::Worker { attempt, .. } => Some(attempt),
            _ => None,
        })
    }
}
