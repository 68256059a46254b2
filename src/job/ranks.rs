//! Placing a rank on a node when its launcher doesn't, and checking the assumption behind that.

use std::rc::Rc;

use super::{Basis, Fact, Job, Known, Layout, Need, RankLauncher, Starts};
use crate::base::error::{Error, Result};

const IN_ORDER: &str = "the launcher filled the hosts in order";
const CURE: &str =
    "set TRAINIT_HOSTS to the hosts in rank order, or TRAINIT_COORDINATOR_HOST to rank 0's";

impl Job {
    /// Whether this process is a rank of a launcher that runs on another host, or may.
    pub fn spans_hosts(&self) -> bool {
        self.started_by.as_ref().is_some_and(|launcher| launcher.spans_hosts)
    }

    fn has_ranks_from_torch_variables(&self) -> bool {
        let is_torchs = |launcher: &RankLauncher| launcher.starts == Starts::Ranks;
        self.started_by.as_ref().is_some_and(is_torchs) && !self.spans_hosts()
    }

    /// torchrun can give every worker the local rank 0, and only its own GPU.
    pub fn local_rank_may_be_virtual(&self) -> bool {
        self.has_ranks_from_torch_variables() && self.local_rank.get() == Some(0)
    }

    /// Fills in the counts that follow where all ranks share a node, or each has its own.
    pub fn settle_rank_counts(&mut self) {
        if self.spans_hosts() {
            self.hosts = self.hosts.take().map(|hosts| hosts.assuming(IN_ORDER));
        }
        let Some(world) = self.world_size.clone() else { return };
        let are_all_here = world.value == 1 || self.local_size.get() == Some(world.value);
        if self.num_nodes.is_none() && are_all_here {
            self.num_nodes = Some(world.derive(1));
        }
        if self.num_nodes.get() == Some(1) {
            self.local_size.get_or_insert(world.derive(world.value));
            if let Some(rank) = &self.rank {
                self.local_rank.get_or_insert(rank.derive(rank.value));
            }
        } else if self.num_nodes.get() == Some(world.value)
            && self.local_rank.get().is_none_or(|rank| rank == 0)
        {
            self.local_size.get_or_insert(world.derive(1));
            self.local_rank.get_or_insert(world.derive(0));
        }
    }

    /// For a rank that can't find its host by name. Division holds only for even blocks.
    pub fn node_of_rank(&self) -> Result<Option<Fact<usize>>> {
        let (Some(rank), Some(nodes)) = (&self.rank, self.num_nodes.get()) else { return Ok(None) };
        if nodes == 1 {
            return Ok(Some(rank.derive(0)));
        }
        let (Some(local_rank), Some(local_size)) = (self.local_rank.get(), self.local_size.get())
        else {
            return Ok(None);
        };
        let is_even = self.world_size.get() == Some(nodes * local_size);
        if is_even && local_size == 1 && self.hosts.is_none() {
            return Ok(Some(rank.derive(rank.value)));
        }
        if !is_even || !(self.traits.allotted || self.hosts.is_some()) {
            return Ok(None);
        }
        match rank.value.checked_sub(local_rank).filter(|first| first % local_size == 0) {
            Some(first) => Ok(Some(rank.derive(first / local_size).assuming(IN_ORDER))),
            None => Err(Error::new(
                format!(
                    "{}={} with local rank {local_rank} shows that the nodes were not filled in \
                     order, so this node's rank is unknown",
                    rank.source, rank.value
                ),
                "set TRAINIT_HOSTS to names or addresses that the nodes know as their own, or map \
                 ranks by slot",
            )),
        }
    }

