//! The platform and the people: starting, signalling, cutting off and replacing nodes.

use std::time::Duration;

use super::{Action, Running, World};
use crate::base::node::NodeRole;
use crate::base::signal::Signal;
use crate::process_tree::table::State;
use crate::tests::simulation::adapter::{Input, Trainit};
use crate::tests::simulation::history::{
    Ending, Fact, FaultKind, Launch, LaunchId, Sender, StopRequest,
};
use crate::tests::simulation::kernel::{Owner, Why};
use crate::tests::simulation::scenario::{Incident, Kind, OnStop, Program, Time, seconds};

/// After this long the platform ends what ignores its signal.
const PLATFORM_GRACE: Duration = seconds(60);
/// The longest pause before a node dials again.
const REDIAL_TIME: Duration = seconds(1);
/// A greeting and the states that follow it take so many messages, one after another.
const MESSAGES_TO_REJOIN: u32 = 8;

impl World {
    pub(super) fn plan_incidents(&mut self) {
        let incidents = self.scenario.incidents.clone();
        for machine in 0..self.scenario.machines() {
            if !incidents.iter().any(|(_, late, it)| *late == machine && *it == Incident::Boot) {
                self.plan(Time::ZERO, Action::Boot { machine, run: 0 });
            }
        }
        if let Some(time) = self.scenario.options.time_limit {
            self.plan_at(time, Action::TimeLimit);
        }
        for (time, machine, incident) in incidents {
            self.plan_at(time, Action::Incident(machine, incident));
        }
    }

    pub(super) fn boot(&mut self, machine: usize, run: u32) {
        let id = self.history.launches.len();
        let (role, index) = self.scenario.role_of(machine);
        let knows_rank = machine == 0 || !self.scenario.options.assigns_ranks;
        let index = knows_rank.then_some(index);
        let mut launch =
            Launch { id, machine, run, role, index, booted: self.now, ..Launch::default() };
        if let Some(earlier) = self.newest.insert(machine, id) {
            let earlier = &mut self.history.launches[earlier];
            if earlier.gone.is_none() && earlier.run == run {
                earlier.has_twin = true;
                launch.has_twin = true;
            }
        }
        let running = Running {
            trainit: Trainit::new(&self.scenario, &launch, self.epoch),
            alarm: None,
            starved_until: self.now,
            hub: id,
            attempt: None,
            timeouts: (self.now, 0),
            replaced_after: None,
        };
        self.running.insert(id, running);
        self.history.launches.push(launch);
        self.wake(id, Input::Timeout);
    }

    pub(super) fn befall(&mut self, machine: usize, incident: Incident) {
        match incident {
            Incident::Boot => self.boot(machine, 0),
            Incident::NewJob => self.boot(machine, 1),
            _ => {
                if let Some(&launch) = self.newest.get(&machine)
                    && self.running.contains_key(&launch)
                {
                    self.record(launch, Fact::Befell(incident));
                    self.befall_launch(launch, incident);
                }
            }
        }
    }

    fn befall_launch(&mut self, launch: LaunchId, incident: Incident) {
        let now = self.now;
        let from_platform = |signal| Input::Signal { signal, is_from_terminal: false };
        let running = self.running.get_mut(&launch).unwrap();
        match incident {
            Incident::Signal(signal) => self.wake(launch, from_platform(signal)),
            Incident::Terminal(signal) => {
                self.wake(launch, Input::Signal { signal, is_from_terminal: true });
            }
            Incident::Preempt(replaced_after) => {
                running.replaced_after = Some(replaced_after);
                self.wake(launch, from_platform(Signal::TERM));
            }
            Incident::Kill { closes_sockets, replaced_after } => {
                running.replaced_after = replaced_after;
                self.note_fault(launch, FaultKind::Vanished);
                self.remove(launch, closes_sockets);
            }
            Incident::Partition { lasts, replaced_after } => {
                self.network.cut_off(launch, now + lasts);
                self.note_outage(launch, lasts);
                let Launch { machine, run, .. } = self.history.launches[launch];
                if let Some(after) = replaced_after {
                    self.plan(after, Action::Boot { machine, run });
                }
            }
            Incident::ResetConnections => {
                self.network.reset(now, launch);
                self.note_outage(launch, Duration::ZERO);
            }
            Incident::Starve(lasts) => {
                running.starved_until = running.starved_until.max(now + lasts);
                self.note_outage(launch, lasts);
                self.plan(lasts, Action::Wake(launch, Input::Timeout));
            }
            Incident::Freeze => self.freeze(launch),
            Incident::Fork(lifetime) => {
                let kernel = &mut running.trainit.kernel;
                let owner =
                    kernel.alive().map(|it| it.owner).find(|it| matches!(it, Owner::Worker { .. }));
                if let Some(owner) = owner {
                    let stuck = Program { kind: Kind::Loader, ..Program::that(OnStop::IsStuck) };
                    kernel.spawn_orphan(now, &stuck.exiting(lifetime, 0), owner);
                    self.set_alarm(launch);
                }
            }
            Incident::SlowReader(lasts) => {
                self.pause(launch, lasts, Input::OutputBlocked(true), Input::OutputBlocked(false));
            }
            Incident::Suspend(lasts) => {
                self.pause(launch, lasts, from_platform(Signal::TSTP), from_platform(Signal::CONT));
            }
            Incident::Lull(lasts) => self.lull(launch, lasts),
            Incident::Work(lasts) => self.work(launch, lasts),
            Incident::Save(lasts) => self.save(launch, lasts),
            Incident::Leak => self.leak(launch),
            Incident::Boot | Incident::NewJob => unreachable!("they need no running launch"),
        }
    }

