//! AWS Batch. A multi-node job names its main node, which may have any index, and no others.

use std::cmp::Ordering;
use std::net::IpAddr;

use super::add_meta;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::address::first_label;
use crate::job::{Fact, Input, Layer, Need, Role};

const MAIN_ADDRESS: &str = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS";

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = host.text("AWS_BATCH_JOB_ID") else { return Ok(None) };
    let without_node = id.value.split('#').next().unwrap_or_default().to_owned();
    let mut layer = Layer { id: Some(id.with(without_node)), ..Layer::default() };
    add_meta(host, &mut layer, "AWS_BATCH_JOB_", &["ATTEMPT", "ARRAY_INDEX"]);
    layer.num_nodes = host.parse("AWS_BATCH_JOB_NUM_NODES", Input::node_count)?;
    layer.coordinator_host = host.parse(MAIN_ADDRESS, Input::host)?;
    let index = host.parse("AWS_BATCH_JOB_NODE_INDEX", Input::index)?;
    let main = host.parse("AWS_BATCH_JOB_MAIN_NODE_INDEX", Input::index)?;
    if layer.num_nodes.is_none() && index.is_none() {
        return Ok(Some(layer));
    }
    layer.set_missing(Need::NumNodes, "AWS_BATCH_JOB_NUM_NODES");
    layer.set_missing(Need::Coordinator, MAIN_ADDRESS);
    layer.set_missing(Need::NodeRank, "AWS_BATCH_JOB_NODE_INDEX or AWS_BATCH_JOB_MAIN_NODE_INDEX");
    let (Some(index), Some(main)) = (index, main) else { return Ok(Some(layer)) };
    for given in [&index, &main] {
        layer.node_rank = Some(given.clone());
        layer.check_ranges()?;
    }
    // The main node becomes rank 0, and those before it move up by one.
    let is_main = index.value == main.value;
    let rank = match index.value.cmp(&main.value) {
        Ordering::Less => index.value + 1,
        Ordering::Equal => 0,
        Ordering::Greater => index.value,
    };
    layer.node_rank = Some(index.with(rank));
    layer.role = Some(main.with(if is_main { Role::Chief } else { Role::Worker }));
    layer.role_index = Some(index.with(rank.saturating_sub(1)));
    layer.traits.has_chief = true;
    if is_main && layer.coordinator_host.is_none() {
        layer.coordinator_host = Some(own_address(host));
    }
    Ok(Some(layer))
}

/// The main node is not told its own address. EC2 spells it in the host name: `ip-10-1-2-30`.
fn own_address(host: &Host) -> Fact<String> {
    let name = host.name();
    let outward: Vec<IpAddr> = host.outward_addresses().collect();
    let in_name = first_label(&name)
        .strip_prefix("ip-")
        .and_then(|address| address.replace('-', ".").parse().ok());
    let address = match (in_name, outward.as_slice()) {
        (Some(address), _) if outward.is_empty() || outward.contains(&address) => address,
        (_, &[only]) => only,
        _ => return Fact::read(name, "the main node's own name"),
    };
    Fact::read(address.to_string(), "the main node's own address")
}
