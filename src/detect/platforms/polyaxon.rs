//! Polyaxon. Version 0.x describes the whole cluster; later ones leave that to Kubeflow.

use super::add_meta;
use crate::base::error::Result;
use crate::base::json::Json;
use crate::host::Host;
use crate::job::{Cluster, Data, Fact, Input, Layer, Named, Need, Role};

/// Listed one by one, because other `POLYAXON_*` variables hold tokens.
const JOB_WIDE: [&str; 12] = [
    "CLUSTER",
    "EXPERIMENT_INFO",
    "JOB_INFO",
    "RUN_INSTANCE",
    "DECLARATIONS",
    "PARAMS",
    "RUN_OUTPUTS_PATH",
    "OUTPUTS_PATH",
    "RUN_DATA_PATHS",
    "DATA_PATH",
    "REFS_OUTPUTS_PATHS",
    "LOG_LEVEL",
];
const SIGNS: [&str; 4] =
    ["POLYAXON_CLUSTER", "POLYAXON_EXPERIMENT_INFO", "POLYAXON_JOB_INFO", "POLYAXON_RUN_INSTANCE"];

pub fn is_job_wide(variable: &str) -> bool {
    variable.strip_prefix("POLYAXON_").is_some_and(|name| JOB_WIDE.contains(&name))
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if host.first_of(&SIGNS).is_none()
        || host.parse("POLYAXON_NO_OP", Input::boolean)? == Some(true)
    {
        return Ok(None);
    }
    let mut layer = Layer::default();
    read_cluster(host, &mut layer)?;
    add_meta(host, &mut layer, "POLYAXON_", &["LOG_LEVEL", "RUN_INSTANCE"]);
    read_data(host, layer.data_mut())?;

    let name_keys = ["experiment_name", "job_name", "run_instance"];
    if let Some(name) = name_keys.iter().find_map(|key| layer.data.meta.get(*key)) {
        layer.id = Some(name.with(name.value.to_string_lossy().into_owned()));
    }
    if let Some(path) = layer.data.outputs.get("outputs") {
        layer.tf.extras.push(("model_dir".into(), Json::from(&*path.value.to_string_lossy())));
    }
    layer.tf.extras.push(("environment".into(), "cloud".into()));
    Ok(Some(layer))
}

fn read_cluster(host: &Host, layer: &mut Layer) -> Result<()> {
    let input = host.var("POLYAXON_CLUSTER").unwrap_or_else(|| Input::new("POLYAXON_CLUSTER", ""));
    let json = Json::Object(input.json_members()?);
    // In an MXNet experiment the master is the scheduler, and doesn't train.
    let servers = json.get("server").and_then(Json::items).unwrap_or_default();
    let is_mxnet = !servers.is_empty() || host.has("DMLC_ROLE");
    let role_of = |name: &str| match Role::parse(name) {
        Some(Role::Chief) if is_mxnet => Some(Role::Scheduler),
        role => role,
    };
    let cluster = Cluster::parse(&input, &json, role_of)?;
    if cluster.all().next().is_none() {
        let own_type = host
            .parse("POLYAXON_TASK_INFO", Input::json)?
            .and_then(|task| task.get("type").map(Json::plain));
        if own_type.is_some_and(|name| Role::parse(&name) != Some(Role::Chief)) {
            layer.set_missing(Need::NumNodes, "POLYAXON_CLUSTER");
        }
        return Ok(());
    }
    layer.set_cluster(input.fact(cluster))?;
    layer.listing.only_coordinator_resolves = is_mxnet || host.has("MASTER_ADDR");
    match host.var("POLYAXON_TASK_INFO") {
        Some(task) => layer.set_task(&task, &task.json()?, role_of)?,
        None => layer.set_missing(Need::NodeRank, "POLYAXON_TASK_INFO"),
    }
    Ok(())
}

fn read_data(host: &Host, data: &mut Data) -> Result<()> {
    for name in ["POLYAXON_JOB_INFO", "POLYAXON_EXPERIMENT_INFO"] {
        if let Some(info) = host.var(name) {
            add_members(&info, &mut data.meta)?;
        }
    }
    if let Some(references) = host.var("POLYAXON_REFS_OUTPUTS_PATHS")
        && !references.json_members()?.is_empty()
    {
        let json = references.fact(references.text.as_str().into());
        data.meta.insert("refs_outputs_paths".into(), json);
    }
    if let Some(paths) = host.var("POLYAXON_RUN_DATA_PATHS") {
        add_members(&paths, &mut data.inputs)?;
    } else if let Some(path) = host.location("POLYAXON_DATA_PATH") {
        data.inputs.insert("data".into(), path);
    }
    let outputs = host
        .location("POLYAXON_RUN_OUTPUTS_PATH")
        .or_else(|| host.location("POLYAXON_OUTPUTS_PATH"))
        .or_else(|| collected_outputs(host));
    if let Some(path) = outputs {
        data.outputs.insert("outputs".into(), path);
    }
    read_params(host, data)
}

/// Adds each member of the JSON object in `input` that is not null.
fn add_members(input: &Input, named: &mut Named) -> Result<()> {
    for (name, value) in input.json_members()? {
        if value != Json::Null {
            named.insert(name, input.fact(value.plain().into()));
        }
    }
    Ok(())
}

/// PARAMS is the later name for DECLARATIONS, so it wins where both give a value.
fn read_params(host: &Host, data: &mut Data) -> Result<()> {
    for name in ["POLYAXON_DECLARATIONS", "POLYAXON_PARAMS"] {
        let Some(input) = host.var(name) else { continue };
        let mut params = data.params.take().map(|earlier| earlier.value).unwrap_or_default();
        let later = input.json_members()?;
        params.retain(|(name, _)| later.iter().all(|(other, _)| other != name));
        params.extend(later);
        data.params = Some(input.fact(params));
    }
    Ok(())
}

/// From 1.0 no variable names the outputs, and the directory is there only if they are collected.
fn collected_outputs(host: &Host) -> Option<Fact<std::ffi::OsString>> {
    let run = host.var("POLYAXON_RUN_INSTANCE")?;
    let root = host
        .var("POLYAXON_CONTEXT_ROOT")
        .map_or_else(|| "/plx-context".to_owned(), |root| root.text);
    let directory = format!("{root}/artifacts/{}", run.text.rsplit('.').next()?);
    if !host.exists(&directory) {
        return None;
    }
    Some(run.fact(format!("{directory}/outputs").into()))
}
