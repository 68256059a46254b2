//! Grid Engine's parallel environments. Only the job script is given the hosts.

use super::{port_seed, read_hostfile};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Layer};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let (Some(id), Some(hostfile)) = (host.text("JOB_ID"), host.var("PE_HOSTFILE")) else {
        return Ok(None);
    };
    let mut layer = Layer::default();
    read_hostfile(host, &hostfile, &mut layer)?;
    layer.set_num_nodes(host.parse("NHOSTS", Input::node_count)?)?;
    layer.set_script("PE_HOSTFILE: the job script");
    let element = host.var("SGE_TASK_ID").map(|index| index.text).unwrap_or_default();
    layer.traits.port_seed = port_seed(&id, &format!(".{element}"));
    layer.id = Some(id);
    Ok(Some(layer))
}
