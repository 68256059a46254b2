//! The options that shape a plan.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::torchrun::TorchrunOptions;
use crate::detect::DetectOptions;
use crate::framework::{Exports, FirstTask};
use crate::job::{Fact, Input, Placement};

#[derive(Debug, Default)]
pub struct PlanOptions {
    /// Nothing will start, so no command is needed and nothing is probed.
    pub is_preview: bool,
    pub command: Vec<OsString>,
    pub default_command: Vec<OsString>,
    pub detect: DetectOptions,
    pub export: Exports,
    pub tf_chief: Option<FirstTask>,
    pub args: Translations,
    pub env_file: EnvFile,
    pub root: Option<PathBuf>,
    pub hostname: Option<String>,
    pub exec: bool,
    pub sources: Vec<PathBuf>,
    pub nproc: Option<Fact<Nproc>>,
    /// The word given to `--bind`.
    pub bind: Option<&'static str>,
    /// Set under torchrun's name.
    pub torchrun: Option<TorchrunOptions>,
    /// Set once the nodes have met and summed their workers.
    pub placement: Option<Placement>,
    pub pass_env: Vec<String>,
    pub grace: Option<Duration>,
    /// The workers write to pipes of trainit's, so Python would buffer.
    pub pipes_output: bool,
    /// Set with any recovery option.
    pub max_restarts: Option<u32>,
    /// A hang is to show where each Python worker stands.
    pub dumps_stacks: bool,
    /// Whether the command line is `trainit dmlc-mpi …`.
    pub is_dmlc: bool,
    pub dmlc: Dmlc,
    /// The options that also apply to the ranks that mpirun starts, as variables.
    pub for_ranks: Vec<(String, OsString)>,
    /// The variables that set options. They are for this trainit alone.
    pub option_variables: Vec<OsString>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Translations {
    pub tf_flags: bool,
    pub params: bool,
    pub expand: bool,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub enum EnvFile {
    #[default]
    Automatic,
    None,
    At(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Nproc {
    Count(usize),
    PerGpu,
}

#[derive(Debug, Default)]
pub struct Dmlc {
    pub workers: Option<usize>,
    pub servers: usize,
    pub hostfile: Option<Input>,
    pub host_ip: Option<Input>,
    pub tracker: Vec<OsString>,
    pub mpirun: Vec<OsString>,
}

impl PlanOptions {
    /// For options that were read again after a set-up script. That may have changed directory,
    /// and a relative path still counts from where the user typed it.
    pub fn with_paths_of(self, before: &Self) -> Self {
        let env_file = match &before.env_file {
            EnvFile::Automatic => self.env_file,
            chosen => chosen.clone(),
        };
        Self { root: before.root.clone().or(self.root), env_file, ..self }
    }

    /// Whether the user wrote torchrun's flags, which cures must then name.
    pub fn is_torchrun(&self) -> bool {
        self.torchrun.is_some()
    }
}
