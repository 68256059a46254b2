//! The budget, the back-off and `--on-failure`.

use std::time::Duration;

use super::{assert_about, crash_after, linked, play, trainer};
use crate::tests::simulation::scenario::{OnStop, Program, Scenario, Script, ms, seconds};

#[test]
fn a_process_that_outlives_sigkill_forbids_a_restart() {
    let mut scenario =
        Scenario::on_one_node(&[crash_after(seconds(1)), Program::that(OnStop::IsStuck)]);
    scenario.options.max_restarts = 5;
    let history = play(&scenario);
    assert_about(history.on(0).exit_time(), seconds(11));
    assert_eq!((history.statuses(), history.attempts.len()), (vec![3], 1));
    assert_eq!(history.on(0).says("SIGKILL did not end"), 1);
}

#[test]
fn attempts_that_die_young_back_off() {
    let programs = [crash_after(Duration::ZERO), trainer_that_dies()];
    for mut scenario in [Scenario::on_one_node(&programs), linked(&programs)] {
        scenario.options.max_restarts = 11;
        let starts = play(&scenario).starts();
        let tenths: Vec<_> =
            starts.windows(2).map(|it| (it[1] - it[0]).as_millis() / 100).collect();
        assert_eq!(tenths, [0, 1, 2, 4, 8, 16, 32, 64, 128, 150, 150]);
    }
}

fn trainer_that_dies() -> Program {
    Program { on_stop: OnStop::Dies, ..trainer() }
}

#[test]
fn a_long_attempt_refills_the_budget() {
    for mut scenario in [Scenario::on_one_node(&[trainer()]), linked(&[trainer(), trainer()])] {
        let crashing = |time| Script::of(&[crash_after(seconds(time)).printing(), trainer()]);
        scenario.attempts = [60, 1, 60, 1, 1, 1].map(crashing).into();
        scenario.options.max_restarts = 2;
        assert_eq!(play(&scenario).on(0).end().restarts, 2);
        scenario.options.restart_reset = Some(seconds(30));
        assert_eq!(play(&scenario).on(0).end().restarts, 4);
    }
}

#[test]
fn time_spent_hanging_refills_no_budget() {
    let printer = [trainer().printing()];
    for mut scenario in [Scenario::on_one_node(&[trainer()]), linked(&[trainer(), trainer()])] {
        scenario.options.max_restarts = 1;
        scenario.options.hang_timeout = Some(seconds(20));
        scenario.options.restart_reset = Some(seconds(10));
        let hanging = |steps| Script::of(&printer).hanging_after(steps);
        scenario.attempts = [1, 12, 8, 1].map(hanging).into();
        scenario.attempts.push(Script::of(&printer));
        let history = play(&scenario);
        assert_eq!((history.on(0).end().status, history.on(0).end().restarts), (124, 2));
    }
}

#[test]
fn node_0_sleeps_during_the_last_hook() {
    let mut scenario = linked(&[crash_after(seconds(1)), trainer_that_dies()]);
    scenario.options.max_restarts = 0;
    scenario.options.hook_timeout = Some(seconds(30));
    scenario.hook = Program::default().exiting(ms(20_000), 0);
    assert_about(play(&scenario).on(0).exit_time(), seconds(21));
}
