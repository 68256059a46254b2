//! All that planning starts from.

use std::ffi::OsString;

use super::PlanOptions;
use crate::base::env::Environment;
use crate::detect::nesting::Outer;
use crate::host::Host;

pub struct PlanInputs {
    pub host: Host,
    pub options: PlanOptions,
    pub outer: Option<Outer>,
    /// This is a rank of a job that an outer trainit passed through mpirun.
    pub is_passed_rank: bool,
    /// The variables that a set-up script unset. They stay unset, even if trainit had set them.
    pub withdrawn: Vec<OsString>,
}

impl PlanInputs {
    pub fn new(mut env: Environment, options: PlanOptions, is_passed_rank: bool) -> Self {
        let outer = Outer::take_from(&mut env);
        let host = Host::new(env, options.root.clone(), options.hostname.clone());
        Self { host, options, outer, is_passed_rank, withdrawn: Vec::new() }
    }

    /// Takes over what a set-up script left: `options` are those read again from its `env`.
    pub fn continue_with(&mut self, options: PlanOptions, env: Environment, unset: Vec<OsString>) {
        self.options = options.with_paths_of(&self.options);
        self.host = Host::new(env, self.options.root.clone(), self.options.hostname.clone());
        self.withdrawn = unset;
    }
}
