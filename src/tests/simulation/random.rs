//! Thousands of random histories. A failure prints its seed.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::time::Duration;

use fastrand::Rng;

use super::scenario::{Incident, OnStop, Program, SEGV, Scenario, Trap, USR1, USR2, ms, seconds};
use super::world::{History, play};
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::supervisor::verdict::{Cause, NoRestartReason};
use crate::supervisor::{Leftovers, Policy, Recovery, Target};

const HANG_TIMEOUT: Duration = seconds(4);

fn one_in(random: &mut Rng, count: u8) -> bool {
    random.u8(..count) == 0
}

/// Mostly short, and often the same, so that things happen at once.
fn time(random: &mut Rng, longest: Duration) -> Duration {
    let time = longest.mul_f64(random.f64().powi(2));
    if random.bool() { seconds(time.as_secs()) } else { time }
}

fn program(random: &mut Rng, end: Option<(Duration, Exit)>, talks_for: Duration) -> Program {
    let on_stop = match random.u8(..60) {
        0 => OnStop::IsStuck,
        1..3 => OnStop::Ignores,
        3 => OnStop::Saves(seconds(35)),
        4..30 => OnStop::Saves(time(random, seconds(1))),
        _ => OnStop::Dies,
    };
    let notices_loss = random.bool().then(|| time(random, ms(30)));
    let children = vec![Program::default(); usize::from(one_in(random, 3))];
    let mut program = Program { on_stop, end, talks_for, notices_loss, children };
    while one_in(random, 4) {
        program = program.behind(random.choice([Trap::None, Trap::Term, Trap::Exit]).unwrap());
    }
    program
}

fn attempt(random: &mut Rng, ranks: usize, may_hang: bool) -> Vec<Option<Program>> {
    let (length, fate) = (ms(1) + time(random, seconds(12)), random.u8(..10));
    let culprits = [random.usize(..ranks), random.usize(..ranks * 3)];
    let only_rank_0_talks = random.bool();
    let of_rank = |rank| {
        let failure = random.choice([Exit::Code(2), Exit::Code(3), Exit::Killed(SEGV)]).unwrap();
        let (end, talks_for) = match fate {
            0 if rank == culprits[1] => return None,
            1..3 if may_hang => (None, length),
            3..8 => (culprits.contains(&rank).then_some((length, failure)), Duration::MAX),
            _ => (Some((length + time(random, seconds(2)), Exit::Code(0))), Duration::MAX),
        };
        let is_mute = only_rank_0_talks && rank > 0;
        Some(program(random, end, if is_mute { Duration::ZERO } else { talks_for }))
    };
    (0..ranks).map(of_rank).collect()
}

fn policy(random: &mut Rng, is_linked: bool) -> Policy {
    Policy {
        target: random
            .choice([Target::Programs; 6].into_iter().chain([Target::Group]).collect::<Vec<_>>())
            .unwrap(),
        rewrites: one_in(random, 8).then_some((Signal::TERM, Some(USR2))).into_iter().collect(),
        grace: one_in(random, 3).then(|| time(random, seconds(3))),
        leftovers: random
            .choice([None, None, Some(Leftovers::Stop), Some(Leftovers::Leave)])
            .unwrap(),
        stop_is_failure: is_linked,
        recovery: Recovery {
            max_restarts: random.u32(..4),
            restart_reset: one_in(random, 6).then_some(seconds(6)),
            fatal_statuses: vec![3; usize::from(one_in(random, 4))],
            hang_timeout: random.bool().then_some(HANG_TIMEOUT),
            start_timeout: Duration::ZERO,
            hook_timeout: one_in(random, 4).then_some(seconds(2)),
            is_linked,
        },
        ..Policy::default()
    }
}

fn incident(random: &mut Rng, scenario: &Scenario) -> Incident {
    let is_watched = scenario.policy.recovery.hang_timeout.is_some();
    match random.u8(..if scenario.nodes == 1 { 5 } else { 14 }) {
        0 if is_watched => Incident::Freeze,
        1 => Incident::Signal(USR1),
        2 => Incident::Fork(time(random, seconds(8))),
        0..5 => Incident::Signal(Signal::TERM),
        5..7 => Incident::Preempt(time(random, seconds(40))),
        7..10 => Incident::Kill {
            closes_sockets: random.bool(),
            replaced_after: (!one_in(random, 5)).then(|| time(random, seconds(40))),
        },
        10..12 => Incident::Partition(time(random, seconds(150))),
        _ => Incident::ResetConnections,
    }
}