    pub(super) fn reach_time_limit(&mut self) {
        if let Some(&hub) = self.newest.get(&0) {
            self.note_fault(hub, FaultKind::TimeLimit);
        }
    }

    fn note_outage(&mut self, launch: LaunchId, lasts: Duration) {
        let healed = self.now + lasts + REDIAL_TIME + MESSAGES_TO_REJOIN * self.scenario.latency;
        self.history.launches[launch].outages.push(self.now..healed);
    }

    fn pause(&mut self, launch: LaunchId, lasts: Duration, begin: Input, end: Input) {
        let is_training = self.is_training_on(launch);
        let record = &mut self.history.launches[launch];
        let is_paused = record.pauses.iter().any(|pause| self.now <= pause.end);
        // A node whose workers have all finished holds nobody up.
        let has_finished = self.running[&launch].attempt.is_some() && !is_training;
        if is_paused || has_finished || record.role != NodeRole::Trainer || record.index.is_none() {
            return;
        }
        record.pauses.push(self.now..self.now + lasts);
        self.postpone(launch, lasts, |end| end.why == Why::Itself);
        self.wake(launch, begin);
        self.plan(lasts, Action::Wake(launch, end));
    }

    pub(super) fn note_signal(&mut self, launch: LaunchId, signal: Signal, is_from_terminal: bool) {
        let sender = match signal {
            // Where nothing could restart, these two are only passed on, as tini does.
            Signal::QUIT | Signal::HUP if !self.scenario.may_restart() => Sender::Stray,
            _ if is_from_terminal => Sender::Person,
            Signal::TERM | Signal::INT => Sender::Platform,
            Signal::HUP => Sender::Stray,
            _ => return,
        };
        let request = StopRequest { time: self.now, signal, sender };
        self.history.launches[launch].stops.push(request);
        self.note_fault(launch, FaultKind::Stop(request));
        if sender != Sender::Stray {
            self.plan(PLATFORM_GRACE, Action::EndOfGrace(launch));
        }
    }

    pub(super) fn end_grace(&mut self, launch: LaunchId) {
        let Some(running) = self.running.get_mut(&launch) else { return };
        running.trainit.kernel.give_up_on(self.now, |process| {
            matches!(process.program.on_stop, OnStop::Ignores | OnStop::IsStuck)
                || process.state == State::Suspended
        });
        self.plan(PLATFORM_GRACE, Action::EndOfGrace(launch));
        self.follow_up(launch);
    }

    pub(super) fn exit(&mut self, launch: LaunchId, ending: Ending) {
        self.record(launch, Fact::Exited(ending.clone()));
        self.history.launches[launch].ending = Some(ending);
        self.remove(launch, true);
        let Launch { machine, run, .. } = self.history.launches[launch];
        if run == 0 && self.scenario.second_run.is_some() {
            let delay = self.scenario.latency.mul_f64(self.random.f64());
            self.plan(delay, Action::Boot { machine, run: 1 });
        }
    }

    fn remove(&mut self, launch: LaunchId, closes_sockets: bool) {
        self.lose_workers_of(launch, closes_sockets);
        let running = self.running.remove(&launch).unwrap();
        self.network.remove(self.now, launch, closes_sockets);
        let record = &mut self.history.launches[launch];
        record.gone = Some(self.now);
        let Launch { machine, run, .. } = *record;
        if let Some(after) = running.replaced_after {
            self.plan(after, Action::Boot { machine, run });
        }
    }
}
