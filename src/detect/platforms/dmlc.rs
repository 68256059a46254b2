//! `DMLC_*`, as Kubeflow's MXJob and XGBoost runtime and DMLC's trackers set them.

use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Cluster, Input, Known, Layer, Role};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let mut layer = Layer::default();
    if let Some(role) = host.var("DMLC_ROLE")
        && let Some(scheduler) = host.var("DMLC_PS_ROOT_URI")
    {
        read_parameter_server_job(host, &role, &mut layer)?;
        read_coordinator(host, &scheduler, "DMLC_PS_ROOT_PORT", &mut layer)?;
    } else if let Some(tracker) = host.var("DMLC_TRACKER_URI")
        && host.has("DMLC_TASK_ID")
    {
        // DMLC_NUM_WORKER counts processes, so it gives no number of nodes.
        layer.node_rank = host.parse("DMLC_TASK_ID", Input::index)?;
        read_coordinator(host, &tracker, "DMLC_TRACKER_PORT", &mut layer)?;
    } else {
        return Ok(None);
    }
    layer.traits.distributed = true;
    layer.traits.configures_framework = true;
    Ok(Some(layer))
}

fn read_coordinator(host: &Host, address: &Input, port: &str, layer: &mut Layer) -> Result<()> {
    layer.set_coordinator(Some(address.address()?));
    if let Some(port) = host.parse(port, Input::port)? {
        layer.coordinator_port = Some(port);
    }
    Ok(())
}

fn read_parameter_server_job(host: &Host, role: &Input, layer: &mut Layer) -> Result<()> {
    if let Some(config) = host.var("MX_CONFIG") {
        let json = config.json()?;
        if let (Some(cluster), Some(task)) = (json.get("cluster"), json.get("task")) {
            layer.set_cluster(config.fact(Cluster::parse(&config, cluster, Role::parse)?))?;
            return layer.set_task(&config, task, Role::parse);
        }
    }
    layer.role = Some(role.role()?);
    let index = match layer.role.get() {
        Some(Role::Worker) => host.first_of(&["DMLC_WORKER_ID", "DMLC_TASK_ID"]),
        Some(Role::Ps) => host.var("DMLC_SERVER_ID"),
        _ => None,
    };
    layer.role_index = index.as_ref().map(Input::index).transpose()?;
    Ok(())
}
