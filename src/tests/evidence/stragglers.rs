//! The straggler, from made-up training that each rank's observer looks at at random moments.

use std::time::{Duration, Instant};

use crate::training::straggler::{NodeWaits, RankWaits, Straggler, WaitHistory};

const STEP_SECONDS: f64 = 0.2;

/// `waiting` gives the share of each half second in which a collective is outstanding.
fn waits(rank: usize, always_outstanding: u32, waiting: impl Fn(u32) -> f64) -> RankWaits {
    let mut random = fastrand::Rng::with_seed(rank as u64);
    // Each host's clock is far from the others'.
    let start = Instant::now() + Duration::from_secs(random.u64(..100_000));
    let mut history = WaitHistory::default();
    for tick in 0..60 {
        let look = |_| always_outstanding + u32::from(random.f64() < waiting(tick));
        let backlogs: Vec<_> = (0..5).map(look).collect();
        let steps = 2 + u64::from(tick % 2);
        history.note(start + Duration::from_millis(500) * tick, steps, steps, &backlogs);
    }
    history.summary(rank).unwrap()
}

fn straggler(ranks: Vec<RankWaits>, per_node: usize) -> Option<Straggler> {
    let nodes: Vec<_> = ranks.chunks(per_node).map(|ranks| NodeWaits::of(ranks.to_vec())).collect();
    Straggler::of(&nodes.iter().collect::<Vec<_>>())
}

#[test]
fn a_late_rank_is_named_however_the_ranks_are_spread_over_nodes() {
    for (world, per_node) in [(2, 2), (2, 1), (16, 8), (16, 1)] {
        // Ranks that run ahead of their GPUs always have a backlog.
        for ahead in [0, 3] {
            let rank = |rank| waits(rank, ahead, |_| if rank == 1 { 0.1 } else { 0.6 });
            let found = straggler((0..world).map(rank).collect(), per_node).unwrap();
            assert_eq!(found.rank, 1);
            assert!((found.seconds - 0.5 * STEP_SECONDS).abs() < 0.02, "{found:?}");
        }
    }
}

#[test]
fn chance_makes_no_straggler_among_thousands_of_equal_ranks() {
    assert_eq!(straggler((0..4000).map(|rank| waits(rank, 0, |_| 0.5)).collect(), 8), None);
}

#[test]
fn a_rank_that_was_late_once_is_no_straggler() {
    let waited_once = waits(1, 0, |tick| if (20..26).contains(&tick) { 1.0 } else { 0.1 });
    assert_eq!(straggler(vec![waits(0, 0, |_| 0.1), waited_once], 2), None);
}
