//! Azure Batch. Only the primary of a multi-instance task is told its rank.

use super::{add_meta, azureml, batchai};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{HostSlots, Input, Layer, Need};

pub fn is_job_wide(variable: &str) -> bool {
    let names = [
        "ACCOUNT_NAME",
        "JOB_ID",
        "TASK_ID",
        "POOL_ID",
        "HOST_LIST",
        "NODE_LIST",
        "MASTER_NODE",
        "TASK_SHARED_DIR",
    ];
    variable.strip_prefix("AZ_BATCH_").is_some_and(|name| names.contains(&name))
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !host.has("AZ_BATCH_TASK_ID") || azureml::is_present(host) || batchai::is_present(host) {
        return Ok(None);
    }
    let mut layer = nodes(host)?;
    layer.id = host.text("AZ_BATCH_JOB_ID").or_else(|| host.text("AZ_BATCH_TASK_ID"));
    add_meta(
        host,
        &mut layer,
        "AZ_BATCH_",
        &["TASK_ID", "POOL_ID", "TASK_WORKING_DIR", "TASK_SHARED_DIR"],
    );
    Ok(Some(layer))
}

/// What Batch says of the nodes. Batch AI and Azure ML run on it and pass these variables on.
pub fn nodes(host: &Host) -> Result<Layer> {
    let mut layer = Layer::default();
    // The port in this variable belongs to the Batch service.
    let master = host
        .parse("AZ_BATCH_MASTER_NODE", Input::address)?
        .map(|master| master.map(|address| address.host));
    if let Some(list) = host.first_of(&["AZ_BATCH_HOST_LIST", "AZ_BATCH_NODE_LIST"]) {
        let hosts = list.host_list()?.into_iter().collect::<HostSlots>().hosts;
        layer.set_hosts(list.fact(hosts.clone()));
        if let Some(master) = &master {
            let place = find_by_name(&hosts, &master.value).ok_or_else(|| {
                list.fault(
                    format!("it lacks {}, which {} names", master.value, master.source),
                    "make them agree",
                )
            })?;
            layer.put_first(place);
        }
        let gap = format!(
            "this node's address is not in {}; use the host's network, or set TRAINIT_NODE_RANK",
            list.name
        );
        layer.gaps.push((Need::NodeRank, gap));
    }
    if let Some(is_master) = host.var("AZ_BATCH_IS_CURRENT_NODE_MASTER") {
        if is_master.boolean()? {
            layer.node_rank = layer.hosts.is_some().then(|| is_master.fact(0));
        } else if layer.num_nodes.as_ref().is_some_and(|count| count.value == 2) {
            layer.node_rank = Some(is_master.fact(1));
        }
    }
    layer.own_names.extend(
        host.var("AZ_BATCHAI_NODE_IP")
            .map(|address| address.text)
            .filter(|_| !super::mpi::is_rank(host)),
    );
    layer.coordinator_host = master;
    Ok(layer)
}
