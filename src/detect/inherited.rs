//! Telling a framework's variables that describe this process from those that it only inherited,
//! as when a batch script exports `RANK=0` before it starts the tasks.

use super::platforms::torch_env::{TORCHRUN, UNKNOWN_LAUNCHER};
use crate::host::{Host, gpus};
use crate::job::address::{find_by_name, is_loopback};
use crate::job::{Job, Known, Layer, Starts};

impl Job {
    /// Removes from `inner` what it says of nodes and ranks, where the layers so far know better.
    /// The variables stay set, and those that are wrong get a warning when the job is exported.
    pub(super) fn discount_inherited(&mut self, inner: &mut Layer, host: &Host) {
        if !inner.traits.configures_framework {
            return;
        }
        if self.is_repeated_by(inner) || self.has_final_count(inner) {
            inner.num_nodes = None;
            inner.node_rank = None;
        } else if self.was_set_before_launch(inner)
            || self.was_set_for_rank_0(inner, host)
            || self.has_final_cluster(inner)
        {
            inner.forget_nodes_and_ranks();
        } else if self.is_same_rank(inner) {
            if self.node_rank.contradicts(&inner.node_rank) {
                inner.node_rank = None;
            }
            // A task that sees only its own GPU is given the local rank 0 on purpose.
            if self.local_rank.contradicts(&inner.local_rank)
                && gpus::visible(host, None).get() != Some(1)
            {
                inner.local_rank = None;
            }
        } else if inner.traits.is_copyable && !inner.is_torchruns() {
            self.warnings.extend(self.lone_rank_warning(inner).or(self.first_node_warning(inner)));
        }
    }

    /// For `WORLD_SIZE=1` in one of several ranks: an image's default, or independent tasks.
    fn lone_rank_warning(&self, inner: &Layer) -> Option<String> {
        let outer = self.world_size.as_ref().filter(|size| size.value > 1)?;
        let size = inner.world_size.as_ref().filter(|size| size.value == 1)?;
        Some(format!(
            "{}=1 makes each of the {} ranks of {} train alone; unset it, RANK and LOCAL_RANK \
             unless that is meant",
            size.source, outer.value, outer.source
        ))
    }

    /// For ranks that are all on one of several nodes: their launcher was not told of the others, or
    /// these are independent jobs.
    pub(super) fn lone_node_warning(&self, inner: &Layer) -> Option<String> {
        let outer = self.num_nodes.as_ref().filter(|count| count.value > 1)?;
        let one = inner.num_nodes.as_ref().filter(|count| count.value == 1)?;
        if !inner.has_unknown_launcher() {
            return None;
        }
        Some(format!(
            "by {}, all ranks are on this node, though {} has {} nodes; tell the launcher of the \
             others, unless each is meant to train alone",
            one.source, outer.source, outer.value
        ))
    }

    /// For a later node that `inner` makes node 0, where the coordinator's address doesn't show that
    /// the nodes were renumbered on purpose.
    fn first_node_warning(&self, inner: &Layer) -> Option<String> {
        let own = self.node_rank.as_ref().filter(|rank| rank.value > 0)?;
        let claimed = inner.node_rank.as_ref().filter(|rank| rank.value == 0)?;
        let coordinator = find_by_name(self.hosts.value()?, inner.coordinator_host.value()?);
        if self.num_nodes.get() != inner.num_nodes.get() || coordinator == Some(own.value) {
            return None;
        }
        Some(format!(
            "{} makes this node 0, though {} makes it node {}; unset it unless that is meant",
            claimed.source, own.source, own.value
        ))
    }

    /// Scripts copy a launcher's numbers into `RANK` and `WORLD_SIZE`, too early or counting
    /// processes. Such copies describe no other nodes.
    fn is_repeated_by(&self, inner: &Layer) -> bool {
        if !inner.counts_nodes_only() {
            return false;
        }
        let nodes = self.num_nodes.get();
        let count = inner.num_nodes.get();
        let copies_ranks =
            self.started_by.is_some() && [None, nodes, self.world_size.get()].contains(&count);
        let counts_processes = nodes
            .zip(count)
            .is_some_and(|(nodes, count)| nodes > 1 && count > nodes && count % nodes == 0);
        let is_own_rank = self.node_rank.get() == inner.node_rank.get();
        let is_first_nodes = self.node_rank.is_some() && inner.node_rank.get() == Some(0);
        copies_ranks || (counts_processes && (is_own_rank || is_first_nodes))
    }

    /// Whether this layer is a framework's variables with neither a launcher nor hosts.
    fn counts_nodes_only(&self) -> bool {
        self.traits.is_copyable && self.started_by.is_none() && self.hosts.is_none()
    }

