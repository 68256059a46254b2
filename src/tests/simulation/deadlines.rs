//! Histories in which the time matters, played to the millisecond.

use std::time::Duration;

use super::node::JOIN_TIMEOUT;
use super::scenario::{Incident, OnStop, Program, Scenario, Trap, ms, seconds};
use super::world::{Exit, History, play};
use crate::base::signal::Signal;
use crate::supervisor::verdict::Cause;

fn crash_after(time: Duration) -> Program {
    Program::default().exiting(time, 3)
}

fn only_exit(scenario: &Scenario) -> Exit {
    play(scenario).exits.pop().unwrap()
}

#[track_caller]
fn assert_about(time: Duration, expected: Duration) {
    assert!(time >= expected && time < expected + ms(150), "{time:?}, not {expected:?}");
}

fn term_at(time: Duration) -> (Duration, usize, Incident) {
    (time, 0, Incident::Signal(Signal::TERM))
}

#[test]
fn the_platforms_stop_cancels_trainits_own_deadline() {
    let slow_saver = Program::that(OnStop::Saves(seconds(35)));
    let mut scenario = Scenario::on_one_node(&[crash_after(seconds(1)), slow_saver]);
    assert_about(only_exit(&scenario).after, seconds(31));

    scenario.incidents.push(term_at(seconds(2)));
    let Exit { outcome, after, .. } = only_exit(&scenario);
    assert_about(after, seconds(36));
    assert_eq!((outcome.status, outcome.stop_signal), (3, Some(Signal::TERM)));

    scenario.policy.grace = Some(seconds(10));
    assert_about(only_exit(&scenario).after, seconds(11));
}

#[test]
fn trainits_own_stops_are_rewritten_too() {
    let mut scenario = Scenario::on_one_node(&[crash_after(seconds(1)), Program::default()]);
    scenario.policy.rewrites.push((Signal::TERM, None));
    assert_about(only_exit(&scenario).after, seconds(31));
}

#[test]
fn a_process_that_appears_late_has_its_own_time_to_die_of_sigkill() {
    let stuck = Program::that(OnStop::IsStuck).exiting(ms(5900), 0);
    let mut scenario = Scenario::on_one_node(&[stuck]);
    scenario.policy.grace = Some(Duration::ZERO);
    scenario.incidents = vec![term_at(seconds(1)), (ms(5800), 0, Incident::Fork(seconds(1)))];
    let Exit { after, log, .. } = only_exit(&scenario);
    assert_about(after, ms(6800));
    assert!(!log.concat().contains("did not end"), "{log:?}");
}

#[test]
fn a_process_that_outlives_sigkill_forbids_a_restart() {
    let mut scenario =
        Scenario::on_one_node(&[crash_after(seconds(1)), Program::that(OnStop::IsStuck)]);
    scenario.policy.recovery.max_restarts = 5;
    let Exit { outcome, after, log, .. } = only_exit(&scenario);
    assert_about(after, seconds(11));
    assert_eq!((outcome.status, outcome.restarts), (3, 0));
    assert!(log.concat().contains("SIGKILL did not end"), "{log:?}");
}

#[test]
fn a_second_stop_signal_spares_the_clean_up() {
    let script = Program::that(OnStop::Saves(seconds(1))).behind(Trap::Term);
    let mut scenario = Scenario::on_one_node(&[script]);
    scenario.incidents = [1000, 2100, 2200].map(|time| term_at(ms(time))).into();
    let Exit { outcome, after, .. } = only_exit(&scenario);
    assert_about(after, ms(2400));
    assert_eq!(outcome.status, 0);
}

#[test]
fn a_long_stop_says_what_it_waits_for_and_is_no_hang() {
    let mut scenario = Scenario::on_one_node(&[Program::that(OnStop::Saves(seconds(50)))]);
    scenario.policy.recovery.hang_timeout = Some(seconds(4));
    scenario.incidents.push(term_at(seconds(1)));
    let Exit { outcome, log, .. } = only_exit(&scenario);
    assert_eq!((outcome.status, outcome.is_stop()), (0, true));
    assert_eq!(log.iter().filter(|line| line.starts_with("still stopping")).count(), 2);
}

#[test]
fn a_hang_is_declared_at_its_timeout_but_not_while_starting_or_suspended() {
    let mut scenario = Scenario::on_one_node(&[Program::default().talking(ms(2500))]);
    scenario.policy.recovery.hang_timeout = Some(seconds(60));
    let Exit { outcome, after, .. } = only_exit(&scenario);
    assert_about(after, seconds(62));
    assert_eq!(outcome.status, 124);

    scenario.incidents = vec![
        (seconds(10), 0, Incident::Signal(Signal::TSTP)),
        (seconds(1010), 0, Incident::Signal(Signal::CONT)),
    ];
    assert_about(only_exit(&scenario).after, seconds(1062));

    scenario.incidents.clear();
    scenario.policy.recovery.start_timeout = seconds(300);
    assert_about(only_exit(&scenario).after, seconds(300));
}

