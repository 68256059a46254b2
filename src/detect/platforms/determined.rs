//! Determined's trials. Only a file, which its start script writes in the container, has the ranks.

use super::numbered;
use crate::base::error::Result;
use crate::base::json::Json;
use crate::host::Host;
use crate::job::{Input, Layer, Need};

const RENDEZVOUS: &str = "/run/determined/info/rendezvous.json";

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = host.text("DET_TASK_ID") else { return Ok(None) };
    let mut layer = Layer { id: Some(id), ..Layer::default() };
    match host.file(RENDEZVOUS)? {
        Some(file) => read_rendezvous(&file, &mut layer)?,
        None if host.var("DET_TASK_TYPE").is_some_and(|kind| kind.text == "TRIAL") => {
            layer.traits.distributed = true;
            let gap = format!(
                "{RENDEZVOUS} is not written yet; name trainit in the experiment's entrypoint"
            );
            layer.add_gap(Need::NumNodes, gap);
        }
        // A notebook, a shell or a command.
        None => return Ok(None),
    }
    Ok(Some(layer))
}

fn read_rendezvous(file: &Input, layer: &mut Layer) -> Result<()> {
    let json = file.json()?;
    let cure = r#"give {"container_addrs": ["10.0.0.1", ...], "container_rank": 0}"#;
    let addresses = json.get("container_addrs").unwrap_or(&Json::Null);
    let addresses = file.strings_in(addresses, "container_addrs")?;
    let rank = json.get("container_rank").and_then(|rank| rank.plain().parse().ok());
    let rank = rank.filter(|rank| *rank < addresses.len()).ok_or_else(|| {
        file.fault("container_rank is missing, or out of range for container_addrs", cure)
    })?;
    layer.node_rank = Some(file.fact(rank));
    let names = addresses.into_iter().map(|address| Ok(file.address_from(address)?.host));
    numbered::set_node_names(layer, file.fact(names.collect::<Result<_>>()?))
}
