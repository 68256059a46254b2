//! Who may join, and what the others hear of a node that may not.

use super::{JOIN_TIMEOUT, Star, config, seconds};
use crate::base::node::NodeRole;
use crate::link::trust::Key;
use crate::link::{Config, Event};

fn changed(index: usize, trainers: usize, change: impl FnOnce(&mut Config)) -> Config {
    let mut config = config(index, trainers);
    change(&mut config);
    config
}

#[test]
fn a_stranger_is_told_why_and_disturbs_nobody() {
    let strangers = [
        (changed(1, 2, |it| it.key = Key(b"other".to_vec())), "has another TRAINIT_LINK_TOKEN"),
        (changed(1, 2, |it| it.job = "other".to_owned()), "belongs to another job"),
    ];
    for (stranger, reason) in strangers {
        let star = Star::of([config(0, 2), stranger]);
        star.assert_error(1, reason);
        assert_eq!(star.error(0), None);
    }
}

#[test]
fn a_disagreement_before_the_start_ends_every_node_even_a_late_one() {
    let cases = [
        (config(1, 4), "node 1 (host1) says that the job has 4 nodes, but node 0 (host0) says 3"),
        (changed(1, 3, |it| it.shape.servers = 2), "has 3 nodes and 2 parameter servers"),
        (changed(1, 3, |it| it.shape.workers = Some(8)), "has --nproc 8, but"),
    ];
    for (odd_one, reason) in cases {
        let mut star = Star::of([config(0, 3), odd_one]);
        assert!(!star.link(0).may_exit(star.now));
        star.add(config(2, 3));
        for id in 0..3 {
            star.assert_error(id, reason);
        }
        assert!(star.link(0).may_exit(star.now));
    }
}

#[test]
fn two_nodes_with_one_rank_are_named() {
    for index in [0, 1] {
        let twin = changed(index, 3, |it| it.node.host = "twin".to_owned());
        let star = Star::of([config(0, 3), config(1, 3), twin]);
        for id in 0..3 {
            star.assert_error(id, &format!("node {index} (host{index}), and another on twin"));
        }
    }
}

#[test]
fn a_duplicate_that_comes_after_the_start_ends_only_itself() {
    let mut star = Star::of([config(0, 2), config(1, 2)]);
    star.start();
    let twin = star.add(config(1, 2));
    star.assert_error(twin, "two nodes claim one rank");
    assert_eq!(star.peers[&0].tasks, []);
}

#[test]
fn an_evaluator_that_the_job_does_not_list_may_join() {
    let evaluator = |index| changed(index, 2, |it| it.node.role = NodeRole::Evaluator);
    let mut star = Star::of([config(0, 2), evaluator(63)]);
    assert!(star.link(1).is_connected());
    assert_eq!(star.link(0).neighbours()[0].1.to_string(), "evaluator 63 (host63)");
    assert_eq!(star.link(1).neighbours()[0].1.to_string(), "node 0");
    star.add(evaluator(64));
    star.assert_error(2, "says that the job has");
}

#[test]
fn differing_options_are_named_on_both_nodes_but_node_0_names_only_three() {
    let with = |index, name: &str, value: &str| {
        changed(index, 6, |it| it.options = [(name.to_owned(), value.to_owned())].into())
    };
    let mut configs = vec![with(0, "--max-restarts", "3"), with(1, "--max-restarts", "3")];
    configs.extend((2..6).map(|index| with(index, "--keep-alive", "")));
    let star = Star::of(configs);
    let warning = "has no --max-restarts and --keep-alive, but node 0 has --max-restarts 3 and no";
    assert_eq!([0, 1, 5].map(|id| star.says(id, warning)), [3, 0, 1]);
}

#[test]
fn a_node_without_node_0_says_so_ever_more_rarely_and_then_gives_up() {
    let mut star = Star::of([config(1, 2)]);
    star.wait(JOIN_TIMEOUT - seconds(1));
    assert_eq!(star.says(0, "waiting for node 0 at hub (connection refused)"), 3);
    assert!(!star.link(0).is_connected() && !star.link(0).is_cut_off());
    star.wait(seconds(1));
    star.assert_error(0, "after 1m00s (--wait-peers) the job still lacks node 0");
}

#[test]
fn silent_connections_are_dropped_and_keep_no_node_out() {
    let mut star = Star::of([config(0, 2)]);
    for connection in 1000..1020 {
        star.wires.insert((0, connection), (99, connection));
        star.tell(0, Event::Accepted(connection));
    }
    star.add(config(1, 2));
    assert!(star.link(1).is_connected());
    let silent = |star: &Star| star.wires.values().filter(|end| end.0 == 99).count();
    star.wait(seconds(9));
    assert_eq!(silent(&star), 7);
    star.wait(seconds(1));
    assert_eq!(silent(&star), 0);
}
