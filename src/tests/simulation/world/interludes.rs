//! What a healthy training does between its steps, and what looks like a hang from outside.

use std::time::Duration;

use super::{Action, World};
use crate::base::process::Pid;
use crate::tests::simulation::history::{AttemptId, FaultKind, LaunchId, Save};
use crate::tests::simulation::kernel::{End, Owner, Why};
use crate::tests::simulation::scenario::Time;

impl World {
    /// The launch's ranks wait in a collective until then.
    pub(super) fn keep_waiting(&mut self, id: AttemptId, launch: LaunchId, until: Time) {
        if let Some(running) = self.running.get_mut(&launch)
            && running.attempt == Some(id)
        {
            let sensors = &mut running.trainit.sensors;
            sensors.waiting_until = sensors.waiting_until.max(until);
        }
    }

    fn hold_training(&mut self, id: AttemptId, lasts: Duration) {
        let until = self.now + lasts;
        self.trainings[id].quiet_until = self.trainings[id].quiet_until.max(until);
        for member in self.history.attempts[id].members.clone() {
            self.keep_waiting(id, member, until);
        }
    }

    /// The launch's first rank, with its place, while the training is sound and does nothing else.
    fn idle_rank(&self, launch: LaunchId) -> Option<(AttemptId, Pid, usize)> {
        let id = self.current_attempt(launch)?;
        let attempt = &self.history.attempts[id];
        let is_busy = self.now <= self.trainings[id].quiet_until;
        if is_busy || attempt.stalled.is_some() || !attempt.faults.is_empty() {
            return None;
        }
        let kernel = &self.running[&launch].trainit.kernel;
        let process = kernel.alive().find(|it| it.is_training_in(attempt.number))?;
        let Owner::Worker { place, .. } = process.owner else { return None };
        Some((id, process.pid, place))
    }

    pub(super) fn lull(&mut self, launch: LaunchId, lasts: Duration) {
        let Some(id) = self.current_attempt(launch) else { return };
        self.hold_training(id, lasts);
        self.postpone(launch, lasts, |end| end.why == Why::Itself);
        let attempt = &mut self.history.attempts[id];
        attempt.longest_lull = attempt.longest_lull.max(lasts);
    }

    pub(super) fn work(&mut self, launch: LaunchId, lasts: Duration) {
        let Some((id, _, place)) = self.idle_rank(launch) else { return };
        self.hold_training(id, lasts);
        self.postpone(launch, lasts, |end| end.why == Why::Itself);
        let until = self.now + lasts;
        self.trainings[id].working_until = until;
        self.running.get_mut(&launch).unwrap().trainit.sensors.working.insert(place, until);
    }

    /// The other ranks may well crash meanwhile.
    pub(super) fn save(&mut self, launch: LaunchId, lasts: Duration) {
        let Some((id, pid, place)) = self.idle_rank(launch) else { return };
        self.hold_training(id, lasts);
        self.postpone(launch, lasts, End::is_success);
        let span = self.now..self.now + lasts;
        let trainit = &mut self.running.get_mut(&launch).unwrap().trainit;
        trainit.kernel.begin_save(pid, span.end);
        trainit.sensors.saver = Some(place);
        self.history.attempts[id].saves.push(Save { launch, place, span, is_whole: false });
        self.plan(lasts, Action::EndOfSave(id));
    }

    pub(super) fn end_save(&mut self, id: AttemptId) {
        let save = self.history.attempts[id].saves.last_mut().unwrap();
        if let Some(running) = self.running.get_mut(&save.launch)
            && running.attempt == Some(id)
            && running.trainit.sensors.saver.take().is_some()
        {
            running.trainit.sensors.whole_checkpoints += 1;
            save.is_whole = true;
        }
    }

    pub(super) fn leak(&mut self, launch: LaunchId) {
        if self.scenario.options.restarts_at_memory && self.is_training_on(launch) {
            self.running.get_mut(&launch).unwrap().trainit.sensors.is_memory_full = true;
            self.note_fault(launch, FaultKind::FullMemory);
        }
    }
}
