//! Finding the rank that the others keep waiting for.
//!
//! A collective completes on all its ranks at once, so the rank that comes last has it outstanding
//! for the shortest time. Each observer looks at its backlog of collectives some ten times a second.
//! Only the averages are compared, so the hosts' clocks need not agree.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const SHORTEST_STRETCH: Duration = Duration::from_millis(400);
const KEPT_STRETCHES: usize = 60;
const NEEDED_STRETCHES: usize = 10;
/// A stretch this many times longer than the usual holds a save or an evaluation.
const UNUSUAL_LENGTH: f64 = 5.0;
/// A difference of this many standard errors is no chance, even among thousands of ranks.
const SIGNIFICANCE: f64 = 5.0;
/// A rank that is less late than this share of a step is no straggler.
const SHARE_OF_STEP: f64 = 0.1;
const NOTICEABLE_SECONDS: f64 = 0.005;

/// One or more whole steps.
#[derive(Debug, Clone, Copy, Default)]
struct Stretch {
    seconds: f64,
    steps: f64,
    collectives: f64,
    looks: f64,
    looks_with_backlog: f64,
    summed_backlog: f64,
}

/// One rank's latest steps.
#[derive(Debug, Default)]
pub struct WaitHistory {
    /// The stretch under way, and its start. The first begins at the first step.
    current: Option<(Instant, Stretch)>,
    stretches: VecDeque<Stretch>,
}

/// How much one rank waits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RankWaits {
    pub rank: usize,
    /// The mean number of collectives outstanding.
    pub backlog: f64,
    /// The variance of that mean.
    pub variance: f64,
    /// The share of the time in which any was outstanding.
    pub waiting_share: f64,
    pub seconds_per_step: f64,
    pub seconds_per_collective: f64,
}

/// All that node 0 needs to know of a node, whatever its number of ranks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeWaits {
    pub least: Option<RankWaits>,
    pub median: Option<RankWaits>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Straggler {
    pub rank: usize,
    /// How long the others wait for it in each step, at least.
    pub seconds: f64,
}

impl WaitHistory {
    pub fn note(&mut self, now: Instant, steps: u64, collectives: u64, backlogs: &[u32]) {
        let Some((start, stretch)) = &mut self.current else {
            if steps > 0 {
                self.current = Some((now, Stretch::default()));
            }
            return;
        };
        stretch.steps += steps as f64;
        stretch.collectives += collectives as f64;
        for backlog in backlogs {
            stretch.looks += 1.0;
            stretch.looks_with_backlog += f64::from(*backlog > 0);
            stretch.summed_backlog += f64::from(*backlog);
        }
        if steps == 0 || now < *start + SHORTEST_STRETCH {
            return;
        }
        stretch.seconds = (now - *start).as_secs_f64();
        if self.stretches.len() == KEPT_STRETCHES {
            self.stretches.pop_front();
        }
        self.stretches.push_back(*stretch);
        self.current = Some((now, Stretch::default()));
    }

    pub fn summary(&self, rank: usize) -> Option<RankWaits> {
        let usual = median(self.stretches.iter().copied().collect(), |it| it.seconds)?.seconds;
        let is_usual = |it: &&Stretch| it.looks > 0.0 && it.seconds <= usual * UNUSUAL_LENGTH;
        let stretches: Vec<_> = self.stretches.iter().filter(is_usual).collect();
        let sum = |of: &dyn Fn(&Stretch) -> f64| stretches.iter().map(|it| of(it)).sum::<f64>();
        let collectives = sum(&|it| it.collectives);
        if stretches.len() < NEEDED_STRETCHES || collectives == 0.0 {
            return None;
        }
        let count = stretches.len() as f64;
        let backlog = sum(&|it| it.summed_backlog / it.looks) / count;
        let squares = sum(&|it| (it.summed_backlog / it.looks - backlog).powi(2));
        Some(RankWaits {
            rank,
            backlog,
            variance: squares / (count - 1.0) / count,
            waiting_share: sum(&|it| it.looks_with_backlog) / sum(&|it| it.looks),
            seconds_per_step: sum(&|it| it.seconds) / sum(&|it| it.steps),
            seconds_per_collective: sum(&|it| it.seconds) / collectives,
        })
    }
}

impl NodeWaits {
    pub fn of(ranks: Vec<RankWaits>) -> Self {
        Self { least: least(ranks.iter().copied()), median: median(ranks, |it| it.backlog) }
    }
}

impl Straggler {
    pub fn of(nodes: &[&NodeWaits]) -> Option<Self> {
        let late = least(nodes.iter().filter_map(|node| node.least))?;
        let others = nodes.iter().filter_map(|node| node.median).filter(|it| it.rank != late.rank);
        let usual = median(others.collect(), |it| it.backlog)?;
        let extra_backlog = usual.backlog - late.backlog;
        // The first holds where one collective is late, the second where ranks run far ahead of
        // their GPUs and always have a backlog.
        let seconds = f64::max(
            (usual.waiting_share - late.waiting_share) * usual.seconds_per_step,
            extra_backlog * usual.seconds_per_collective,
        );
        let is_straggler = extra_backlog > SIGNIFICANCE * (usual.variance + late.variance).sqrt()
            && seconds >= NOTICEABLE_SECONDS.max(SHARE_OF_STEP * usual.seconds_per_step);
        is_straggler.then_some(Self { rank: late.rank, seconds: (seconds * 1e3).round() / 1e3 })
    }
}

fn least(ranks: impl Iterator<Item = RankWaits>) -> Option<RankWaits> {
    ranks.min_by(|a, b| a.backlog.total_cmp(&b.backlog))
}

/// Of two, the larger.
fn median<T: Copy>(items: Vec<T>, key: fn(&T) -> f64) -> Option<T> {
    let mut keys: Vec<f64> = items.iter().map(key).collect();
    keys.sort_unstable_by(f64::total_cmp);
    let middle = keys.get(keys.len() / 2)?;
    items.into_iter().find(|item| key(item).total_cmp(middle).is_eq())
}
