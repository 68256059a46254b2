//! Placing a rank on a node when its launcher doesn't, and checking the assumption behind that.

use std::rc::Rc;

use super::{Basis, Fact, Job, Known, Layout, Need, RankLauncher, Role, Starts, Task};
use crate::base::error::{Error, Result};
use crate::base::limits;

const IN_ORDER: &str = "the launcher filled the hosts in order";
const CURE: &str =
    "set TRAINIT_HOSTS to the hosts in rank order, or TRAINIT_COORDINATOR_HOST to rank 0's";

impl Job {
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

    pub fn settle_rank_counts(&mut self) {
        if self.spans_hosts() {
            self.hosts = self.hosts.take().map(|hosts| hosts.assuming(IN_ORDER));
        }
        let Some(world) = self.world_size.clone() else { return };
        if self.num_nodes.is_none()
            && (world.value == 1 || self.local_size.get() == Some(world.value))
        {
            self.num_nodes = Some(world.derive(1));
        }
        if self.num_nodes.get() == Some(1) {
            self.local_size.get_or_insert(world.derive(world.value));
            self.local_rank =
                self.local_rank.take().or(self.rank.as_ref().map(|rank| rank.derive(rank.value)));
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
        let (Some(world), Some(nodes), None) =
            (self.world_size.get(), self.num_nodes.clone(), &self.layout)
        else {
            return;
        };
        let Some(here) = self.local_size.get().filter(|_| self.cluster.is_none()) else { return };
        let slots = self.slots.as_deref().filter(|slots| slots.len() == nodes.value);
        let capacity = slots.map(|slots| slots.iter().sum::<usize>());
        let own_slots =
            slots.zip(self.node_rank.get()).and_then(|(slots, node)| slots.get(node).copied());
        let may_be_uneven = || slots.is_some_and(|slots| self.fits_uneven_deal(slots));
        let counts = if capacity == Some(world) && own_slots == Some(here) {
            slots.map(<[_]>::to_vec)
        } else if world == nodes.value * here && !may_be_uneven() {
            if let Some(hosts) = self.hosts.as_mut().filter(|hosts| hosts.basis == Basis::Assumed) {
                hosts.source = format!("{}, {here} on each", hosts.source).into();
            }
            Some(vec![here; nodes.value])
        } else {
            None
        };
        let count_is_outers =
            self.spans_hosts() && self.traits.allotted && !self.traits.launcher_counts_nodes;
        if let Some(counts) = counts {
            self.layout = Some(Rc::new(Layout::block(counts)));
        } else if count_is_outers
            && (world.saturating_sub(here) < nodes.value - 1
                || capacity.is_some_and(|capacity| world < capacity))
        {
            // Some hosts may have no rank. The first one still has rank 0.
            if let Some(hosts) = self.hosts.take() {
                self.coordinator_host.get_or_insert(hosts.with(hosts.value[0].clone()));
            }
            self.num_nodes = None;
            let gap = format!(
                "{world} ranks may not use all {} nodes of {}; set TRAINIT_HOSTS to those in use",
                nodes.value, nodes.source
            );
            self.gaps.push((Need::Hosts, gap));
        }
        if count_is_outers {
            self.num_nodes = self.num_nodes.take().map(|count| count.assuming(IN_ORDER));
        }
    }

    /// Whether dealing the ranks by these slots, round after round, is uneven, and yet would give
    /// this rank just what it sees.
    fn fits_uneven_deal(&self, slots: &[usize]) -> bool {
        let fits = || {
            let (node, local, here) =
                (self.node_rank.get()?, self.local_rank.get()?, self.local_size.get()?);
            let counts = Layout::deal(slots, self.world_size.get()?)?;
            let (round, seat) = (local.checked_div(*slots.get(node)?)?, local % slots[node]);
            let rank =
                round * slots.iter().sum::<usize>() + slots[..node].iter().sum::<usize>() + seat;
            Some(
                self.rank.get()? == rank
                    && counts[node] == here
                    && counts.iter().any(|count| *count != here),
            )
        };
        fits().unwrap_or(false)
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

    /// Turns a job of one process a node into one with `count` workers on each.
    pub fn fan_out(&mut self, count: Fact<usize>) -> Result<()> {
        let needed = |need| {
            Error::new(format!("{} needs to number the workers", count.source), self.lacks(need))
        };
        let nodes = self.num_nodes.get().ok_or_else(|| needed(Need::NumNodes))?;
        let trains = self.role.get().ok_or_else(|| needed(Need::Role))?.trains();
        if trains && self.node_rank.is_none() {
            return Err(needed(Need::NodeRank));
        }
        if nodes * count.value > limits::PROCESSES {
            let problem = format!(
                "{} makes {} processes, over the limit of {}",
                count.source,
                nodes * count.value,
                limits::PROCESSES
            );
            return Err(Error::new(problem, "start fewer"));
        }
        let world = count.with(nodes * count.value).based_on(Basis::Read);
        self.world_size =
            Some(if nodes > 1 { world.assuming("every node starts as many") } else { world });
        self.local_size = Some(count.with(count.value).based_on(Basis::Read));
        (self.rank, self.local_rank) = (None, None);
        self.layout = Some(Rc::new(Layout::block(vec![count.value; nodes])));
        self.started_by = RankLauncher::exact(&count.source, Starts::FanOut);
        if let Some(cluster) = &mut self.cluster {
            cluster.value = Rc::new(cluster.value.fanned_out(count.value).map_err(|problem| {
                Error::new(
                    format!("{} with {}: {problem}", cluster.source, count.source),
                    "leave free ports after each task's own",
                )
            })?);
        }
        Ok(())
    }

    /// One worker's view of a job that `fan_out` has prepared.
    pub fn for_worker(&self, local_rank: usize) -> Self {
        let mut job = self.clone();
        let (Some(count), Some(node)) = (&self.local_size, self.node_rank.get()) else {
            return job;
        };
        let rank = self.first_rank.unwrap_or(node * count.value) + local_rank;
        let has_chief =
            self.cluster.value().map_or(self.traits.has_chief, |cluster| !cluster.chief.is_empty());
        let task = match rank.checked_sub(has_chief.into()) {
            Some(index) => Task { role: Role::Worker, index },
            None => Task { role: Role::Chief, index: 0 },
        };
        (job.rank, job.local_rank) = (Some(count.with(rank)), Some(count.with(local_rank)));
        (job.role, job.role_index) = (Some(count.with(task.role)), Some(count.with(task.index)));
        job.task = self.task.map(|_| task);
        job
    }
}
