//! Graces, and who waits for whose save.

use std::time::Duration;

use super::{
    TERM, assert_about, assert_within, crash_after, linked, node, play, trainer, watched_trio,
};
use crate::base::signal::Signal;
use crate::tests::simulation::history::Blame;
use crate::tests::simulation::scenario::{
    Incident, OnStop, Program, Scenario, Script, Trap, ms, seconds,
};

#[test]
fn the_platforms_stop_cancels_trainits_own_deadline() {
    let slow_saver = Program::that(OnStop::Saves(seconds(35)));
    let scenario = Scenario::on_one_node(&[crash_after(seconds(1)), slow_saver]);
    assert_about(play(&scenario).on(0).exit_time(), seconds(31));

    let mut scenario = scenario.with(seconds(2), 0, TERM);
    let history = play(&scenario);
    assert_about(history.on(0).exit_time(), seconds(36));
    assert_eq!(history.statuses(), [3]);

    scenario.options.grace = Some(seconds(10));
    assert_about(play(&scenario).on(0).exit_time(), seconds(11));
}

#[test]
fn a_process_that_appears_late_has_its_own_time_to_die_of_sigkill() {
    let stuck = Program::that(OnStop::IsStuck).exiting(ms(5900), 0);
    let mut scenario = Scenario::on_one_node(&[stuck]).with(seconds(1), 0, TERM).with(
        ms(5800),
        0,
        Incident::Fork(seconds(1)),
    );
    scenario.options.grace = Some(Duration::ZERO);
    assert_about(play(&scenario).on(0).exit_time(), ms(6800));
}

#[test]
fn a_second_stop_signal_spares_the_clean_up() {
    let script = Program::that(OnStop::Saves(seconds(1))).behind(Trap::Term);
    let mut scenario = Scenario::on_one_node(&[script]);
    scenario.incidents = [1000, 2100, 2200].map(|time| (ms(time), 0, TERM)).into();
    let history = play(&scenario);
    assert_about(history.on(0).exit_time(), ms(2400));
    assert_eq!(history.statuses(), [0]);
}

#[test]
fn a_long_stop_says_what_it_waits_for_and_is_no_hang() {
    let saver = Program::that(OnStop::Saves(seconds(50)));
    let mut scenario = Scenario::on_one_node(&[saver]).with(seconds(1), 0, TERM);
    scenario.options.hang_timeout = Some(seconds(4));
    let history = play(&scenario);
    assert_eq!(history.on(0).blame(), Blame::Stopped { node: node(0), signal: Signal::TERM });
    assert_eq!(history.statuses(), [143]);
    assert_eq!(history.on(0).says("still stopping"), 2);
}

#[test]
fn workers_that_ignore_another_nodes_stop_have_ten_minutes() {
    let mut scenario = watched_trio().with(seconds(20), 2, Incident::Preempt(seconds(1)));
    let deaf = Program::that(OnStop::Ignores).printing();
    scenario.attempts.insert(0, Script::of(&[deaf, trainer()]));
    let history = play(&scenario);
    assert_within(history.starts()[1], seconds(620), seconds(622));
    assert_eq!(history.statuses(), [0, 0, 143, 0]);
}

#[test]
fn a_stopped_node_stays_while_a_peer_saves() {
    for slow in 0..2 {
        let mut programs = [trainer(), trainer()];
        programs[slow].on_stop = OnStop::Saves(seconds(30));
        let history = play(&linked(&programs).with(seconds(5), 0, TERM).with(seconds(5), 1, TERM));
        assert_about(history.on(1 - slow).exit_time(), seconds(35));
        assert_eq!(history.statuses(), [143, 143]);
    }
}

#[test]
fn a_person_ends_the_whole_job_and_the_platform_only_one_node() {
    for machine in 0..3 {
        for signal in [Signal::INT, Signal::QUIT, Signal::HUP] {
            let history =
                play(&watched_trio().with(seconds(5), machine, Incident::Terminal(signal)));
            assert_eq!(history.attempts.len(), 1);
            for launch in &history.launches {
                assert_within(launch.exit_time(), seconds(5), seconds(7));
                assert_eq!(launch.blame(), Blame::Stopped { node: node(machine), signal });
            }
        }
        let interrupt = Incident::Signal(Signal::INT);
        let history = play(&watched_trio().with(seconds(5), machine, interrupt));
        assert!(history.on((machine + 1) % 3).exit_time() > seconds(45));
    }
}

#[test]
fn the_third_ctrl_c_within_ten_seconds_kills_on_every_node() {
    let deaf = vec![Program::that(OnStop::Ignores); 2];
    let interrupt = Incident::Terminal(Signal::INT);
    for mut scenario in [Scenario::on_one_node(&deaf), linked(&deaf)] {
        let last = scenario.machines() - 1;
        scenario.incidents = [1, 8, 12, 14].map(|time| (seconds(time), last, interrupt)).into();
        let history = play(&scenario);
        assert_eq!(history.on(last).says("a third Ctrl-C"), 2);
        for launch in &history.launches {
            assert_about(launch.exit_time(), seconds(14));
            assert_eq!(launch.blame(), Blame::Stopped { node: node(last), signal: Signal::INT });
        }
    }
}
