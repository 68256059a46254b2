//! Nodes that vanish, are cut off, or are replaced.

use super::{
    TERM, assert_about, assert_within, kill, linked, partition, play, trainer, watched_trio,
};
use crate::tests::simulation::history::Blame;
use crate::tests::simulation::scenario::{Incident, Program, Script, WAIT_PEERS, ms, seconds};

#[test]
fn any_node_may_be_replaced() {
    let replaced_after = Some(seconds(30));
    let death = Incident::Kill { closes_sockets: false, replaced_after };
    for incident in [kill(replaced_after), death, Incident::Preempt(seconds(30))] {
        for machine in 0..3 {
            let history = play(&watched_trio().with(seconds(20), machine, incident));
            for launch in [0, 1, 2].map(|machine| history.on(machine)) {
                assert_eq!((launch.end().status, launch.end().restarts), (0, 1));
            }
            assert_within(history.starts()[1], seconds(50), seconds(55));
        }
    }
}

#[test]
fn losing_the_link_ends_no_healthy_worker() {
    let incidents =
        [partition(seconds(40)), Incident::ResetConnections, Incident::Starve(seconds(30))];
    for printer in 0..2 {
        for incident in incidents {
            for machine in 0..3 {
                let mut scenario = watched_trio().with(seconds(20), machine, incident);
                scenario.attempts[0].ranks.swap(0, printer);
                let history = play(&scenario);
                assert_eq!((history.statuses(), history.attempts.len()), (vec![0; 3], 1));
            }
        }
    }
}

#[test]
fn success_needs_no_link() {
    for machine in 0..3 {
        let history = play(&watched_trio().with(seconds(95), machine, partition(seconds(1000))));
        assert_eq!(history.statuses(), [0; 3]);
    }
}

#[test]
fn silence_beside_a_lost_node_is_a_hang_only_once_that_is_sure() {
    let mut scenario = watched_trio().with(seconds(20), 2, kill(None));
    scenario.options.max_restarts = 0;
    assert_within(play(&scenario).on(0).exit_time(), seconds(29), seconds(32));

    // Now the lost node is the only one that prints.
    scenario.attempts[0].ranks.reverse();
    let history = play(&scenario);
    assert_within(history.on(0).exit_time(), seconds(20) + WAIT_PEERS, seconds(25) + WAIT_PEERS);
    assert_eq!(history.on(0).says("can't tell whether the job hangs"), 1);
}

#[test]
fn the_job_ends_once_node_0_has_been_lost_for_long() {
    for hang_timeout in [None, Some(seconds(10))] {
        let mut scenario = watched_trio().with(seconds(20), 0, kill(None));
        scenario.options.hang_timeout = hang_timeout;
        let history = play(&scenario);
        let given_up = seconds(20) + WAIT_PEERS;
        assert_within(history.on(1).exit_time(), given_up, given_up + seconds(5));
        assert_eq!(history.statuses(), [125, 125]);
    }
}

#[test]
fn a_replacement_that_never_comes_is_named() {
    let history = play(&watched_trio().with(seconds(20), 2, TERM));
    assert_eq!(history.statuses(), [125, 125, 143]);
    for launch in [history.on(0), history.on(1)] {
        assert_about(launch.exit_time(), seconds(21) + WAIT_PEERS);
        assert_eq!(launch.blame(), Blame::Error);
        assert!(launch.says("waiting for node 2") > 0);
    }
}

#[test]
fn a_node_that_was_replaced_and_returns_is_turned_away() {
    let outage = Incident::Partition { lasts: seconds(30), replaced_after: Some(seconds(10)) };
    let history = play(&watched_trio().with(seconds(20), 1, outage));
    assert_eq!(history.statuses(), [0, 125, 0, 0]);
    assert_within(history.launches[1].exit_time(), seconds(50), seconds(53));
}

#[test]
fn a_healthy_node_keeps_its_assigned_rank_when_two_others_are_replaced() {
    for (other, healthy) in [(1, 2), (2, 1)] {
        let replace = kill(Some(seconds(5)));
        let mut scenario = linked(&[trainer(), trainer(), trainer()])
            .with(seconds(20), 0, replace)
            .with(seconds(20), other, replace)
            .with(ms(24_900), healthy, Incident::Starve(ms(500)));
        scenario.attempts.push(Script::of(&[Program::default().exiting(seconds(1), 0)]));
        scenario.options.assigns_ranks = true;
        assert_eq!(play(&scenario).statuses(), [0; 3]);
    }
}
