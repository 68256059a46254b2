//! Playing a scenario: the clock, and each launch of trainit on its machine.

mod interludes;
mod platform;
mod training;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use training::Training;

use super::adapter::{Input, Trainit};
use super::history::{AttemptId, Fact, History, LaunchId};
use super::network::{Delivery, Network, Packet};
use super::scenario::{Incident, Scenario, Time, ms, seconds};

/// Nothing in a scenario takes this long, so a job that still runs then will never end.
const HORIZON: Time = seconds(3 * 3600);
/// SIGCHLD takes up to this long.
pub const REAP_DELAY: Duration = ms(2);
/// So many timeouts at one moment are a busy loop.
const SPIN: u32 = 20;

#[derive(Debug)]
enum Action {
    /// It happens to the newest launch on this machine.
    Incident(usize, Incident),
    Boot {
        machine: usize,
        run: u32,
    },
    Wake(LaunchId, Input),
    /// trainit's timeout, or the end of one of its processes, may have come.
    Alarm(LaunchId),
    Deliver(Delivery),
    EndOfGrace(LaunchId),
    Step(AttemptId),
    FrameworkTimeout(AttemptId),
    /// The attempt's last save is due to be whole.
    EndOfSave(AttemptId),
    TimeLimit,
}

/// A launch that has neither exited nor vanished.
struct Running {
    trainit: Trainit,
    alarm: Option<Time>,
    starved_until: Time,
    /// The launch whose bytes it last received.
    hub: LaunchId,
    /// The last attempt that it took part in.
    attempt: Option<AttemptId>,
    /// When it last had a timeout, and how many at that moment.
    timeouts: (Time, u32),
    /// The platform will replace it this long after it has gone.
    replaced_after: Option<Duration>,
}

struct World {
    scenario: Rc<Scenario>,
    random: fastrand::Rng,
    epoch: Instant,
    now: Time,
    /// The second part of the key keeps actions of one moment in order.
    agenda: BTreeMap<(Time, u64), Action>,
    planned: u64,
    running: BTreeMap<LaunchId, Running>,
    /// The newest launch on each machine.
    newest: BTreeMap<usize, LaunchId>,
    /// One for each of the history's attempts.
    trainings: Vec<Training>,
    network: Network,
    history: History,
}

pub fn play(scenario: &Scenario) -> History {
    let mut world = World {
        scenario: Rc::new(scenario.clone()),
        random: fastrand::Rng::with_seed(scenario.seed),
        epoch: Instant::now(),
        now: Time::ZERO,
        agenda: BTreeMap::new(),
        planned: 0,
        running: BTreeMap::new(),
        newest: BTreeMap::new(),
        trainings: Vec::new(),
        network: Network::new(scenario.seed, scenario.latency),
        history: History::default(),
    };
    world.plan_incidents();
    while let Some(((time, _), action)) = world.agenda.pop_first()
        && time < HORIZON
    {
        world.now = time;
        world.take(action);
        for (time, delivery) in std::mem::take(&mut world.network.outgoing) {
            world.plan_at(time, Action::Deliver(delivery));
        }
    }
    History { traffic: world.network.traffic, ..world.history }
}

impl World {
    fn plan(&mut self, after: Duration, action: Action) {
        self.plan_at(self.now + after, action);
    }

    fn plan_at(&mut self, time: Time, action: Action) {
        self.planned += 1;
        self.agenda.insert((time.max(self.now), self.planned), action);
    }

    fn record(&mut self, launch: LaunchId, fact: Fact) {
        self.history.launches[launch].facts.push((self.now, fact));
    }

