//! What a large job costs node 0, in messages and bytes.

use super::network::Traffic;
use super::scenario::{Program, Scenario, ms, seconds};
use super::world::play;

/// All nodes join, one rank fails, and all restart and finish.
fn traffic_of(nodes: usize) -> Traffic {
    let mut scenario = Scenario::on_one_node(&[Program::default()]);
    scenario.attempts = vec![
        vec![Some(Program::default().exiting(seconds(1), 3)), Some(Program::default())],
        vec![Some(Program::default().exiting(seconds(1), 0))],
    ];
    (scenario.nodes, scenario.latency) = (nodes, ms(5));
    (scenario.policy.recovery.is_linked, scenario.policy.recovery.max_restarts) = (true, 1);
    let history = play(&scenario);
    let succeeded =
        history.exits.iter().filter(|it| (it.outcome.status, it.outcome.restarts) == (0, 1));
    assert_eq!(succeeded.count(), nodes);
    println!(
        "{nodes} nodes: {:?}, restarted after {:?}",
        history.traffic,
        history.starts[&1] - history.starts[&0] - seconds(1)
    );
    history.traffic
}

/// `docs/performance.md` has it with `NODES=16000`.
#[test]
fn traffic_grows_no_faster_than_the_job() {
    let nodes = std::env::var("NODES").map_or(1600, |count| count.parse().unwrap());
    let (small, large) = (traffic_of(nodes / 16), traffic_of(nodes));
    assert!(large.messages <= 17 * small.messages, "{small:?} {large:?}");
    assert!(large.bytes <= 17 * small.bytes, "{small:?} {large:?}");
}
