//! The `SM_*` variables that SageMaker's toolkit would give a script.

use std::ffi::OsString;

use super::param_args;
use crate::base::json::Json;
use crate::detect::sagemaker::is_distributed;
use crate::host::{Host, devices};
use crate::job::{Job, Known, Named, SageMakerConfig};
use crate::sys::runtime;

/// Hyperparameters that the toolkit reads itself and doesn't pass to a framework.
const TOOLKITS_OWN: [&str; 7] = [
    "program",
    "submit_directory",
    "enable_cloudwatch_metrics",
    "region",
    "container_log_level",
    "job_name",
    "s3_output",
];

/// `None` on any other platform.
pub fn variables(job: &Job, host: &Host) -> Option<Vec<(String, OsString)>> {
    let config = job.data.sagemaker.as_ref()?;
    let params = Json::Object(job.data.params.value().cloned().unwrap_or_default());
    let mut settings = settings(job, host, config, &params);
    let training_env = training_env(job, host, config, &settings);
    settings.extend([
        ("user_args", Json::array(param_args::render(params.members()?))),
        ("training_env", training_env),
    ]);

    let mut variables = Vec::new();
    let mut add = |name: String, value: OsString| variables.push((name.to_uppercase(), value));
    for (name, value) in settings {
        // The toolkit sets SM_FRAMEWORK_MODULE to nothing where the image names no framework.
        if value != Json::Null || name == "framework_module" {
            add(format!("SM_{name}"), format_value(value));
        }
    }
    for (name, value) in params.members()? {
        add(format!("SM_HP_{name}"), format_value(value.clone()));
    }
    for (name, path) in &job.data.inputs {
        add(format!("SM_CHANNEL_{name}"), path.value.clone());
    }
    Some(variables)
}

fn format_value(mut value: Json) -> OsString {
    value.sort_keys();
    match value {
        Json::Null => OsString::new(),
        Json::String(text) | Json::Number(text) => text.into(),
        _ => value.to_string().into(),
    }
}

fn path(named: &Named, name: &str) -> Json {
    named.get(name).map(|path| path.value.to_string_lossy().into_owned()).into()
}

