//! Google Cloud Batch. Its tasks are independent unless the job asks for a hosts file.

use super::{add_meta, read_hostfile};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Input, Known, Layer, RankLauncher, Starts};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let (Some(index), Some(count)) = (host.var("BATCH_TASK_INDEX"), host.var("BATCH_TASK_COUNT"))
    else {
        return Ok(None);
    };
    let mut layer = Layer {
        id: host.text("BATCH_JOB_ID").or_else(|| host.text("BATCH_JOB_UID")),
        ..Layer::default()
    };
    add_meta(host, &mut layer, "BATCH_", &["TASK_INDEX", "TASK_COUNT"]);
    let Some(hostfile) = host.var("BATCH_HOSTS_FILE") else { return Ok(Some(layer)) };

    let index = index.index()?;
    let count = count.count()?;
    read_hostfile(host, &hostfile, &mut layer)?;
    layer.set_num_nodes(host.parse("BATCH_NODE_COUNT", Input::node_count)?)?;
    layer.coordinator_host = host.parse("BATCH_MAIN_NODE_HOSTNAME", Input::host)?;
    if let (Some(hosts), Some(main)) = (layer.hosts.value(), layer.coordinator_host.value())
        && let Some(main_node) = find_by_name(hosts, main)
    {
        layer.put_first(main_node);
    }
    // The file's order is not promised to be that of the indexes, so the file comes first.
    layer.node_rank = layer.find_own_host(host).or(host.parse("BATCH_NODE_INDEX", Input::index)?);
    if layer.num_nodes.get().is_some_and(|nodes| nodes < count.value) {
        layer.rank = Some(index);
        layer.world_size = Some(count);
        layer.started_by = RankLauncher::exact("Google Cloud Batch", Starts::Tasks);
    } else if layer.node_rank.is_none() && layer.num_nodes.get() == Some(count.value) {
        layer.node_rank = Some(index.assuming("tasks are numbered in the order of the hosts"));
    }
    Ok(Some(layer))
}
