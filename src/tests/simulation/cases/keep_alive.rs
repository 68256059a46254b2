//! `--keep-alive`: the limit that is learnt, and restarts for as long as the job gets further.

use super::{assert_within, crash_after, kept_alive, play, trainer};
use crate::tests::simulation::scenario::{Incident, Program, Script, ms, seconds};

fn hanging(steps: u32) -> Script {
    Script::of(&[trainer()]).hanging_after(steps)
}

fn finishing() -> Script {
    Script::of(&[Program::default().exiting(seconds(1), 0)])
}

fn crashing_at_step(step: u64) -> Script {
    Script::of(&[trainer(), crash_after(seconds(step) + ms(500))])
}

#[test]
fn a_deadlock_is_ended_at_the_floor_after_one_warning() {
    for mut scenario in kept_alive(&[trainer(), trainer()]) {
        scenario.attempts = vec![hanging(5), finishing()];
        let history = play(&scenario);
        assert_within(history.declared(0), seconds(15), ms(15_700));
        assert_eq!(history.on(0).says("after 10s that is a hang"), 1);
        assert_eq!(history.on(0).end().status, 0);
    }
}

#[test]
fn warnings_hide_no_deadlock_from_the_observer() {
    for learns_limit in [false, true] {
        for mut scenario in kept_alive(&[trainer(), trainer()]) {
            let noisy = Script::of(&[trainer().printing()]).hanging_after(5);
            scenario.attempts = vec![Script { warns_while_stalled: true, ..noisy }, finishing()];
            scenario.options.learns_limit = learns_limit;
            // Steps end the start-up, for a job that waits in a collective.
            scenario.options.start_timeout = seconds(60);
            assert_within(play(&scenario).declared(0), seconds(15), ms(15_700));
        }
    }
}

#[test]
fn the_limit_is_five_times_the_longest_standstill_and_outlives_a_restart() {
    for mut scenario in kept_alive(&[trainer(), trainer()]) {
        scenario.attempts = vec![crashing_at_step(4), hanging(5), finishing()];
        let history = play(&scenario.with(ms(2500), 0, Incident::Lull(seconds(7))));
        // The steps before and after the lull are 8 s apart.
        let last_step = history.starts()[1] + seconds(5);
        assert_within(history.declared(1) - last_step, seconds(38), seconds(42));
    }
}

#[test]
fn a_job_has_thirty_floors_for_its_first_step() {
    for (start_timeout, limit) in [(0, 60), (25, 25)] {
        for mut scenario in kept_alive(&[trainer(), trainer()]) {
            scenario.options.hang_timeout = Some(seconds(2));
            scenario.options.start_timeout = seconds(start_timeout);
            scenario.attempts = vec![hanging(0), finishing()];
            assert_within(play(&scenario).declared(0), seconds(limit), seconds(limit + 1));
        }
    }
}

#[test]
fn a_job_in_which_no_rank_waits_has_ten_floors() {
    let [mut scenario, _] = kept_alive(&[trainer(), trainer()]);
    scenario.workers_per_node = 1;
    scenario.attempts.push(finishing());
    let history = play(&scenario.with(ms(5500), 0, Incident::Freeze));
    assert_within(history.declared(0), seconds(105), seconds(106));
}

#[test]
fn a_rank_at_work_keeps_the_others_waiting_for_as_long_as_it_likes() {
    for scenario in kept_alive(&[trainer(), trainer()]) {
        let last = scenario.machines() - 1;
        let history = play(&scenario.with(ms(5500), last, Incident::Work(seconds(200))));
        assert_eq!((history.on(0).end().status, history.attempts.len()), (0, 1));
    }
}

#[test]
fn a_hang_at_the_same_place_doubles_the_limit_and_three_without_progress_end_the_job() {
    for mut scenario in kept_alive(&[trainer(), trainer()]) {
        scenario.attempts = vec![hanging(5)];
        let history = play(&scenario);
        for (attempt, limit) in [10, 20, 40, 80].into_iter().enumerate() {
            let waited = history.declared(attempt) - history.starts()[attempt] - seconds(5);
            assert_within(waited, seconds(limit), seconds(limit + 1));
        }
        assert_eq!((history.on(0).end().status, history.attempts.len()), (124, 4));
        assert_eq!(history.on(0).says("perhaps wrongly"), 3);
    }
}

#[test]
fn restarts_go_on_while_the_steps_end_elsewhere() {
    let cases: [(&[u64], usize); 4] = [
        (&[2, 4, 6, 8, 10, 12, 14], 10),
        (&[2, 3, 2], 4),
        // Two faults that take turns.
        (&[2, 6, 2, 6, 2, 6, 2], 5),
        // No step is seen at all.
        (&[0], 3),
    ];
    for (steps, attempts) in cases {
        for mut scenario in kept_alive(&[trainer(), trainer()]) {
            scenario.attempts = steps.iter().map(|step| crashing_at_step(*step)).collect();
            assert_eq!(play(&scenario).attempts.len(), attempts, "{steps:?}");
        }
    }
}

#[test]
fn where_checkpoints_are_known_only_a_new_one_is_progress() {
    for mut scenario in kept_alive(&[trainer(), trainer()]) {
        scenario.attempts = [4, 6, 8, 10, 12, 14].map(crashing_at_step).into();
        scenario.options.knows_checkpoints = true;
        let history = play(&scenario.with(ms(1500), 0, Incident::Save(seconds(1))));
        assert_eq!((history.on(0).end().status, history.attempts.len()), (3, 4));
    }
}

#[test]
fn without_steps_a_long_run_is_progress() {
    for mut scenario in kept_alive(&[trainer(), trainer()]) {
        let lasting = |time| Script::of(&[crash_after(seconds(time)).printing()]);
        scenario.is_observed = false;
        scenario.options.hang_timeout = Some(seconds(60));
        scenario.attempts = [1, 1, 610, 1, 590, 1].map(lasting).into();
        assert_eq!(play(&scenario).attempts.len(), 6);
    }
}
