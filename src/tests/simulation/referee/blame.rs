//! What each node says was the cause, beside what the cause was.

use super::{Rule, Ruling, Truth};
use crate::base::error::OWN_FAILURE;
use crate::base::node::NodeRole;
use crate::supervisor::judge::PAUSE_STATUS;
use crate::supervisor::verdict::HANG_STATUS;
use crate::tests::simulation::history::{
    Attempt, Blame, Ending, Fault, FaultKind, Launch, Verdict,
};
use crate::tests::simulation::kernel::Why;
use crate::tests::simulation::scenario::{Time, ms};
use crate::tests::simulation::world::REAP_DELAY;

pub fn judge(truth: Truth, ruling: &mut Ruling) {
    for launch in &truth.history.launches {
        for (time, verdict) in launch.verdicts() {
            let details = || format!("launch {} at {time:?}: {verdict:?}", launch.id);
            // `waits.rs` judges the errors.
            if verdict.blame == Blame::Error {
                continue;
            }
            let has_happened = has_happened(truth, launch, time, verdict);
            ruling.require(Rule::TheNamedCauseHappened, has_happened, details);
            if let Some(attempt) = truth.history.attempt_of(launch.id, verdict.attempt) {
                judge_order(truth, attempt, launch, time, verdict.blame, ruling);
            }
        }
        if let Some(ending) = &launch.ending {
            ruling.require(Rule::TheStatusFitsTheCause, fits(truth, ending), || {
                format!("launch {}: {ending:?}", launch.id)
            });
        }
    }
    for attempt in &truth.history.attempts {
        judge_agreement(truth, attempt, ruling);
    }
}

fn has_happened(truth: Truth, launch: &Launch, time: Time, verdict: &Verdict) -> bool {
    let history = truth.history;
    let mut attempts = history.attempts.iter().filter(|attempt| {
        history.run_of(attempt) == launch.run
            && attempt.number == verdict.attempt
            && attempt.started <= time
    });
    let launches_as =
        |node| history.launches_of(launch.run).filter(move |it| it.node() == Some(node));
    match verdict.blame {
        Blame::Success => attempts.any(|attempt| {
            let has_own_success = attempt.members.contains(&launch.id)
                && attempt.workers_on(launch.id).all(|worker| worker.has_succeeded());
            truth.success(attempt).is_some() || has_own_success
        }),
        Blame::Failure { node, rank, status } => {
            let mut workers = attempts.flat_map(|attempt| &attempt.workers);
            workers.any(|worker| {
                // A shell around the program may have another status.
                let ends = || [worker.left, worker.end].into_iter().flatten();
                (truth.launch(worker.launch).node(), worker.rank) == (Some(node), rank)
                    && ends().any(|end| end.why != Why::Stopped)
                    && ends().any(|end| end.exit.status() == status)
            })
        }
        Blame::Hang { .. } => {
            attempts.any(|attempt| attempt.faults.iter().any(|it| it.kind == FaultKind::Hang))
        }
        Blame::Stopped { node, signal } => launches_as(node)
            .flat_map(|launch| &launch.stops)
            .any(|stop| stop.signal == signal && stop.time <= time),
        Blame::TimeLimit => truth.is_past_time_limit(time),
        Blame::FullMemory { .. } => attempts.any(|attempt| {
            attempt.faults.iter().any(|fault| names(truth, attempt, verdict.blame, fault))
        }),
        Blame::Lost { node } => {
            let is_replaced_by_other_job = history.launches.iter().any(|it| it.run > launch.run);
            is_replaced_by_other_job
                || launches_as(node).any(|lost| {
                    let span = Time::ZERO..time;
                    lost.is_gone_by(time) || lost.has_outage_in(&span)
                })
                || history.launches_of(launch.run).any(|it| {
                    (it.machine == 0 || it.id == launch.id) && it.has_outage_in(&(Time::ZERO..time))
                })
        }
        Blame::Error => true,
    }
}

