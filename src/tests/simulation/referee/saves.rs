//! trainit's own stops: each comes when it is due, and none tears a save.

use std::time::Duration;

use super::{Rule, Ruling, Truth};
use crate::supervisor::judge::PAUSE_STATUS;
use crate::tests::simulation::history::{Attempt, Blame, FaultKind, Save};
use crate::tests::simulation::scenario::{Time, ms, seconds};

/// A save that is younger may not have been seen by the regular look.
const TIME_TO_SEE_A_SAVE: Duration = ms(200);

pub fn judge(truth: Truth, ruling: &mut Ruling) {
    for attempt in &truth.history.attempts {
        for save in &attempt.saves {
            judge_save(truth, attempt, save, ruling);
        }
        if let Some(limit) = truth.scenario.options.time_limit {
            let is_in_time = attempt.started <= limit + truth.news_time();
            ruling.require(Rule::NoAttemptStartsAfterTheLimit, is_in_time, || {
                format!("attempt {} at {:?}", attempt.number, attempt.started)
            });
        }
        judge_own_stop(truth, attempt, ruling);
    }
}

fn judge_save(truth: Truth, attempt: &Attempt, save: &Save, ruling: &mut Ruling) {
    let is_during = |time: Time| save.span.contains(&time);
    let seen = save.span.start + TIME_TO_SEE_A_SAVE + 2 * truth.news_time();
    let patience = truth.scenario.options.grace.unwrap_or(seconds(600));
    let stops = truth.history.members(attempt).flat_map(|launch| &launch.stops);
    let Some(first) = attempt.faults.first().filter(|fault| is_during(fault.time)) else { return };
    if first.time < seen || stops.count() > 0 || save.span.start + patience < save.span.end {
        return;
    }
    let told = attempt.worker(save.launch, save.place).and_then(|worker| worker.told);
    ruling.require(Rule::ASaveFinishes, !told.is_some_and(is_during), || {
        format!("{save:?} was interrupted at {told:?}")
    });
}

/// For an attempt in which nothing else went wrong.
fn judge_own_stop(truth: Truth, attempt: &Attempt, ruling: &mut Ruling) {
    let [fault] = attempt.faults[..] else { return };
    let is_disturbed = truth.history.launches.iter().any(|launch| !launch.stops.is_empty());
    let was_over = attempt.workers.iter().all(|worker| !worker.was_interrupted());
    if is_disturbed || was_over || !truth.is_intact(attempt, Time::MAX) {
        return;
    }
    for launch in truth.history.members(attempt) {
        let details = || format!("launch {} after {fault:?}: {:?}", launch.id, launch.ending);
        let verdict = launch.verdicts().find(|(_, verdict)| verdict.attempt == attempt.number);
        match fault.kind {
            FaultKind::TimeLimit => {
                let is_paused = launch.ending.as_ref().is_some_and(|it| it.status == PAUSE_STATUS);
                ruling.require(Rule::EveryNodePauses, is_paused, details);
            }
            FaultKind::FullMemory if attempt.number < 2 && truth.unfit_since(launch).is_none() => {
                let is_for_memory =
                    verdict.is_some_and(|(_, it)| matches!(it.blame, Blame::FullMemory { .. }));
                let has_restarted = launch.has_restarted_after(attempt.number);
                ruling.require(
                    Rule::FullMemoryRestartsTheJob,
                    is_for_memory && has_restarted,
                    details,
                );
            }
            _ => {}
        }
    }
}
