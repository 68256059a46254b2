//! A Flux task. It is told its rank, but neither the hosts nor its node's index.

use super::port_seed;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Layer, RankLauncher, Starts};

pub fn is_task(host: &Host) -> bool {
    host.has("FLUX_JOB_ID") && host.has("FLUX_TASK_RANK")
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = host.text("FLUX_JOB_ID") else { return Ok(None) };
    if !is_task(host) {
        return Ok(None);
    }
    let mut layer = Layer {
        num_nodes: host.parse("FLUX_JOB_NNODES", Input::node_count)?,
        world_size: host.parse("FLUX_JOB_SIZE", Input::count)?,
        rank: host.parse("FLUX_TASK_RANK", Input::index)?,
        local_rank: host.parse("FLUX_TASK_LOCAL_ID", Input::index)?,
        started_by: RankLauncher::spanning("flux run", Starts::Tasks),
        ..Layer::default()
    };
    layer.traits.port_seed = port_seed(&id, "");
    layer.id = Some(id);
    Ok(Some(layer))
}
