//! Kubeflow's JAXJob, and Trainer v2's JAX runtime.

use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Layer};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let has_all = |prefix: &str| {
        let names = ["COORDINATOR_ADDRESS", "NUM_PROCESSES", "PROCESS_ID"];
        names.iter().all(|name| host.has(&format!("{prefix}{name}")))
    };
    let prefix = if has_all("JAX_") {
        "JAX_"
    } else if has_all("") && host.has("COORDINATOR_PORT") {
        // Without the prefix the names are so common that only all four together mean anything.
        ""
    } else {
        return Ok(None);
    };
    let mut layer = Layer {
        num_nodes: host.parse(&format!("{prefix}NUM_PROCESSES"), Input::count)?,
        node_rank: host.parse(&format!("{prefix}PROCESS_ID"), Input::index)?,
        ..Layer::default()
    };
    layer.set_coordinator(host.parse(&format!("{prefix}COORDINATOR_ADDRESS"), Input::address)?);
    if layer.coordinator_port.is_none() {
        layer.coordinator_port = host.parse(&format!("{prefix}COORDINATOR_PORT"), Input::port)?;
    }
    layer.traits.configures_framework = true;
    layer.traits.is_copyable = true;
    Ok(Some(layer))
}
