//! The variables that each framework reads.

pub mod dmlc;
mod jax;
pub mod param_args;
mod presets;
pub mod sagemaker;
pub mod tf;
mod torch;

use std::ffi::OsString;

pub use presets::presets;
pub use tf::FirstTask;
pub use torch::torchruns_port;

use crate::base::env::Variables;
use crate::base::error::{Error, Result};
use crate::host::Host;
use crate::job::{Job, Known, Need, Starts};

type Pairs = Vec<(&'static str, String)>;
/// Why a set can't be built, with the cure.
type Lack = String;

/// Which sets `--export` asks for.
#[derive(Debug, Clone)]
pub struct Exports {
    /// The names as the user listed them.
    pub asked: Vec<&'static str>,
    /// Whatever the job calls for is exported too.
    pub auto: bool,
    /// The sets that must be exported.
    pub named: Vec<&'static str>,
}

impl Default for Exports {
    fn default() -> Self {
        Self { asked: Vec::new(), auto: true, named: Vec::new() }
    }
}

impl Exports {
    pub fn names() -> Vec<&'static str> {
        vec!["auto", "none", "tf", "torch", "jax", "dmlc", "sagemaker"]
    }

    /// `None` if `none` stands beside another name.
    pub fn from_names(names: &[&'static str]) -> Option<Self> {
        let named: Vec<_> =
            names.iter().copied().filter(|name| !["auto", "none"].contains(name)).collect();
        let auto = names.contains(&"auto");
        if names.contains(&"none") && (auto || !named.is_empty()) {
            return None;
        }
        Some(Self { asked: names.into(), auto, named })
    }

    pub fn allows(&self, set: &str) -> bool {
        self.auto || self.named.contains(&set)
    }
}

/// One worker, as the frameworks need to see it.
pub struct Context<'a> {
    pub job: &'a Job,
    pub host: &'a Host,
    pub command: &'a [OsString],
    pub exports: &'a Exports,
    pub tf: &'a tf::Builder<'a>,
    /// This trainit's own `--nproc` starts the worker.
    pub fans_out: bool,
    /// An outer trainit passed the job through mpirun, and promised each rank its identity.
    pub was_passed: bool,
}

/// One framework's variables.
struct Set {
    name: &'static str,
    /// The variables that say who a process is, and so must agree with a preset value.
    identity: &'static [&'static str],
    /// The variables that name rank 0's host and port.
    addresses: &'static [&'static str],
    others: &'static [&'static str],
    /// Whether `--export auto` includes the set.
    is_automatic: fn(&Context) -> bool,
    /// Takes a list to add warnings to.
    build: fn(&Context, &mut Vec<String>) -> Result<Pairs, Lack>,
}

const SETS: [Set; 4] = [tf::SET, torch::SET, jax::SET, dmlc::SET];

#[derive(Default)]
pub struct Exported {
    pub variables: Variables,
    /// The variables of the sets that `--export` named, without which the worker must not start.
    pub required: Vec<String>,
    /// Presets that `--nproc` replaced.
    pub replaced: Vec<&'static str>,
    pub warnings: Vec<String>,
}

pub fn export(context: &Context) -> Result<Exported> {
    let mut exported = Exported::default();
    let mut lacking: Vec<(Lack, Vec<&str>)> = Vec::new();
    if context.job.is_launcher() {
        return Ok(exported);
    }
    let is_set_up_by_platform =
        context.job.traits.configures_framework && context.job.started_by.is_none();
    for set in &SETS {
        let is_named = context.exports.named.contains(&set.name);
        let is_renamed = set.name == tf::SET.name && tf::is_to_be_renamed(context);
        let is_automatic = context.exports.auto && (set.is_automatic)(context);
        if !is_named && !is_renamed && !is_automatic {
            continue;
        }
        match (set.build)(context, &mut exported.warnings) {
            Ok(pairs) => exported.add(set, pairs, context, is_named),
            Err(lack) if is_named => {
                return Err(Error::new(format!("cannot export {} as asked", set.name), lack));
            }
            Err(_) if is_set_up_by_platform => {}
            Err(lack) => match lacking.iter_mut().find(|(known, _)| *known == lack) {
                Some((_, sets)) => sets.push(set.name),
                None => lacking.push((lack, vec![set.name])),
            },
        }
    }
    for (lack, sets) in lacking {
        exported.warnings.push(format!("no variables for {}: {lack}", sets.join(", ")));
    }
    Ok(exported)
}

/// What every framework that numbers its processes needs.
struct Group {
    size: usize,
    rank: usize,
}

impl Context<'_> {
    pub fn is_fan_out(&self) -> bool {
        self.job.started_by.as_ref().is_some_and(|launcher| launcher.starts == Starts::FanOut)
    }

    /// Whether this is, or may be, one of several processes that train together.
    fn may_be_in_group(&self) -> bool {
        let trains = self.job.role.get().is_none_or(|role| role.trains());
        trains
            && !dmlc::has_scheduler(self)
            && (self.job.processes() != Some(1) || self.is_fan_out())
    }

    fn group(&self) -> Result<Group, Lack> {
        let job = self.job;
        let role = job.role.get().ok_or_else(|| job.lacks(Need::Role))?;
        if !role.trains() {
            return Err(format!(
                "a process in the role {} has no rank; export it for the workers only",
                role.name()
            ));
        }
        let size_need = if job.started_by.is_some() { Need::WorldSize } else { Need::NumNodes };
        let size = job.processes().ok_or_else(|| job.lacks(size_need))?;
        let rank = job.process_index().ok_or_else(|| job.lacks(Need::NodeRank))?;
        Ok(Group { size, rank })
    }

    fn coordinator(&self) -> Result<(&str, u16), Lack> {
        match (self.job.coordinator_host.value(), self.job.coordinator_port.get()) {
            (Some(host), Some(port)) => Ok((host, port)),
            _ => Err(self.job.lacks(Need::Coordinator)),
        }
    }
}
