//! When an attempt may follow another, and when it must.

use std::time::Duration;

use super::{Rule, Ruling, Truth};
use crate::base::node::NodeRole;
use crate::supervisor::verdict::HANG_STATUS;
use crate::tests::simulation::history::{Attempt, Blame, Ending, Fact, FaultKind, Launch, Verdict};
use crate::tests::simulation::kernel::Why;
use crate::tests::simulation::scenario::{STEP_TIME, Time};

pub fn judge(truth: Truth, ruling: &mut Ruling) {
    let history = truth.history;
    for launch in &history.launches {
        judge_launch(truth, launch, ruling);
        for (time, fact) in &launch.facts {
            match fact {
                Fact::Restarting(verdict) => {
                    judge_next(truth, launch, *time, verdict, true, ruling)
                }
                Fact::Exited(Ending { verdict: Some(verdict), .. }) => {
                    judge_next(truth, launch, *time, verdict, false, ruling);
                }
                _ => {}
            }
        }
    }
    for run in 0..=1 {
        // Two launches as node 0 each keep a count, and only the platform can prevent that.
        if !history.launches_of(run).any(|launch| launch.has_twin && launch.machine == 0) {
            let attempts: Vec<_> =
                history.attempts.iter().filter(|it| history.run_of(it) == run).collect();
            judge_sequence(truth, &attempts, ruling);
        }
    }
}

fn judge_launch(truth: Truth, launch: &Launch, ruling: &mut Ruling) {
    let id = launch.id;
    let attempts: Vec<_> = truth.history.attempts_of(id).collect();
    if attempts.len() > 1 {
        let overlap = launch.when(|fact| *fact == Fact::Overlapped);
        ruling.require(Rule::AttemptsDoNotOverlap, overlap.is_none(), || {
            format!("on launch {id} at {overlap:?}")
        });
        let numbers: Vec<_> = attempts.iter().map(|attempt| attempt.number).collect();
        let is_reported =
            launch.ending.as_ref().is_none_or(|it| Some(&it.restarts) == numbers.last());
        let is_rising = numbers.is_sorted_by(|earlier, later| earlier < later);
        ruling.require(Rule::TheCountOfRestartsRises, is_rising && is_reported, || {
            format!("launch {id}: {numbers:?}")
        });
    }
    if let Some(unfit) = truth.unfit_since(launch) {
        let is_start = |fact: &Fact| matches!(fact, Fact::Spawned { .. });
        let has_restarted = launch.facts.iter().any(|(time, fact)| *time > unfit && is_start(fact));
        ruling.require(Rule::AnUnfitNodeDoesNotRestart, !has_restarted, || format!("launch {id}"));
    }
}

/// The launch has acted on a verdict at this time, by restarting or by exiting.
fn judge_next(
    truth: Truth,
    launch: &Launch,
    time: Time,
    verdict: &Verdict,
    restarts: bool,
    ruling: &mut Ruling,
) {
    let options = &truth.scenario.options;
    let details = || format!("launch {} at {time:?}: {verdict:?}", launch.id);
    let status = match verdict.blame {
        Blame::Failure { status, .. } => status,
        Blame::Hang { .. } => HANG_STATUS,
        _ => return,
    };
    let is_fatal = options.fatal_statuses.contains(&status);
    if is_fatal {
        ruling.require(Rule::AFatalStatusEndsTheJob, !restarts, details);
    }
    let Some(attempt) = truth.history.attempt_of(launch.id, verdict.attempt) else { return };
    let is_stopped = truth.history.members(attempt).any(|member| !member.stops.is_empty());
    let is_after_the_end = launch.role == NodeRole::Evaluator && truth.success(attempt).is_some();
    if is_stopped
        || truth.is_past_time_limit(time)
        || is_after_the_end
        || !truth.is_intact(attempt, time)
    {
        return;
    }
    if !is_fatal && attempt.number < options.max_restarts && truth.unfit_since(launch).is_none() {
        ruling.require(Rule::TheBudgetIsUsed, restarts, details);
    }
    let is_failure = matches!(verdict.blame, Blame::Failure { .. });
    let still_ran = launch.when(|it| *it == Fact::DeclaredHang { attempt: attempt.number });
    if options.hook_timeout.is_some() && (is_failure || still_ran.is_some()) {
        let started = attempt.workers_on(launch.id).map(|worker| worker.started).min();
        let span = started.unwrap_or(attempt.started)..=time;
        let is_hook =
            |(when, fact): &&(Time, Fact)| span.contains(when) && *fact == Fact::SpawnedHook;
        let hooks = launch.facts.iter().filter(is_hook).count();
        ruling.require(Rule::TheHookRunsOnceForEachFailure, hooks == 1, details);
    }
}