    /// Whether a platform has counted the nodes, so that `inner` can only be counting something else.
    fn has_final_count(&self, inner: &Layer) -> bool {
        self.traits.outranks_frameworks && self.num_nodes.is_some() && inner.counts_nodes_only()
    }

    /// Whether `inner` lists the same tasks as a platform whose roles for them hold.
    fn has_final_cluster(&self, inner: &Layer) -> bool {
        let tasks = |job: &Job| job.cluster.value().map(|cluster| cluster.all().count());
        self.traits.outranks_frameworks && tasks(self).is_some() && tasks(self) == tasks(inner)
    }

    fn is_torchruns(&self) -> bool {
        self.started_by.as_ref().is_some_and(|launcher| launcher.name == TORCHRUN)
    }

    fn has_unknown_launcher(&self) -> bool {
        self.started_by.as_ref().is_some_and(|launcher| launcher.name == UNKNOWN_LAUNCHER)
    }

    fn is_task(&self) -> bool {
        self.started_by.as_ref().is_some_and(|launcher| launcher.starts == Starts::Tasks)
    }

    /// Whether `inner` repeats this task's rank, so that it can only be on this task's node.
    fn is_same_rank(&self, inner: &Layer) -> bool {
        inner.traits.is_copyable
            && !inner.is_torchruns()
            && self.is_task()
            && self.rank.get() == inner.rank.get()
            && self.world_size.get() == inner.world_size.get()
    }

    /// A launcher inside each task would start more ranks than there are tasks, or else a group
    /// that stays on its node. Other ranks that differ from the task's were set outside it.
    fn was_set_before_launch(&self, inner: &Layer) -> bool {
        let (Some(tasks), Some(ranks)) = (self.world_size.get(), inner.world_size.get()) else {
            return false;
        };
        if self.started_by.is_none() || !inner.traits.is_copyable {
            return false;
        }
        let is_on_loopback = inner.coordinator_host.value().is_some_and(|host| is_loopback(host));
        let stays_on_node = is_on_loopback || inner.local_size.get() == Some(ranks);
        if ranks != tasks {
            return ranks < tasks && !stays_on_node && !inner.is_torchruns();
        }
        let may_be_own_group = self.has_one_process_per_node() && stays_on_node;
        // torchrun always counts its nodes, and its rendezvous may number them in any order.
        let is_rendezvous = inner.is_torchruns() && inner.num_nodes.is_some();
        self.rank.contradicts(&inner.rank) && !may_be_own_group && !is_rendezvous
    }

    /// Whether `inner` makes this process rank 0, on the host of the job's rank 0, although it is
    /// on another node or is another task.
    fn was_set_for_rank_0(&self, inner: &Layer, host: &Host) -> bool {
        if inner.process_index() != Some(0) {
            return false;
        }
        let listed_as = || self.find_own_host(host).get();
        let is_later_node =
            !self.is_launcher() && self.node_rank.get().or_else(listed_as) > Some(0);
        // A cluster of another size leaves out some tasks, such as its parameter servers.
        let is_later_task = self.is_task()
            && self.rank.get() > Some(0)
            && !inner.is_torchruns()
            && (inner.cluster.is_none() || self.processes() == inner.processes());
        if !is_later_node && !is_later_task {
            return false;
        }
        let claimed = match inner.hosts.value() {
            Some(hosts) => hosts.first(),
            None if inner.traits.is_copyable => inner.coordinator_host.value(),
            None => None,
        };
        claimed.is_some_and(|claimed| self.has_rank_0_on(claimed) && !is_loopback(claimed))
    }

    /// Drops an inherited `RANK=0` that only the user's list of hosts, the last layer, shows up.
    pub(super) fn discount_rank_0_on_later_node(&mut self) {
        if self.has_unknown_launcher()
            && self.rank.get() == Some(0)
            && self.node_rank.get() > Some(0)
            && self.coordinator_host.value().is_some_and(|name| self.is_first_host(name))
        {
            self.forget_ranks();
        }
    }

    fn is_first_host(&self, name: &str) -> bool {
        self.hosts.value().is_some_and(|hosts| find_by_name(hosts, name) == Some(0))
    }

    fn has_rank_0_on(&self, name: &str) -> bool {
        let is_coordinator = |host| find_by_name(std::slice::from_ref(host), name).is_some();
        self.is_first_host(name) || self.coordinator_host.value().is_some_and(is_coordinator)
    }

    fn forget_nodes_and_ranks(&mut self) {
        self.forget_ranks();
        self.forget_role();
        self.hosts = None;
        self.cluster = None;
        self.num_nodes = None;
        self.node_rank = None;
    }
}
