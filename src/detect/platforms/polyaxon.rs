//! Polyaxon. Version 0.x describes the whole cluster; later ones leave that to Kubeflow.

use super::add_meta;
use crate::base::error::Result;
use crate::base::json::Json;
use crate::host::Host;
use crate::job::{Cluster, Data, Fact, Input, Layer, Need, Role};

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

    let name = ["experiment_name", "job_name", "run_instance"]
        .iter()
        .find_map(|key| layer.data.meta.get(*key));
    layer.id = name.map(|name| name.with(name.value.to_string_lossy().into_owned()));
    let model_dir =
        layer.data.outputs.get("outputs").map(|path| Json::from(&*path.value.to_string_lossy()));
    layer.tf.extras.extend(model_dir.map(|path| ("model_dir".to_owned(), path)));
    layer.tf.extras.push(("environment".into(), "cloud".into()));
    Ok(Some(layer))
}

fn read_cluster(host: &Host, layer: &mut Layer) -> Result<()> {
    let input = host.var("POLYAXON_CLUSTER").unwrap_or_else(|| Input::new("POLYAXON_CLUSTER", ""));
    let json = Json::Object(input.json_members()?);
    // In an MXNet experiment the master is the scheduler, and doesn't train.
    let is_mxnet =
        json.get("server").and_then(Json::items).is_some_and(|servers| !servers.is_empty())
            || host.has("DMLC_ROLE");
    let role_of = |name: &str| {
        Role::parse(name)
            .map(|role| if is_mxnet && role == Role::Chief { Role::Scheduler } else { role })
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
    let entries = |input: Input| -> Result<Vec<_>> {
        let present = input.json_members()?.into_iter().filter(|(_, value)| *value != Json::Null);
        Ok(present.map(|(name, value)| (name, input.fact(value.plain().into()))).collect())
    };
    for info in ["POLYAXON_JOB_INFO", "POLYAXON_EXPERIMENT_INFO"]
        .into_iter()
        .filter_map(|name| host.var(name))
    {
        data.meta.extend(entries(info)?);
    }
    if let Some(references) = host.var("POLYAXON_REFS_OUTPUTS_PATHS")
        && !references.json_members()?.is_empty()
    {
        data.meta
            .insert("refs_outputs_paths".into(), references.fact(references.text.as_str().into()));
    }
    match host.var("POLYAXON_RUN_DATA_PATHS") {
        Some(paths) => data.inputs.extend(entries(paths)?),
        None => data
            .inputs
            .extend(host.location("POLYAXON_DATA_PATH").map(|path| ("data".to_owned(), path))),
    }
    let outputs = host
        .location("POLYAXON_RUN_OUTPUTS_PATH")
        .or_else(|| host.location("POLYAXON_OUTPUTS_PATH"));
    data.outputs.extend(
        outputs.or_else(|| collected_outputs(host)).map(|path| ("outputs".to_owned(), path)),
    );

    // PARAMS is the later name for DECLARATIONS, so it wins where both give a value.
    for input in
        ["POLYAXON_DECLARATIONS", "POLYAXON_PARAMS"].into_iter().filter_map(|name| host.var(name))
    {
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
    host.exists(&directory).then(|| run.fact(format!("{directory}/outputs").into()))
}
