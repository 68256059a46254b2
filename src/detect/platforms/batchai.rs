//! Azure Batch AI: TensorFlow tasks, PyTorch or Caffe2 processes, or one command for all nodes.

use super::{add_meta, azure_nodes, azureml, read_hostfile};
use crate::base::error::Result;
use crate::base::limits;
use crate::host::Host;
use crate::job::{Cluster, Fact, Input, Known, Layer, Need, RankLauncher, Role, Starts};

const PREFIX: &str = "AZ_BATCHAI_";
const META: [&str; 9] = [
    "MOUNT_ROOT",
    "JOB_MOUNT_ROOT",
    "JOB_TEMP",
    "JOB_TEMP_DIR",
    "SHARED_JOB_TEMP",
    "STDOUTERR_DIR",
    "MPI_HOST_FILE",
    "PYTORCH_BACKEND",
    "PYTORCH_INIT_METHOD",
];

pub fn is_present(host: &Host) -> bool {
    let is_sign = |name: &str| {
        ["MOUNT_ROOT", "MPI_HOST_FILE", "WORKER_HOSTS"].contains(&name)
            || name.starts_with("INPUT_")
            || name.starts_with("OUTPUT_")
    };
    host.with_prefix(PREFIX).any(|(name, _)| is_sign(&name)) && !azureml::is_present(host)
}

pub fn is_job_wide(variable: &str) -> bool {
    variable
        .strip_prefix(PREFIX)
        .is_some_and(|name| !["TASK_INDEX", "NODE_IP", "IS_CURRENT_NODE_MASTER"].contains(&name))
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !is_present(host) {
        return Ok(None);
    }
    let mut layer = match host.var("AZ_BATCHAI_WORKER_HOSTS") {
        Some(workers) => tensorflow_tasks(host, &workers)?,
        None if host.has("AZ_BATCHAI_PS_HOSTS") => {
            let mut layer = Layer::default();
            layer.set_missing(Need::Role, "AZ_BATCHAI_WORKER_HOSTS");
            layer.set_missing(Need::NumNodes, "AZ_BATCHAI_WORKER_HOSTS");
            layer
        }
        None => other_processes(host)?,
    };
    layer.id = host.text("AZ_BATCHAI_JOB_NAME").or_else(|| host.text("AZ_BATCH_JOB_ID"));
    let gpus = host.first_of(&["AZ_BATCHAI_NUM_GPUS", "AZ_BATCHAI_NUM_GPUS_PER_NODE"]);
    layer.num_gpus = gpus.map(|count| count.number_in(0, limits::WORKERS_PER_NODE)).transpose()?;
    add_meta(host, &mut layer, PREFIX, &META);
    let data = layer.data_mut();
    data.inputs = host.with_prefix("AZ_BATCHAI_INPUT_").collect();
    data.outputs = host.with_prefix("AZ_BATCHAI_OUTPUT_").collect();
    for (name, path) in host.with_prefix("AZ_BATCHAI_PREV_OUTPUT_") {
        data.meta.insert(format!("prev_output_{}", name.to_ascii_lowercase()), path);
    }
    Ok(Some(layer))
}

/// The index counts within a role that only `TF_CONFIG`, an inner layer, names.
fn tensorflow_tasks(host: &Host, workers: &Input) -> Result<Layer> {
    let mut layer = Layer {
        role_index: host.parse("AZ_BATCHAI_TASK_INDEX", Input::index)?,
        ..Layer::default()
    };
    let ps = host.parse("AZ_BATCHAI_PS_HOSTS", Input::addresses)?.unwrap_or_default();
    let worker = workers.addresses()?;
    if worker.is_empty() {
        return Err(workers.fault("names no host", "give HOST:PORT,HOST:PORT"));
    }
    let mut cluster = workers.fact(Cluster { worker, ps, ..Cluster::default() });
    if !cluster.value.ps.is_empty() {
        cluster.source = "AZ_BATCHAI_WORKER_HOSTS with AZ_BATCHAI_PS_HOSTS".into();
    }
    layer.set_cluster(cluster)?;
    layer.tf.extras.push(("environment".into(), "cloud".into()));
    Ok(layer)
}

fn other_processes(host: &Host) -> Result<Layer> {
    let mut layer = azure_nodes::layer(host)?;
    if let Some(variable) = host.var("AZ_BATCHAI_MPI_HOST_FILE") {
        let mut from_file = Layer { own_names: layer.own_names.clone(), ..Layer::default() };
        read_hostfile(host, &variable, &mut from_file)?;
        if from_file.hosts.is_some() || layer.hosts.is_none() {
            layer = from_file;
        }
    }
    let is_distributed = layer.num_nodes.get().map_or(layer.traits.distributed, |count| count > 1);
    match host.parse("AZ_BATCHAI_TASK_INDEX", Input::index)? {
        _ if host.has("TF_CONFIG") => {}
        Some(rank) if is_distributed || rank.value > 0 => {
            // No variable has the job's processCount, which is the node count unless the user chose.
            let assumption = "one process a node, unless WORLD_SIZE is set";
            let by_default = layer.num_nodes.clone().map(|count| count.assuming(assumption));
            layer.world_size = host.parse("WORLD_SIZE", Input::count)?.or(by_default);
            layer.rank = Some(rank);
            layer.started_by = RankLauncher::exact("Batch AI", Starts::Tasks);
        }
        None if is_distributed => {
            let source = "no AZ_BATCHAI_TASK_INDEX: a custom toolkit";
            layer.role = Some(Fact::read(Role::Launcher, source));
        }
        _ => {}
    }
    Ok(layer)
}
