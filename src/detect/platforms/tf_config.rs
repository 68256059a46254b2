//! A `TF_CONFIG` that something else has set, such as Kubeflow's TFJob.

use crate::base::error::Result;
use crate::base::json::Json;
use crate::host::Host;
use crate::job::{Cluster, Input, Known, Layer, Need, Role};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let layer = host.parse("TF_CONFIG", read)?;
    Ok(layer.filter(|layer| layer.traits.distributed || layer.role.is_some()))
}

pub fn read(input: &Input) -> Result<Layer> {
    let json = Json::Object(input.json_members()?);
    let mut layer = Layer::default();
    layer.traits.configures_framework = true;
    if is_sparse(&json) {
        layer.traits.distributed = true;
        let gap = "a sparse TF_CONFIG does not list all tasks; turn off enableDynamicWorker, or \
                   set TRAINIT_HOSTS";
        layer.add_gap(Need::NumNodes, gap);
        layer.add_gap(Need::Hosts, gap);
    } else if let Some(cluster) = json.get("cluster") {
        let cluster = Cluster::parse(input, cluster, Role::parse)?;
        if cluster.all().next().is_some() || !cluster.others.is_empty() {
            layer.set_cluster(input.fact(cluster))?;
        }
    }
    if let Some(task) = json.get("task")
        && !task.members().is_some_and(Vec::is_empty)
    {
        layer.set_task(input, task, Role::parse)?;
    }
    if !layer.traits.distributed && layer.role_index.get() > Some(0) {
        layer.set_missing(Need::NumNodes, "the cluster in TF_CONFIG");
        layer.traits.configures_framework = false;
    }
    let members = json.members().into_iter().flatten();
    layer.tf.extras =
        members.filter(|(key, _)| key != "cluster" && key != "task").cloned().collect();
    Ok(layer)
}

/// With dynamic workers each task is told only of those that it needs, by index.
pub fn is_sparse(config: &Json) -> bool {
    let groups = config.get("cluster").and_then(Json::members);
    // Operators before 1.7 used another key.
    config.get("sparseCluster").is_some()
        || groups.is_some_and(|groups| groups.iter().any(|(_, tasks)| tasks.members().is_some()))
}
