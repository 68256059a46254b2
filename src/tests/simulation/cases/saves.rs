//! Saves under way, the time limit, and restarts for memory.

use super::{TERM, assert_about, assert_within, crash_after, kept_alive, partition, play, trainer};
use crate::tests::simulation::history::Blame;
use crate::tests::simulation::scenario::{Incident, OnStop, Program, Script, ms, seconds};

const LONG_SAVE: Incident = Incident::Save(seconds(30));

#[test]
fn a_crash_waits_for_the_save_but_no_longer_than_the_grace() {
    for (grace, told) in [(None, 32), (Some(seconds(10)), 15)] {
        for mut scenario in kept_alive(&[trainer(), crash_after(seconds(5))]) {
            scenario.options.grace = grace;
            scenario.attempts.push(Script::of(&[trainer()]));
            let history = play(&scenario.with(seconds(2), 0, LONG_SAVE));
            assert_about(history.told(), seconds(told));
            assert_eq!(history.on(0).says("letting the save"), 1);
            assert_eq!(history.on(0).says("is cut short"), usize::from(grace.is_some()));
        }
    }
}

#[test]
fn a_save_never_delays_the_platforms_signal() {
    for scenario in kept_alive(&[trainer(), crash_after(seconds(5))]) {
        let history = play(&scenario.with(seconds(2), 0, LONG_SAVE).with(seconds(8), 0, TERM));
        assert_about(history.told(), seconds(8));
    }
}

#[test]
fn a_save_holds_off_a_hang_for_the_grace() {
    for scenario in kept_alive(&[trainer(), trainer()]) {
        let mut scenario = scenario.with(ms(2500), 0, LONG_SAVE);
        assert_eq!(play(&scenario).attempts.len(), 1);
        scenario.options.grace = Some(seconds(8));
        assert_within(play(&scenario).declared(0), seconds(20), ms(21_500));
    }
}

#[test]
fn all_nodes_pause_together_once_the_save_under_way_is_whole() {
    for mut scenario in kept_alive(&[trainer(), trainer()]) {
        scenario.options.time_limit = Some(seconds(10));
        assert_about(play(&scenario).told(), seconds(10));

        let last = scenario.machines() - 1;
        let history = play(&scenario.with(seconds(2), last, LONG_SAVE));
        assert_within(history.told(), seconds(32), ms(32_500));
        for launch in &history.launches {
            assert_eq!((launch.end().status, launch.blame()), (75, Blame::TimeLimit));
        }
    }
}

#[test]
fn a_job_whose_last_save_outlasts_the_limit_has_finished() {
    let finishing = trainer().exiting(ms(2020), 0);
    for mut scenario in kept_alive(&[finishing.clone(), finishing]) {
        scenario.options.time_limit = Some(seconds(10));
        assert_eq!(play(&scenario.with(ms(2010), 0, LONG_SAVE)).on(0).end().status, 0);
    }
}

#[test]
fn a_failure_just_before_the_limit_is_a_pause_and_no_restart() {
    let slow = Program::that(OnStop::Saves(seconds(4)));
    for mut scenario in kept_alive(&[slow, crash_after(seconds(8))]) {
        scenario.options.time_limit = Some(seconds(10));
        let history = play(&scenario);
        assert!(matches!(history.on(0).blame(), Blame::Failure { status: 3, .. }));
        assert_eq!((history.on(0).end().status, history.attempts.len()), (75, 1));
    }
}

#[test]
fn a_node_that_is_cut_off_pauses_by_its_own_clock() {
    let [_, mut scenario] = kept_alive(&[trainer(), trainer()]);
    scenario.options.time_limit = Some(seconds(40));
    let history = play(&scenario.with(seconds(5), 1, partition(seconds(1000))));
    assert_eq!(history.statuses(), [75, 75]);
    assert_within(history.on(1).exit_time(), seconds(41), seconds(42));
}

#[test]
fn restarts_for_memory_go_on_while_the_workers_save() {
    for (on_stop, attempts) in [(OnStop::Saves(ms(100)), 7), (OnStop::Dies, 3)] {
        let program = Program { on_stop, ..trainer() };
        for mut scenario in kept_alive(&[program.clone(), program]) {
            scenario.options.keeps_alive = false;
            scenario.options.max_restarts = 0;
            scenario.options.restarts_at_memory = true;
            let last = scenario.machines() - 1;
            scenario.incidents =
                (1..=6).map(|it| (seconds(10 * it), last, Incident::Leak)).collect();
            let history = play(&scenario);
            assert_eq!(history.attempts.len(), attempts);
            assert_eq!(history.on(last).says("stopping the job so that it saves"), attempts.min(6));
        }
    }
}
