//! Beaker's replicas, which are one job only if they have a leader.

use super::{add_meta, numbered, port_seed};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Known, Layer};

const LEADER: &str = "BEAKER_LEADER_REPLICA_HOSTNAME";

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !host.has("BEAKER_REPLICA_RANK") {
        return Ok(None);
    }
    let mut layer = Layer::default();
    if host.has(LEADER) {
        layer = numbered::nodes(host, "BEAKER_REPLICA_COUNT", "BEAKER_REPLICA_RANK")?;
        numbered::read_coordinator(host, LEADER, &mut layer)?;
    } else if let Some(count @ 2..) = host.parse("BEAKER_REPLICA_COUNT", Input::node_count)?.get() {
        layer.warnings.push(format!(
            "BEAKER_REPLICA_COUNT is {count}, but without {LEADER} each BEAKER_REPLICA_RANK works \
             alone; if they should train together, turn on leader selection"
        ));
    }
    layer.id = host.text("BEAKER_WORKLOAD_ID").or_else(|| host.text("BEAKER_EXPERIMENT_ID"));
    // A leader needs the host's network, which other jobs share.
    if let Some(id) = &layer.id
        && host.has(LEADER)
    {
        layer.traits.port_seed = port_seed(id, "");
    }
    layer.num_gpus = numbered::gpus(host, "BEAKER_ASSIGNED_GPU_COUNT")?;
    add_meta(host, &mut layer, "BEAKER_", &["REPLICA_RANK", "REPLICA_COUNT"]);
    Ok(Some(layer))
}
