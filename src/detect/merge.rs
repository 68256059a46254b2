//! The one rule for nested layers: the innermost that knows a fact wins, and takes with it the
//! outer facts that it makes stale.

use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Basis, Fact, Job, Known, Layer, Listing, Role};

impl Job {
    pub fn add_layer(&mut self, mut inner: Layer, host: &Host) {
        let listed_name = self.listed_name();
        self.own_names.append(&mut inner.own_names);

        self.discount_inherited(&mut inner, host);
        if inner.spans_hosts() {
            self.enter_spanning_launcher(&inner);
        }
        self.fit_hosts_to_launcher(&mut inner);
        if self.num_nodes.contradicts(&inner.num_nodes) {
            self.note_overruled_launcher(&inner);
            self.warnings.extend(self.other_size_warning(&inner));
            self.warnings.extend(self.lone_node_warning(&inner));
            self.forget_nodes(&inner);
        }
        if let Some(hosts) = &inner.hosts
            && self.hosts.value() != Some(&hosts.value)
        {
            if inner.node_rank.is_none() && inner.cluster.is_none() {
                self.node_rank = self.node_rank_in(&inner, listed_name.as_deref(), host);
            }
            self.forget_hosts();
        }
        self.forget_identity_changed_by(&inner);
        self.overlay(inner);
        self.discount_rank_0_on_later_node();
    }

    /// This node's name in the list of hosts.
    fn listed_name(&self) -> Option<String> {
        self.hosts.value()?.get(self.node_rank.get()?).cloned()
    }

    /// This node's rank in the new list of hosts that `inner` brings.
    fn node_rank_in(
        &self,
        inner: &Layer,
        listed_name: Option<&str>,
        host: &Host,
    ) -> Option<Fact<usize>> {
        let hosts = inner.hosts.as_ref()?;
        if let Some(node) = listed_name.and_then(|name| find_by_name(&hosts.value, name)) {
            return Some(hosts.derive(node));
        }
        if let Some(node) = self.find_self(&hosts.value, host) {
            return Some(node);
        }
        // The outer rank stands, as for the same nodes under other names.
        if inner.listing.listed_for_mpirun { None } else { self.node_rank.clone() }
    }

    /// Outer variables were set where mpirun runs, so they say nothing of this rank's node.
    fn enter_spanning_launcher(&mut self, inner: &Layer) {
        self.node_rank = None;
        if inner.num_nodes.get() == Some(1) {
            self.traits.host_pattern = None;
        }
        let count_is_of_ranks = self.hosts.is_none()
            && self.num_nodes.get() == inner.world_size.get()
            && inner.local_size.get() > Some(1);
        if count_is_of_ranks {
            self.num_nodes = None;
        }
        self.traits.allotted = self.num_nodes.is_some();
        self.traits.launcher_counts_nodes = inner.num_nodes.is_some();
        if self.hosts.is_some() && !self.coordinator_host.is_stated() {
            self.coordinator_host = None;
        }
        if let Some(node) = self.traits.launching_node
            && inner.started_by.as_ref().is_some_and(|launcher| launcher.own_host_first)
        {
            self.put_first(node);
        }
        if let Some(used) = inner.num_nodes.get()
            && self.listing.listed_for_mpirun
        {
            self.truncate_hosts(used);
        }
    }

    /// A list that the user gives a rank may have more hosts than mpirun had ranks for.
    fn fit_hosts_to_launcher(&self, inner: &mut Layer) {
        if let Some(used) = self.num_nodes.get()
            && self.spans_hosts()
            && inner.hosts.is_stated()
            && inner.node_rank.is_none()
        {
            inner.truncate_hosts(used);
        }
    }

    /// For a layer whose number of nodes discards a launcher's several ranks on this node.
    fn note_overruled_launcher(&mut self, inner: &Layer) {
        if inner.started_by.is_some() || inner.role.is_some() || self.has_one_process_per_node() {
            return;
        }
        let Some(launcher) = &self.started_by else { return };
        self.traits.overruled_launcher = Some(launcher.name.clone());
        if let Some(count) = &inner.num_nodes
            && count.value > 1
            && inner.node_rank.is_none()
        {
            self.warnings.push(format!(
                "{} overrules {}, whose ranks on one node now share a rank; make the numbers of \
                 nodes agree",
                count.source, launcher.name
            ));
        }
    }