fn judge_sequence(truth: Truth, attempts: &[&Attempt], ruling: &mut Ruling) {
    let options = &truth.scenario.options;
    let mut spent = 0;
    for (place, pair) in attempts.windows(2).enumerate() {
        let (last, next) = (pair[0], pair[1]);
        let details = || format!("attempt {} at {:?}", next.number, next.started);
        let still_runs = last.workers.iter().any(|worker| {
            let launch = truth.launch(worker.launch);
            let was_replaced = !next.members.contains(&launch.id)
                && launch.has_outage_in(&(last.started..next.started));
            let is_over = worker.end.is_some_and(|end| end.time <= next.started);
            !is_over && !was_replaced && !launch.is_gone_by(next.started)
        });
        ruling.require(Rule::AttemptsDoNotOverlap, !still_runs, details);
        if !last.members.iter().any(|launch| next.members.contains(launch)) {
            // The count lives in the running trainits, and all of them have been replaced.
            spent = 0;
            continue;
        }
        if options.restart_reset.is_some_and(|long| may_have_progressed_for(truth, last) >= long) {
            spent = 0;
        }
        let earlier = &attempts[..place];
        if options.keeps_alive && may_have_got_further(truth, last, earlier) {
            spent = 0;
            continue;
        }
        // A restart for memory spends none of the count.
        if last.faults.iter().any(|fault| fault.kind == FaultKind::FullMemory) {
            continue;
        }
        spent += 1;
        ruling.require(
            Rule::RestartsWithoutProgressAreBounded,
            spent <= options.max_restarts,
            details,
        );
    }
}

/// The longest that trainit could honestly believe the attempt to have made progress.
fn may_have_progressed_for(truth: Truth, attempt: &Attempt) -> Duration {
    let is_watched = truth.scenario.options.hang_timeout.is_some();
    let (Some(stalled), true, false) = (attempt.stalled, is_watched, attempt.has_warned) else {
        return Duration::MAX;
    };
    // A rank that ends by itself has got that far.
    let own_ends = attempt.workers.iter().filter_map(|worker| worker.end);
    let own_ends = own_ends.filter(|end| matches!(end.why, Why::Itself | Why::LostPeer));
    let last = own_ends.map(|end| end.time).fold(stalled, Time::max);
    last - attempt.started + STEP_TIME + truth.news_time()
}

fn may_have_got_further(truth: Truth, attempt: &Attempt, earlier: &[&Attempt]) -> bool {
    let has_saved = |attempt: &Attempt| attempt.saves.iter().any(|save| save.is_whole);
    let has_leaked = attempt.faults.iter().any(|fault| fault.kind == FaultKind::FullMemory);
    let knows_checkpoints = truth.scenario.options.knows_checkpoints;
    if knows_checkpoints && has_saved(attempt) {
        return true;
    }
    if knows_checkpoints && earlier.iter().any(|it| has_saved(it)) {
        // A checkpoint may have become whole after trainit's last look at the attempt before.
        return earlier.last().is_some_and(|it| has_saved(it));
    }
    has_leaked || attempt.steps > 0 && earlier.last().is_none_or(|it| it.steps != attempt.steps)
}
