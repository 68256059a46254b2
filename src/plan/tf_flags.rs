//! `--args tf-flags`: the cluster as the five flags of a TensorFlow 1 script.

use super::facts::address_list;
use crate::base::env::Variables;
use crate::base::error::{Error, Result};
use crate::base::json::Json;
use crate::detect::tf_config;
use crate::framework::Context;
use crate::job::{Cluster, Known, Role, Task};

pub fn render(context: &Context, exported: &Variables) -> Result<Vec<String>> {
    let needs = |lack| Error::new("--args tf-flags needs the cluster", lack);
    if context.job.is_launcher() {
        return Err(needs(
            "this is a launcher; give the option to the trainit that starts each rank".to_owned(),
        ));
    }
    let Some(config) = context.tf.in_force(context.job, context.host, exported).map_err(needs)?
    else {
        return Ok(host_flags(&Cluster::default()));
    };
    let (json, layer) = (config.json()?, tf_config::read(&config)?);
    if tf_config::is_sparse(&json) {
        return Err(needs(
            "a sparse TF_CONFIG does not list all tasks; turn off enableDynamicWorker".to_owned(),
        ));
    }
    let nothing = Cluster::default();
    let cluster = layer.cluster.value().map_or(&nothing, |cluster| cluster);
    let own_type = json.get("task").and_then(|task| task.get("type")).map(Json::plain);
    // A TF_CONFIG that leaves its task open still has this host in its lists.
    let is_task_open = layer.role_index.is_none() && layer.cluster.is_some();
    let found = if is_task_open { context.job.task } else { None };
    let role = found.map(|task| task.role).or(layer.role.get());
    let index = match layer.role_index.get().or(found.map(|task| task.index)) {
        None if role.is_some_and(|role| cluster.group(role).len() > 1) => {
            return Err(needs("the task in TF_CONFIG has no index; add one".to_owned()));
        }
        index => index.unwrap_or(0),
    };
    // The master is worker 0, so the other workers move up by one.
    let task = match role {
        Some(role) => match cluster.position(Task { role, index }) {
            Some(position) => Some((Role::Worker.name().to_owned(), position)),
            None => Some((role.name().to_owned(), index)),
        },
        None => own_type.map(|name| (name, index)),
    };
    let mut flags = host_flags(cluster);
    if let Some((name, index)) = task {
        flags.extend([format!("--job_name={name}"), format!("--task_index={index}")]);
    }
    Ok(flags)
}

fn host_flags(cluster: &Cluster) -> Vec<String> {
    vec![
        format!("--master_hosts={}", address_list(cluster.chief.iter())),
        format!("--worker_hosts={}", address_list(cluster.trainers())),
        format!("--ps_hosts={}", address_list(cluster.ps.iter())),
    ]
}