    /// A framework's variable that shrinks the job to one node, or adds nodes to it, is usually an
    /// image's default. It makes every node train alone, or wait for ever.
    fn other_size_warning(&self, inner: &Layer) -> Option<String> {
        if !inner.traits.configures_framework || inner.started_by.is_some() || self.is_launcher() {
            return None;
        }
        let outer = self.num_nodes.as_ref()?;
        let count = inner.num_nodes.as_ref()?;
        let adds_nodes = count.value > outer.value && outer.value > 1;
        if count.value != 1 && !adds_nodes {
            return None;
        }
        Some(format!(
            "{} sets the number of nodes to {}, though {} has {}; unset it unless that is meant",
            count.source, count.value, outer.source, outer.value
        ))
    }

    /// For a layer with another number of nodes, after which nothing about the old ones holds.
    fn forget_nodes(&mut self, inner: &Layer) {
        let stays_launcher = self.is_launcher() && inner.num_nodes.get() != Some(1);
        if !stays_launcher {
            self.role = None;
        }
        self.forget_hosts();
        self.forget_ranks();
        self.role_index = None;
        self.node_rank = None;
        self.coordinator_host = None;
        self.coordinator_port = None;
        self.tf.obstacle = None;
        self.traits.allotted = false;
        self.traits.host_pattern = None;
        self.traits.has_chief = false;
        self.gaps.clear();
    }

    fn forget_hosts(&mut self) {
        self.forget_cluster();
        self.hosts = None;
        self.slots = None;
        self.coordinator_host.take_if(|host| !host.is_given());
        self.listing = Listing::default();
    }

    fn forget_cluster(&mut self) {
        self.task = None;
        if self.cluster.take().is_none() {
            return;
        }
        self.forget_ranks();
        self.coordinator_port.take_if(|port| !port.is_given());
        if self.role.get().is_some_and(Role::trains) {
            self.forget_role();
        }
    }

    pub(super) fn forget_role(&mut self) {
        self.role = None;
        self.role_index = None;
        self.task = None;
    }

    pub(super) fn forget_ranks(&mut self) {
        self.world_size = None;
        self.rank = None;
        self.local_rank = None;
        self.local_size = None;
        self.started_by = None;
        self.layout = None;
    }

    /// Role, index and rank describe one process. If a layer changes one, the rest are stale.
    fn forget_identity_changed_by(&mut self, inner: &Layer) {
        let is_other_node = self.node_rank.contradicts(&inner.node_rank);
        let begins_to_train =
            inner.node_rank.is_some() && self.role.get().is_some_and(|role| !role.trains());
        if inner.cluster.is_some() {
            self.forget_cluster();
        }
        if inner.started_by.is_some() {
            self.forget_what_launcher_replaces(inner, is_other_node);
        } else if inner.is_launcher() {
            self.forget_ranks();
            self.task = None;
            self.role_index = None;
        } else if is_other_node || begins_to_train {
            if is_other_node && self.has_one_process_per_node() {
                self.forget_ranks();
            }
            self.forget_role();
        } else if self.role.contradicts(&inner.role)
            || self.role_index.contradicts(&inner.role_index)
        {
            self.task = None;
            self.role_index = None;
            if self.cluster.is_some() {
                self.node_rank = None;
            }
        }
        if inner.role.get().is_some_and(Role::is_auxiliary) {
            self.node_rank = None;
        }
        let numbers_nodes_itself = inner.node_rank.is_some()
            && inner.num_nodes.as_ref().is_some_and(|count| count.basis == Basis::Read);
        if is_other_node || numbers_nodes_itself {
            self.traits.host_pattern = None;
        }
    }

    /// For a layer that says which launcher started this process as a rank.
    fn forget_what_launcher_replaces(&mut self, inner: &Layer, is_other_node: bool) {
        if inner.hosts.is_some() {
            self.coordinator_host.take_if(|host| !host.is_given());
        } else if is_other_node {
            // The launcher has numbered the nodes its own way.
            self.forget_hosts();
        }
        // Only an outer trainit can have stated the GPUs so far, and that was for its own node.
        if self.num_gpus.is_stated() {
            self.num_gpus = None;
        }
        self.forget_cluster();
        let has_same_ranks =
            !self.rank.contradicts(&inner.rank) && self.world_size.get() == inner.world_size.get();
        if !has_same_ranks || self.started_by.is_none() {
            self.forget_ranks();
        }
        self.forget_role();
    }
}
