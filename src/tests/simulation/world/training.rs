//! The training itself. Its ranks make each step together, so one that is missing stalls all.

use std::time::Duration;

use super::{Action, World};
use crate::base::node::NodeRole;
use crate::base::signal::Signal;
use crate::tests::simulation::adapter::Input;
use crate::tests::simulation::history::{
    Attempt, AttemptId, Fact, Fault, FaultKind, Launch, LaunchId, Worker,
};
use crate::tests::simulation::kernel::{End, Kernel, News, Owner, Process, Why};
use crate::tests::simulation::scenario::{OnStop, STEP_TIME, Time, USR1, seconds};

/// After this long the framework gives up on a collective, and aborts its rank.
const FRAMEWORK_TIMEOUT: Duration = seconds(300);

/// What the world needs to know of an attempt, and the referee doesn't.
#[derive(Debug, Default)]
pub struct Training {
    pub quiet_until: Time,
    pub working_until: Time,
    /// A rank has closed its connections.
    has_lost_peer: bool,
}

impl World {
    /// The attempt that this launch last took part in.
    pub(super) fn current_attempt(&self, launch: LaunchId) -> Option<AttemptId> {
        self.running.get(&launch)?.attempt
    }

    pub(super) fn is_training_on(&self, launch: LaunchId) -> bool {
        let Some(id) = self.current_attempt(launch) else { return false };
        self.history.attempts[id].workers_on(launch).any(|worker| worker.left.is_none())
    }

    fn worker_mut(&mut self, launch: LaunchId, owner: Owner) -> Option<&mut Worker> {
        let Owner::Worker { attempt: number, place } = owner else { return None };
        let id = self.current_attempt(launch)?;
        let attempt = &mut self.history.attempts[id];
        if attempt.number != number {
            return None;
        }
        attempt.workers.iter_mut().find(|it| it.launch == launch && it.place == place)
    }

    pub(super) fn note_fact(&mut self, launch: LaunchId, fact: &Fact) {
        let now = self.now;
        match *fact {
            Fact::GotRank(index) => self.history.launches[launch].index = Some(index),
            Fact::Spawned { attempt, place, has_started } => {
                self.note_spawn(launch, attempt, place, has_started);
            }
            Fact::DeclaredHang { .. } => self.note_fault(launch, FaultKind::Hang),
            Fact::Signalled(signalled) => {
                let is_harmless = [USR1, Signal::TSTP, Signal::CONT].contains(&signalled.signal);
                let is_stray = [Signal::HUP, Signal::QUIT].contains(&signalled.signal)
                    && !self.history.launches.iter().any(Launch::has_person);
                if !is_harmless
                    && !is_stray
                    && let Some(worker) = self.worker_mut(launch, signalled.owner)
                {
                    worker.told.get_or_insert(now);
                }
            }
            _ => {}
        }
    }

    fn note_spawn(&mut self, launch: LaunchId, number: u32, place: usize, has_started: bool) {
        if place == 0 {
            self.join_attempt(launch, number);
        }
        let id = self.current_attempt(launch).unwrap();
        if !has_started {
            self.note_fault(launch, FaultKind::NoStart);
            return self.stall(id);
        }
        let rank = self.running[&launch].trainit.rank_of(place);
        let role = self.history.launches[launch].role;
        let program = self.scenario.script(number).program(role, rank.unwrap_or(0));
        let main = program.unwrap().main();
        self.history.attempts[id].workers.push(Worker {
            launch,
            place,
            rank,
            started: self.now,
            told: None,
            began_to_save: None,
            shows_life: main.prints || main.has_heartbeat,
            has_heartbeat: main.has_heartbeat,
            frozen: None,
            left: None,
            end: None,
        });
        if self.history.attempts[id].stalled.is_some() {
            self.spread_stall(id, launch);
        }
    }

    fn join_attempt(&mut self, launch: LaunchId, number: u32) {
        let hub = self.running[&launch].hub;
        let attempts = &mut self.history.attempts;
        let known = attempts.iter().position(|it| it.hub == hub && it.number == number);
        let id = known.unwrap_or(attempts.len());
        if known.is_none() {
            attempts.push(Attempt { id, hub, number, started: self.now, ..Attempt::default() });
            self.trainings.push(Training::default());
            self.plan(STEP_TIME, Action::Step(id));
            if self.scenario.script(number).hangs_after == Some(0) {
                self.stall(id);
            }
        }
        self.history.attempts[id].members.push(launch);
        self.running.get_mut(&launch).unwrap().attempt = Some(id);
    }

