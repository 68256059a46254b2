//! SageMaker: the files under `/opt/ml`, or else the variables that its toolkit makes from them.

use std::ffi::OsString;

use super::{add_meta, numbered};
use crate::base::error::Result;
use crate::base::json::{Json, Members};
use crate::base::text;
use crate::base::words::base_name;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Fact, FailureFile, HostSlots, Input, Job, Known, Layer, Need, SageMakerConfig};

const RESOURCES: &str = "/opt/ml/input/config/resourceconfig.json";
const HYPERPARAMETERS: &str = "/opt/ml/input/config/hyperparameters.json";
const CHANNELS: &str = "/opt/ml/input/config/inputdataconfig.json";
const CHECKPOINTS: &str = "/opt/ml/checkpoints";

/// The port of TensorFlow's SageMakerClusterResolver, and the toolkit's for its mirrored mode.
const RESOLVER_PORT: u16 = 2223;
const MIRRORED_PORT: u16 = 8890;
const DISTRIBUTIONS: [&str; 7] = [
    "mpi",
    "parameter_server",
    "distributed_dataparallel",
    "pytorch_ddp",
    "pytorch_xla_multi_worker",
    "multi_worker_mirrored_strategy",
    "torch_distributed",
];
const MPI_MODES: [&str; 3] = ["mpi", "distributed_dataparallel", "pytorch_ddp"];

pub fn is_present(host: &Host) -> bool {
    host.has("SM_CURRENT_HOST")
        || host.has("SM_HOSTS")
        || host.has("TRAINING_JOB_ARN")
        || host.exists(RESOURCES)
}

pub fn is_job_wide(variable: &str) -> bool {
    let is_nodes_own = |name: &str| {
        name.starts_with("CURRENT_")
            || name.starts_with("NUM_")
            || ["RESOURCE_CONFIG", "TRAINING_ENV"].contains(&name)
    };
    variable.strip_prefix("SM_").is_some_and(|name| !is_nodes_own(name))
        || variable.starts_with("TRAINING_JOB_")
}

/// Its first 1,024 characters become the job's FailureReason.
pub fn failure_file(host: &Host) -> Option<FailureFile> {
    is_present(host).then(|| FailureFile {
        path: host.under_root("/opt/ml/output/failure"),
        limit: 1024,
        may_create: true,
        takes_stops: false,
    })
}

/// Whether the command is the toolkit's `train`, in a mode in which that starts mpirun.
pub fn toolkit_runs_mpirun(job: &Job, command: &[OsString]) -> bool {
    let Some(config) = &job.data.sagemaker else { return false };
    // After any other command, a bare `train` is only the argument that SageMaker appends.
    let is_toolkit = command.iter().enumerate().any(|(place, word)| match base_name(word) {
        b"train" => place == 0 || place == 1 && word != "train",
        name => name == b"start_with_right_hostname.sh",
    });
    is_toolkit && job.node_rank.is_some() && MPI_MODES.iter().any(|mode| is_on(config, mode))
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let mut config = SageMakerConfig::default();
    let (mut layer, hyperparameters) = match host.file(RESOURCES)? {
        Some(resources) => from_files(host, &resources, &mut config)?,
        None if host.has("SM_CURRENT_HOST") || host.has("SM_HOSTS") => {
            from_variables(host, &mut config)?
        }
        None => return Ok(None),
    };
    if layer.num_nodes.get() != Some(1) && is_on(&config, "parameter_server") {
        let obstacle = "sagemaker_parameter_server_enabled needs a second process on each host, \
                        which only the toolkit starts; run the toolkit's `train`, or use \
                        sagemaker_multi_worker_mirrored_strategy_enabled";
        layer.tf.obstacle = Some(obstacle.to_owned());
    }
    layer.tf.port = Some(RESOLVER_PORT);
    if is_on(&config, "multi_worker_mirrored_strategy") {
        layer.tf.port = Some(MIRRORED_PORT);
        layer.tf.extras.push(("environment".into(), "cloud".into()));
    }
    layer.id = host.text("TRAINING_JOB_NAME");
    layer.coordinator_port = host.parse("SM_MASTER_PORT", Input::port)?;
    layer.num_gpus = numbered::gpus(host, "SM_NUM_GPUS")?;
    add_meta(host, &mut layer, "", &["TRAINING_JOB_ARN"]);

    let location = |variable: &str, default: &str| {
        host.location(variable).unwrap_or_else(|| Fact::read(default.into(), "SageMaker's layout"))
    };
    let data = layer.data_mut();
    for (name, _) in &config.channels {
        let variable = format!("SM_CHANNEL_{}", name.to_uppercase());
        let variable = if host.has(&variable) { variable } else { variable.replace('-', "_") };
        data.inputs
            .insert(name.clone(), location(&variable, &format!("/opt/ml/input/data/{name}")));
    }
    data.outputs.insert("model".into(), location("SM_MODEL_DIR", "/opt/ml/model"));
    data.outputs.insert("data".into(), location("SM_OUTPUT_DATA_DIR", "/opt/ml/output/data"));
    if host.exists(CHECKPOINTS) {
        data.outputs.insert("checkpoints".into(), location("SM_CHECKPOINT_DIR", CHECKPOINTS));
    }
    for (key, value) in config.resources.iter().filter(|(key, _)| key != "current_host") {
        data.meta
            .extend(value.as_str().map(|text| (key.clone(), Fact::read(text.into(), RESOURCES))));
    }
    data.params = hyperparameters;
    data.sagemaker = Some(config);
    Ok(Some(layer))
}