/// Each is the name of a variable under `SM_`, with its value or null where that is unknown.
type Settings = Vec<(&'static str, Json)>;

fn or_default(value: Option<&Json>, default: impl Into<Json>) -> Json {
    value.cloned().unwrap_or_else(|| default.into())
}

fn settings(job: &Job, host: &Host, config: &SageMakerConfig, params: &Json) -> Settings {
    let resources = Json::Object(config.resources.clone());
    let mut settings = program_settings(host, config, params);
    settings.extend(directory_settings(job));
    settings.extend(machine_settings(job, host, config, &resources));
    let has_files = !config.resources.is_empty();
    for (name, value) in settings_from_files(config, &resources) {
        // Without the files, only what the variables told is repeated.
        settings.push((name, if has_files { value } else { Json::Null }));
    }
    settings
}

fn program_settings(host: &Host, config: &SageMakerConfig, params: &Json) -> Settings {
    let reserved = Json::Object(config.reserved.clone());
    let for_framework = config.reserved.iter().filter(|(name, _)| {
        name.strip_prefix("sagemaker_").is_some_and(|name| !TOOLKITS_OWN.contains(&name))
    });
    let program = reserved.get("sagemaker_program").map(Json::plain);
    let module = program.as_deref().map(|program| program.strip_suffix(".py").unwrap_or(program));
    vec![
        ("hps", params.clone()),
        ("framework_params", Json::object(for_framework.cloned())),
        ("framework_module", host.var("SAGEMAKER_TRAINING_MODULE").map(|name| name.text).into()),
        ("module_dir", or_default(reserved.get("sagemaker_submit_directory"), "/opt/ml/code")),
        ("module_name", module.into()),
        ("user_entry_point", program.into()),
        ("log_level", or_default(reserved.get("sagemaker_container_log_level"), 20)),
    ]
}

fn directory_settings(job: &Job) -> Settings {
    vec![
        ("channels", Json::array(job.data.inputs.keys().map(String::as_str))),
        ("model_dir", path(&job.data.outputs, "model")),
        ("output_data_dir", path(&job.data.outputs, "data")),
        ("output_dir", "/opt/ml/output".into()),
        ("output_intermediate_dir", "/opt/ml/output/intermediate".into()),
        ("input_dir", "/opt/ml/input".into()),
        ("input_config_dir", "/opt/ml/input/config".into()),
    ]
}

fn machine_settings(
    job: &Job,
    host: &Host,
    config: &SageMakerConfig,
    resources: &Json,
) -> Settings {
    let hosts = match config.all_hosts.as_slice() {
        [] => Json::Null,
        hosts => Json::array(hosts.iter().map(String::as_str)),
    };
    let current_host = match config.current_host.as_str() {
        "" => Json::Null,
        name => name.into(),
    };
    let instance_type = resources.get("current_instance_type").map(Json::plain).unwrap_or_default();
    // The toolkit has this type's number built in, since its cores work in pairs.
    let neurons = if instance_type.contains("trn2.48xlarge") {
        Some(64)
    } else {
        devices::neuron_cores(host)
    };
    let mut settings = vec![
        ("hosts", hosts),
        ("current_host", current_host),
        ("num_cpus", runtime::usable_cpus().into()),
        ("num_gpus", job.num_gpus.get().unwrap_or(0).into()),
        ("num_neurons", neurons.into()),
        ("distribution_instance_groups", training_groups(config, resources)),
    ];
    if let Some(topology) = resources.get("topology")
        && topology.items() != Some(&[])
    {
        settings.push(("topology", topology.clone()));
    }
    settings
}

fn own_group(resources: &Json) -> Json {
    or_default(resources.get("current_group_name"), "homogeneousCluster")
}

fn training_groups(config: &SageMakerConfig, resources: &Json) -> Json {
    let reserved = Json::Object(config.reserved.clone());
    match reserved.get("sagemaker_distribution_instance_groups") {
        Some(groups) => groups.clone(),
        None if is_distributed(config) => Json::Array(vec![own_group(resources)]),
        None => Json::Array(Vec::new()),
    }
}

fn settings_from_files(config: &SageMakerConfig, resources: &Json) -> Settings {
    let groups = resources.get("instance_groups").and_then(Json::items).unwrap_or_default();
    let name_of =
        |group: &Json| group.get("instance_group_name").map(Json::plain).unwrap_or_default();
    let groups_by_name = groups.iter().map(|group| (name_of(group), group.clone()));
    let own_group = own_group(resources);
    let own_entry = groups.iter().find(|group| name_of(group) == own_group.plain());
    let own_hosts = own_entry.and_then(|group| group.get("hosts"));
    vec![
        ("network_interface_name", or_default(resources.get("network_interface_name"), "eth0")),
        ("current_instance_type", or_default(resources.get("current_instance_type"), "local")),
        ("current_instance_group_hosts", or_default(own_hosts, Json::Array(Vec::new()))),
        ("current_instance_group", own_group),
        ("instance_groups", Json::array(groups.iter().map(name_of))),
        ("instance_groups_dict", Json::object(groups_by_name)),
        ("is_hetero", Json::Bool(groups.len() > 1)),
        ("input_data_config", Json::Object(config.channels.clone())),
        ("resource_config", resources.clone()),
    ]
}

/// `SM_TRAINING_ENV`, which repeats the settings, some under other names.
fn training_env(job: &Job, host: &Host, config: &SageMakerConfig, settings: &Settings) -> Json {
    let mut members = Settings::new();
    for (name, value) in settings {
        let name = match *name {
            "channels" => continue,
            "hps" => "hyperparameters",
            "framework_params" => "additional_framework_parameters",
            same => same,
        };
        members.push((name, value.clone()));
    }
    let inputs = &job.data.inputs;
    let master = job.hosts.value().and_then(|hosts| hosts.first());
    members.extend([
        ("channel_input_dirs", Json::object(inputs.keys().map(|name| (name, path(inputs, name))))),
        ("job_name", host.var("TRAINING_JOB_NAME").map(|name| name.text).into()),
        ("master_hostname", master.map(String::as_str).into()),
        ("is_master", Json::Bool(master == Some(&config.current_host))),
    ]);
    Json::object(members)
}