    pub(super) fn note_news(&mut self, launch: LaunchId, news: News) {
        let now = self.now;
        match news {
            News::BeganToSave(owner) => {
                if let Some(worker) = self.worker_mut(launch, owner) {
                    worker.began_to_save.get_or_insert(now);
                }
            }
            News::Left(owner, end) => {
                let Some(worker) = self.worker_mut(launch, owner) else { return };
                worker.left = Some(end);
                let place = worker.place;
                self.record(launch, Fact::Left(owner, end));
                let trainit = &mut self.running.get_mut(&launch).unwrap().trainit;
                trainit.last_words.insert(place, end.why);
                trainit.sensors.saver.take_if(|saver| *saver == place);
                self.note_own_failure(launch, place, end);
                if !end.is_success() {
                    self.lose_rank(launch, true);
                }
            }
            News::LeaderEnded(owner, end) => {
                self.record(launch, Fact::Ended(owner, end));
                if let Some(worker) = self.worker_mut(launch, owner) {
                    worker.end = Some(end);
                    let place = worker.place;
                    self.note_own_failure(launch, place, end);
                }
            }
        }
    }

    fn note_own_failure(&mut self, launch: LaunchId, place: usize, end: End) {
        let status = end.exit.status();
        if matches!(end.why, Why::Itself | Why::GivenUp) && status != 0 {
            self.note_fault(launch, FaultKind::Failure { place, status });
        }
    }

    pub(super) fn note_fault(&mut self, launch: LaunchId, kind: FaultKind) {
        let Some(id) = self.current_attempt(launch) else { return };
        let faults = &mut self.history.attempts[id].faults;
        if !faults.iter().any(|fault| fault.launch == launch && fault.kind == kind) {
            faults.push(Fault { time: self.now, launch, kind });
        }
    }

    /// The launch is about to go, and its processes with it.
    pub(super) fn lose_workers_of(&mut self, launch: LaunchId, closes_sockets: bool) {
        let Some(id) = self.current_attempt(launch) else { return };
        if self.history.attempts[id].workers_on(launch).any(|worker| worker.left.is_none()) {
            self.lose_rank(launch, closes_sockets);
        }
    }

    fn lose_rank(&mut self, launch: LaunchId, closes_sockets: bool) {
        let Some(id) = self.current_attempt(launch) else { return };
        if self.history.launches[launch].role == NodeRole::Evaluator {
            return;
        }
        if closes_sockets && !self.trainings[id].has_lost_peer {
            self.trainings[id].has_lost_peer = true;
            self.spread_stall_to_all(id);
        }
        self.stall(id);
    }

    fn stall(&mut self, id: AttemptId) {
        if self.history.attempts[id].stalled.is_none() {
            self.history.attempts[id].stalled = Some(self.now);
            self.plan(FRAMEWORK_TIMEOUT, Action::FrameworkTimeout(id));
            self.spread_stall_to_all(id);
        }
    }

    fn spread_stall_to_all(&mut self, id: AttemptId) {
        for launch in self.history.attempts[id].members.clone() {
            self.spread_stall(id, launch);
        }
    }

    fn spread_stall(&mut self, id: AttemptId, launch: LaunchId) {
        let now = self.now;
        let number = self.history.attempts[id].number;
        let has_lost_peer = self.trainings[id].has_lost_peer;
        self.keep_waiting(id, launch, Time::MAX);
        if let Some(kernel) = self.training_kernel(launch) {
            kernel.stall(now, number);
            if has_lost_peer {
                kernel.lose_peer(now, number);
            }
            self.set_alarm(launch);
        }
    }

    /// An evaluator takes no part in the steps.
    fn training_kernel(&mut self, launch: LaunchId) -> Option<&mut Kernel> {
        if self.history.launches[launch].role == NodeRole::Evaluator {
            return None;
        }
        Some(&mut self.running.get_mut(&launch)?.trainit.kernel)
    }

    pub(super) fn postpone(
        &mut self,
        launch: LaunchId,
        by: Duration,
        is_held_up: fn(&End) -> bool,
    ) {
        let Some(id) = self.current_attempt(launch) else { return };
        let number = self.history.attempts[id].number;
        for member in self.history.attempts[id].members.clone() {
            if let Some(kernel) = self.training_kernel(member) {
                kernel.postpone(number, by, is_held_up);
            }
        }
    }

