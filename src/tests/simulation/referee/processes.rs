//! What one trainit may do to its own processes, whatever the other nodes say.

use std::time::Duration;

use super::{Rule, Ruling, Truth};
use crate::base::signal::Signal;
use crate::supervisor::Target;
use crate::tests::simulation::history::{Fact, Launch, Signalled};
use crate::tests::simulation::kernel::Owner;
use crate::tests::simulation::scenario::{Time, USR2, ms, seconds};

/// The shortest of the graces that trainit gives by default.
const SHORTEST_GRACE: Duration = seconds(5);
const TIME_FOR_SIGKILL: Duration = seconds(5);

pub fn judge(truth: Truth, ruling: &mut Ruling) {
    for launch in &truth.history.launches {
        let id = launch.id;
        let first_stop = launch.binding_stops().next().map(|stop| stop.time);
        for (place, (time, fact)) in launch.facts.iter().enumerate() {
            let earlier = &launch.facts[..place];
            match fact {
                Fact::SignalledFreePid | Fact::Signalled(_) => {
                    let is_live = *fact != Fact::SignalledFreePid;
                    ruling.require(Rule::OnlyLiveProcessesAreSignalled, is_live, || {
                        format!("launch {id} at {time:?}")
                    });
                }
                Fact::Abandoned(serial) if !truth.leaves_leftovers() => {
                    let killed = signals(earlier)
                        .find(|(_, it)| it.serial == *serial && it.signal == Signal::KILL);
                    let had_time = killed.is_some_and(|(then, _)| *time >= then + TIME_FOR_SIGKILL);
                    ruling.require(Rule::SigkillIsGivenTime, had_time, || {
                        format!("launch {id} at {time:?}")
                    });
                }
                _ => {}
            }
            if let Fact::Signalled(signalled) = fact {
                match signalled.signal {
                    Signal::TERM | Signal::INT | USR2 => {
                        judge_stop_signal(truth, launch, earlier, *time, signalled, ruling);
                    }
                    Signal::KILL => judge_sigkill(truth, launch, *time, signalled, ruling),
                    _ => {}
                }
            }
        }
        if let Some(stop) = first_stop {
            judge_stop_request(launch, stop, ruling);
            count_long_save(truth, launch, stop, ruling);
        }
        if launch.ending.is_some() {
            let reports = launch.facts.iter().filter(|(_, fact)| *fact == Fact::Reported).count();
            ruling.require(Rule::ThereIsOneReport, reports == 1, || {
                format!("launch {id} made {reports}")
            });
        }
    }
}

fn signals(facts: &[(Time, Fact)]) -> impl Iterator<Item = (Time, &Signalled)> {
    facts.iter().filter_map(|(time, fact)| match fact {
        Fact::Signalled(signalled) => Some((*time, signalled)),
        _ => None,
    })
}

fn judge_stop_signal(
    truth: Truth,
    launch: &Launch,
    earlier: &[(Time, Fact)],
    time: Time,
    signalled: &Signalled,
    ruling: &mut Ruling,
) {
    let details = || format!("launch {} at {time:?}: {signalled:?}", launch.id);
    let is_same = |it: &Signalled| it.serial == signalled.serial && it.signal == signalled.signal;
    let sent_before = signals(earlier).filter(|(_, it)| is_same(it)).count();
    let requests = launch.stops.iter().filter(|stop| stop.time <= time).count();
    // A stop by another signal is another stop, though a shell may get SIGTERM for both.
    let mut all_stops = truth.history.launches.iter().flat_map(|launch| &launch.stops);
    let has_other_signal = all_stops.any(|stop| stop.signal != Signal::TERM && stop.time <= time);
    let allowed = requests.max(1) + usize::from(has_other_signal);
    ruling.require(Rule::NoStopIsSentTwice, sent_before < allowed, details);
    if truth.scenario.options.target == Target::Programs {
        ruling.require(Rule::CleanUpIsSpared, !signalled.is_clean_up, details);
    }
}

fn judge_sigkill(
    truth: Truth,
    launch: &Launch,
    time: Time,
    signalled: &Signalled,
    ruling: &mut Ruling,
) {
    let Owner::Worker { attempt: number, .. } = signalled.owner else { return };
    let has_third_interrupt = truth.history.launches.iter().any(|launch| {
        launch.stops.iter().filter(|it| it.signal == Signal::INT && it.time <= time).count() >= 3
    });
    if has_third_interrupt {
        return;
    }
    let details = || format!("launch {} at {time:?}: {signalled:?}", launch.id);
    let grace = truth.scenario.options.grace;
    let attempt = truth.history.attempt_of(launch.id, number).unwrap();
    if let Some(told) = attempt.workers_on(launch.id).filter_map(|worker| worker.told).min() {
        // An orphaned shell gets no signal in its first second, since it may become a `tee`.
        let began = if told < attempt.started + seconds(1) { attempt.started } else { told };
        let has_waited = time + ms(150) >= began + grace.unwrap_or(SHORTEST_GRACE);
        ruling.require(Rule::SigkillWaitsForTheGrace, has_waited, details);
    }
    if let (None, Some(stop)) = (grace, launch.binding_stops().next()) {
        let is_of_attempt =
            |owner| matches!(owner, Owner::Worker { attempt, .. } if attempt == number);
        let mut kills = signals(&launch.facts)
            .filter(|(_, it)| it.signal == Signal::KILL && is_of_attempt(it.owner));
        let had_begun = kills.next().is_some_and(|(first, _)| first <= stop.time);
        ruling.require(Rule::SigkillSparesThePlatformsSave, had_begun, details);
    }
}

/// A worker that outlasted the shortest grace with no SIGKILL is a case of the rule too.
fn count_long_save(truth: Truth, launch: &Launch, stop: Time, ruling: &mut Ruling) {
    let mut workers = truth.history.attempts_of(launch.id).flat_map(|it| it.workers_on(launch.id));
    if truth.scenario.options.grace.is_none()
        && workers.any(|worker| worker.left.is_some_and(|end| end.time > stop + SHORTEST_GRACE))
    {
        *ruling.cases.entry(Rule::SigkillSparesThePlatformsSave).or_default() += 1;
    }
}

fn judge_stop_request(launch: &Launch, stop: Time, ruling: &mut Ruling) {
    let id = launch.id;
    let is_start = |fact: &Fact| matches!(fact, Fact::Spawned { .. } | Fact::SpawnedHook);
    let late_start = launch.facts.iter().find(|(time, fact)| *time > stop && is_start(fact));
    ruling.require(Rule::NothingStartsAfterAStop, late_start.is_none(), || {
        format!("launch {id}: {late_start:?}")
    });
    let reported = launch.when(|fact| *fact == Fact::Reported);
    if let Some(ending) = &launch.ending
        && reported.is_some_and(|time| stop < time)
    {
        ruling.require(Rule::AStopIsReported, ending.stop_signal.is_some(), || {
            format!("launch {id}")
        });
    }
}
