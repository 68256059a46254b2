//! After the layers are merged: what follows from them, the defaults, and the last checks.

use std::rc::Rc;

use super::platforms::kubernetes;
use super::{LOCAL, locate};
use crate::base::error::{Error, Result};
use crate::base::{limits, text};
use crate::host::{Host, gpus};
use crate::job::{Basis, Fact, Job, Known, Need, Role, Task, hostlist};

impl Job {
    pub fn settle(&mut self, host: &Host) -> Result<()> {
        self.settle_size()?;
        self.check_ranges()?;
        self.settle_identity(host)?;
        self.settle_coordinator(host)?;
        self.check_ranges()?;
        self.check_rank_order()?;
        if !self.num_gpus.is_stated() {
            self.num_gpus = gpus::visible(host, self.num_gpus.take());
        }
        if self.platforms.is_empty() {
            self.platforms.push(LOCAL.into());
        }
        Ok(())
    }

    fn settle_size(&mut self) -> Result<()> {
        if self.hosts.is_none()
            && let Some((before, after)) = &self.traits.host_pattern
            && let Some(count) = &self.num_nodes
        {
            let hosts = hostlist::numbered(before, 0..count.value, after).map_err(|problem| {
                Error::new(format!("{}: {problem}", count.source), "correct it")
            })?;
            self.hosts = Some(count.derive(hosts.into()).assuming("pods are named by their index"));
            self.warnings.extend(kubernetes::later_job_warning(before, after));
        }
        let has_peers = self.traits.distributed
            || self.node_rank.is_some()
            || self.started_by.is_some()
            || self.role.get().is_some_and(Role::is_auxiliary);
        if self.num_nodes.is_none() && !has_peers {
            self.num_nodes = Some(Fact::default(1));
        }
        self.settle_rank_counts();
        Ok(())
    }

    fn settle_identity(&mut self, host: &Host) -> Result<()> {
        self.take_place_in_cluster()?;
        let role_is_open =
            self.role.is_none() && self.gaps.iter().any(|(need, _)| *need == Need::Role);
        if role_is_open {
            return Ok(());
        }
        if self.cluster.is_some() && self.task.is_none() && !self.is_launcher() {
            return self.find_own_task(host);
        }
        if self.node_rank.is_none() && !self.role.get().is_some_and(Role::is_auxiliary) {
            self.node_rank = self.find_own_node(host)?;
        }
        self.settle_layout();
        self.role.get_or_insert(Fact::default(Role::Worker));
        if self.role_index.is_none() {
            self.role_index = self.implied_role_index();
        }
        self.check_stated_role()
    }

    fn implied_role_index(&self) -> Option<Fact<usize>> {
        let role = self.role.as_ref()?;
        match role.value {
            Role::Worker => {
                let rank = if self.started_by.is_some() { &self.rank } else { &self.node_rank };
                Some(rank.clone()?.based_on(Basis::Default))
            }
            Role::Chief | Role::Scheduler => Some(role.derive(0)),
            Role::Ps | Role::Evaluator | Role::Launcher => None,
        }
    }

    /// A cluster checks its own tasks. Without one, the only roles with a place are the trainers.
    fn check_stated_role(&self) -> Result<()> {
        let (Some(role), Some(index)) = (&self.role, &self.role_index) else { return Ok(()) };
        let is_stated = self.role.is_stated() || self.role_index.is_stated();
        if !is_stated || self.cluster.is_some() {
            return Ok(());
        }
        let problem = match (role.value, self.node_rank.get(), self.processes()) {
            (Role::Chief, Some(node @ 1..), _) => format!(
                "{} makes this the chief, which comes first, but it is node {node}",
                role.source
            ),
            (Role::Worker, _, Some(count)) if index.value >= count => format!(
                "{} makes this worker {}, which is out of range: the job has {count}",
                index.source, index.value
            ),
            _ => return Ok(()),
        };
        Err(Error::new(problem, "correct it, or the list of hosts"))
    }

