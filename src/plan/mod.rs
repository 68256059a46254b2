//! From the job to each worker's arguments, variables and CPUs. Planning writes no file.

mod binding;
mod checks;
mod command;
pub mod dmlc_mpi;
pub mod env_file;
pub mod explain;
mod facts;
mod fan_out;
mod hints;
mod host_ip;
mod inputs;
pub mod mpi_passing;
mod options;
pub mod placeholders;
pub mod size;
mod tf_flags;
mod torchrun;
mod worker;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

pub use fan_out::restart_variables;
pub use inputs::PlanInputs;
pub use options::{EnvFile, Nproc, PlanOptions};
pub use torchrun::TorchrunOptions;
pub use worker::Worker;

use crate::base::env::{Environment, Variables};
use crate::base::error::{Error, Result};
use crate::detect::nesting::{self, PRIVATE_VARIABLE};
use crate::detect::{self, Detection};
use crate::framework::{self, Context, tf};
use crate::host::Host;
use crate::job::{Fact, Job, Need, Role};
use crate::setup::Finding;

pub struct Plan {
    pub job: Job,
    /// The variables that trainit sets for every worker.
    pub shared: Variables,
    pub workers: Vec<Worker>,
    /// The env file's contents.
    pub recorded: Variables,
    /// Variables that no worker inherits, even if trainit's own value didn't fit.
    hidden: BTreeSet<String>,
    pub warnings: Vec<String>,
    /// Things done on purpose that a user should hear of.
    pub notes: Vec<String>,
    /// When the platform ends the job. Only `--explain` looks it up.
    pub time_limit: Option<Fact<SystemTime>>,
    /// The only worker gets no `RANK`, and nothing says that the user meant it so.
    lacks_rank: bool,
    /// The variables that `--nproc` replaced, though they were already set.
    replaced_presets: Vec<&'static str>,
    /// How `--bind` went, if it was given.
    binding_finding: Option<Finding>,
}

impl Plan {
    pub fn new(inputs: &PlanInputs, env_file: Option<&Path>) -> Result<Self> {
        let PlanInputs { host, options, outer, .. } = inputs;
        let command = command::resolve(host, options)?;
        let Detection { job, layers } =
            detect::detect(host, &options.detect, &command, outer.as_ref())?;
        let mut plan = Self::of_job(job, options);
        let count = fan_out::apply(&mut plan, inputs, &command)?;
        let job = plan.job.clone();
        let taken_port = framework::torchruns_port(&job, host, &command);
        let tf = tf::Builder::new(&job, options.tf_chief, taken_port);
        plan.shared = facts::shared(&job, tf.document(), &mut plan.warnings);
        if let Some(path) = env_file {
            plan.shared.insert(env_file::VARIABLE.to_owned(), path.into());
        }

        let mut required = plan.add_sagemaker_variables(inputs)?;
        plan.check_launcher(inputs)?;
        let fans_out = count.is_some();
        for local_rank in 0..count.unwrap_or(1) {
            let own = fans_out.then(|| job.for_worker(local_rank));
            let context = Context {
                job: own.as_ref().unwrap_or(&job),
                host,
                command: &command,
                exports: &options.export,
                tf: &tf,
                fans_out,
                was_passed: inputs.is_passed_rank,
            };
            required.extend(plan.add_worker(&context, inputs, &layers)?);
        }
        if !plan.replaced_presets.is_empty() {
            let names = plan.replaced_presets.join(", ");
            plan.notes.push(format!("--nproc replaces the preset {names}"));
        }
        binding::apply(&mut plan, inputs);
        hints::add(&mut plan, inputs, &command);
        size::leave_out(&mut plan, inputs.withdrawn.iter().filter_map(|name| name.to_str()));
        let presets = framework::presets(host)
            .filter(|(name, _)| !plan.workers[0].variables.contains_key(name));
        plan.recorded.extend(presets);
        plan.recorded.append(&mut plan.node_variables());
        required.extend(mpi_passing::add_bundle(&mut plan, inputs, &command)?);
        size::fit(&mut plan, host, &required)?;
        Ok(plan)
    }

    fn of_job(mut job: Job, options: &PlanOptions) -> Self {
        let mut warnings = options.warnings.clone();
        warnings.append(&mut job.warnings);
        let names = options.option_variables.iter();
        let hidden = names.map(|name| name.to_string_lossy().into_owned()).collect();
        Self {
            job,
            shared: Variables::new(),
            workers: Vec::new(),
            recorded: Variables::new(),
            hidden,
            warnings,
            notes: Vec::new(),
            time_limit: None,
            lacks_rank: false,
            replaced_presets: Vec::new(),
            binding_finding: None,
        }
    }

