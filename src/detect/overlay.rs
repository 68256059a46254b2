//! The last step of merging a layer: each fact that it knows replaces the outer one.

use std::collections::HashSet;
use std::rc::Rc;

use crate::job::address::is_loopback;
use crate::job::{Data, Job, Known, Layer, Listing, Named, TfConventions, Traits, variable_name};

impl Job {
    pub(super) fn overlay(&mut self, mut inner: Layer) {
        // Loopback is many an image's default, and would cut the other nodes off.
        let hides_real_coordinator = inner.has_unstated_loopback_coordinator()
            && self.coordinator_host.value().is_some_and(|host| !is_loopback(host));
        if hides_real_coordinator {
            inner.coordinator_host = None;
        }

        replace(&mut self.id, inner.id);
        replace(&mut self.hosts, inner.hosts);
        replace(&mut self.num_nodes, inner.num_nodes);
        replace(&mut self.node_rank, inner.node_rank);
        replace(&mut self.role, inner.role);
        replace(&mut self.role_index, inner.role_index);
        replace(&mut self.coordinator_host, inner.coordinator_host);
        replace(&mut self.coordinator_port, inner.coordinator_port);
        replace(&mut self.world_size, inner.world_size);
        replace(&mut self.rank, inner.rank);
        replace(&mut self.local_rank, inner.local_rank);
        replace(&mut self.local_size, inner.local_size);
        replace(&mut self.num_gpus, inner.num_gpus);
        replace(&mut self.cluster, inner.cluster);
        replace(&mut self.task, inner.task);
        replace(&mut self.layout, inner.layout);
        replace(&mut self.slots, inner.slots);
        replace(&mut self.started_by, inner.started_by);

        overlay_traits(&mut self.traits, inner.traits);
        overlay_listing(&mut self.listing, inner.listing);
        overlay_tf(&mut self.tf, inner.tf);
        overlay_data(self.data_mut(), Rc::unwrap_or_clone(inner.data));
        for platform in inner.platforms {
            if !self.platforms.contains(&platform) {
                self.platforms.push(platform);
            }
        }
        self.gaps.append(&mut inner.gaps);
        self.warnings.append(&mut inner.warnings);
    }

    pub(super) fn has_unstated_loopback_coordinator(&self) -> bool {
        !self.coordinator_host.is_stated()
            && self.coordinator_host.value().is_some_and(|host| is_loopback(host))
    }
}

/// Keeps `outer` where `inner` is unknown.
fn replace<T>(outer: &mut Option<T>, inner: Option<T>) {
    if inner.is_some() {
        *outer = inner;
    }
}

fn overlay_traits(outer: &mut Traits, inner: Traits) {
    if let (Some(seed), Some(launch)) = (&mut outer.port_seed, inner.launch_number) {
        seed.value = seed.value.wrapping_add(launch);
    }
    replace(&mut outer.port_seed, inner.port_seed);
    replace(&mut outer.launching_node, inner.launching_node);
    replace(&mut outer.host_pattern, inner.host_pattern);
    outer.distributed |= inner.distributed;
    outer.configures_framework |= inner.configures_framework;
    outer.outranks_frameworks |= inner.outranks_frameworks;
    outer.has_chief |= inner.has_chief;
}

fn overlay_listing(outer: &mut Listing, inner: Listing) {
    outer.only_coordinator_resolves |= inner.only_coordinator_resolves;
    outer.listed_for_mpirun |= inner.listed_for_mpirun;
    outer.lists_every_host |= inner.lists_every_host;
    outer.rank_0_may_be_anywhere |= inner.rank_0_may_be_anywhere;
}

fn overlay_tf(outer: &mut TfConventions, inner: TfConventions) {
    replace(&mut outer.port, inner.port);
    replace(&mut outer.obstacle, inner.obstacle);
    if !inner.extras.is_empty() {
        outer.extras = inner.extras;
    }
}

fn overlay_data(outer: &mut Data, inner: Data) {
    overlay_named(&mut outer.inputs, inner.inputs);
    overlay_named(&mut outer.outputs, inner.outputs);
    overlay_named(&mut outer.meta, inner.meta);
    replace(&mut outer.params, inner.params);
    replace(&mut outer.sagemaker, inner.sagemaker);
}

/// Names count as the same if their variables would be.
fn overlay_named(outer: &mut Named, mut inner: Named) {
    if !outer.is_empty() {
        let replaced: HashSet<_> = inner.keys().map(|name| variable_name(name)).collect();
        outer.retain(|name, _| !replaced.contains(&variable_name(name)));
    }
    outer.append(&mut inner);
}
