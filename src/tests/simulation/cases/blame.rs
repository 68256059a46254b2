//! Who is named, when others die too.

use super::{TERM, crash_after, linked, node, play, trainer};
use crate::base::signal::Signal;
use crate::tests::simulation::history::Blame;
use crate::tests::simulation::scenario::{OnStop, Program, Scenario, ms, seconds};

#[test]
fn a_rank_that_is_slow_to_exit_keeps_the_blame_and_its_status() {
    for on_stop in [OnStop::Dies, OnStop::Ignores] {
        let culprit =
            Program { lingers: ms(200), ..Program::that(on_stop).exiting(seconds(1), 42) };
        let programs = [trainer().noticing_loss(ms(1)), culprit];
        for (mut scenario, index) in [(Scenario::on_one_node(&programs), 0), (linked(&programs), 1)]
        {
            scenario.options.max_restarts = 1;
            scenario.options.fatal_statuses = vec![42];
            let history = play(&scenario);
            let blame = Blame::Failure { node: node(index), rank: Some(1), status: 42 };
            assert_eq!((history.on(0).blame(), history.attempts.len()), (blame, 1));
        }
    }
}

#[test]
fn a_save_that_fails_after_a_crash_is_not_the_cause() {
    for culprit in 0..3 {
        let mut programs = vec![Program::that(OnStop::Raises(seconds(1))); 3];
        programs[culprit] = crash_after(seconds(1));
        let blame = Blame::Failure { node: node(culprit), rank: Some(culprit), status: 3 };
        assert_eq!(play(&linked(&programs)).on(0).blame(), blame);
    }
}

#[test]
fn a_slow_node_names_the_node_that_was_stopped() {
    let slow = Program::that(OnStop::Saves(seconds(30)));
    // The second signal makes node 0 leave without waiting for the save.
    for signals in 1..=3 {
        let mut scenario = linked(&[trainer(), slow.clone()]);
        scenario.options.max_restarts = 0;
        scenario.incidents = (0..signals).map(|count| (seconds(5 + 3 * count), 0, TERM)).collect();
        let blame = Blame::Stopped { node: node(0), signal: Signal::TERM };
        assert_eq!(play(&scenario).on(1).blame(), blame);
    }
}
