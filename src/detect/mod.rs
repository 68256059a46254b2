//! Finding the platforms, and merging their layers into one job.

mod coordinator;
mod inherited;
mod locate;
mod merge;
pub mod mpirun;
pub mod nesting;
mod outer;
mod overlay;
mod platforms;
mod settle;
mod stated;
mod time_limit;
mod unread;

use std::ffi::OsString;

use platforms::{Detect, PLATFORMS, torch_env};
pub use platforms::{failure_files, is_job_wide, mpi, sagemaker, tf_config};
pub use stated::Stated;
pub use time_limit::time_limit;

use crate::base::error::Result;
use crate::detect::nesting::{LayerMark, Outer};
use crate::host::Host;
use crate::job::{Fact, Job, Known, Layer, Role};

pub const LOCAL: &str = "local";
const WAY_PAST: &str = "set TRAINIT_PLATFORM=local (--platform local) to ignore the platform";

pub fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = PLATFORMS.iter().map(|(name, _)| *name).chain([LOCAL]).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// What the user has said about the job.
#[derive(Debug, Default, Clone)]
pub struct DetectOptions {
    /// The only platforms to look for.
    pub platforms: Option<Vec<&'static str>>,
    pub stated: Stated,
}

pub struct Detection {
    pub job: Job,
    /// The layers that were found, for any trainit beneath this one.
    pub layers: Vec<LayerMark>,
}

pub fn detect(
    host: &Host,
    options: &DetectOptions,
    command: &[OsString],
    outer: Option<&Outer>,
) -> Result<Detection> {
    let found = find_layers(host, options, outer).map_err(|error| error.or_else_try(WAY_PAST))?;
    let marks = found.iter().map(|(mark, _)| mark.clone()).collect();
    let mut job = Job::default();
    if let Some(wanted) = &options.platforms
        && found.is_empty()
        && !wanted.contains(&LOCAL)
    {
        job.warnings.push(format!(
            "none of the platforms {} was found; check TRAINIT_PLATFORM (--platform)",
            wanted.join(", ")
        ));
    }

    let is_local_by_choice = options.platforms.as_ref().is_some_and(|wanted| wanted == &[LOCAL]);
    let outer = if is_local_by_choice { None } else { outer };
    let mut layers = outer::arrange(host, outer, found)?;
    layers.extend(mpirun::hosts_layer(host, command));
    layers.push(stated::layer(host, &options.stated)?);
    let has_counted_peers = layers.iter().any(|layer| layer.num_nodes.get() > Some(1));
    for layer in layers {
        job.add_layer(layer, host);
    }
    if options.stated.role.is_none() && starts_ranks(&job, command) {
        let role = Fact::read(Role::Launcher, "the command, which starts ranks of its own");
        job.add_layer(Layer { role: Some(role), ..Layer::default() }, host);
    }
    job.settle(host)?;
    // Where several nodes became one, something chose that.
    if !has_counted_peers && !is_local_by_choice && is_one_node_unasked(&job) {
        job.warnings.extend(unread::warning(&job, host));
    }
    Ok(Detection { job, layers: marks })
}

/// Whether the command starts ranks that would all inherit this node's identity.
fn starts_ranks(job: &Job, command: &[OsString]) -> bool {
    if mpirun::starts_ranks(command) {
        return true;
    }
    job.num_nodes.get() > Some(1)
        && (mpirun::wraps_mpirun(command) || sagemaker::toolkit_runs_mpirun(job, command))
}

fn is_one_node_unasked(job: &Job) -> bool {
    job.num_nodes.get() == Some(1) && !job.num_nodes.is_stated() && !job.is_launcher()
}

fn find_layers(
    host: &Host,
    options: &DetectOptions,
    outer: Option<&Outer>,
) -> Result<Vec<(LayerMark, Layer)>> {
    let read = |name: &str, detect: Detect| -> Result<_> {
        if options.platforms.as_ref().is_some_and(|wanted| !wanted.contains(&name)) {
            return Ok(None);
        }
        let Some(mut layer) = detect(host)? else { return Ok(None) };
        layer.check_ranges()?;
        layer.platforms.push(name.to_owned());
        Ok(Some((LayerMark::of(name, &layer), layer)))
    };
    let mut found = Vec::new();
    for (name, detect) in PLATFORMS {
        found.extend(read(name, detect)?);
    }
    // A size with nothing beside it counts only where nothing else gives one.
    let describes_nodes = |layer: &Layer| {
        layer.num_nodes.is_some() || layer.started_by.is_some() || layer.traits.is_copyable
    };
    let has_size = found.iter().any(|(_, layer)| describes_nodes(layer))
        || options.stated.hosts.is_some()
        || options.stated.num_nodes.is_some()
        || outer.is_some_and(|outer| outer.basis_of("num_nodes").is_some());
    if !has_size {
        found.extend(read("torch-env", torch_env::detect_size)?);
    }
    Ok(found)
}
