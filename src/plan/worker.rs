//! One worker's variables and arguments.

use std::ffi::{OsStr, OsString};

use super::{Plan, PlanInputs, env_file, facts, fan_out, placeholders, tf_flags};
use crate::base::env::Variables;
use crate::base::error::Result;
use crate::detect::nesting::{self, LayerMark, PRIVATE_VARIABLE};
use crate::framework::{self, Context, param_args, tf};
use crate::job::Known;
use crate::plan::PlanOptions;
use crate::setup::binding::Binding;

pub struct Worker {
    pub argv: Vec<OsString>,
    /// The variables that trainit sets for this worker alone.
    pub variables: Variables,
    pub rank: Option<usize>,
    pub binding: Option<Binding>,
}

impl Plan {
    /// Returns the names that must reach the worker.
    pub(super) fn add_worker(
        &mut self,
        context: &Context,
        inputs: &PlanInputs,
        layers: &[LayerMark],
    ) -> Result<Vec<String>> {
        let exported = framework::export(context)?;
        let mut variables = exported.variables;
        variables.extend(fan_out::corrected_mpi_rank(context));
        if let Some(torchrun) = &inputs.options.torchrun {
            let placement = inputs.options.placement.as_ref();
            variables.extend(torchrun.variables(context.host, placement, self.workers.len())?);
        }

        // A supplied TF_CONFIG that was only renamed is still the platform's.
        let is_renamed =
            context.host.has(tf::VARIABLE) && !exported.replaced.contains(&tf::VARIABLE);
        let own = variables.iter().filter(|(name, _)| !is_renamed || *name != tf::VARIABLE);
        // The hyperparameters and channels are many, and never go stale.
        let from_sagemaker = self.shared.iter().filter(|(name, _)| {
            name.starts_with("SM_")
                && !name.starts_with("SM_HP_")
                && !name.starts_with("SM_CHANNEL_")
        });
        let marks = nesting::marks(context.job, layers, own.chain(from_sagemaker));
        variables.insert(PRIVATE_VARIABLE.to_owned(), marks.into());
        variables.extend(facts::own(context.job));
        variables.extend(fan_out::worker_settings(context, &inputs.options));

        if self.replaced_presets.is_empty() {
            self.replaced_presets = exported.replaced;
        }
        for warning in exported.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        let argv = self.arguments(context, &inputs.options, &variables)?;
        let rank = context.job.process_index();
        self.workers.push(Worker { argv, variables, rank, binding: None });
        Ok(exported.required)
    }

    fn arguments(
        &self,
        context: &Context,
        options: &PlanOptions,
        own: &Variables,
    ) -> Result<Vec<OsString>> {
        let inherited = |name: &str| {
            let is_option = options.option_variables.iter().any(|own| own == name);
            if is_option || facts::is_fact_variable(name.as_bytes()) {
                return None;
            }
            context.host.env.get(OsStr::new(name))
        };
        let values = placeholders::Values {
            lookup: &|name| own.get(name).or(self.shared.get(name)).or(inherited(name)).cloned(),
            any_name: options.args.expand,
            is_launcher: context.job.is_launcher(),
            // What a script will set, and a temporary file's name, are not known yet.
            may_be_unset: &|name| {
                options.is_preview && (!options.sources.is_empty() || name == env_file::VARIABLE)
            },
        };
        let filled =
            options.torchrun.as_ref().map(|it| it.command(context.command, self.workers.len()));
        let mut argv =
            placeholders::expand_all(filled.as_deref().unwrap_or(context.command), &values)?;
        if options.args.tf_flags {
            argv.extend(tf_flags::render(context, own)?.into_iter().map(OsString::from));
        }
        if options.args.params
            && let Some(params) = context.job.data.params.value()
        {
            argv.extend(param_args::render(params).into_iter().map(OsString::from));
        }
        Ok(argv)
    }
}
