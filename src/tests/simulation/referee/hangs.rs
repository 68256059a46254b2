//! trainit ends a healthy worker only on evidence, and notices a job that hangs.

use std::ops::Range;
use std::time::Duration;

use super::{Rule, Ruling, Truth};
use crate::tests::simulation::history::{Attempt, Blame, FaultKind, Launch, Worker};
use crate::tests::simulation::kernel::Why;
use crate::tests::simulation::scenario::{Time, ms, seconds};

/// How much later than its timeout a hang may be declared.
const LATENESS: Duration = seconds(2);

pub fn judge(truth: Truth, ruling: &mut Ruling) {
    for attempt in &truth.history.attempts {
        for worker in attempt.workers.iter().filter(|worker| worker.was_interrupted()) {
            judge_interruption(truth, attempt, worker, ruling);
        }
        let Some(timeout) = truth.scenario.options.hang_timeout else { continue };
        if let Some(fault) = attempt.faults.iter().find(|fault| fault.kind == FaultKind::Hang) {
            judge_declaration(truth, attempt, fault.time, timeout, ruling);
            judge_suspect(truth, attempt, fault.time, ruling);
        }
        judge_long_pauses(truth, attempt, timeout, ruling);
        judge_noticing(truth, attempt, timeout, ruling);
    }
}

fn judge_interruption(truth: Truth, attempt: &Attempt, worker: &Worker, ruling: &mut Ruling) {
    let Some(told) = worker.told else { return };
    let history = truth.history;
    let has_upset_the_job = |launch: &Launch| {
        let is_other_job =
            launch.run != history.run_of(attempt) && truth.scenario.second_run.is_none();
        let has_gone = launch
            .gone
            .is_some_and(|gone| gone <= told && gone + truth.news_time() >= attempt.started);
        let is_stopped = launch.stops.iter().any(|stop| stop.time <= told)
            && !launch.is_gone_by(attempt.started);
        (launch.has_twin || is_other_job) && launch.booted <= told || has_gone || is_stopped
    };
    let is_paused =
        history.members(attempt).any(|launch| launch.has_pause_in(&(attempt.started..told)));
    let own_node_shows_life = !is_paused
        && attempt
            .workers_on(worker.launch)
            .any(|it| it.shows_life && it.left.is_none_or(|end| end.time >= told));
    let has_cause = attempt.faults.iter().any(|fault| fault.time <= told)
        || attempt.stalled.is_some_and(|time| time <= told)
        || truth.success(attempt).is_some_and(|time| time <= told)
        || history.launches.iter().any(has_upset_the_job)
        || truth.has_long_outage(attempt, told)
            && !(own_node_shows_life && attempt.members.len() == truth.scenario.machines());
    ruling.require(Rule::NoWorkerIsStoppedWithoutCause, has_cause, || format!("{worker:?}"));
}

/// The pauses that the attempt's nodes could tell each other of, in order.
fn known_pauses(truth: Truth, attempt: &Attempt) -> Vec<Range<Time>> {
    let hub = truth.launch(attempt.hub);
    let mut pauses = Vec::new();
    for launch in truth.history.members(attempt) {
        // A node whose workers have all left holds nobody up.
        let ends =
            attempt.workers_on(launch.id).map(|it| it.left.map_or(Time::MAX, |end| end.time));
        let idle = ends.max().unwrap_or(Time::MAX).min(launch.gone.unwrap_or(Time::MAX));
        for pause in &launch.pauses {
            let pause = pause.start..pause.end.min(idle);
            if !pause.is_empty()
                && !launch.has_outage_in(&pause)
                && !hub.has_outage_in(&pause)
                && !hub.is_gone_by(pause.end)
            {
                pauses.push(pause);
            }
        }
    }
    pauses.sort_by_key(|pause| pause.start);
    pauses
}

/// How much of the span lies outside the pauses, when news of each comes too late.
fn unpaused(truth: Truth, span: Range<Time>, pauses: &[Range<Time>]) -> Duration {
    let mut total = Duration::ZERO;
    let mut from = span.start;
    for pause in pauses {
        let known = (pause.start + truth.news_time()).min(span.end);
        if known < pause.end {
            total += known.saturating_sub(from);
            from = from.max(pause.end);
        }
    }
    total + span.end.saturating_sub(from)
}

