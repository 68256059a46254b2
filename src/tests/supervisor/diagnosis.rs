//! From a hang to its suspect: stacks, the hook, the flight recorder, and only then the signals.

use super::blame::raised;
use super::{Bench, HOOK, pid, seconds, with_hang_limit, with_restarts};
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::process_tree::table::State;
use crate::supervisor::verdict::{Cause, NoRestartReason};
use crate::supervisor::{Alert, Effect, Event, HangLimit, HookCall, Milestone, Policy};
use crate::training::evidence::ScriptEnd;
use crate::training::sample::{GroupCount, RankSample};
use crate::training::suspect::{Clue, Hang, Limit};

const TIMED_OUT: &str = "RuntimeError: Timed out waiting 100ms for recv operation to complete";

fn ten_seconds() -> Policy {
    with_hang_limit(HangLimit::Fixed(seconds(10)))
}

fn rank(place: usize, entered: u64, waits_in_collective: bool) -> RankSample {
    RankSample {
        rank: Some(place),
        is_observed: true,
        steps: 5,
        groups: vec![GroupCount { name: "0".to_owned(), entered }],
        waits_in_collective,
        ..RankSample::unobserved(place, pid(place))
    }
}

/// Answers the diagnosis that has begun, and lets every worker die of its signal.
fn finish(bench: &mut Bench) {
    assert_eq!(bench.supervisor.phase_name(), "stopping");
    bench.send(Event::Stacks(bench.ranks.clone()));
    bench.send(Event::RecorderTriggered(false));
    for process in bench.processes.clone() {
        bench.end_process(process.pid, Exit::Killed(Signal::TERM));
    }
}

fn hang(bench: &Bench) -> Hang {
    let Cause::Hang(hang) = bench.cause() else { panic!("{:?}", bench.cause()) };
    *hang
}

fn suspect(bench: &Bench) -> (Option<usize>, Clue) {
    let suspect = hang(bench).suspect.unwrap();
    (suspect.standing.rank, suspect.clue)
}

#[test]
fn no_worker_is_disturbed_until_all_is_learnt() {
    let mut bench = Bench::new(Policy { hook_timeout: Some(seconds(60)), ..ten_seconds() }, 1);
    bench.wait(seconds(12));
    let hook = Effect::SpawnHook(HookCall { verdict: None, workers: vec![pid(0)] });
    assert!(bench.has(&Effect::Milestone(Milestone::Stopping { still_for: seconds(10) })));
    assert!(!bench.has(&hook));
    bench.wait(seconds(1));
    assert!(bench.has(&hook) && !bench.has(&Effect::TriggerRecorder));
    bench.end_process(HOOK, Exit::Code(0));
    assert!(bench.has(&Effect::TriggerRecorder));
    bench.send(Event::RecorderTriggered(true));
    bench.wait(seconds(4));
    assert_eq!(bench.signals(), []);
    bench.wait(seconds(1));
    assert_eq!(bench.signals().len(), 1);
    bench.exit(0, Exit::Killed(Signal::TERM));
    assert_eq!((bench.status(), hang(&bench).time), (Some(124), seconds(1010)));
}

#[test]
fn the_rank_that_never_came_is_blamed_for_a_collectives_timeout() {
    let mut bench = Bench::new(ten_seconds(), 3);
    bench.ranks = vec![rank(1, 8, false), rank(2, 9, true)];
    bench.outputs[0] = raised(TIMED_OUT);
    bench.wait(seconds(3));
    bench.exit(0, Exit::Code(1));
    finish(&mut bench);
    assert_eq!(
        (hang(&bench).limit, suspect(&bench)),
        (Limit::Collective, (Some(1), Clue::NeverCame))
    );
    assert_eq!(hang(&bench).places.iter().map(|place| place.count).sum::<usize>(), 3);
}

#[test]
fn a_rank_that_stands_in_a_driver_is_the_suspect() {
    let mut bench = Bench::new(ten_seconds(), 3);
    bench.processes[2].state = State::Uninterruptible;
    bench.wait(seconds(10));
    finish(&mut bench);
    assert_eq!(suspect(&bench), (Some(2), Clue::Condition));
}

#[test]
fn one_stale_heartbeat_is_a_hang_while_the_others_beat() {
    let mut bench = Bench::new(ten_seconds(), 2);
    bench.heartbeats = vec![0, 1];
    bench.wait(seconds(20));
    bench.heartbeats = vec![0];
    bench.wait(seconds(9));
    assert_eq!(bench.supervisor.phase_name(), "running");
    bench.wait(seconds(2));
    finish(&mut bench);
    assert_eq!(suspect(&bench).0, Some(1));
}

#[test]
fn a_debugger_or_a_slow_reader_stops_the_clock() {
    let mut bench = Bench::new(ten_seconds(), 1);
    bench.ranks = vec![RankSample { is_in_debugger: true, ..rank(0, 0, false) }];
    bench.wait(seconds(60));
    bench.ranks.clear();
    bench.send(Event::OutputBlocked(true));
    bench.wait(seconds(60));
    assert!(bench.supervisor.is_output_blocked() && bench.lines().is_empty());
}

#[test]
fn collectives_that_go_on_without_a_step_are_no_hang() {
    let mut bench = Bench::new(with_hang_limit(HangLimit::Auto { floor: seconds(10) }), 1);
    for collectives in 0..100 {
        bench.ranks = vec![RankSample { collectives, ..rank(0, 0, true) }];
        bench.wait(seconds(1));
    }
    assert_eq!(bench.lines(), [""; 0]);
}

#[test]
fn an_exception_that_cannot_exit_gets_one_floor_even_before_the_first_step() {
    let mut bench = Bench::new(with_hang_limit(HangLimit::Auto { floor: seconds(10) }), 1);
    let script_end = raised("RuntimeError: CUDA error").script_end;
    bench.ranks = vec![RankSample { script_end, steps: 0, ..rank(0, 0, false) }];
    bench.wait(seconds(10));
    finish(&mut bench);
    assert_eq!(hang(&bench).limit, Limit::Auto);
}

#[test]
fn only_the_first_three_stalls_show_their_stacks() {
    let mut bench = Bench::new(ten_seconds(), 1);
    for _ in 0..5 {
        bench.wait(seconds(6));
        bench.send(Event::Stacks(vec![rank(0, 0, false)]));
        bench.send(Event::Progress(0));
    }
    bench.wait(seconds(1));
    let effects = bench.take();
    let count = |is_meant: fn(&Alert) -> bool| {
        effects.iter().filter(|it| matches!(it, Effect::Alert(alert) if is_meant(alert))).count()
    };
    assert_eq!(count(|it| matches!(it, Alert::ShowStacks(_))), 3);
    assert_eq!(count(|it| matches!(it, Alert::Milestone(Milestone::StallOver))), 5);
}

#[test]
fn a_rank_that_is_stuck_in_pythons_shutdown_is_no_reason_to_train_again() {
    for script_end in [Some(ScriptEnd::Exited { status: None }), None] {
        let mut policy = with_restarts();
        policy.recovery.hangs = ten_seconds().recovery.hangs;
        let mut bench = Bench::new(policy, 2);
        let is_over = script_end.is_some();
        bench.ranks = vec![RankSample { script_end, ..rank(1, 0, false) }];
        bench.exit(0, Exit::Code(0));
        bench.wait(seconds(11));
        finish(&mut bench);
        assert_eq!(bench.status(), is_over.then_some(124));
        let reason = bench.supervisor.outcome().no_restart_reason;
        assert_eq!(reason, is_over.then_some(NoRestartReason::TrainingOver));
    }
}
