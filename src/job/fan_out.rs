//! `--nproc`: from one process on each node to several workers on each.

use std::rc::Rc;

use super::{Basis, Fact, Job, Known, Layout, Need, RankLauncher, Role, Starts, Task};
use crate::base::error::{Error, Result};
use crate::base::limits;

impl Job {
    /// Turns a job of one process a node into one with `count` workers on each.
    pub fn fan_out(&mut self, count: Fact<usize>) -> Result<()> {
        let lacking = |need| {
            Error::new(format!("{} needs to number the workers", count.source), self.lacks(need))
        };
        let nodes = self.num_nodes.get().ok_or_else(|| lacking(Need::NumNodes))?;
        let role = self.role.get().ok_or_else(|| lacking(Need::Role))?;
        if role.trains() && self.node_rank.is_none() {
            return Err(lacking(Need::NodeRank));
        }
        let total = nodes * count.value;
        if total > limits::PROCESSES {
            let problem = format!(
                "{} makes {total} processes, over the limit of {}",
                count.source,
                limits::PROCESSES
            );
            return Err(Error::new(problem, "start fewer"));
        }

        let mut world_size = count.with(total).based_on(Basis::Read);
        if nodes > 1 {
            world_size = world_size.assuming("every node starts as many");
        }
        self.world_size = Some(world_size);
        self.local_size = Some(count.clone().based_on(Basis::Read));
        self.rank = None;
        self.local_rank = None;
        self.layout = Some(Rc::new(Layout::block(vec![count.value; nodes])));
        self.started_by = RankLauncher::exact(&count.source, Starts::FanOut);
        if let Some(cluster) = &mut self.cluster {
            let fanned_out = cluster.value.fanned_out(count.value).map_err(|problem| {
                Error::new(
                    format!("{} with {}: {problem}", cluster.source, count.source),
                    "leave free ports after each task's own",
                )
            })?;
            cluster.value = Rc::new(fanned_out);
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
        let has_chief = match self.cluster.value() {
            Some(cluster) => !cluster.chief.is_empty(),
            None => self.traits.has_chief,
        };
        let task = match (has_chief, rank) {
            (true, 0) => Task { role: Role::Chief, index: 0 },
            (true, _) => Task { role: Role::Worker, index: rank - 1 },
            (false, _) => Task { role: Role::Worker, index: rank },
        };
        job.rank = Some(count.with(rank));
        job.local_rank = Some(count.with(local_rank));
        job.role = Some(count.with(task.role));
        job.role_index = Some(count.with(task.index));
        if job.task.is_some() {
            job.task = Some(task);
        }
        job
    }
}