#[test]
fn attempts_that_die_young_back_off_and_long_ones_refill_the_budget() {
    let mut scenario = Scenario::on_one_node(&[crash_after(Duration::ZERO)]);
    scenario.policy.recovery.max_restarts = 11;
    let starts: Vec<_> = play(&scenario).starts.into_values().collect();
    let pauses = [0, 100, 200, 400, 800, 1600, 3200, 6400, 12_800, 15_000, 15_000].map(ms);
    let tenths = |time: Duration| time.as_millis() / 100;
    assert_eq!(
        Vec::from_iter(starts.windows(2).map(|pair| tenths(pair[1] - pair[0]))),
        pauses.map(tenths)
    );

    scenario.attempts =
        [60, 1, 60, 1, 1, 1].map(|time| vec![Some(crash_after(seconds(time)))]).into();
    scenario.policy.recovery.max_restarts = 2;
    assert_eq!(only_exit(&scenario).outcome.restarts, 2);
    scenario.policy.recovery.restart_reset = Some(seconds(30));
    assert_eq!(only_exit(&scenario).outcome.restarts, 4);
}

/// Three nodes that would train for 100 s, with only rank 0 printing.
fn linked(incident: Incident, index: usize) -> Scenario {
    let trainer = Program::that(OnStop::Saves(seconds(1))).exiting(seconds(100), 0);
    let mut scenario = Scenario::on_one_node(&[trainer.clone().talking(Duration::MAX), trainer]);
    (scenario.nodes, scenario.latency, scenario.policy.stop_is_failure) = (3, ms(1), true);
    let recovery = &mut scenario.policy.recovery;
    (recovery.is_linked, recovery.max_restarts, recovery.hang_timeout) =
        (true, 1, Some(seconds(10)));
    scenario.incidents.push((seconds(20), index, incident));
    scenario
}

/// Of the last trainit on each node.
fn statuses_and_restarts(history: &History) -> Vec<(u8, u32)> {
    let last_on = |index| history.exits.iter().rfind(|exit| exit.index == index);
    (0..3).filter_map(last_on).map(|exit| (exit.outcome.status, exit.outcome.restarts)).collect()
}

#[test]
fn any_node_may_be_replaced() {
    let kill =
        |closes_sockets| Incident::Kill { closes_sockets, replaced_after: Some(seconds(30)) };
    for incident in [kill(true), kill(false), Incident::Preempt(seconds(30))] {
        for index in 0..3 {
            let history = play(&linked(incident, index));
            assert_eq!(statuses_and_restarts(&history), [(0, 1); 3], "{incident:?} on {index}");
            assert!(history.starts[&1] < seconds(60), "{incident:?} on {index}");
        }
    }
}

#[test]
fn losing_the_link_ends_no_healthy_worker() {
    for incident in [Incident::Partition(seconds(60)), Incident::ResetConnections] {
        for index in 0..3 {
            let history = play(&linked(incident, index));
            assert_eq!(statuses_and_restarts(&history), [(0, 0); 3], "{incident:?} on {index}");
        }
    }
}

#[test]
fn silence_beside_a_lost_node_is_a_hang_only_once_that_is_sure() {
    let death = |closes_sockets| {
        let mut scenario = linked(Incident::Kill { closes_sockets, replaced_after: None }, 2);
        scenario.policy.recovery.max_restarts = 0;
        scenario
    };
    assert!(only_exit(&death(true)).after < seconds(32));
    assert!(only_exit(&death(false)).after < seconds(47));

    let mut scenario = death(true);
    scenario.attempts = vec![vec![Some(Program::default())]];
    scenario.incidents[0].0 = seconds(1);
    let Exit { outcome, after, log, .. } = only_exit(&scenario);
    assert!(after > JOIN_TIMEOUT && outcome.status == 124, "{after:?} {outcome:?}");
    assert!(log.concat().contains("can't tell whether the job hangs"), "{log:?}");
}

#[test]
fn workers_that_ignore_another_nodes_stop_have_ten_minutes() {
    let mut scenario = linked(Incident::Preempt(seconds(1)), 2);
    let deaf = Program::that(OnStop::Ignores).talking(Duration::MAX);
    scenario.attempts.insert(0, vec![Some(deaf)]);
    let history = play(&scenario);
    assert_about(history.starts[&1], seconds(620));
    assert_eq!(statuses_and_restarts(&history), [(0, 1); 3]);
}

#[test]
fn a_replacement_that_never_comes_is_named() {
    let history = play(&linked(Incident::Signal(Signal::TERM), 2));
    assert_eq!(statuses_and_restarts(&history), [(125, 0), (125, 0), (143, 0)]);
    for exit in &history.exits[1..] {
        assert_about(exit.after, seconds(21) + JOIN_TIMEOUT);
        let Some(Cause::Error(error)) = exit.outcome.cause() else { panic!("{exit:?}") };
        assert!(error.to_string().contains("lacks node 2"), "{error}");
    }
}
