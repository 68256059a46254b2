//! One launch of trainit: the real supervisor and link, driven as `runtime/driver` drives them.
//!
//! No other part of the simulation knows their events, effects or options.

mod options;
mod wording;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use options::{link_config, policy};
use wording::{ending_of, stderr_of, translate};

use super::history::{Ending, Fact, Launch, Signalled};
use super::kernel::{Change, Kernel, Owner, Why};
use super::network::{Connection, Packet, Request};
use super::scenario::{Kind, Program, Scenario, Time};
use super::sensors::Sensors;
use crate::base::error::Error;
use crate::base::node::{Node, NodeRole};
use crate::base::signal::Signal;
use crate::link::{self, Fault, Link, Part, Task};
use crate::process_tree::table::ProcessSnapshot;
use crate::supervisor::verdict::CauseKind;
use crate::supervisor::{
    Alert, Collection, Complaint, Effect, Event, Order, Outcome, Recipient, Stage, Supervisor,
    Surroundings, TrainingCheck, WorkerSpec,
};
use crate::training::evidence::{Evidence, WorkerOutput};

/// What can wake trainit.
#[derive(Debug)]
pub enum Input {
    Timeout,
    ChildChanged,
    Signal {
        signal: Signal,
        is_from_terminal: bool,
    },
    /// The worker at this place has printed a line.
    Output(usize),
    OutputBlocked(bool),
    Packet(Connection, Packet),
}

pub struct Trainit {
    scenario: Rc<Scenario>,
    /// The moment at which the history began.
    epoch: Instant,
    node: Node,
    /// Under `--assign-ranks` there is none until the link has given this node its rank.
    supervisor: Option<Supervisor>,
    link: Option<Link>,
    /// How it ended, if that was before it had a rank.
    early_ending: Option<Ending>,
    /// What the thread for saves and the observers have answered, which trainit reads later.
    answers: VecDeque<Event>,
    attempt: u32,
    has_declared_hang: bool,
    /// The serials of the processes that have had SIGKILL.
    killed: Vec<u64>,
    pub kernel: Kernel,
    pub sensors: Sensors,
    /// Why each worker's main program left, which shows in its last lines.
    pub last_words: BTreeMap<usize, Why>,
    /// The world takes these two after each input.
    pub facts: Vec<Fact>,
    pub requests: Vec<Request>,
}

impl Trainit {
    pub fn new(scenario: &Rc<Scenario>, launch: &Launch, epoch: Instant) -> Self {
        let host = format!("host-{}", launch.id);
        let node = Node { role: launch.role, index: launch.index, host };
        let mut link = None;
        if scenario.is_linked() {
            let max_unauthenticated = 2 * scenario.machines() + 8;
            let part =
                if launch.machine == 0 { Part::Hub { max_unauthenticated } } else { Part::Member };
            let config = link_config(scenario, launch, node.clone(), epoch);
            link = Some(Link::new(epoch + launch.booted, config, part));
        }
        let mut trainit = Self {
            scenario: Rc::clone(scenario),
            epoch,
            node,
            supervisor: None,
            link,
            early_ending: None,
            answers: VecDeque::new(),
            attempt: 0,
            has_declared_hang: false,
            killed: Vec::new(),
            kernel: Kernel::new(scenario.reuses_pids),
            sensors: Sensors::default(),
            last_words: BTreeMap::new(),
            facts: Vec::new(),
            requests: Vec::new(),
        };
        if launch.index.is_some() {
            trainit.start_supervisor(launch.booted);
        }
        trainit
    }

    fn start_supervisor(&mut self, now: Time) {
        let mut daemons = Vec::new();
        if self.scenario.has_daemon {
            let pid = self.kernel.spawn(now, &Program::of_kind(Kind::Loader), Owner::Daemon, None);
            daemons.push(((pid, self.kernel.get(pid).unwrap().serial), pid));
        }
        let surroundings = Surroundings {
            is_pid_1: self.scenario.is_pid_1,
            node: self.node.clone(),
            daemons,
            own_outputs: Vec::new(),
        };
        let spec = |place| {
            let rank = self.rank_of(place);
            let name = rank.map_or(self.node.to_string(), |rank| format!("rank {rank}"));
            WorkerSpec { name, rank, ..WorkerSpec::default() }
        };
        let specs = (0..self.scenario.workers_of(self.node.role)).map(spec).collect();
        let policy = policy(&self.scenario, self.epoch);
        self.supervisor = Some(Supervisor::new(self.epoch + now, policy, surroundings, specs));
    }

