//! What many platforms share: variables for the number of nodes, this one's rank and the first
//! one's address, and perhaps a list of them all.

use crate::base::error::Result;
use crate::base::limits;
use crate::host::Host;
use crate::job::{Fact, HostSlots, Input, Known, Layer, Need};

/// A layer from the variables with these names. One that is not set leaves a gap.
pub fn nodes(host: &Host, count: &str, rank: &str) -> Result<Layer> {
    let mut layer = Layer {
        num_nodes: host.parse(count, Input::node_count)?,
        node_rank: host.parse(rank, Input::index)?,
        ..Layer::default()
    };
    if layer.num_nodes.is_none() {
        layer.set_missing(Need::NumNodes, count);
    }
    if layer.node_rank.is_none() {
        layer.set_missing(Need::NodeRank, rank);
    }
    Ok(layer)
}

pub fn read_coordinator(host: &Host, address: &str, layer: &mut Layer) -> Result<()> {
    layer.set_coordinator(host.parse(address, Input::address)?);
    if layer.coordinator_host.is_none() {
        layer.set_missing(Need::Coordinator, address);
    }
    Ok(())
}

pub fn gpus(host: &Host, variable: &str) -> Result<Option<Fact<usize>>> {
    host.parse(variable, |count| count.number_in(0, limits::WORKERS_PER_NODE))
}

/// The number of nodes, where `WORLD_SIZE` and `LOCAL_WORLD_SIZE` count devices. A node that has
/// none still runs one process.
pub fn nodes_by_sizes(host: &Host) -> Result<Option<Fact<usize>>> {
    let (Some(world), Some(local)) = (host.var("WORLD_SIZE"), host.var("LOCAL_WORLD_SIZE")) else {
        return Ok(None);
    };
    let total = world.index()?.value;
    let per_node = local.index()?.value.max(1);
    if total == 0 {
        return Ok(None);
    }
    if !total.is_multiple_of(per_node) {
        let problem = format!("not a multiple of LOCAL_WORLD_SIZE ({per_node})");
        return Err(world.fault(problem, "make them agree"));
    }
    Ok(Some(Fact::read(total / per_node, "WORLD_SIZE / LOCAL_WORLD_SIZE")))
}

/// Takes a name for each node, in rank order. Where containers share a machine and so a name, the
/// list gives only their number and the coordinator.
pub fn set_node_names(layer: &mut Layer, names: Fact<Vec<String>>) -> Result<()> {
    let count = layer.num_nodes.take();
    let has_repeats = names.value.iter().cloned().collect::<HostSlots>().slots.is_some();
    layer.set_hosts(names);
    layer.set_num_nodes(count)?;
    layer.gaps.retain(|(need, _)| ![Need::NumNodes, Need::Coordinator].contains(need));
    if has_repeats && let Some(names) = layer.hosts.take() {
        layer.coordinator_host.get_or_insert(names.with(names.value[0].clone()));
        let gap = format!(
            "{} puts several of the {} nodes on one machine; give each its own, or set TF_CONFIG",
            names.source,
            layer.num_nodes.get().unwrap_or_default()
        );
        layer.add_gap(Need::Hosts, gap);
    }
    Ok(())
}
