//! Before the workers run: the checkpoints' disk, and the first worker's port.

use std::time::Duration;

use super::{Bench, assert_lines, ranks, seconds};
use crate::base::node::Node;
use crate::base::process::Exit;
use crate::supervisor::{Effect, Event, Policy, Surroundings};
use crate::training::saves::{CheckpointSurvey, SurveyedEntry, TornRuling};

fn with_marker(node_rank: usize) -> Bench {
    let mut policy = Policy::default();
    policy.saves.checkpoint_marker = Some("done".to_owned());
    let node = Node { index: Some(node_rank), ..Node::default() };
    Bench::on(Surroundings { node, ..Surroundings::default() }, policy, ranks(1))
}

fn survey(bench: &mut Bench, markers: &[bool]) {
    let entry = |(step, has_marker): (usize, &bool)| SurveyedEntry {
        name: format!("step-{step}"),
        has_marker: *has_marker,
    };
    let entries = markers.iter().enumerate().map(entry).collect();
    bench.send(Event::Surveyed(CheckpointSurvey { entries, likely_marker: None }));
    bench.wait(Duration::ZERO);
}

#[test]
fn nothing_starts_until_the_torn_checkpoint_is_set_aside() {
    let mut bench = with_marker(0);
    assert_eq!(bench.take(), [Effect::SurveyCheckpoints]);
    bench.wait(seconds(159));
    let waiting = ["waiting for --checkpoints, for 10s", "waiting for --checkpoints, for 40s"];
    assert_lines(&bench.lines(), &waiting);

    survey(&mut bench, &[true, false]);
    let ruling = TornRuling { torn: vec!["step-1".to_owned()], warning: None };
    assert!(bench.has(&Effect::SetAside(ruling)));
    bench.wait(seconds(10));
    assert_lines(&bench.lines(), &waiting[..1]);
    assert_eq!((bench.processes.len(), bench.supervisor.phase_name()), (0, "starting"));
    bench.send(Event::SetAside);
    assert_eq!((bench.processes.len(), bench.supervisor.phase_name()), (1, "running"));
}

#[test]
fn a_wrong_marker_is_named_and_moves_nothing() {
    let mut bench = with_marker(0);
    survey(&mut bench, &[false, false]);
    assert_lines(&bench.lines(), &["neither step-1 nor step-0 has done"]);
    assert_eq!(bench.processes.len(), 1);
}

#[test]
fn only_node_0_takes_a_lone_entry_without_a_marker_for_torn() {
    for node_rank in [0, 1] {
        let mut bench = with_marker(node_rank);
        survey(&mut bench, &[false]);
        assert_eq!(bench.processes.len(), node_rank);
    }
}

#[test]
fn the_others_start_once_the_first_listens_or_has_had_ten_seconds() {
    let listening = || Bench::new(Policy { first_listens_on: Some(9000), ..Policy::default() }, 3);
    let mut bench = listening();
    bench.wait(seconds(1));
    assert_eq!(bench.take().iter().filter(|it| **it == Effect::CheckPort(9000)).count(), 51);
    assert_eq!(bench.processes.len(), 1);
    bench.send(Event::PortIsOpen);
    assert_eq!(bench.processes.len(), 3);
    assert!(bench.has(&Effect::AllStarted));

    let mut bench = listening();
    bench.wait(Duration::from_millis(9990));
    assert_eq!(bench.processes.len(), 1);
    bench.wait(Duration::from_millis(10));
    assert_eq!(bench.processes.len(), 3);

    let mut bench = listening();
    bench.exit(0, Exit::Code(4));
    assert_eq!(bench.status(), Some(4));
}