fn scenario(seed: u64, nodes: impl FnOnce(&mut Rng) -> usize) -> Scenario {
    let random = &mut Rng::with_seed(seed);
    let (nodes, workers_per_node) = (nodes(random), random.usize(1..=3));
    let policy = policy(random, nodes > 1);
    let may_hang = policy.recovery.hang_timeout.is_some();
    let mut attempts: Vec<_> =
        (0..5).map(|_| attempt(random, nodes * workers_per_node, may_hang)).collect();
    // A budget that refills must not meet failures for ever.
    attempts.push(vec![Some(Program::default().exiting(seconds(1), 0))]);
    let mut scenario = Scenario {
        seed,
        nodes,
        workers_per_node,
        is_pid_1: random.bool(),
        has_daemon: one_in(random, 4) && policy.recovery.may_restart(),
        hook: Program::default().exiting(time(random, seconds(3)), u8::from(one_in(random, 4))),
        attempts,
        incidents: Vec::new(),
        latency: random.choice([ms(1), ms(20), ms(300)]).unwrap(),
        policy,
    };
    for _ in 0..random.u8(..4) {
        let incident = incident(random, &scenario);
        scenario.incidents.push((time(random, seconds(20)), random.usize(..nodes), incident));
    }
    if nodes > 1 && one_in(random, 5) {
        scenario.incidents.push((
            time(random, seconds(150)),
            random.usize(..nodes),
            Incident::Boot,
        ));
    }
    scenario
}

/// `make fuzz` sets both variables.
fn for_each_history(count: u64, nodes: fn(&mut Rng) -> usize, check: fn(&Scenario, &History)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("PROPTEST_RNG_SEED").unwrap_or(0);
    let (mut causes, mut failed_seeds) = (Vec::new(), Vec::new());
    for seed in first..first + number("PROPTEST_CASES").unwrap_or(count) {
        let scenario = scenario(seed, nodes);
        let checked = std::panic::catch_unwind(|| {
            let history = play(&scenario);
            check(&scenario, &history);
            history
        });
        let Ok(history) = checked else {
            println!("seed {seed}: {:?} on {} nodes", scenario.incidents, scenario.nodes);
            failed_seeds.push(seed);
            continue;
        };
        for cause in history.exits.iter().filter_map(|exit| exit.outcome.cause().map(discriminant))
        {
            causes.extend((!causes.contains(&cause)).then_some(cause));
        }
    }
    assert!(failed_seeds.is_empty(), "replay with PROPTEST_RNG_SEED: {failed_seeds:?}");
    assert!(causes.len() >= 5, "the histories have too little variety");
}

fn check_promptness(scenario: &Scenario, history: &History) {
    assert!(!history.needed_watchdog, "a failure went unnoticed");
    for silence in &history.silences {
        assert!(*silence + 2 * scenario.latency >= HANG_TIMEOUT, "a hang after {silence:?}");
    }
}

#[test]
fn one_node_keeps_the_invariants() {
    for_each_history(3000, |_| 1, check_promptness);
}

#[test]
fn linked_nodes_agree_whatever_befalls_them() {
    for_each_history(
        1000,
        |random| random.usize(2..=5),
        |scenario, history| {
            let is_stop = |incident| {
                matches!(incident, Incident::Signal(Signal::TERM) | Incident::Preempt(_))
            };
            let is_calm =
                scenario.incidents.iter().all(|(_, _, it)| !is_stop(*it) && *it != Incident::Boot);
            if scenario.has_sound_network() && is_calm {
                check_promptness(scenario, history);
                check_agreement(history);
            }
        },
    );
}

fn check_agreement(history: &History) {
    let endings = || history.exits.iter().map(|exit| &exit.outcome);
    // Such a node leaves, and the others wait for its replacement.
    let is_unfit =
        |it| matches!(it, Some(NoRestartReason::HookFailed | NoRestartReason::Unkillable));
    if endings().any(|outcome| is_unfit(outcome.no_restart_reason)) {
        return;
    }
    let counts: BTreeSet<_> = endings().map(|outcome| outcome.restarts).collect();
    assert_eq!(counts.len(), 1, "the counts disagree");
    let first = &history.exits[0].outcome;
    for outcome in endings() {
        assert_eq!((outcome.status, outcome.cause()), (first.status, first.cause()));
    }
    if let Some(Cause::Failure(worker)) = first.cause() {
        assert!(!worker.is_victim, "a victim is named");
    }
}
