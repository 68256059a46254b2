//! What the options add up to. It is made once and never changed, and a part that is off is `None`.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use log::LevelFilter;

use super::console::Console;
use crate::base::signal::Signal;
use crate::link::SizeRange;
use crate::supervisor::{HangPolicy, RestartPolicy, StopPolicy};

#[derive(Debug, Clone)]
pub struct Config {
    pub action: Action,
    /// Changes to trainit's own environment, before the job is planned.
    pub unset_variables: Vec<&'static str>,
    pub set_variables: Vec<(&'static str, String)>,
    pub wait_peers: Option<Duration>,
    pub report: Option<PathBuf>,
    pub parent_death: Option<Signal>,
    pub log_level: Option<LevelFilter>,
    pub log_file: Option<PathBuf>,
    pub stops: StopPolicy,
    pub restarts: Option<RestartPolicy>,
    pub hangs: Option<HangPolicy>,
    pub hook: Option<HookConfig>,
    /// Set where the workers' output goes through trainit.
    pub output: Option<OutputConfig>,
    /// Set where trainit watches the job: it keeps a status file, and tells failures in detail.
    pub watch: Option<WatchConfig>,
    /// Set where an option needs the job's other nodes, should there be any.
    pub link: Option<LinkConfig>,
    pub time_limit: Option<TimeLimitConfig>,
    pub checkpoints: Option<CheckpointConfig>,
    /// The share of the cgroup's memory limit, in percent, at which the job is restarted.
    pub restart_at_memory: Option<u8>,
    pub events: Option<EventConfig>,
    pub metrics: Option<MetricsAddress>,
    /// Whether each worker gets a `TORCHELASTIC_ERROR_FILE` of its own.
    pub records_errors: bool,
    /// Set under torchrun's name.
    pub torchrun: Option<TorchrunConfig>,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub enum Action {
    #[default]
    Run,
    Explain,
    ExplainJson,
    PrintEnv,
    Status {
        is_json: bool,
    },
    Stacks,
    Check,
    Help(&'static str),
    Version,
    Install(PathBuf),
}

/// `--on-failure`.
#[derive(Debug, Clone)]
pub struct HookConfig {
    pub command: Vec<OsString>,
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct OutputConfig {
    pub label: bool,
    /// The globs of `--progress`.
    pub progress: Vec<String>,
    pub log_dir: Option<PathBuf>,
    pub shown_ranks: Option<Vec<RangeInclusive<usize>>>,
}

#[derive(Debug, Clone)]
pub struct WatchConfig {
    /// `None` puts it beside the env file.
    pub status_file: Option<PathBuf>,
    /// Whether Python workers get the observer.
    pub observes: bool,
}

#[derive(Debug, Clone)]
pub struct LinkConfig {
    /// The option that errors name as the reason for the link.
    pub wanted_by: &'static str,
    /// The user asked for the link itself, so even a job of one node has it.
    pub is_explicit: bool,
    pub port: Option<u16>,
    pub name: Option<String>,
    pub assigns_ranks: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct TimeLimitConfig {
    /// Counted from trainit's start. `None` takes the platform's.
    pub limit: Option<Duration>,
    pub stop_before: Duration,
}

#[derive(Debug, Clone)]
pub struct CheckpointConfig {
    /// As it was typed, so a relative one counts from the workers' directory.
    pub glob: String,
    pub marker: Option<String>,
}

#[derive(Debug, Clone)]
pub struct EventConfig {
    pub file: Option<PathBuf>,
    /// `--on-event`. Empty if there is none.
    pub command: Vec<OsString>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MetricsAddress {
    /// `None` for all of this machine's addresses.
    pub host: Option<String>,
    pub port: u16,
}

/// What torchrun's flags ask for and none of trainit's own can say.
#[derive(Debug, Clone)]
pub struct TorchrunConfig {
    pub rendezvous: Rendezvous,
    /// `None` where every stream goes to the console unchanged.
    pub console: Option<Console>,
}

#[derive(Debug, Clone)]
pub enum Rendezvous {
    Alone,
    /// Each node knows its rank.
    Static,
    /// c10d: the nodes get their ranks when they have met.
    Dynamic(Dynamic),
}

#[derive(Debug, Clone)]
pub struct Dynamic {
    pub range: Option<SizeRange>,
    /// Whether this node is the one at the endpoint, if the user has said so.
    pub is_host: Option<bool>,
    /// `--local-addr`, by which the node is sorted in place of its name.
    pub local_addr: Option<String>,
}

impl Config {
    pub fn status_file(&self) -> Option<&PathBuf> {
        self.watch.as_ref()?.status_file.as_ref()
    }

    pub fn assigns_ranks(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.assigns_ranks)
    }

    pub fn rendezvous(&self) -> &Rendezvous {
        self.torchrun.as_ref().map_or(&Rendezvous::Alone, |torchrun| &torchrun.rendezvous)
    }

    /// Whether the nodes meet as torchrun's do, and so may have different numbers of workers.
    pub fn sums_workers(&self) -> bool {
        !matches!(self.rendezvous(), Rendezvous::Alone)
    }

    pub fn observes(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.observes)
    }

    /// For options that were read again after a set-up script. That may have changed directory,
    /// and a relative path still counts from where the user typed it.
    pub fn with_paths_of(mut self, before: &Self) -> Self {
        fn keep(path: &mut Option<PathBuf>, before: &Option<PathBuf>) {
            if before.is_some() {
                path.clone_from(before);
            }
        }
        keep(&mut self.report, &before.report);
        if let (Some(output), Some(before)) = (&mut self.output, &before.output) {
            keep(&mut output.log_dir, &before.log_dir);
        }
        if let (Some(watch), Some(before)) = (&mut self.watch, &before.watch) {
            keep(&mut watch.status_file, &before.status_file);
        }
        if let (Some(events), Some(before)) = (&mut self.events, &before.events) {
            keep(&mut events.file, &before.file);
        }
        self
    }
}