fn names(truth: Truth, attempt: &Attempt, blame: Blame, fault: &Fault) -> bool {
    let origin = truth.launch(fault.launch).node();
    match (blame, fault.kind) {
        (Blame::Failure { node, rank, status }, FaultKind::Failure { place, status: real }) => {
            let worker = attempt.worker(fault.launch, place).unwrap();
            (Some(node), rank, status) == (origin, worker.rank, real)
        }
        (Blame::Stopped { node, .. }, FaultKind::Stop(_)) => Some(node) == origin,
        (Blame::Lost { node }, FaultKind::Vanished)
        | (Blame::FullMemory { node }, FaultKind::FullMemory) => Some(node) == origin,
        (Blame::Hang { .. }, FaultKind::Hang) | (Blame::TimeLimit, FaultKind::TimeLimit) => true,
        _ => false,
    }
}

/// Where every message arrived, the cause is the first fault, or one that raced with it.
fn judge_order(
    truth: Truth,
    attempt: &Attempt,
    launch: &Launch,
    time: Time,
    blame: Blame,
    ruling: &mut Ruling,
) {
    let hub = truth.launch(attempt.hub);
    let has_lost_hub = hub.has_vanished() && hub.is_gone_by(time);
    // An evaluator that outlasts the training has an ending of its own.
    let is_on_its_own = launch.role == NodeRole::Evaluator && truth.success(attempt).is_some();
    if has_lost_hub || is_on_its_own || !truth.is_connected(attempt, time) {
        return;
    }
    let faults = || attempt.faults.iter().filter(|fault| fault.time <= time);
    // What a node knew is lost when it vanishes.
    let heard = faults().filter(|fault| {
        let origin = truth.launch(fault.launch);
        !(origin.has_vanished() && origin.is_gone_by(time))
    });
    let first_heard = heard.filter_map(|fault| truth.shows_at(attempt, fault)).min();
    let race = truth.scenario.latency + REAP_DELAY + ms(2);
    let latest = first_heard.map_or(time, |first| first + race);
    let is_first = match blame {
        // Nobody can know how a node ended that vanished in the job's last moments.
        Blame::Success if faults().all(|fault| fault.kind == FaultKind::Vanished) => true,
        Blame::Success => truth.success(attempt).is_some_and(|success| success <= latest),
        _ => faults().any(|fault| fault.time <= latest && names(truth, attempt, blame, fault)),
    };
    ruling.require(Rule::TheFirstCauseIsNamed, is_first, || {
        format!("launch {} names {blame:?}, but the first was {:?}", launch.id, faults().next())
    });
}

fn judge_agreement(truth: Truth, attempt: &Attempt, ruling: &mut Ruling) {
    let mut blames = Vec::new();
    for launch in truth.history.members(attempt) {
        let is_on_its_own = launch.role == NodeRole::Evaluator && truth.success(attempt).is_some();
        let own = launch.verdicts().find(|(_, verdict)| verdict.attempt == attempt.number);
        if let Some((time, verdict)) = own
            && truth.is_intact(attempt, time)
            && !is_on_its_own
        {
            blames.push(verdict.blame);
        }
    }
    if blames.len() > 1 {
        let agree = blames.iter().all(|blame| *blame == blames[0]);
        ruling.require(Rule::NodesNameTheSameCause, agree, || {
            format!("attempt {}: {blames:?}", attempt.number)
        });
    }
}

fn fits(truth: Truth, ending: &Ending) -> bool {
    let may_pass_on_0 = !truth.scenario.is_linked() && !truth.scenario.options.has_recovery();
    match ending.verdict.as_ref().map(|verdict| verdict.blame) {
        Some(Blame::Success | Blame::Error) if ending.is_paused => false,
        _ if ending.is_paused => {
            ending.status == PAUSE_STATUS && truth.scenario.options.time_limit.is_some()
        }
        Some(Blame::Success) => ending.status == 0,
        Some(Blame::Failure { status, .. }) => ending.status == status,
        Some(Blame::Hang { .. }) => ending.status == HANG_STATUS,
        Some(Blame::Error) => ending.status == OWN_FAILURE,
        Some(Blame::Stopped { .. }) => ending.status != 0 || may_pass_on_0,
        Some(Blame::Lost { .. } | Blame::TimeLimit | Blame::FullMemory { .. }) | None => {
            ending.status != 0
        }
    }
}