    /// Works out the ranks on each node, and drops an outer count that the ranks don't bear out.
    pub fn settle_layout(&mut self) {
        if self.layout.is_some() || self.cluster.is_some() {
            return;
        }
        let Some(world_size) = self.world_size.get() else { return };
        let Some(local_size) = self.local_size.get() else { return };
        let Some(nodes) = self.num_nodes.clone() else { return };

        let slots = self.slots.as_deref().filter(|slots| slots.len() == nodes.value);
        let capacity = slots.map(|slots| slots.iter().sum::<usize>());
        let own_slots = slots.zip(self.node_rank.get()).and_then(|(slots, node)| slots.get(node));
        let fills_all_slots = capacity == Some(world_size) && own_slots == Some(&local_size);
        let is_even = world_size == nodes.value * local_size
            && !slots.is_some_and(|slots| self.fits_uneven_deal(slots));
        let is_count_the_platforms =
            self.spans_hosts() && self.traits.allotted && !self.traits.launcher_counts_nodes;
        let may_leave_hosts_empty = world_size.saturating_sub(local_size) < nodes.value - 1
            || capacity.is_some_and(|capacity| world_size < capacity);

        if fills_all_slots && let Some(slots) = slots {
            self.layout = Some(Rc::new(Layout::block(slots.to_vec())));
        } else if is_even {
            if let Some(hosts) = &mut self.hosts
                && hosts.basis == Basis::Assumed
            {
                hosts.source = format!("{}, {local_size} on each", hosts.source).into();
            }
            self.layout = Some(Rc::new(Layout::block(vec![local_size; nodes.value])));
        } else if is_count_the_platforms && may_leave_hosts_empty {
            self.forget_allotted_nodes(world_size, &nodes);
        }
        if is_count_the_platforms {
            self.num_nodes = self.num_nodes.take().map(|count| count.assuming(IN_ORDER));
        }
    }

    /// For a launch that may have left some hosts without a rank. The first still has rank 0.
    fn forget_allotted_nodes(&mut self, world_size: usize, nodes: &Fact<usize>) {
        if let Some(hosts) = self.hosts.take() {
            self.coordinator_host.get_or_insert(hosts.with(hosts.value[0].clone()));
        }
        self.num_nodes = None;
        let gap = format!(
            "{world_size} ranks may not use all {} nodes of {}; set TRAINIT_HOSTS to those in use",
            nodes.value, nodes.source
        );
        self.add_gap(Need::Hosts, gap);
    }

    /// Whether dealing the ranks by these slots, round after round, is uneven, and yet would give
    /// this rank just what it sees.
    fn fits_uneven_deal(&self, slots: &[usize]) -> bool {
        let Some(node) = self.node_rank.get() else { return false };
        let Some(local_rank) = self.local_rank.get() else { return false };
        let Some(counts) = self.world_size.get().and_then(|size| Layout::deal(slots, size)) else {
            return false;
        };
        let Some(&own_slots @ 1..) = slots.get(node) else { return false };

        let in_earlier_rounds = local_rank / own_slots * slots.iter().sum::<usize>();
        let on_earlier_nodes: usize = slots[..node].iter().sum();
        let rank = in_earlier_rounds + on_earlier_nodes + local_rank % own_slots;
        self.rank.get() == Some(rank)
            && self.local_size.get() == Some(counts[node])
            && counts.iter().any(|count| *count != counts[node])
    }

    /// Fails where this rank can see that the coordinator is not rank 0's host, before all hang.
    pub fn check_rank_order(&self) -> Result<()> {
        let (Some(rank), Some(node), Some(coordinator)) =
            (&self.rank, self.node_rank.get(), &self.coordinator_host)
        else {
            return Ok(());
        };
        if coordinator.is_given() || coordinator.basis == Basis::Default || self.cluster.is_some() {
            return Ok(());
        }
        let local_rank = self.local_rank.get();
        let is_first_on_later_node = rank.value == 0 && node > 0;
        let is_too_early =
            self.spans_hosts() && local_rank.is_some_and(|local| rank.value < node + local);
        let is_too_late = node == 0
            && local_rank == Some(0)
            && rank.value > 0
            && !self.local_rank_may_be_virtual();
        if is_first_on_later_node && self.has_ranks_from_torch_variables() {
            let problem = format!(
                "{}=0 makes this the first rank, but it is on node {node}, and {} puts {} first",
                rank.source, coordinator.source, coordinator.value
            );
            let cure = "unset RANK and LOCAL_RANK if they are inherited, set LOCAL_WORLD_SIZE if \
                        each node trains alone, or set TRAINIT_COORDINATOR_HOST to rank 0's host";
            return Err(Error::new(problem, cure));
        }
        if is_too_early || is_too_late || is_first_on_later_node {
            let problem = format!(
                "{}={} runs on node {node}, so the hosts were not filled in order, and rank 0 may \
                 not be on {} ({})",
                rank.source, rank.value, coordinator.value, coordinator.source
            );
            return Err(Error::new(problem, CURE));
        }
        Ok(())
    }
}
