//! Putting a step's nodes in rank order. Slurm lists them sorted by name.

use std::collections::HashMap;

use crate::job::HostSlots;

#[derive(Clone)]
pub struct Nodes {
    pub hosts: Vec<String>,
    /// The number of tasks on each host.
    pub counts: Option<Vec<usize>>,
}

impl Nodes {
    /// Sorts the nodes by first appearance in `order`. Does nothing and returns false if a host is
    /// missing there.
    pub fn reorder(&mut self, order: &[String]) -> bool {
        let mut first_appearances = HashMap::new();
        for (position, name) in order.iter().enumerate() {
            first_appearances.entry(name).or_insert(position);
        }
        let mut moves = Vec::with_capacity(self.hosts.len());
        for (old_index, name) in self.hosts.iter().enumerate() {
            let Some(&position) = first_appearances.get(name) else { return false };
            moves.push((position, old_index));
        }
        moves.sort_unstable();
        self.hosts = moves.iter().map(|(_, old_index)| self.hosts[*old_index].clone()).collect();
        if let Some(counts) = &mut self.counts {
            *counts = moves.iter().map(|(_, old_index)| counts[*old_index]).collect();
        }
        true
    }

    /// Sorts the nodes by a list of each rank's host, if that fits their counts and has `rank` on
    /// `own_host`. Returns each rank's node.
    pub fn arrange_by(
        &mut self,
        hosts_of_ranks: &[String],
        rank: usize,
        own_host: Option<&String>,
    ) -> Option<Vec<usize>> {
        let task_count = self.counts.as_ref()?.iter().sum();
        let hosts_of_ranks = hosts_of_ranks.get(..task_count)?;
        let listed: HostSlots = hosts_of_ranks.iter().cloned().collect();
        let listed_counts = listed.slots.unwrap_or_else(|| vec![1; listed.hosts.len()]);
        let mut arranged = self.clone();
        let fits = arranged.reorder(hosts_of_ranks)
            && arranged.hosts == listed.hosts
            && arranged.counts == Some(listed_counts)
            && hosts_of_ranks.get(rank) == own_host;
        if !fits {
            return None;
        }
        *self = arranged;
        let nodes: HashMap<_, _> = listed.hosts.iter().zip(0..).collect();
        hosts_of_ranks.iter().map(|name| nodes.get(name).copied()).collect()
    }
}
