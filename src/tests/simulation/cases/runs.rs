//! Where one run of a job ends and the next begins.

use super::{TERM, assert_about, linked, play, trainer};
use crate::tests::simulation::scenario::{Incident, Program, SecondRun, ms, seconds};

#[test]
fn the_next_run_never_takes_this_ones_verdict() {
    for second_run in [SecondRun::SameCommand, SecondRun::OtherCommand] {
        for is_named in [false, true] {
            let lasting = |time| Program::default().exiting(time, 0);
            // Node 0 stays for node 2, which is slow to hear of the end.
            let mut scenario = linked(&[lasting(ms(1000)), lasting(ms(1000)), lasting(ms(100))])
                .with(ms(700), 2, Incident::Starve(ms(600)));
            scenario.second_run = Some(second_run);
            scenario.options.is_named = is_named;
            let history = play(&scenario);
            assert_eq!((history.statuses(), history.attempts.len()), (vec![0; 6], 2));
        }
    }
}

#[test]
fn an_old_node_leaves_when_another_command_takes_node_0s_place() {
    let scenario = linked(&[trainer(), trainer()])
        .with(seconds(1), 0, TERM)
        .with(seconds(5), 0, Incident::NewJob)
        .with(seconds(10), 1, Incident::NewJob);
    let history = play(&scenario);
    assert_eq!(history.statuses(), [143, 125, 0, 0]);
    assert!(history.launches[1].exit_time() < seconds(10));
    assert_about(history.starts()[1], seconds(10));
}

#[test]
fn node_0_stays_for_a_node_that_has_missed_the_success() {
    let lasting = |time| Program::default().exiting(seconds(time), 0);
    let mut scenario = linked(&[lasting(3), lasting(1)])
        .with(seconds(2), 1, Incident::Starve(seconds(8)))
        .with(ms(2500), 1, Incident::ResetConnections);
    scenario.second_run = Some(SecondRun::SameCommand);
    let history = play(&scenario);
    assert_eq!((history.statuses(), history.attempts.len()), (vec![0; 4], 2));
}
