//! dstack's tasks.

use super::numbered;
use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::{Known, Layer, Need};

const ADDRESSES: &str = "DSTACK_NODES_IPS";

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !host.has("DSTACK_NODE_RANK") {
        return Ok(None);
    }
    let mut layer = numbered::nodes(host, "DSTACK_NODES_NUM", "DSTACK_NODE_RANK")?;
    layer.id = host.text("DSTACK_RUN_NAME");
    layer.num_gpus = numbered::gpus(host, "DSTACK_GPUS_PER_NODE")?;
    numbered::read_coordinator(host, "DSTACK_MASTER_NODE_IP", &mut layer)?;
    let Some(list) = host.var(ADDRESSES) else {
        layer.set_missing(Need::Hosts, ADDRESSES);
        return Ok(Some(layer));
    };
    let names = text::items(&list.text).map(|name| list.host_from(name));
    let names = names.collect::<Result<Vec<_>>>()?;
    // An instance without a private address leaves its line empty.
    let lines = host.raw(ADDRESSES).unwrap_or_default().to_string_lossy().split('\n').count();
    let has_empty_line = names.len() < lines && layer.num_nodes.get() == Some(lines);
    if names.is_empty() || has_empty_line {
        layer.set_missing(Need::Hosts, &format!("a line of {ADDRESSES}"));
    } else {
        numbered::set_node_names(&mut layer, list.fact(names))?;
    }
    Ok(Some(layer))
}
