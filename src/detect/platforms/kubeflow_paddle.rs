//! Kubeflow's PaddleJob. Paddle's launcher assigns the ranks later.

use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Layer, Role};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let (Some(master), Some(nodes)) = (host.var("PADDLE_MASTER"), host.var("PADDLE_NNODES")) else {
        return Ok(None);
    };
    let mut layer = Layer { id: host.text("PADDLE_JOB_ID"), ..Layer::default() };
    layer.set_coordinator(Some(master.address()?));
    // In parameter-server mode the count includes the servers.
    match (host.var("PADDLE_SERVER_NUM"), host.var("PADDLE_TRAINER_NUM")) {
        (Some(servers), None) => layer.role = Some(servers.fact(Role::Ps)),
        (None, None) => layer.num_nodes = nodes.fixed_node_count()?,
        _ => {}
    }
    layer.traits.distributed = true;
    layer.traits.configures_framework = true;
    Ok(Some(layer))
}