    pub fn rank_of(&self, place: usize) -> Option<usize> {
        if self.node.role != NodeRole::Trainer {
            return None;
        }
        Some(self.node.index? * self.scenario.workers_per_node + place)
    }

    /// Does all that follows from the input at this moment.
    pub fn wake(&mut self, now: Time, input: Input) {
        let instant = self.epoch + now;
        match input {
            Input::Timeout => {
                if let Some(link) = &mut self.link
                    && link.poll_timeout().is_some_and(|time| time <= instant)
                {
                    link.handle(instant, link::Event::Timeout);
                }
                let timeout = self.supervisor.as_ref().and_then(Supervisor::poll_timeout);
                if timeout.is_some_and(|time| time <= instant) {
                    self.tell(now, Event::Timeout);
                }
            }
            Input::ChildChanged => self.reap(now),
            Input::Signal { signal, is_from_terminal } => {
                self.on_signal(now, signal, is_from_terminal);
            }
            Input::Output(place) => self.tell(now, Event::Progress(place)),
            Input::OutputBlocked(is_blocked) => self.tell(now, Event::OutputBlocked(is_blocked)),
            Input::Packet(connection, packet) => {
                let event = match &packet {
                    Packet::Accepted => link::Event::Accepted(connection),
                    Packet::Bytes(bytes) => link::Event::Received(connection, bytes),
                    Packet::Closed => link::Event::Closed(connection, "closed".into()),
                    Packet::Refused => link::Event::Closed(connection, Fault::Refused),
                };
                if let Some(link) = &mut self.link {
                    link.handle(instant, event);
                }
            }
        }
        self.settle(now);
        while let Some(answer) = self.answers.pop_front() {
            if let (Event::Stacks(ranks), Some(link), Some(supervisor)) =
                (&answer, &mut self.link, &self.supervisor)
            {
                link.note_stacks(supervisor.group_stacks(ranks));
            }
            self.tell(now, answer);
            self.settle(now);
        }
    }

    fn on_signal(&mut self, now: Time, signal: Signal, is_from_terminal: bool) {
        if Signal::ENDINGS.contains(&signal) {
            match &self.supervisor {
                None => {
                    self.end_early(&Outcome::stopped_before_start(signal));
                }
                Some(supervisor) if supervisor.is_done() => self.link = None,
                Some(_) => {}
            }
        }
        self.tell(now, Event::Signal { signal, is_from_terminal });
    }

    fn end_early(&mut self, outcome: &Outcome) {
        self.facts.push(Fact::Reported);
        self.early_ending = Some(ending_of(outcome));
    }

    fn reap(&mut self, now: Time) {
        while let Some(change) = self.kernel.wait() {
            let event = match change {
                Change::Exited(pid, exit) => {
                    let place = self.supervisor.as_ref().and_then(|it| it.place_of(pid));
                    let complaint = match place {
                        Some(place) if exit.status() != 0 => {
                            Complaint::of(exit, &self.output_of(place))
                        }
                        _ => Complaint::None,
                    };
                    Event::Exited { pid, exit, had_terminal: false, complaint }
                }
                Change::Suspended(pid, signal) => {
                    Event::Suspended { pid, signal, has_terminal: false }
                }
                Change::Resumed(pid) => Event::Resumed(pid),
            };
            self.tell(now, event);
        }
        self.tell(now, Event::Reaped { has_children: self.kernel.has_children() });
    }

