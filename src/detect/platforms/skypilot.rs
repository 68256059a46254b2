//! SkyPilot's run stage.

use super::numbered;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Layer, Need};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let rank = host.parse("SKYPILOT_NODE_RANK", Input::index)?;
    let addresses = host.var("SKYPILOT_NODE_IPS");
    let mut layer = Layer { id: host.text("SKYPILOT_TASK_ID"), ..Layer::default() };
    match (rank, addresses) {
        (Some(rank), Some(addresses)) => layer.set_numbered_hosts(&addresses, rank)?,
        // A nested `docker run` has forwarded only some of the variables.
        (None, Some(addresses)) => {
            layer.set_host_slots(addresses.hostfile()?);
            layer.set_missing(Need::NodeRank, "SKYPILOT_NODE_RANK");
        }
        (Some(rank), None) if rank.value > 0 || host.has("SKYPILOT_NUM_NODES") => {
            layer.node_rank = Some(rank);
            for need in [Need::NumNodes, Need::Hosts, Need::Coordinator] {
                layer.set_missing(need, "SKYPILOT_NODE_IPS");
            }
        }
        _ => return Ok(None),
    }
    layer.set_num_nodes(host.parse("SKYPILOT_NUM_NODES", Input::node_count)?)?;
    layer.num_gpus = numbered::gpus(host, "SKYPILOT_NUM_GPUS_PER_NODE")?;
    Ok(Some(layer))
}