    pub(super) fn freeze(&mut self, launch: LaunchId) {
        let now = self.now;
        let Some(id) = self.current_attempt(launch) else { return };
        let number = self.history.attempts[id].number;
        if self.history.launches[launch].role != NodeRole::Trainer {
            return;
        }
        let Some(kernel) = self.training_kernel(launch) else { return };
        let can_freeze =
            |it: &&Process| it.is_training_in(number) && it.program.on_stop != OnStop::IsStuck;
        let first = kernel.alive().find(can_freeze).map(|process| (process.pid, process.owner));
        if let Some((pid, owner)) = first {
            kernel.deliver(now, pid, Signal::STOP);
            self.worker_mut(launch, owner).unwrap().frozen = Some(now);
            self.stall(id);
            self.follow_up(launch);
        }
    }

    pub(super) fn step(&mut self, id: AttemptId) {
        let now = self.now;
        let attempt = &self.history.attempts[id];
        let script = self.scenario.script(attempt.number);
        let hangs_after = script.hangs_after;
        let is_stalled = attempt.stalled.is_some();
        let is_warning = is_stalled && script.warns_while_stalled && attempt.steps > 0;
        let is_over = self.history.members(attempt).all(|launch| {
            launch.gone.is_some() || attempt.workers_on(launch.id).all(|it| it.left.is_some())
        });
        let is_whole = attempt.members.len() >= self.scenario.trainers + self.scenario.servers;
        let may_be_joined = self.running.keys().any(|launch| !attempt.members.contains(launch));
        if is_over && (is_whole || !may_be_joined) || is_stalled && !is_warning {
            return;
        }
        let is_paused = self.history.members(attempt).any(|launch| launch.is_paused_at(now));
        self.plan(STEP_TIME, Action::Step(id));
        let is_at_work = !is_stalled && now < self.trainings[id].working_until;
        if is_at_work && self.scenario.options.learns_limit {
            self.history.attempts[id].signs_of_life.push(now);
        }
        if is_paused || !is_whole || now < self.trainings[id].quiet_until {
            return;
        }
        let has_shown_life = self.show_life(id, is_warning);
        if is_warning {
            self.history.attempts[id].has_warned |= has_shown_life;
            return;
        }
        if has_shown_life {
            self.history.attempts[id].signs_of_life.push(now);
        }
        self.history.attempts[id].steps += 1;
        if hangs_after == Some(self.history.attempts[id].steps) {
            self.stall(id);
        }
    }

    /// Returns whether any rank printed, or touched its heartbeat file.
    fn show_life(&mut self, id: AttemptId, only_prints: bool) -> bool {
        let number = self.history.attempts[id].number;
        let mut has_shown_life = false;
        for launch in self.history.attempts[id].members.clone() {
            let Some(running) = self.running.get_mut(&launch) else { continue };
            let trainit = &mut running.trainit;
            if !only_prints && trainit.kernel.alive().any(|it| it.is_training_in(number)) {
                trainit.sensors.steps += 1;
                has_shown_life |= self.scenario.is_observed;
            }
            let mut printers = Vec::new();
            for process in trainit.kernel.alive().filter(|it| it.is_training_in(number)) {
                let Owner::Worker { place, .. } = process.owner else { continue };
                if process.program.prints {
                    printers.push(place);
                }
                if process.program.has_heartbeat && !only_prints {
                    trainit.sensors.touched.push(place);
                    has_shown_life = true;
                }
            }
            for place in printers {
                has_shown_life = true;
                self.wake(launch, Input::Output(place));
            }
        }
        has_shown_life
    }

    pub(super) fn time_out(&mut self, id: AttemptId) {
        let now = self.now;
        let attempt = &self.history.attempts[id];
        let number = attempt.number;
        let waiting = attempt.workers.iter().filter(|it| it.told.is_none() && it.left.is_none());
        let waiting: Vec<_> = waiting.map(|worker| (worker.launch, worker.place)).collect();
        for (launch, place) in waiting {
            if let Some(kernel) = self.training_kernel(launch) {
                let owner = Owner::Worker { attempt: number, place };
                kernel.give_up_on(now, |process| process.owner == owner);
                self.follow_up(launch);
            }
        }
    }
}
