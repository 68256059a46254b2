//! How ranks are spread over the nodes.

use crate::base::limits;

#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    /// The number of ranks on each node.
    pub counts: Vec<usize>,
    pub order: Order,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// Each node is filled before the next.
    Block,
    /// One rank to each node that has room, round after round.
    Cyclic,
    /// The node of each rank.
    Listed(Vec<usize>),
}

impl Layout {
    pub fn block(counts: Vec<usize>) -> Self {
        Self { counts, order: Order::Block }
    }

    /// The ranks on each node, if its slots are filled in order, round after round.
    pub fn deal(slots: &[usize], ranks: usize) -> Option<Vec<usize>> {
        let capacity = slots.iter().sum();
        let full_rounds = ranks.checked_div(capacity)?;
        let mut left = ranks % capacity;
        let mut counts = Vec::with_capacity(slots.len());
        for &on_node in slots {
            let in_last_round = left.min(on_node);
            left -= in_last_round;
            counts.push(full_rounds * on_node + in_last_round);
        }
        Some(counts)
    }

    /// Reads Slurm's `2(x3),1`.
    pub fn parse_counts(text: &str) -> Option<Vec<usize>> {
        let mut counts = Vec::new();
        for item in text.split(',').map(str::trim) {
            let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
            let (count, times) = repeated.unwrap_or((item, "1"));
            let count: usize = count.parse().ok()?;
            let times: usize = times.parse().ok()?;
            if count > limits::PROCESSES || times > limits::HOSTS - counts.len() {
                return None;
            }
            counts.extend(std::iter::repeat_n(count, times));
        }
        Some(counts)
    }

    pub fn format_counts(counts: &[usize]) -> String {
        let runs = counts.chunk_by(|a, b| a == b).map(|run| format!("{}(x{})", run[0], run.len()));
        runs.collect::<Vec<_>>().join(",")
    }

    /// The node and local rank of each rank. Even if the launcher chose another order, every
    /// process is here once, so all agree on one numbering.
    pub fn places(&self) -> Vec<(usize, usize)> {
        let nodes = self.counts.iter().enumerate();
        let block = nodes.flat_map(|(node, count)| (0..*count).map(move |local| (node, local)));
        match &self.order {
            Order::Block => block.collect(),
            Order::Cyclic => {
                let mut places: Vec<_> = block.collect();
                places.sort_unstable_by_key(|&(node, local)| (local, node));
                places
            }
            Order::Listed(nodes) => {
                let mut filled = vec![0; self.counts.len()];
                let mut places = Vec::with_capacity(nodes.len());
                for &node in nodes {
                    places.push((node, filled[node]));
                    filled[node] += 1;
                }
                places
            }
        }
    }
}