type Found = (Layer, Option<Fact<Members>>);

fn from_files(host: &Host, file: &Input, config: &mut SageMakerConfig) -> Result<Found> {
    let hyperparameters = host.file(HYPERPARAMETERS)?;
    let is_blank = hyperparameters.as_ref().is_some_and(|file| file.text.trim().is_empty());
    let params = hyperparameters.map(|file| {
        Ok(file.fact(split_reserved(file.json_members()?.into_iter().map(decode), config)))
    });
    let params = params.transpose()?;
    config.channels =
        host.file(CHANNELS)?.as_ref().map(Input::json_members).transpose()?.unwrap_or_default();

    let resources = file.json()?;
    let cure = r#"give {"current_host": "algo-1", "hosts": ["algo-1", ...]}"#;
    let current = resources
        .get("current_host")
        .and_then(Json::as_str)
        .ok_or_else(|| file.fault("current_host is missing", cure))?;
    let hosts = resources.get("hosts").ok_or_else(|| file.fault("hosts is missing", cure))?;
    let mut layer = place_host(
        file,
        file.strings_in(hosts, "hosts")?,
        Some(&Input::new(&file.name, current.trim())),
        config,
    )?;
    // The files are this machine's own, even where mpirun has brought another's variables.
    layer.own_names.push(config.current_host.clone());
    if let Some(hosts) = training_group(file, &resources, config)? {
        layer.node_rank = find_by_name(&hosts, &config.current_host).map(|rank| file.fact(rank));
        layer.set_hosts(file.fact(hosts));
        if layer.node_rank.is_none() {
            let gap = "this host is not in sagemaker_distribution_instance_groups; add its group, \
                       or set TRAINIT_EXPORT=sagemaker";
            layer.gaps.push((Need::Role, gap.to_owned()));
        }
    }
    if let Some(stale) = host
        .var("SM_CURRENT_HOST")
        .filter(|variable| !variable.text.eq_ignore_ascii_case(&config.current_host))
    {
        layer.warnings.push(format!(
            "SM_CURRENT_HOST says {}, but {RESOURCES} says {current}, which trainit follows",
            stale.text
        ));
    }
    if is_blank {
        layer
            .warnings
            .push(format!("{HYPERPARAMETERS} is empty; write {{}} there if the job has none"));
    }
    config.resources = resources.members().cloned().unwrap_or_default();
    Ok((layer, params))
}

fn from_variables(host: &Host, config: &mut SageMakerConfig) -> Result<Found> {
    config.reserved = host.parse("SM_FRAMEWORK_PARAMS", Input::json_members)?.unwrap_or_default();
    let params = host
        .var("SM_HPS")
        .map(|input| Ok(input.fact(split_reserved(input.json_members()?.into_iter(), config))));
    let params = params.transpose()?;
    let channels = match host.var("SM_CHANNELS") {
        Some(list) => names_in(&list)?,
        None => host.with_prefix("SM_CHANNEL_").map(|(name, _)| name.to_lowercase()).collect(),
    };
    config.channels = channels.into_iter().map(|name| (name, Json::Object(Vec::new()))).collect();

    let current = host.var("SM_CURRENT_HOST");
    let Some(list) = host.var("SM_HOSTS") else {
        let mut layer = Layer::default();
        layer.set_missing(Need::NumNodes, "SM_HOSTS");
        config.current_host = current.map(|current| current.text).unwrap_or_default();
        return Ok((layer, params));
    };
    let hosts = names_in(&list)?;
    let mut layer =
        place_host(&list, hosts.iter().map(String::as_str).collect(), current.as_ref(), config)?;
    layer.set_missing(Need::NodeRank, "SM_CURRENT_HOST");
    Ok((layer, params))
}