    /// Lets the link and the supervisor answer each other until neither has more to say.
    fn settle(&mut self, now: Time) {
        let instant = self.epoch + now;
        if self.supervisor.is_none()
            && let Some(index) = self.link.as_ref().and_then(Link::index)
        {
            self.node.index = Some(index);
            self.facts.push(Fact::GotRank(index));
            self.start_supervisor(now);
        }
        while let Some(link) = &mut self.link {
            let mut effect = link.poll_effect(instant);
            if let (None, Some(supervisor)) = (&effect, &self.supervisor) {
                link.observe(instant, supervisor);
                effect = link.poll_effect(instant);
            }
            match effect {
                Some(link::Effect::Task(Task::Order(order))) => self.obey(now, order),
                Some(link::Effect::Task(Task::Alert(alert))) => self.on_alert(alert),
                Some(link::Effect::Task(Task::Stacks(_))) => {}
                Some(link::Effect::Log(_, line)) => self.facts.push(Fact::Logged(line)),
                Some(link::Effect::Dial(id)) => self.requests.push(Request::Dial(id)),
                Some(link::Effect::Close(id)) => self.requests.push(Request::Close(id)),
                Some(link::Effect::Send(id, frame)) => {
                    self.requests.push(Request::Send(id, frame.to_vec()));
                }
                None => break,
            }
        }
    }

    fn obey(&mut self, now: Time, order: Order) {
        match (&self.supervisor, order) {
            (None, Order::Verdict(verdict)) => self.end_early(&verdict.into()),
            (_, order) => self.tell(now, Event::Order(order)),
        }
    }

    fn on_alert(&mut self, alert: Alert) {
        match alert {
            Alert::Warning(line) => self.facts.push(Fact::Logged(line)),
            Alert::TakeStacks => self.answers.push_back(Event::Stacks(Vec::new())),
            Alert::Milestone(_) | Alert::ShowStacks(_) => {}
        }
    }

    fn look_for_saves(&mut self, is_close_look: bool) {
        let sample = self.sensors.saves(self.scenario.options.knows_checkpoints);
        self.answers.push_back(Event::Saves { sample, is_close_look });
    }

    fn is_observed(&self) -> bool {
        self.scenario.is_observed && self.node.role == NodeRole::Trainer
    }

    fn check_training(&mut self, now: Time) -> TrainingCheck {
        self.look_for_saves(false);
        let mut check = TrainingCheck {
            heartbeats: std::mem::take(&mut self.sensors.touched),
            memory: Some(self.sensors.memory()),
            ..TrainingCheck::default()
        };
        if self.is_observed() {
            check.ranks = self.sensors.ranks(now, &self.kernel, self.attempt);
        }
        check
    }

    fn tell(&mut self, now: Time, event: Event) {
        self.handle(now, event);
        while let Some(effect) = self.supervisor.as_mut().and_then(Supervisor::poll_effect) {
            if let Some(answer) = self.carry_out(now, effect) {
                self.handle(now, answer);
            }
        }
    }

    fn handle(&mut self, now: Time, event: Event) {
        let Some(supervisor) = &mut self.supervisor else { return };
        supervisor.handle(self.epoch + now, event);
        if !self.has_declared_hang
            && matches!(supervisor.stage(), Stage::Stopping(CauseKind::Hang(_)))
        {
            self.has_declared_hang = true;
            self.facts.push(Fact::DeclaredHang { attempt: self.attempt });
        }
    }

