//! Every wait ends, and none ends before its time.

use std::time::Duration;

use super::{Rule, Ruling, Truth};
use crate::base::node::NodeRole;
use crate::tests::simulation::history::{Attempt, Blame, Fact, FaultKind, Launch};
use crate::tests::simulation::scenario::{Time, WAIT_PEERS, seconds};

/// A host that dies without closing its connections is missed after at most this long.
const TIME_TO_MISS_A_HOST: Duration = seconds(26);
/// Having given up, a node may take this long to tell the others and to exit.
const TIME_TO_LEAVE: Duration = seconds(8);
/// A rank that only lost a peer may first wait this long for the culprit to show itself.
const TIME_FOR_THE_CULPRIT: Duration = seconds(3);

pub fn judge(truth: Truth, ruling: &mut Ruling) {
    for launch in &truth.history.launches {
        let id = launch.id;
        ruling.require(Rule::EveryLaunchEnds, launch.gone.is_some(), || format!("launch {id}"));
        let spin = launch.when(|fact| *fact == Fact::Spun);
        ruling.require(Rule::NoLaunchSpins, spin.is_none(), || format!("launch {id} at {spin:?}"));
        for (time, _) in launch.verdicts().filter(|(_, verdict)| verdict.blame == Blame::Error) {
            ruling.require(
                Rule::NoNodeGivesUpWithoutCause,
                may_give_up(truth, launch, time),
                || format!("launch {id} at {time:?}"),
            );
        }
    }
    for attempt in &truth.history.attempts {
        judge_promptness(truth, attempt, ruling);
        judge_dead_job(truth, attempt, ruling);
    }
}

fn judge_promptness(truth: Truth, attempt: &Attempt, ruling: &mut Ruling) {
    let Some(shown) = attempt.faults.iter().filter_map(|it| truth.shows_at(attempt, it)).min()
    else {
        return;
    };
    let has_lingered = attempt.workers.iter().any(|worker| {
        worker
            .left
            .zip(worker.end)
            .is_some_and(|(left, end)| end.time > left.time + truth.news_time())
    });
    let mut deadline = shown + 2 * truth.news_time();
    if has_lingered || attempt.faults[0].time + truth.scenario.latency < shown {
        deadline += TIME_FOR_THE_CULPRIT;
    }
    deadline =
        attempt.saves.iter().map(|save| save.span.end + seconds(1)).fold(deadline, Time::max);
    if truth.success(attempt).is_some() || !truth.is_intact(attempt, deadline) {
        return;
    }
    for worker in &attempt.workers {
        let is_prompt = truth.dealt_with(attempt, worker).is_some_and(|time| time <= deadline);
        ruling.require(Rule::AFaultStopsEveryWorkerAtOnce, is_prompt, || {
            format!("not by {deadline:?}: {worker:?}")
        });
    }
}

/// With a node gone or cut off, the workers that wait for it are ended all the same.
fn judge_dead_job(truth: Truth, attempt: &Attempt, ruling: &mut Ruling) {
    let Some(stalled) = attempt.stalled else { return };
    if attempt.has_warned || !truth.scenario.is_linked() {
        return;
    }
    let mut troubled_until = stalled;
    for launch in truth.history.launches_of(truth.history.run_of(attempt)) {
        let spans = launch.outages.iter().chain(&launch.pauses);
        troubled_until = spans.map(|span| span.end).fold(troubled_until, Time::max);
        if launch.has_vanished() || launch.has_twin {
            troubled_until = troubled_until.max(launch.gone.unwrap_or_default());
        }
    }
    let options = &truth.scenario.options;
    let hang_time = options.start_timeout + options.hang_timeout.unwrap_or_default();
    let deadline = troubled_until + TIME_TO_MISS_A_HOST + WAIT_PEERS + hang_time + TIME_TO_LEAVE;
    if truth.is_intact(attempt, deadline) {
        return;
    }
    for worker in &attempt.workers {
        // An evaluator isn't held up by the others, and may finish its work.
        if truth.launch(worker.launch).role != NodeRole::Evaluator {
            let is_ended = truth.dealt_with(attempt, worker).is_some_and(|time| time <= deadline);
            ruling.require(Rule::ADeadJobEnds, is_ended, || {
                format!("not by {deadline:?}: {worker:?}")
            });
        }
    }
}

/// Whether this launch had reason, at that time, to end with an error of trainit's own.
fn may_give_up(truth: Truth, launch: &Launch, time: Time) -> bool {
    let history = truth.history;
    let peers = || history.launches_of(launch.run).filter(|peer| peer.booted <= time);
    let attempts = || {
        let of_run = history.attempts.iter().filter(|it| history.run_of(it) == launch.run);
        of_run.filter(|attempt| attempt.started <= time)
    };
    let has_no_start = attempts().flat_map(|it| &it.faults).any(|it| it.kind == FaultKind::NoStart);
    // Where the platform lets two run as node 0, a node may join the one that the others haven't.
    let is_duplicate = launch.has_twin
        || peers().any(|peer| peer.has_twin && (peer.machine == 0 || attempts().count() == 0));
    let meets_other_job = truth.scenario.second_run.is_none()
        && history.launches.iter().any(|other| {
            // The old job must leave. The new one fails only where its node 0's port was taken.
            other.run > launch.run && other.booted <= time
                || other.run < launch.run && other.machine == 0 && !other.is_gone_by(launch.booted)
        });
    // With no platform to say whose replacement a node is, it may take an unreachable node's rank.
    let was_taken_for_dead = truth.scenario.options.assigns_ranks
        && peers().any(|peer| peer.gone.is_some() || peer.has_twin)
        && peers().any(|it| {
            (it.id == launch.id || it.machine == 0)
                && it.outages.iter().any(|outage| outage.end - outage.start > seconds(5))
        });
    if has_no_start || is_duplicate || meets_other_job || was_taken_for_dead {
        return true;
    }
    let lately = time.saturating_sub(TIME_TO_LEAVE)..time;
    let is_available = |peer: &Launch| {
        let is_busy = history.attempts_of(peer.id).any(|attempt| {
            let mut workers = attempt.workers_on(peer.id);
            attempt.started < time
                && workers.any(|it| it.end.is_none_or(|end| end.time > lately.start))
        });
        let is_leaving = peer.stops.iter().any(|stop| stop.time <= time)
            || truth.unfit_since(peer).is_some_and(|unfit| unfit <= time);
        let was_away = peer.has_outage_in(&lately);
        let is_there =
            peer.booted <= lately.start && !peer.is_gone_by(time - Duration::from_nanos(1));
        let is_behind = is_busy && peer.has_outage_in(&(Time::ZERO..time));
        is_there && !is_leaving && !was_away && !is_behind
    };
    let is_missing = |machine| !peers().any(|peer| peer.machine == machine && is_available(peer));
    let began = history.attempts_of(launch.id).map(|attempt| attempt.started).max();
    let began = began.or(peers().map(|peer| peer.booted).min()).unwrap_or_default();
    let has_waited = time + truth.news_time() >= began + WAIT_PEERS;
    // With no restart left, nothing is worth a wait.
    let last = history.attempts_of(launch.id).next_back();
    let is_spent = last.is_some_and(|it| it.number >= truth.scenario.options.max_restarts);
    let is_cut_off = is_missing(0) || launch.has_outage_in(&lately);
    let is_leaving = !launch.stops.is_empty();
    (0..truth.scenario.machines()).any(is_missing) && has_waited
        || (is_spent || is_leaving) && is_cut_off
}
