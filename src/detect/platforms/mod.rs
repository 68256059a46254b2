//! A file for each platform, from a `Host` to a `Layer`, and the order in which they nest.

mod ascend;
mod aws_batch;
mod azure_batch;
mod azure_nodes;
mod azureml;
mod baseten;
mod batchai;
mod beaker;
mod determined;
mod dmlc;
mod dstack;
mod flux;
mod gcp_batch;
pub mod htcondor;
mod kubeflow_jax;
mod kubeflow_paddle;
pub mod kubernetes;
mod lepton;
mod lsf;
mod lws;
mod metaflow;
mod mosaicml;
pub mod mpi;
mod numbered;
mod pbs;
mod polyaxon;
mod runpod;
pub mod sagemaker;
mod sge;
mod skypilot;
mod slurm;
pub mod slurm_step;
pub mod tf_config;
pub mod torch_env;
mod torch_variables;
mod tpu;
mod vertex;
mod volcano;
mod volcengine;

use crate::base::error::Result;
use crate::base::text::stable_hash;
use crate::host::Host;
use crate::job::{Fact, FailureFile, Input, Job, Layer, Named, Need};

pub type Detect = fn(&Host) -> Result<Option<Layer>>;

/// Outermost first. A platform that can appear at two depths has two lines.
pub const PLATFORMS: [(&str, Detect); 38] = [
    ("kubernetes", kubernetes::detect),
    ("lws", lws::detect),
    ("volcano", volcano::detect),
    ("ascend", ascend::detect),
    ("volcengine", volcengine::detect),
    ("lepton", lepton::detect),
    ("mosaicml", mosaicml::detect),
    ("baseten", baseten::detect),
    ("beaker", beaker::detect),
    ("runpod", runpod::detect),
    ("azure-batch", azure_batch::detect),
    ("batchai", batchai::detect),
    ("azureml", azureml::detect),
    ("sagemaker", sagemaker::detect),
    ("polyaxon", polyaxon::detect),
    ("vertex", vertex::detect),
    ("aws-batch", aws_batch::detect),
    ("gcp-batch", gcp_batch::detect),
    ("dstack", dstack::detect),
    ("htcondor", htcondor::detect),
    ("pbs", pbs::detect),
    ("lsf", lsf::detect),
    ("sge", sge::detect),
    ("slurm", slurm::detect),
    ("flux", flux::detect),
    ("determined", determined::detect),
    ("skypilot", skypilot::detect),
    ("metaflow", metaflow::detect),
    ("tpu", tpu::detect),
    ("tf-config", tf_config::detect),
    ("dmlc", dmlc::detect),
    ("kubeflow-jax", kubeflow_jax::detect),
    ("kubeflow-paddle", kubeflow_paddle::detect),
    ("torch-env", torch_env::detect),
    ("mpi", mpi::detect_operator),
    ("lsf", lsf::detect_jsrun),
    ("mpi", mpi::detect_rank),
    ("torch-env", torch_env::detect_torchrun),
];

/// Whether a variable belongs to one of the job's platforms and is the same on every node.
pub fn is_job_wide(job: &Job, variable: &str) -> bool {
    job.platforms.iter().any(|platform| match platform.as_str() {
        "azure-batch" => azure_batch::is_job_wide(variable),
        "batchai" => batchai::is_job_wide(variable) || azure_batch::is_job_wide(variable),
        "azureml" => azureml::is_job_wide(variable) || azure_batch::is_job_wide(variable),
        "polyaxon" => polyaxon::is_job_wide(variable),
        "sagemaker" => sagemaker::is_job_wide(variable),
        "vertex" => vertex::is_job_wide(variable),
        _ => false,
    })
}

/// The files in which Kubernetes and SageMaker look for the reason why a job ended.
pub fn failure_files(host: &Host) -> impl Iterator<Item = FailureFile> {
    [Some(kubernetes::failure_file(host)), sagemaker::failure_file(host)].into_iter().flatten()
}

/// Takes the hosts from the file that `variable` names. Containers often lack that file, which
/// leaves the hosts unknown.
fn read_hostfile(host: &Host, variable: &Input, layer: &mut Layer) -> Result<()> {
    layer.traits.distributed = true;
    match host.file_named_by(variable)? {
        Some(file) => layer.set_host_slots(file.hostfile()?),
        None => {
            let gap = format!(
                "{} names {}, which does not exist here; mount it, or set TRAINIT_HOSTS",
                variable.name, variable.text
            );
            layer.add_gap(Need::Hosts, gap);
        }
    }
    Ok(())
}

/// Parses the first of these variables that is set.
fn parse_first<T>(
    host: &Host,
    names: &[&str],
    parse: fn(&Input) -> Result<T>,
) -> Result<Option<T>> {
    host.first_of(names).as_ref().map(parse).transpose()
}

/// A `port_seed` from a job's id, followed by `suffix` where an array's jobs share the id.
fn port_seed(id: &Fact<String>, suffix: &str) -> Option<Fact<u64>> {
    Some(id.with(stable_hash(format!("{}{suffix}", id.value).as_bytes())))
}

/// Adds each of these variables that is set to the layer's `meta`, without `prefix`.
fn add_meta(host: &Host, layer: &mut Layer, prefix: &str, names: &[&str]) {
    let found = names.iter().filter_map(|name| {
        Some((name.to_ascii_lowercase(), host.location(&format!("{prefix}{name}"))?))
    });
    layer.data_mut().meta.extend(found);
}

/// The locations among these variables that are set, under the names paired with them.
fn locations(host: &Host, variables: &[(&str, &str)]) -> Named {
    variables
        .iter()
        .filter_map(|(name, variable)| Some(((*name).to_owned(), host.location(variable)?)))
        .collect()
}
