//! Azure Batch. Only the primary of a multi-instance task is told its rank.

use super::{add_meta, azure_nodes, azureml, batchai};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::Layer;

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
    let mut layer = azure_nodes::layer(host)?;
    layer.id = host.text("AZ_BATCH_JOB_ID").or_else(|| host.text("AZ_BATCH_TASK_ID"));
    add_meta(
        host,
        &mut layer,
        "AZ_BATCH_",
        &["TASK_ID", "POOL_ID", "TASK_WORKING_DIR", "TASK_SHARED_DIR"],
    );
    Ok(Some(layer))
}
