//! When a hang is declared, and when it must not be.

use super::{assert_about, assert_within, linked, play, trainer, watched_trio};
use crate::tests::simulation::scenario::{Incident, Program, Scenario, Script, ms, seconds};

#[test]
fn a_hang_is_declared_at_its_timeout_but_not_while_starting_or_paused() {
    let mut scenario = Scenario::on_one_node(&[Program::default()]);
    scenario.attempts = vec![Script::of(&[Program::default().printing()]).hanging_after(2)];
    scenario.options.hang_timeout = Some(seconds(60));
    assert_about(play(&scenario).declared(0), seconds(62));

    for pause in [Incident::Suspend(seconds(100)), Incident::SlowReader(seconds(100))] {
        assert_about(play(&scenario.clone().with(seconds(10), 0, pause)).declared(0), seconds(162));
    }

    scenario.options.start_timeout = seconds(200);
    assert_about(play(&scenario).declared(0), seconds(200));
}

#[test]
fn a_linked_job_hangs_once_its_last_node_is_silent() {
    let mut scenario = linked(&[trainer(), trainer().printing()]);
    scenario.attempts[0].hangs_after = Some(5);
    scenario.options.hang_timeout = Some(seconds(10));
    assert_within(play(&scenario).declared(0), seconds(15), ms(16_500));
}

#[test]
fn warnings_hide_no_hang_from_a_heartbeat() {
    let program = trainer().printing().with_heartbeat();
    let programs = [program.clone(), program];
    for mut scenario in [Scenario::on_one_node(&programs), linked(&programs)] {
        scenario.attempts[0].hangs_after = Some(5);
        scenario.attempts[0].warns_while_stalled = true;
        scenario.options.hang_timeout = Some(seconds(10));
        assert_within(play(&scenario).declared(0), seconds(15), ms(16_500));
    }
}

#[test]
fn a_pause_on_any_node_stops_the_clock_for_all() {
    let with_heartbeats = Script::of(&[trainer().with_heartbeat()]);
    for script in [watched_trio().attempts.remove(0), with_heartbeats] {
        for machine in 0..3 {
            for pause in [Incident::SlowReader(seconds(60)), Incident::Suspend(seconds(60))] {
                let mut scenario = watched_trio().with(ms(20_500), machine, pause);
                scenario.attempts = vec![script.clone()];
                let history = play(&scenario);
                assert_eq!((history.statuses(), history.attempts.len()), (vec![0; 3], 1));
            }
        }
    }
}