    fn carry_out(&mut self, now: Time, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Spawn { worker, attempt, .. } => return Some(self.spawn(now, attempt, worker)),
            Effect::SpawnHook(_) => {
                self.facts.push(Fact::SpawnedHook);
                let pid = self.kernel.spawn(now, &self.scenario.hook, Owner::Hook, None);
                return Some(Event::HookSpawned(Ok(pid)));
            }
            Effect::Signal(recipient, signal) => self.send(now, recipient, signal),
            Effect::Abort(pid) => {
                self.send(now, Recipient::Process(pid), Signal::ABRT);
                self.send(now, Recipient::Process(pid), Signal::CONT);
            }
            Effect::ReadProcesses(scope) => {
                let table = Rc::new(self.kernel.table(now));
                return Some(Event::Processes(ProcessSnapshot::Table(table), scope));
            }
            Effect::CheckTraining => return Some(Event::Checked(self.check_training(now))),
            Effect::LookForSaves => self.look_for_saves(true),
            Effect::Alert(alert) => self.on_alert(alert),
            Effect::TriggerRecorder => {
                return Some(Event::RecorderTriggered(self.scenario.seed % 5 == 1));
            }
            Effect::Collect { .. } => return Some(self.collect(now)),
            Effect::Restarting(verdict) => self.facts.push(Fact::Restarting(translate(&verdict))),
            Effect::Flush => {
                self.facts.push(Fact::Reported);
                return Some(Event::Flushed);
            }
            Effect::Log(_, line) => self.facts.push(Fact::Logged(line)),
            _ => {}
        }
        None
    }

    fn spawn(&mut self, now: Time, attempt: u32, place: usize) -> Event {
        if place == 0 {
            if self.kernel.alive().any(|process| process.owner != Owner::Daemon) {
                self.facts.push(Fact::Overlapped);
            }
            self.attempt = attempt;
            self.has_declared_hang = false;
            self.sensors.begin_attempt();
            self.last_words.clear();
        }
        let rank = self.rank_of(place).unwrap_or(0);
        let program = self.scenario.script(attempt).program(self.node.role, rank);
        self.facts.push(Fact::Spawned { attempt, place, has_started: program.is_some() });
        let owner = Owner::Worker { attempt, place };
        Event::Spawned(match program {
            Some(program) => Ok(self.kernel.spawn(now, program, owner, None)),
            None => Err(Error::new("cannot fork", "free memory")),
        })
    }

    fn send(&mut self, now: Time, recipient: Recipient, signal: Signal) {
        if let Recipient::Process(pid) | Recipient::WorkerAndGroup(pid) = recipient
            && self.kernel.get(pid).is_none()
        {
            self.facts.push(Fact::SignalledFreePid);
        }
        for pid in self.kernel.recipients(recipient) {
            let process = self.kernel.get(pid).unwrap();
            let kind = process.program.kind;
            let is_awaited_upload = kind == Kind::Upload && process.parent.is_some();
            let is_repeated_kill = signal == Signal::KILL && self.killed.contains(&process.serial);
            if is_repeated_kill {
                continue;
            }
            if signal == Signal::KILL {
                self.killed.push(process.serial);
            }
            self.facts.push(Fact::Signalled(Signalled {
                signal,
                serial: process.serial,
                owner: process.owner,
                kind,
                is_clean_up: is_awaited_upload || self.kernel.is_fed(process),
            }));
            self.kernel.deliver(now, pid, signal);
        }
    }

    fn collect(&mut self, now: Time) -> Event {
        let survivors = self.kernel.alive().filter(|it| self.killed.contains(&it.serial));
        self.facts.extend(survivors.map(|process| Fact::Abandoned(process.serial)));
        let output = |place| self.output_of(place);
        let workers = (0..self.scenario.workers_of(self.node.role)).map(output).collect();
        let evidence = Evidence { workers, ..Evidence::default() };
        let steps = self.sensors.steps;
        let steps = if self.is_observed() && steps > 0 { Some(steps..=steps) } else { None };
        Event::Collected(Collection { evidence, steps, unix_time: now })
    }

    fn output_of(&self, place: usize) -> WorkerOutput {
        WorkerOutput { stderr: stderr_of(self.last_words.get(&place)), ..WorkerOutput::default() }
    }

    /// When trainit asks to be woken.
    pub fn deadline(&self) -> Option<Time> {
        let of_link = self.link.as_ref().and_then(Link::poll_timeout);
        let of_supervisor = self.supervisor.as_ref().and_then(Supervisor::poll_timeout);
        let first = of_link.into_iter().chain(of_supervisor).min()?;
        Some(first - self.epoch)
    }

    /// `None` until trainit would exit.
    pub fn ending(&self, now: Time) -> Option<Ending> {
        let Some(supervisor) = &self.supervisor else { return self.early_ending.clone() };
        let may_exit = |link: &Link| link.may_exit(self.epoch + now);
        if !supervisor.is_done() || !self.link.as_ref().is_none_or(may_exit) {
            return None;
        }
        Some(ending_of(&supervisor.outcome()))
    }
}
