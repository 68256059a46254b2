//! Runpod's Instant Clusters, whose `WORLD_SIZE` counts GPUs.

use super::numbered;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Layer};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    // Scripts everywhere set NUM_NODES, and a lone pod has RUNPOD_POD_ID too.
    if !host.has("PRIMARY_ADDR") || !host.has("NUM_NODES") {
        return Ok(None);
    }
    let mut layer = numbered::nodes(host, "NUM_NODES", "NODE_RANK")?;
    numbered::read_coordinator(host, "PRIMARY_ADDR", &mut layer)?;
    layer.coordinator_port = host.parse("PRIMARY_PORT", Input::port)?.or(layer.coordinator_port);
    layer.num_gpus = numbered::gpus(host, "NUM_TRAINERS")?;
    if let Some(own) = host.var("NODE_ADDR") {
        // The address may have its network's size after it, as in 10.65.0.2/24.
        let address = own.text.split('/').next().unwrap_or_default();
        layer.own_names.push(address.to_owned());
    }
    layer.traits.outranks_frameworks = true;
    Ok(Some(layer))
}
