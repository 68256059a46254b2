//! LeaderWorkerSet. The leader's own suffix is its group, and its workers add their rank to it.

use crate::base::error::Result;
use crate::host::Host;
use crate::job::address::first_label;
use crate::job::{Input, Layer, Need, hostlist};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(leader) = host.var("LWS_LEADER_ADDRESS") else { return Ok(None) };
    let address = leader.host_from(&leader.text)?;
    let (name, domain) = address.split_at(first_label(&address).len());
    let mut layer = Layer {
        id: Some(leader.fact(name.to_owned())),
        node_rank: host.parse("LWS_WORKER_INDEX", Input::index)?,
        ..Layer::default()
    };
    if let Some(size) = host.parse("LWS_GROUP_SIZE", Input::node_count)? {
        let workers = hostlist::numbered(&format!("{name}-"), 1..size.value, domain)
            .map_err(|problem| leader.fault(problem, "check LWS_GROUP_SIZE"))?;
        layer.set_hosts(leader.fact([address.clone()].into_iter().chain(workers).collect()));
        layer.num_nodes = Some(size);
        layer.listing.lists_every_host = true;
    } else {
        layer.set_missing(Need::NumNodes, "LWS_GROUP_SIZE");
        layer.coordinator_host = Some(leader.fact(address));
    }
    Ok(Some(layer))
}
