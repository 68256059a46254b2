//! One run of a job: who belongs to it, what status 0 means, and how it is ended.

use super::{Rule, Ruling, Truth};
use crate::base::node::NodeRole;
use crate::tests::simulation::history::{Attempt, Blame, Fact, FaultKind, Launch, Sender, Worker};
use crate::tests::simulation::scenario::Time;

pub fn judge(truth: Truth, ruling: &mut Ruling) {
    for launch in &truth.history.launches {
        if launch.ending.as_ref().is_some_and(|ending| ending.status == 0) {
            judge_status_0(truth, launch, ruling);
        }
        judge_leaving(truth, launch, ruling);
    }
    for attempt in &truth.history.attempts {
        judge_members(truth, attempt, ruling);
        judge_success(truth, attempt, ruling);
        judge_person(truth, attempt, ruling);
    }
}

fn judge_status_0(truth: Truth, launch: &Launch, ruling: &mut Ruling) {
    let scenario = truth.scenario;
    // As under tini, a plain trainit passes on the status of a worker that it has stopped.
    let may_be_stopped =
        !scenario.is_linked() && !scenario.options.has_recovery() && !launch.stops.is_empty();
    let has_run = truth.history.attempts_of(launch.id).next_back().is_some_and(|attempt| {
        let workers: Vec<_> = attempt.workers_on(launch.id).collect();
        let have_finished = match launch.role {
            NodeRole::Server => truth.success(attempt).is_some(),
            _ => may_be_stopped || workers.iter().all(|worker| worker.has_succeeded()),
        };
        workers.len() == scenario.workers_of(launch.role) && have_finished
    });
    ruling.require(Rule::ZeroMeansThatTheWorkersRan, has_run, || format!("launch {}", launch.id));
}

/// Whatever became of the link meanwhile.
fn judge_success(truth: Truth, attempt: &Attempt, ruling: &mut Ruling) {
    if truth.success(attempt).is_none() || !attempt.faults.is_empty() {
        return;
    }
    let is_disturbed =
        |launch: &Launch| launch.has_twin || !launch.stops.is_empty() || launch.has_vanished();
    let mut launches = truth.history.launches_of(truth.history.run_of(attempt));
    if truth.trainers(attempt).any(Worker::was_interrupted) || launches.any(is_disturbed) {
        return;
    }
    for launch in truth.history.members(attempt) {
        let Some(ending) = &launch.ending else { continue };
        // A server or an evaluator that is out of reach can't know that the training is over.
        let may_know = truth.is_connected(attempt, launch.gone.unwrap_or_default());
        if launch.role == NodeRole::Trainer || may_know {
            let is_done = ending.status == 0 && ending.restarts == attempt.number;
            ruling.require(Rule::SuccessEndsWithZero, is_done, || {
                format!("launch {}: {ending:?}", launch.id)
            });
        }
    }
}

fn judge_members(truth: Truth, attempt: &Attempt, ruling: &mut Ruling) {
    let history = truth.history;
    let details = || format!("attempt {} has the launches {:?}", attempt.number, attempt.members);
    if history.launches.iter().any(|launch| launch.run > 0) {
        let run = history.run_of(attempt);
        let is_one_run = history.members(attempt).all(|launch| launch.run == run);
        ruling.require(Rule::RunsDoNotMix, is_one_run, details);
    }
    if truth.scenario.is_linked() {
        let mut ranks: Vec<_> = attempt.workers.iter().filter_map(|worker| worker.rank).collect();
        ranks.sort();
        let size = truth.scenario.trainers * truth.scenario.workers_per_node;
        let are_distinct = ranks.windows(2).all(|pair| pair[0] != pair[1]);
        let are_in_range = ranks.last().is_none_or(|last| *last < size);
        ruling.require(Rule::EachRankRunsOnce, are_distinct && are_in_range, details);
    }
}

fn judge_person(truth: Truth, attempt: &Attempt, ruling: &mut Ruling) {
    let history = truth.history;
    let by_person = attempt.faults.iter().find(
        |fault| matches!(fault.kind, FaultKind::Stop(request) if request.sender == Sender::Person),
    );
    let Some(fault) = by_person else { return };
    let heard = fault.time + truth.news_time();
    let was_over = |launch: &Launch| {
        launch.when(|fact| *fact == Fact::Reported).is_some_and(|time| time < heard)
            && launch.id != fault.launch
    };
    let reported = truth.launch(fault.launch).when(|fact| *fact == Fact::Reported);
    let is_too_late = reported.is_some_and(|time| time < fault.time)
        || history.members(attempt).any(was_over) && truth.launch(attempt.hub).is_gone_by(heard);
    if is_too_late || !truth.is_intact(attempt, Time::MAX) {
        return;
    }
    let run = history.run_of(attempt);
    let has_restarted =
        history.attempts.iter().any(|it| history.run_of(it) == run && it.started > heard);
    let has_no_start = attempt.faults.iter().any(|fault| fault.kind == FaultKind::NoStart);
    let has_waited_in_vain = !has_no_start
        && history
            .members(attempt)
            .flat_map(Launch::verdicts)
            .any(|(_, it)| it.blame == Blame::Error);
    ruling.require(Rule::APersonEndsTheWholeJob, !has_restarted && !has_waited_in_vain, || {
        format!("{fault:?}")
    });
}

fn judge_leaving(truth: Truth, launch: &Launch, ruling: &mut Ruling) {
    let Some(attempt) = truth.history.attempts_of(launch.id).next_back() else { return };
    let (Some(exited), Some(_)) = (launch.gone, &launch.ending) else { return };
    // Whoever signals trainit a second time won't wait for the peers.
    let is_hurried = truth.history.members(attempt).any(|member| member.stops.len() > 1);
    if is_hurried || truth.leaves_leftovers() || !truth.is_intact(attempt, exited) {
        return;
    }
    let own_end = attempt.workers_on(launch.id).filter_map(|it| Some(it.end?.time)).max();
    let saved_until = |worker: &Worker| {
        let peer = truth.launch(worker.launch);
        worker.began_to_save?;
        let until = worker.left.map(|end| end.time).or(peer.gone)?;
        (peer.id != launch.id && peer.role == NodeRole::Trainer).then_some(until)
    };
    if let Some(until) = attempt.workers.iter().filter_map(saved_until).max()
        && Some(until) > own_end
    {
        ruling.require(Rule::NoNodeLeavesWhileAPeerSaves, exited >= until, || {
            format!("launch {} left at {exited:?}, and a save lasted until {until:?}", launch.id)
        });
    }
}