/// A JSON list, or the names that someone typed in its place.
fn names_in(list: &Input) -> Result<Vec<String>> {
    if !list.text.starts_with(['[', '{', '"']) {
        return Ok(text::items(&list.text).map(str::to_owned).collect());
    }
    let json = list
        .json()
        .or_else(|error| Json::parse(&list.text.replace('\'', "\"")).map_err(|_| error))?;
    Ok(list.strings_in(&json, "it")?.into_iter().map(str::to_owned).collect())
}

/// Ranks follow the names sorted as text, so `algo-10` comes before `algo-2`.
fn place_host(
    list: &Input,
    names: Vec<&str>,
    current: Option<&Input>,
    config: &mut SageMakerConfig,
) -> Result<Layer> {
    let mut hosts =
        names.into_iter().map(|name| list.host_from(name)).collect::<Result<Vec<_>>>()?;
    hosts.sort_unstable();
    let HostSlots { hosts, slots: None } = hosts.into_iter().collect() else {
        return Err(list.fault("a host is listed twice", "list each host once"));
    };
    let mut layer = Layer::default();
    if let Some(current) = current {
        let rank = find_by_name(&hosts, &current.text).ok_or_else(|| {
            let what = if current.name == list.name { "current_host" } else { &current.name };
            list.fault(
                format!("{what} is {}, which is not among the hosts", text::quoted(&current.text)),
                "name one of them",
            )
        })?;
        config.current_host.clone_from(&hosts[rank]);
        layer.node_rank = Some(current.fact(rank));
    } else if hosts.is_empty() {
        return Err(list.fault("names no host", r#"give ["algo-1", ...]"#));
    }
    config.all_hosts.clone_from(&hosts);
    layer.set_hosts(list.fact(hosts));
    Ok(layer)
}

/// The hosts of the instance groups that train, in the file's order, as the toolkit has them.
fn training_group(
    file: &Input,
    resources: &Json,
    config: &SageMakerConfig,
) -> Result<Option<Vec<String>>> {
    let groups = resources.get("instance_groups").and_then(Json::items).unwrap_or_default();
    let chosen =
        match reserved(config, "sagemaker_distribution_instance_groups").and_then(Json::items) {
            Some(names) => names.iter().collect(),
            None if is_distributed(config) => Vec::from_iter(resources.get("current_group_name")),
            None => Vec::new(),
        };
    let mut hosts = Vec::new();
    for group in groups
        .iter()
        .filter(|group| group.get("instance_group_name").is_some_and(|name| chosen.contains(&name)))
    {
        for name in file.strings_in(group.get("hosts").unwrap_or(&Json::Null), "a group's hosts")? {
            hosts.push(file.host_from(name)?);
        }
    }
    if hosts.is_empty() && !chosen.is_empty() && !groups.is_empty() {
        return Err(file.fault(
            "it has none of the groups in sagemaker_distribution_instance_groups",
            "correct their names",
        ));
    }
    Ok((!hosts.is_empty()).then(|| hosts.into_iter().collect::<HostSlots>().hosts))
}

/// SageMaker stores each value as a string, which usually holds JSON.
fn decode((name, value): (String, Json)) -> (String, Json) {
    let decoded = value.as_str().and_then(|text| Json::parse(text).ok());
    (name, decoded.unwrap_or(value))
}

fn split_reserved(
    all: impl Iterator<Item = (String, Json)>,
    config: &mut SageMakerConfig,
) -> Members {
    let (reserved, users): (Members, Members) = all.partition(|(name, _)| {
        name.starts_with("sagemaker_")
            || ["_tuning_objective_metric", "default_user_module_name"].contains(&name.as_str())
    });
    config.reserved.extend(reserved);
    users
}

fn reserved<'a>(config: &'a SageMakerConfig, name: &str) -> Option<&'a Json> {
    config.reserved.iter().find(|(key, _)| key == name).map(|(_, value)| value)
}

pub fn is_distributed(config: &SageMakerConfig) -> bool {
    DISTRIBUTIONS.iter().any(|name| is_on(config, name))
}

fn is_on(config: &SageMakerConfig, distribution: &str) -> bool {
    let switch = reserved(config, &format!("sagemaker_{distribution}_enabled"));
    switch.is_some_and(|value| text::boolean(value.plain().trim()) == Some(true))
}
