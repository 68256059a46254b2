//! TPU slices on GKE. The id and the list cover one slice, of which a job may have several.

use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::{Input, Known, Layer, Need, address};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    // A lone process is given the word `local` in place of an address.
    let processes =
        host.var("TPU_PROCESS_ADDRESSES").filter(|list| !list.text.eq_ignore_ascii_case("local"));
    let Some(mut list) = processes.or_else(|| host.var("TPU_WORKER_HOSTNAMES")) else {
        return Ok(None);
    };
    list.text = text::items(&list.text).map(without_address).collect::<Vec<_>>().join(",");
    let mut slice = Layer::default();
    let Some(id) = host.var("TPU_WORKER_ID") else {
        slice.set_missing(Need::NumNodes, "TPU_WORKER_ID");
        return Ok((list.addresses()?.len() > 1).then_some(slice));
    };
    slice.set_numbered_hosts(&list, id.index()?)?;
    let Some(slices) =
        host.parse("MEGASCALE_NUM_SLICES", Input::node_count)?.filter(|slices| slices.value > 1)
    else {
        return Ok(Some(slice));
    };

    let own_slice = host.parse("MEGASCALE_SLICE_ID", |id| id.index())?;
    let own_slice = own_slice.ok_or_else(|| {
        list.fault("MEGASCALE_NUM_SLICES is set without MEGASCALE_SLICE_ID", "set both")
    })?;
    Layer {
        node_rank: Some(own_slice.clone()),
        num_nodes: Some(slices.clone()),
        ..Layer::default()
    }
    .check_ranges()?;
    let total = |per_slice: Option<usize>| per_slice.map(|count| slices.with(slices.value * count));
    let place = |within: Option<usize>, per_slice: Option<usize>| {
        Some(own_slice.with(own_slice.value * per_slice? + within?))
    };
    let mut layer = Layer {
        num_nodes: total(slice.num_nodes.get()),
        node_rank: place(slice.node_rank.get(), slice.num_nodes.get()),
        world_size: total(slice.world_size.get()),
        rank: place(slice.rank.get(), slice.world_size.get()),
        local_rank: slice.local_rank,
        local_size: slice.local_size,
        started_by: slice.started_by,
        ..Layer::default()
    };
    // Operators number the processes of each slice from 0.
    layer.traits.outranks_frameworks = true;
    // A port in this address belongs to the TPU runtime.
    let coordinator = host.parse("MEGASCALE_COORDINATOR_ADDRESS", Input::address)?;
    layer.coordinator_host = coordinator.map(|address| address.map(|address| address.host));
    layer.gaps.push((
        Need::Hosts,
        format!("{} covers only this slice; set TRAINIT_HOSTS to the hosts of all", list.name),
    ));
    Ok(Some(layer))
}

/// libtpu also takes `host:port:address`.
fn without_address(entry: &str) -> &str {
    let is_ipv6 = entry.starts_with('[') || address::ipv6(entry).is_some();
    let second_colon = entry.match_indices(':').nth(1).filter(|_| !is_ipv6);
    second_colon.map_or(entry, |(place, _)| &entry[..place])
}
