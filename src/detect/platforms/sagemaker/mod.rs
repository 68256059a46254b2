//! SageMaker: the files under `/opt/ml`, or else the variables that its toolkit makes from them.

mod hosts;
mod reserved;
mod sources;

use std::ffi::OsString;

pub use reserved::is_distributed;
use reserved::is_enabled;
use sources::RESOURCES;

use super::{add_meta, numbered};
use crate::base::error::Result;
use crate::base::words::base_name;
use crate::host::Host;
use crate::job::{Data, Fact, FailureFile, Input, Job, Known, Layer, SageMakerConfig};

const CHECKPOINTS: &str = "/opt/ml/checkpoints";
/// The port of TensorFlow's SageMakerClusterResolver.
const RESOLVER_PORT: u16 = 2223;
/// The toolkit's port for its mirrored mode.
const MIRRORED_PORT: u16 = 8890;
const MPI_MODES: [&str; 3] = ["mpi", "distributed_dataparallel", "pytorch_ddp"];

pub fn is_present(host: &Host) -> bool {
    has_toolkit_variables(host) || host.has("TRAINING_JOB_ARN") || host.exists(RESOURCES)
}

fn has_toolkit_variables(host: &Host) -> bool {
    host.has("SM_CURRENT_HOST") || host.has("SM_HOSTS")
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

/// The file whose first 1,024 characters become the job's FailureReason.
pub fn failure_file(host: &Host) -> Option<FailureFile> {
    if !is_present(host) {
        return None;
    }
    Some(FailureFile {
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
    let is_toolkit = command.iter().enumerate().any(|(index, word)| match base_name(word) {
        b"train" => index == 0 || (index == 1 && word != "train"),
        name => name == b"start_with_right_hostname.sh",
    });
    is_toolkit && job.node_rank.is_some() && MPI_MODES.iter().any(|mode| is_enabled(config, mode))
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let mut config = SageMakerConfig::default();
    let mut layer = match host.file(RESOURCES)? {
        Some(resources) => sources::read_files(host, &resources, &mut config)?,
        None if has_toolkit_variables(host) => sources::read_variables(host, &mut config)?,
        None => return Ok(None),
    };
    set_tf_conventions(&mut layer, &config);
    layer.id = host.text("TRAINING_JOB_NAME");
    layer.coordinator_port = host.parse("SM_MASTER_PORT", Input::port)?;
    layer.num_gpus = numbered::gpus(host, "SM_NUM_GPUS")?;
    add_meta(host, &mut layer, "", &["TRAINING_JOB_ARN"]);

    let data = layer.data_mut();
    add_locations(host, &config, data);
    for (key, value) in &config.resources {
        if let Some(text) = value.as_str()
            && key != "current_host"
        {
            data.meta.insert(key.clone(), Fact::read(text.into(), RESOURCES));
        }
    }
    data.sagemaker = Some(config);
    Ok(Some(layer))
}

fn set_tf_conventions(layer: &mut Layer, config: &SageMakerConfig) {
    if layer.num_nodes.get() != Some(1) && is_enabled(config, "parameter_server") {
        let obstacle = "sagemaker_parameter_server_enabled needs a second process on each host, \
                        which only the toolkit starts; run the toolkit's `train`, or use \
                        sagemaker_multi_worker_mirrored_strategy_enabled";
        layer.tf.obstacle = Some(obstacle.to_owned());
    }
    if is_enabled(config, "multi_worker_mirrored_strategy") {
        layer.tf.port = Some(MIRRORED_PORT);
        layer.tf.extras.push(("environment".into(), "cloud".into()));
    } else {
        layer.tf.port = Some(RESOLVER_PORT);
    }
}

/// The channels and outputs are where their variables say, or else where SageMaker puts them.
fn add_locations(host: &Host, config: &SageMakerConfig, data: &mut Data) {
    let location = |variable: &str, default: &str| {
        host.location(variable).unwrap_or_else(|| Fact::read(default.into(), "SageMaker's layout"))
    };
    for (name, _) in &config.channels {
        let mut variable = format!("SM_CHANNEL_{}", name.to_uppercase());
        if !host.has(&variable) {
            variable = variable.replace('-', "_");
        }
        let default = format!("/opt/ml/input/data/{name}");
        data.inputs.insert(name.clone(), location(&variable, &default));
    }
    data.outputs.insert("model".into(), location("SM_MODEL_DIR", "/opt/ml/model"));
    data.outputs.insert("data".into(), location("SM_OUTPUT_DATA_DIR", "/opt/ml/output/data"));
    if host.exists(CHECKPOINTS) {
        data.outputs.insert("checkpoints".into(), location("SM_CHECKPOINT_DIR", CHECKPOINTS));
    }
}