    fn take(&mut self, action: Action) {
        match action {
            Action::Incident(machine, incident) => self.befall(machine, incident),
            Action::Boot { machine, run } => self.boot(machine, run),
            Action::Wake(launch, input) => self.wake(launch, input),
            Action::Alarm(launch) => self.ring_alarm(launch),
            Action::Deliver(delivery) => self.deliver(delivery),
            Action::EndOfGrace(launch) => self.end_grace(launch),
            Action::Step(attempt) => self.step(attempt),
            Action::FrameworkTimeout(attempt) => self.time_out(attempt),
            Action::EndOfSave(attempt) => self.end_save(attempt),
            Action::TimeLimit => self.reach_time_limit(),
        }
    }

    fn deliver(&mut self, delivery: Delivery) {
        let Some(running) = self.running.get_mut(&delivery.to) else { return };
        if self.now < running.starved_until {
            let time = running.starved_until;
            return self.plan_at(time, Action::Deliver(delivery));
        }
        if !self.network.arrives(&delivery) {
            return;
        }
        let is_hub = self.history.launches[delivery.to].machine == 0;
        if matches!(delivery.packet, Packet::Bytes(_)) && !is_hub {
            running.hub = delivery.from;
        }
        self.wake(delivery.to, Input::Packet(delivery.connection, delivery.packet));
    }

    fn ring_alarm(&mut self, launch: LaunchId) {
        let now = self.now;
        let Some(running) = self.running.get_mut(&launch) else { return };
        if running.alarm != Some(now) {
            return;
        }
        running.alarm = None;
        if now < running.starved_until {
            return self.follow_up(launch);
        }
        let (last, count) = running.timeouts;
        running.timeouts = (now, if last == now { count + 1 } else { 1 });
        if running.timeouts.1 == SPIN {
            // Time must go on all the same.
            running.starved_until = now + ms(100);
            self.record(launch, Fact::Spun);
            return self.follow_up(launch);
        }
        self.wake(launch, Input::Timeout);
    }

    fn wake(&mut self, launch: LaunchId, input: Input) {
        let Some(running) = self.running.get_mut(&launch) else { return };
        if self.now < running.starved_until {
            let time = running.starved_until;
            return self.plan_at(time, Action::Wake(launch, input));
        }
        if let Input::Signal { signal, is_from_terminal } = input {
            self.note_signal(launch, signal, is_from_terminal);
        }
        self.running.get_mut(&launch).unwrap().trainit.wake(self.now, input);
        self.follow_up(launch);
    }

    /// Records what has happened on a launch's machine, and plans what follows from it.
    fn follow_up(&mut self, launch: LaunchId) {
        let now = self.now;
        let listener = self.newest.get(&0).copied().filter(|id| self.running.contains_key(id));
        let Some(running) = self.running.get_mut(&launch) else { return };
        let trainit = &mut running.trainit;
        for request in trainit.requests.drain(..) {
            self.network.carry_out(now, launch, listener, request);
        }
        trainit.kernel.advance(now);
        let facts = std::mem::take(&mut trainit.facts);
        let news = std::mem::take(&mut trainit.kernel.news);
        if trainit.kernel.has_changes() {
            let delay = REAP_DELAY.mul_f64(self.random.f64());
            self.plan(delay, Action::Wake(launch, Input::ChildChanged));
        }
        for fact in facts {
            self.note_fact(launch, &fact);
            self.record(launch, fact);
        }
        for news in news {
            self.note_news(launch, news);
        }
        let running = &self.running[&launch];
        match running.trainit.ending(now) {
            Some(ending) if now >= running.starved_until => self.exit(launch, ending),
            _ => self.set_alarm(launch),
        }
    }

    fn set_alarm(&mut self, launch: LaunchId) {
        let Some(running) = self.running.get_mut(&launch) else { return };
        let of_trainit = running.trainit.deadline().map(|time| time.max(running.starved_until));
        let first = of_trainit.into_iter().chain(running.trainit.kernel.deadline()).min();
        let Some(time) = first.map(|time| time.max(self.now)) else { return };
        if running.alarm.is_none_or(|alarm| time < alarm) {
            running.alarm = Some(time);
            self.plan_at(time, Action::Alarm(launch));
        }
    }
}
