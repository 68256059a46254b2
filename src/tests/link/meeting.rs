//! What the nodes settle before they plan: ranks, the job's size, and what `--check` compares.

use super::{JOIN_TIMEOUT, Star, config, seconds};
use crate::link::{Config, SizeRange};

fn torchrun(index: usize, nodes: usize, workers: usize) -> Config {
    let mut config = config(index, nodes);
    config.shape.workers = Some(workers);
    config.agenda.role = Some("default".to_owned());
    config
}

/// A node of `--nnodes 2:4` with a last call of 30 s. All but the head wait for a rank.
fn elastic(host: &str) -> Config {
    let mut config = torchrun(0, 4, 1);
    config.agenda.range = Some(SizeRange { fewest: 2, last_call: seconds(30) });
    config.node.host = host.to_owned();
    config.node.index.take_if(|_| host != "head");
    config
}

fn checking(index: usize, inventory: &[(&str, &str)]) -> Config {
    let mut config = config(index, 3);
    let owned = inventory.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    config.agenda.inventory = Some(owned.collect());
    config
}

/// The first rank and the world's size.
fn ranks(star: &Star, id: usize) -> Option<(usize, usize)> {
    star.link(id).placement().map(|it| (it.first_rank, it.world_size))
}

#[test]
fn workers_are_summed_once_all_nodes_have_come() {
    let mut star = Star::of([torchrun(0, 3, 2), torchrun(2, 3, 4)]);
    star.wait(seconds(3));
    assert_eq!((ranks(&star, 0), star.link(1).awaited()), (None, Some("node 1".to_owned())));
    star.add(torchrun(1, 3, 1));
    assert_eq!([0, 2, 1].map(|id| ranks(&star, id)), [(0, 7), (2, 7), (3, 7)].map(Some));
    star.wait(JOIN_TIMEOUT - seconds(4));
    assert_eq!(star.error(0), None);
}

#[test]
fn plain_trainit_joins_only_where_the_numbers_are_equal() {
    assert_eq!(ranks(&Star::of([config(0, 2), torchrun(1, 2, 1)]), 1), Some((1, 2)));
    assert_eq!(ranks(&Star::of([torchrun(0, 2, 1), config(1, 2)]), 0), Some((0, 2)));
    Star::of([torchrun(0, 2, 2), config(1, 2)]).assert_error(1, "node 1 runs plain trainit");
}

#[test]
fn a_replacement_must_bring_as_many_workers() {
    let mut star = Star::of([torchrun(0, 2, 2), torchrun(1, 2, 3)]);
    star.start();
    star.remove(1);
    let wrong = star.add(torchrun(1, 2, 2));
    star.assert_error(wrong, "has 2 workers, but the job has settled on 3 of its 5 there");
    let right = star.add(torchrun(1, 2, 3));
    assert_eq!(ranks(&star, right), Some((2, 5)));

    star.remove(0);
    star.add(torchrun(0, 2, 1));
    star.wait(seconds(2));
    star.assert_error(right, "would change the ranks of node 1");
}

#[test]
fn a_full_job_starts_at_once_with_its_nodes_ordered_by_name() {
    let mut late = elastic("z");
    late.agenda.local_addr = Some("a".to_owned());
    let star = Star::of([elastic("head"), elastic("c"), elastic("b"), late]);
    assert_eq!([0, 1, 2, 3].map(|id| star.link(id).index()), [0, 3, 2, 1].map(Some));
    assert_eq!(ranks(&star, 1), Some((3, 4)));
}

#[test]
fn the_size_is_settled_at_the_last_call_and_kept() {
    let mut star = Star::of([elastic("head")]);
    star.wait(seconds(10));
    assert_eq!(star.link(0).awaited().as_deref(), Some("1 of the 2 nodes that it needs"));
    star.add(elastic("b"));
    star.wait(seconds(20));
    star.add(elastic("c"));
    star.wait(seconds(9));
    assert_eq!(star.link(0).awaited().as_deref(), Some("up to 1 more nodes, until the last call"));
    star.wait(seconds(1));
    assert_eq!((ranks(&star, 2), star.says(0, "ended with 3 of 4 nodes")), (Some((2, 3)), 1));

    let spare = star.add(elastic("d"));
    star.wait(seconds(11));
    assert_eq!((ranks(&star, spare), star.says(spare, "waits as a spare")), (None, 1));
    star.remove(1);
    star.wait(seconds(1));
    assert_eq!(ranks(&star, spare), Some((1, 3)));

    star.remove(0);
    let head = star.add(elastic("head"));
    star.wait(seconds(2));
    assert_eq!(ranks(&star, head), Some((0, 3)));
}

#[test]
fn a_node_that_never_comes_ends_those_that_wait_for_a_rank() {
    let fixed = |host| {
        let mut config = elastic(host);
        config.agenda.range = None;
        config
    };
    let mut star = Star::of([fixed("head"), fixed("b")]);
    star.wait(JOIN_TIMEOUT - seconds(1));
    assert_eq!(star.error(0), None);
    star.wait(seconds(1));
    for id in 0..2 {
        star.assert_error(id, "still lacks 2 of its 4 nodes");
    }
}

#[test]
fn a_check_names_the_nodes_that_differ_from_most() {
    let usual = [("GPUs", "8"), ("driver", "570")];
    let mut star = Star::of([checking(0, &[("GPUs", "7")]), checking(1, &usual)]);
    // The job itself is told to come again, and is no part of the check.
    let job = star.add(config(2, 3));
    assert_eq!((star.link(0).differences(), star.error(job)), (None, None));
    star.add(checking(2, &usual));
    let texts: Vec<_> = star.link(1).differences().unwrap().iter().map(|it| &it.text).collect();
    let others = "on node 1 (host1), node 2 (host2)";
    let expected = [
        &format!("7 on node 0 (host0), but 8 {others}"),
        &format!("unset on node 0 (host0), but 570 {others}"),
    ];
    assert_eq!(texts, expected);
}
