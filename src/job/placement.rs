//! Where one node's workers stand among all, once the nodes have met and told their numbers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Fact, Job};

/// What a node brings to the job.
#[derive(Debug, Clone, Copy)]
pub struct Share<'a> {
    pub workers: usize,
    /// torchrun's `--role`. Workers are also numbered within their role.
    pub role: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub nodes: usize,
    pub node_rank: usize,
    pub workers: usize,
    pub first_rank: usize,
    pub world_size: usize,
    pub first_role_rank: usize,
    pub role_world_size: usize,
}

impl Placement {
    /// `shares` are in the order of the nodes' ranks.
    pub fn of_all(shares: &[Share]) -> Vec<Self> {
        let mut world_size = 0;
        let mut role_sizes = BTreeMap::new();
        let mut placements = Vec::new();
        for (node_rank, share) in shares.iter().enumerate() {
            let role_size = role_sizes.entry(share.role).or_insert(0);
            placements.push(Self {
                nodes: shares.len(),
                node_rank,
                workers: share.workers,
                first_rank: world_size,
                world_size: 0,
                first_role_rank: *role_size,
                role_world_size: 0,
            });
            world_size = share.workers.saturating_add(world_size);
            *role_size = share.workers.saturating_add(*role_size);
        }
        for (placement, share) in placements.iter_mut().zip(shares) {
            placement.world_size = world_size;
            placement.role_world_size = role_sizes[share.role];
        }
        placements
    }

    /// Roles don't count, since people name them after the host, which a replacement changes.
    pub fn has_ranks_of(&self, other: &Self) -> bool {
        let ranks = |it: &Self| (it.nodes, it.first_rank, it.workers, it.world_size);
        ranks(self) == ranks(other)
    }
}

impl Job {
    /// Replaces the assumption of `fan_out`, that every node starts as many workers.
    pub fn place(&mut self, placement: &Placement) {
        self.first_rank = Some(placement.first_rank);
        self.world_size = Some(Fact::read(placement.world_size, "the nodes' own counts"));
        if placement.world_size != placement.nodes * placement.workers {
            self.layout = None;
        }
    }
}
