//! TPU slices on GKE. The id and the list cover one slice, of which a job may have several.

use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::{Fact, Input, Known, Layer, Need, address};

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
        let has_peers = list.addresses()?.len() > 1;
        return Ok(if has_peers { Some(slice) } else { None });
    };
    slice.set_numbered_hosts(&list, id.index()?)?;
    match host.parse("MEGASCALE_NUM_SLICES", Input::node_count)? {
        Some(slice_count) if slice_count.value > 1 => {
            Ok(Some(all_slices(host, &list, slice, &slice_count)?))
        }
        _ => Ok(Some(slice)),
    }
}

/// A job of several slices, each as large as this process's own.
fn all_slices(host: &Host, list: &Input, slice: Layer, slice_count: &Fact<usize>) -> Result<Layer> {
    let Some(slice_id) = host.parse("MEGASCALE_SLICE_ID", Input::index)? else {
        return Err(
            list.fault("MEGASCALE_NUM_SLICES is set without MEGASCALE_SLICE_ID", "set both")
        );
    };
    let slices_as_nodes = Layer {
        node_rank: Some(slice_id.clone()),
        num_nodes: Some(slice_count.clone()),
        ..Layer::default()
    };
    slices_as_nodes.check_ranges()?;

    let in_all = |per_slice: Option<usize>| Some(slice_count.with(slice_count.value * per_slice?));
    let among_all = |index: Option<usize>, per_slice: Option<usize>| {
        Some(slice_id.with(slice_id.value * per_slice? + index?))
    };
    let mut layer = Layer {
        num_nodes: in_all(slice.num_nodes.get()),
        node_rank: among_all(slice.node_rank.get(), slice.num_nodes.get()),
        world_size: in_all(slice.world_size.get()),
        rank: among_all(slice.rank.get(), slice.world_size.get()),
        local_rank: slice.local_rank,
        local_size: slice.local_size,
        started_by: slice.started_by,
        // A port in this address belongs to the TPU runtime.
        coordinator_host: host.parse("MEGASCALE_COORDINATOR_ADDRESS", Input::host)?,
        ..Layer::default()
    };
    // Operators number the processes of each slice from 0.
    layer.traits.outranks_frameworks = true;
    let gap =
        format!("{} covers only this slice; set TRAINIT_HOSTS to the hosts of all", list.name);
    layer.add_gap(Need::Hosts, gap);
    Ok(layer)
}

/// libtpu also takes `host:port:address`.
fn without_address(entry: &str) -> &str {
    let is_ipv6 = entry.starts_with('[') || address::ipv6(entry).is_some();
    match entry.match_indices(':').nth(1) {
        Some((second_colon, _)) if !is_ipv6 => &entry[..second_colon],
        _ => entry,
    }
}