    fn find_own_node(&self, host: &Host) -> Result<Option<Fact<usize>>> {
        let found = self.find_own_host(host);
        // A launcher need not be one of its hosts.
        if found.is_some() || (self.is_launcher() && self.hosts.is_some()) {
            return Ok(found);
        }
        if self.started_by.is_some() {
            return self.node_of_rank();
        }
        if let Some(chief) = self.role.as_ref().filter(|role| role.value == Role::Chief) {
            return Ok(Some(chief.derive(0)));
        }
        if let Some(hosts) = &self.hosts {
            if hosts.basis == Basis::Stated
                && let Some(found) = locate::find_by_dns(&hosts.value, host)
            {
                return Ok(Some(found));
            }
            if hosts.basis == Basis::Stated || self.listing.lists_every_host {
                return Err(not_listed(hosts, host));
            }
        }
        match &self.num_nodes {
            Some(count) if count.value == 1 => Ok(Some(count.derive(0))),
            _ => Ok(None),
        }
    }

    /// In a cluster that names no task for this process, a machine that runs just one is that one.
    fn find_own_task(&mut self, host: &Host) -> Result<()> {
        let Some(cluster) = self.cluster.clone() else { return Ok(()) };
        let mut tasks: Vec<Task> = Vec::new();
        let mut hosts = Vec::new();
        for (task, address) in cluster.value.all() {
            if self.role.get().is_none_or(|role| role == task.role)
                && self.role_index.get().is_none_or(|index| index == task.index)
            {
                tasks.push(task);
                hosts.push(address.host.clone());
            }
        }
        let own = match (tasks.len(), &self.role_index) {
            (0, Some(index)) => {
                let problem = format!(
                    "{} gives the index {}, which is out of range for {}",
                    index.source, index.value, cluster.source
                );
                let cure = "indexes count from 0 within each role; correct the index or the list";
                return Err(Error::new(problem, cure));
            }
            (1, Some(index)) => Some(index.derive(0)),
            (1, None) => Some(cluster.derive(0)),
            _ => self.find_self(&hosts, host),
        };
        if let Some(own) = own {
            let task = tasks[own.value];
            self.role.get_or_insert(own.with(task.role));
            self.role_index.get_or_insert(own.with(task.index));
        } else if let Some(index) = &self.role_index
            && self.role.is_none()
        {
            let roles: Vec<_> = tasks.iter().map(|task| task.role.name()).collect();
            let roles = roles.join(" or ");
            let gap =
                format!("{}={} could mean {roles}; set TRAINIT_ROLE", index.source, index.value);
            self.add_gap(Need::Role, gap);
        } else if let Some(hosts) = &self.hosts
            && self.listing.lists_every_host
        {
            return Err(not_listed(hosts, host));
        }
        self.take_place_in_cluster()
    }

    /// Fails if a rank is not below its count, or the job is too large.
    pub fn check_ranges(&self) -> Result<()> {
        let pairs = [
            (&self.node_rank, &self.num_nodes, "node"),
            (&self.rank, &self.world_size, "rank"),
            (&self.local_rank, &self.local_size, "local rank"),
            (&self.local_rank, &self.world_size, "local rank"),
        ];
        for (index, count, what) in pairs {
            if let (Some(index), Some(count)) = (index, count)
                && index.value >= count.value
            {
                return Err(Error::new(
                    format!(
                        "{} makes this {what} {}, which is out of range: {} has {}",
                        index.source, index.value, count.source, count.value
                    ),
                    "ranks count from 0; correct one of the two",
                ));
            }
        }
        if let Some(count) = &self.num_nodes
            && count.value > limits::HOSTS
        {
            let problem = format!(
                "{} counts {} nodes, over the limit of {}",
                count.source,
                count.value,
                limits::HOSTS
            );
            return Err(Error::new(problem, "correct it"));
        }
        Ok(())
    }
}

fn not_listed(hosts: &Fact<Rc<[String]>>, host: &Host) -> Error {
    let name = host.name();
    let list = text::some_of(&hosts.value);
    Error::new(
        format!("this host, {name}, is not exactly one of those in {} ({list})", hosts.source),
        "correct the list, or set TRAINIT_NODE_RANK (--node-rank) or TRAINIT_HOSTNAME (--hostname)",
    )
}
