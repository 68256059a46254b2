//! MosaicML, which sets the inputs of Composer's launcher. Its `WORLD_SIZE` counts GPUs.

use super::{numbered, torch_variables};
use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::{Input, Layer, Need};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if host.var("MOSAICML_PLATFORM").and_then(|switch| text::boolean(&switch.text)) != Some(true) {
        return Ok(None);
    }
    let mut layer = Layer {
        id: host.text("RUN_NAME"),
        num_nodes: host.parse("NUM_NODES", Input::node_count)?,
        node_rank: host.parse("NODE_RANK", Input::index)?,
        ..Layer::default()
    };
    // torchrun has replaced the two sizes by its own.
    if layer.num_nodes.is_none() && !torch_variables::is_under_torchrun(host) {
        layer.num_nodes = numbered::nodes_by_sizes(host)?;
    }
    if layer.num_nodes.is_none() {
        let size = host.var("WORLD_SIZE");
        if let Some(size) = &size
            && size.text == "1"
            && !host.has("RANK")
        {
            layer.num_nodes = Some(size.fact(1));
        } else if size.is_some() || layer.node_rank.is_some() {
            layer.set_missing(Need::NumNodes, "NUM_NODES");
        }
    }
    torch_variables::read_master(host, &mut layer)?;
    layer.traits.outranks_frameworks = true;
    Ok(Some(layer))
}
