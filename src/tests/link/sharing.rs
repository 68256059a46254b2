//! What every node can tell of the whole job: the roster and the stacks.

use std::time::Duration;

use super::{Star, config, seconds};
use crate::base::process::Pid;
use crate::link::Task;
use crate::link::messages::Presence;
use crate::supervisor::{Alert, Event};
use crate::training::sample::RankSample;
use crate::training::stack_groups::StackGroups;

fn running(nodes: usize) -> Star {
    let mut star = Star::of((0..nodes).map(|index| config(index, nodes)));
    star.start();
    star.wait(seconds(1));
    star
}

fn answer_with_stacks(star: &mut Star, id: usize) {
    assert_eq!(star.peer(id).tasks.pop(), Some(Task::Alert(Alert::TakeStacks)));
    let rank = RankSample { rank: Some(id), ..RankSample::unobserved(0, Pid::from_raw(7)) };
    star.peer(id).link.note_stacks(StackGroups::of(&[rank], &|_| String::new()));
    star.wait(Duration::ZERO);
}

fn stacks(star: &mut Star, id: usize) -> Option<StackGroups> {
    match star.peer(id).tasks.pop()? {
        Task::Stacks(stacks) => Some(stacks),
        other => panic!("{other:?}"),
    }
}

#[test]
fn stacks_go_to_the_asker_as_soon_as_all_have_answered() {
    let mut star = running(3);
    star.peer(1).link.request_stacks();
    star.wait(Duration::ZERO);
    for id in 0..3 {
        answer_with_stacks(&mut star, id);
    }
    assert_eq!(stacks(&mut star, 1).unwrap().groups[0].ranks, [(0, 2)]);
    assert_eq!(stacks(&mut star, 0), None);
}

#[test]
fn nodes_that_are_lost_or_silent_are_named_within_two_seconds() {
    let mut star = running(3);
    star.remove(2);
    star.peer(0).link.request_stacks();
    star.wait(Duration::ZERO);
    answer_with_stacks(&mut star, 0);
    star.wait(seconds(1));
    assert_eq!(stacks(&mut star, 0), None);
    star.wait(seconds(1));
    assert_eq!(stacks(&mut star, 0).unwrap().missing_nodes, ["node 2 (host2)", "node 1 (host1)"]);
}

#[test]
fn every_node_of_a_small_job_sees_each_workers_progress() {
    let mut star = running(3);
    star.wait(seconds(20));
    let now = star.now;
    star.peer(2).supervisor.as_mut().unwrap().handle(now, Event::Progress(0));
    star.wait(seconds(4));
    for id in 0..3 {
        let lines = star.link(id).roster(star.now).unwrap().lines;
        let ages: Vec<_> = lines.iter().map(|line| line.workers[0].progress_age).collect();
        assert_eq!(ages, [25, 25, 4].map(|age| Some(seconds(age))));
    }
}

#[test]
fn the_roster_of_a_large_job_counts_its_nodes_and_lists_the_odd_ones() {
    let mut star = running(65);
    star.remove(40);
    star.wait(seconds(1));
    let roster = star.link(1).roster(star.now).unwrap();
    assert_eq!(roster.counts, [(Presence::Lost, 1), (Presence::Running, 64)]);
    let [line] = &roster.lines[..] else { panic!("{roster:?}") };
    assert_eq!((line.node.index, line.workers.len()), (Some(40), 0));
    assert_eq!(star.says(0, "lost the link to node 40"), 1);
}

#[test]
fn a_node_that_has_lost_node_0_for_good_is_cut_off() {
    let mut star = running(2);
    assert!(!star.link(1).is_cut_off());
    star.remove(0);
    star.wait(seconds(1));
    assert!(star.link(1).is_cut_off());
    assert_eq!(star.says(1, "lost the link to node 0"), 1);
}