fn judge_declaration(
    truth: Truth,
    attempt: &Attempt,
    declared: Time,
    timeout: Duration,
    ruling: &mut Ruling,
) {
    if truth.has_long_outage(attempt, declared) {
        return;
    }
    // A sign that is still on its way can't prevent the verdict.
    let mut signs = attempt.signs_of_life.iter().copied();
    let last_sign = signs.rfind(|sign| *sign + truth.news_time() < declared);
    let quiet = last_sign.unwrap_or(attempt.started)..declared;
    let details = || format!("attempt {} was quiet only in {quiet:?}", attempt.number);
    let is_long = |time: Duration| time + truth.news_time() + ms(50) >= timeout;
    let has_started_up = truth.scenario.is_observed && attempt.steps > 0
        || declared + truth.news_time() >= attempt.started + truth.scenario.options.start_timeout;
    let is_real = is_long(quiet.end - quiet.start) && has_started_up;
    ruling.require(Rule::NoHealthyJobIsCalledHung, is_real, details);
    let pauses = known_pauses(truth, attempt);
    if is_real && pauses.iter().any(|pause| pause.end > quiet.start && pause.start < quiet.end) {
        let time = unpaused(truth, quiet.clone(), &pauses);
        ruling.require(Rule::APauseIsNoHang, is_long(time), details);
    }
}

/// A long pause that passed without a hang is a case of the rule too.
fn judge_long_pauses(truth: Truth, attempt: &Attempt, timeout: Duration, ruling: &mut Ruling) {
    for pause in known_pauses(truth, attempt) {
        let signs = &attempt.signs_of_life;
        let has_gone_on = signs.last().is_some_and(|sign| *sign >= pause.end);
        if pause.start > attempt.started && pause.end - pause.start > timeout && has_gone_on {
            *ruling.cases.entry(Rule::APauseIsNoHang).or_default() += 1;
        }
    }
}

fn judge_noticing(truth: Truth, attempt: &Attempt, timeout: Duration, ruling: &mut Ruling) {
    let Some(stalled) = attempt.stalled else { return };
    // `cases/keep_alive.rs` has what `auto` learns from lulls and from earlier attempts.
    let has_stood_still = !attempt.longest_lull.is_zero() || !attempt.saves.is_empty();
    let has_learnt = attempt.number > 0 || attempt.steps == 0 || has_stood_still;
    let has_lone_rank = truth.trainers(attempt).filter(|it| it.frozen.is_none()).count() == 0;
    if truth.scenario.options.learns_limit && (has_learnt || has_lone_rank) {
        return;
    }
    // A step is a standstill too, and `auto` allows five of them.
    let timeout = if truth.scenario.options.learns_limit { 2 * timeout } else { timeout };
    let stalled = attempt.saves.iter().map(|save| save.span.end).fold(stalled, Time::max);
    let stalled = attempt.signs_of_life.iter().copied().fold(stalled, Time::max);
    let exits = attempt.workers.iter().filter_map(|worker| worker.end);
    let last_exit = exits.filter(|end| end.why == Why::Itself).map(|end| end.time).max();
    let pauses = truth.history.members(attempt).flat_map(|launch| &launch.pauses);
    let paused: Duration = pauses.map(|pause| pause.end - pause.start + truth.news_time()).sum();
    let silent = stalled.max(last_exit.unwrap_or_default()) + timeout;
    let started_up = attempt.started + truth.scenario.options.start_timeout;
    let deadline = silent.max(started_up) + paused + LATENESS + 2 * truth.news_time();
    let has_other_fault = attempt.faults.iter().any(|fault| fault.kind != FaultKind::Hang);
    // Without a heartbeat, anything that goes on printing hides a hang.
    let is_hidden = attempt.has_warned
        && !truth.trainers(attempt).any(|worker| {
            worker.has_heartbeat && worker.end.is_none_or(|end| end.why != Why::Itself)
        });
    if has_other_fault || is_hidden || !truth.is_intact(attempt, deadline) {
        return;
    }
    for worker in truth.trainers(attempt) {
        let dealt_with = truth.dealt_with(attempt, worker);
        ruling.require(
            Rule::AHangIsNoticed,
            dealt_with.is_some_and(|time| time <= deadline),
            || format!("not by {deadline:?}: {worker:?}"),
        );
    }
}

fn judge_suspect(truth: Truth, attempt: &Attempt, declared: Time, ruling: &mut Ruling) {
    let frozen: Vec<_> = attempt.workers.iter().filter(|worker| worker.frozen.is_some()).collect();
    let [worker] = frozen[..] else { return };
    // SIGCONT would have thawed it, and SIGTSTP would make the others look like it.
    let has_pauses = truth.history.members(attempt).any(|launch| !launch.pauses.is_empty());
    let has_other_fault = attempt.faults.iter().any(|fault| fault.kind != FaultKind::Hang);
    if has_pauses || has_other_fault || worker.frozen >= Some(declared) {
        return;
    }
    let culprit = truth.launch(worker.launch).node().map(|node| (node, worker.rank));
    for (time, verdict) in truth.launch(attempt.hub).verdicts() {
        if verdict.attempt == attempt.number && truth.is_intact(attempt, time) {
            let is_named = verdict.blame == Blame::Hang { suspect: culprit };
            ruling.require(Rule::AFrozenRankIsTheSuspect, is_named, || {
                format!("{verdict:?}, not {culprit:?}")
            });
        }
    }
}