    /// A plan with the job's facts, as `adjust` leaves them, and no worker.
    pub fn of_facts(
        inputs: &PlanInputs,
        adjust: impl FnOnce(&mut Job) -> Result<()>,
    ) -> Result<Self> {
        let PlanInputs { host, options, outer, .. } = inputs;
        let command = command::resolve(host, options).unwrap_or_default();
        let Detection { mut job, layers } =
            detect::detect(host, &options.detect, &command, outer.as_ref())?;
        adjust(&mut job)?;
        let mut plan = Self::of_job(job, options);
        plan.shared = facts::shared(&plan.job, None, &mut plan.warnings);
        plan.shared.extend(facts::own(&plan.job));
        plan.shared.insert(
            PRIVATE_VARIABLE.to_owned(),
            nesting::marks(&plan.job, &layers, [].into_iter()).into(),
        );
        size::fit(&mut plan, host, &BTreeSet::new())?;
        Ok(plan)
    }

    /// The variables that a set-up script sees. The script may be what supplies the facts that the
    /// workers need, so an incomplete job is no error yet.
    pub fn for_setup(inputs: &PlanInputs) -> Result<Environment> {
        let host = &inputs.host;
        let plan = Self::new(inputs, None).or_else(|_| Self::of_facts(inputs, |_| Ok(())))?;
        let inherited = plan.inherited(host).map(|(name, value)| (name.clone(), value.clone()));
        Ok(inherited
            .chain(plan.node_variables().into_iter().map(|(name, value)| (name.into(), value)))
            .collect())
    }

    /// Returns the names that must reach the worker.
    fn add_sagemaker_variables(
        &mut self,
        PlanInputs { host, options, .. }: &PlanInputs,
    ) -> Result<BTreeSet<String>> {
        let is_named = options.export.named.contains(&"sagemaker");
        if !options.export.allows("sagemaker") {
            return Ok(BTreeSet::new());
        }
        let variables = framework::sagemaker::variables(&self.job, host);
        if is_named && variables.is_none() {
            return Err(Error::new(
                "cannot export sagemaker as asked",
                "this is no SageMaker job; use --export auto, or check --root",
            ));
        }
        let mut required = BTreeSet::new();
        for (name, value) in variables.into_iter().flatten() {
            if let Some(preset) = host.raw(&name) {
                self.recorded.insert(name, preset.to_owned());
                continue;
            }
            if is_named {
                required.insert(name.clone());
            }
            self.shared.insert(name, value);
        }
        Ok(required)
    }

    fn check_launcher(&mut self, inputs: &PlanInputs) -> Result<()> {
        let Some(role) = self.job.role.as_ref().filter(|role| role.value == Role::Launcher) else {
            return Ok(());
        };
        let named = inputs.options.export.named.iter().find(|set| **set != "sagemaker");
        if let Some(set) = named
            && !mpi_passing::is_wanted(&self.job, &inputs.options)
        {
            let problem = format!(
                "cannot export {set} as asked: this is a launcher ({}), so no peer would answer",
                role.source
            );
            return Err(Error::new(problem, "give --export to the trainit that starts each rank"));
        }
        if self.job.hosts.is_none() {
            let gaps = self.job.gaps.iter().filter(|(need, _)| *need == Need::Hosts);
            self.warnings.extend(gaps.map(|(_, text)| text.clone()));
        }
        Ok(())
    }

    fn sets_for_workers(&self, name: &str) -> bool {
        self.shared.contains_key(name)
            || self.workers.first().is_some_and(|worker| worker.variables.contains_key(name))
    }

    /// The variables that are the same for all workers of this node.
    pub fn node_variables(&self) -> Variables {
        let first = self.workers.iter().take(1).flat_map(|worker| &worker.variables);
        let common = first.filter(|(name, value)| {
            self.workers.iter().all(|worker| worker.variables.get(*name) == Some(value))
        });
        let mut variables = self.shared.clone();
        variables.extend(common.map(|(name, value)| (name.clone(), value.clone())));
        variables
    }

    /// The variables that workers get from trainit's own environment.
    pub fn inherited<'a>(
        &self,
        host: &'a Host,
    ) -> impl Iterator<Item = (&'a OsString, &'a OsString)> {
        host.env.iter().filter(|(name, _)| {
            let is_set = |name: &str| self.sets_for_workers(name) || self.hidden.contains(name);
            // An outer trainit's fact may be stale.
            !facts::is_fact_variable(name.as_bytes()) && !name.to_str().is_some_and(is_set)
        })
    }
}
