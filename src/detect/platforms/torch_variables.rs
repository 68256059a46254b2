//! PyTorch's variables, as several platforms read them.

use super::parse_first;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Layer};

pub fn is_under_torchrun(host: &Host) -> bool {
    ["TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK"].iter().all(|name| host.has(name))
}

/// Sets the layer's coordinator from `MASTER_ADDR` and `MASTER_PORT`, or from torchrun's inputs.
pub fn read_master(host: &Host, layer: &mut Layer) -> Result<()> {
    layer.set_coordinator(parse_first(host, &["MASTER_ADDR", "PET_MASTER_ADDR"], Input::address)?);
    if layer.coordinator_host.is_none()
        && let Some(endpoint) = host.var("PET_RDZV_ENDPOINT")
    {
        // torchrun also takes endpoints that are no address, such as port 0.
        layer.set_coordinator(endpoint.address().ok());
    }
    if let Some(port) = host.first_of(&["MASTER_PORT", "PET_MASTER_PORT"]) {
        layer.coordinator_port = Some(port.port()?);
    }
    Ok(())
}
