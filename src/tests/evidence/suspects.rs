//! Which rank a hang is blamed on.

use std::time::Duration;

use crate::base::node::Node;
use crate::training::sample::GroupCount;
use crate::training::suspect::{Activity, Clue, Condition, Counters, Hang, RankState};

/// Each rank's node, what it does, how many seconds it has been silent, and how often it printed.
fn suspect(ranks: &[(usize, Activity, u64, u32)]) -> Option<usize> {
    let entry =
        |(rank, (node, activity, silence, signs)): (usize, &(usize, Activity, u64, u32))| {
            let standing = RankState {
                rank: Some(rank),
                silent_for: Some(Duration::from_secs(*silence)),
                signs_of_progress: *signs,
                stack: vec![format!("{activity:?}")],
                activity: activity.clone(),
                ..RankState::unknown(String::new(), Condition::Running)
            };
            (Node { index: Some(*node), ..Node::default() }, standing)
        };
    let entries: Vec<_> = ranks.iter().enumerate().map(entry).collect();
    let workers: Vec<_> = entries.iter().map(|(node, standing)| (node, standing)).collect();
    Hang::of(&workers, Duration::ZERO, Duration::ZERO).suspect?.standing.rank
}

#[test]
fn a_rank_that_printed_only_at_its_start_did_not_fall_silent_first() {
    use Activity::Other;
    assert_eq!(suspect(&[(0, Other, 60, 500), (0, Other, 90, 4)]), None);
    assert_eq!(suspect(&[(0, Other, 60, 500), (0, Other, 61, 499)]), Some(1));
}

#[test]
fn a_node_whose_ranks_are_all_stuck_stands_out() {
    let rank = |node, activity| (node, activity, 60, 1);
    let (waiting, loading) = (Activity::InCollective, Activity::LoadingData);
    let job = |nodes: [usize; 4]| {
        let activities = [&waiting, &waiting, &loading, &loading];
        suspect(&[0, 1, 2, 3].map(|place| rank(nodes[place], activities[place].clone())))
    };
    assert_eq!(job([0, 0, 1, 1]), Some(2));
    assert_eq!(job([0, 1, 0, 1]), None);
    assert_eq!(job([0, 0, 0, 0]), None);
}

/// `groups` is such as `world=7 pair=3`.
fn observed(rank: usize, waits_in_collective: bool, groups: &str) -> RankState {
    let count = |word: &str| {
        let (name, entered) = word.split_once('=').unwrap();
        GroupCount { name: name.to_owned(), entered: entered.parse().unwrap() }
    };
    let groups = groups.split_whitespace().map(count).collect();
    RankState {
        rank: Some(rank),
        // On GPUs, each rank waits at some line of its own.
        stack: vec![format!("train.py:{rank} in step")],
        activity: if waits_in_collective { Activity::InCollective } else { Activity::Other },
        counters: Some(Counters { steps: 5, groups, waits_in_collective }),
        ..RankState::unknown(format!("rank {rank}"), Condition::Running)
    }
}

fn blamed(states: &[RankState]) -> Option<(usize, Clue)> {
    let node = Node::default();
    let ranks: Vec<_> = states.iter().map(|state| (&node, state)).collect();
    let suspect = Hang::of(&ranks, Duration::ZERO, Duration::ZERO).suspect?;
    Some((suspect.standing.rank?, suspect.clue))
}

#[test]
fn the_rank_at_the_end_of_a_chain_of_sub_groups_is_blamed() {
    let ranks = [
        observed(0, true, "world=8"),
        observed(1, true, "world=7 pair=4"),
        observed(2, false, "world=7 pair=3"),
    ];
    assert_eq!(blamed(&ranks), Some((2, Clue::NeverCame)));
}

#[test]
fn an_idle_rank_that_nobody_waits_for_is_not_blamed() {
    let ranks = [
        observed(0, false, "world=7"),
        observed(1, true, "world=7 pair=4"),
        observed(2, false, "world=7 pair=3"),
    ];
    assert_eq!(blamed(&ranks), Some((2, Clue::NeverCame)));
}

#[test]
fn where_all_wait_only_a_rank_that_left_a_majority_is_blamed() {
    let along = |rank| observed(rank, true, "world=7 data=4");
    let skipped = observed(1, true, "world=8 data=3");
    assert_eq!(blamed(&[along(0), skipped.clone(), along(2)]), Some((1, Clue::SkippedCollective)));
    assert_eq!(blamed(&[along(0), skipped]), None);
    assert_eq!(blamed(&[along(0), along(1), along(2)]), None);
}

#[test]
fn after_a_timeout_the_rank_that_never_came_is_blamed() {
    let timed_out = RankState::timed_out("rank 0".to_owned(), Some(0));
    let absent = observed(1, false, "world=0");
    let unobserved = RankState { counters: None, ..absent.clone() };
    for absent in [absent, unobserved] {
        assert_eq!(blamed(&[timed_out.clone(), absent]), Some((1, Clue::NeverCame)));
    }
    assert_eq!(blamed(&[timed_out.clone(), observed(1, true, "world=1")]), None);
    assert_eq!(blamed(&[timed_out]), None);
}
