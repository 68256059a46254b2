//! What a large job costs node 0, in messages and bytes.

use super::history::Traffic;
use super::scenario::{Program, Scenario, Script, ms, seconds};
use super::world::play;

fn traffic_of(nodes: usize, attempts: &[Script]) -> Traffic {
    let mut scenario = Scenario::on_one_node(&[Program::default()]);
    scenario.trainers = nodes;
    scenario.latency = ms(5);
    scenario.attempts = attempts.to_vec();
    scenario.options.max_restarts = 1;
    scenario.options.hang_timeout = Some(seconds(600));
    let history = play(&scenario);
    assert_eq!(history.attempts.len(), attempts.len());
    assert!(history.launches.iter().all(|it| it.ending.as_ref().is_some_and(|it| it.status == 0)));
    let last_start = history.attempts.iter().flat_map(|it| &it.workers).map(|it| it.started).max();
    println!("{nodes} nodes: {:?}, and the last worker started at {last_start:?}", history.traffic);
    history.traffic
}

/// All nodes join, one rank fails, and all restart and finish. `docs/performance.md` has it with
/// `NODES=4000`.
#[test]
fn a_restart_costs_traffic_in_proportion_to_the_nodes() {
    let attempts = [
        Script::of(&[Program::default().exiting(seconds(1), 3), Program::default()]),
        Script::of(&[Program::default().exiting(seconds(1), 0)]),
    ];
    let nodes = std::env::var("NODES").map_or(1200, |count| count.parse().unwrap());
    let small = traffic_of(nodes / 16, &attempts);
    let large = traffic_of(nodes, &attempts);
    assert!(large.messages <= 17 * small.messages, "{small:?} {large:?}");
    assert!(large.bytes <= 17 * small.bytes, "{small:?} {large:?}");
}

#[test]
fn training_costs_traffic_in_proportion_to_the_nodes() {
    let bytes_per_minute = |nodes| {
        let training = |time| [Script::of(&[Program::default().printing().exiting(time, 0)])];
        let long = traffic_of(nodes, &training(seconds(70))).bytes;
        long - traffic_of(nodes, &training(seconds(10))).bytes
    };
    let (small, large) = (bytes_per_minute(8), bytes_per_minute(64));
    // Node 0 sends nothing to itself, so there are 7 and 63 connections.
    assert!(large <= 12 * small, "{small} bytes with 8 nodes, and {large} with 64");
}
