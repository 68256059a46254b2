//! Metaflow's `@parallel`: what a step gives its children, or else what its Kubernetes pod has.

use super::numbered;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Basis, Input, Layer, Need};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let mut layer = if host.has("MF_PARALLEL_NUM_NODES") {
        in_step(host)?
    } else if let Some(size) = host.var("MF_WORLD_SIZE") {
        in_pod(host, &size)?
    } else {
        return Ok(None);
    };
    layer.id = host.text("METAFLOW_KUBERNETES_JOBSET_NAME");
    if let Some(port) = host.var("MF_MASTER_PORT").filter(|port| port.text != "None") {
        layer.coordinator_port = Some(port.port()?);
    }
    Ok(Some(layer))
}

fn in_step(host: &Host) -> Result<Layer> {
    let mut layer = numbered::nodes(host, "MF_PARALLEL_NUM_NODES", "MF_PARALLEL_NODE_INDEX")?;
    numbered::read_coordinator(host, "MF_PARALLEL_MAIN_IP", &mut layer)?;
    // A local run has all its nodes on one machine, so there loopback is nobody's mistake.
    if let Some(main) = &mut layer.coordinator_host
        && main.value == "127.0.0.1"
    {
        main.basis = Basis::Derived;
    }
    Ok(layer)
}

fn in_pod(host: &Host, size: &Input) -> Result<Layer> {
    let mut layer = Layer { num_nodes: Some(size.node_count()?), ..Layer::default() };
    // The control pod has a worker's index too.
    layer.node_rank = match host.var("MF_CONTROL_INDEX") {
        Some(control) => Some(control.fact(0)),
        None => host.parse("MF_WORKER_REPLICA_INDEX", Input::index)?.map(|own| own.map(|n| n + 1)),
    };
    layer.set_missing(Need::NodeRank, "MF_WORKER_REPLICA_INDEX");
    numbered::read_coordinator(host, "MF_MASTER_ADDR", &mut layer)?;
    Ok(layer)
}
