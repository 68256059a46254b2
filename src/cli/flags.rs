//! The options as they were given. Nothing outside `cli` sees these.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use log::LevelFilter;

use super::config::{Action, MetricsAddress, TorchrunConfig};
use crate::base::signal::Signal;
use crate::plan::PlanOptions;
use crate::supervisor::{HangLimit, StopPolicy};

#[derive(Debug, Default)]
pub struct Flags {
    pub action: Action,
    pub plan: PlanOptions,
    /// Changes to trainit's own environment, before the job is planned.
    pub unset_variables: Vec<&'static str>,
    pub set_variables: Vec<(&'static str, String)>,
    pub wait_peers: Option<Duration>,
    pub report: Option<PathBuf>,
    pub stops: StopPolicy,
    pub label: bool,
    pub recovery: RecoveryFlags,
    pub saves: SaveFlags,
    pub events: EventFlags,
    pub parent_death: Option<Signal>,
    pub log_level: Option<LevelFilter>,
    pub log_file: Option<PathBuf>,
    pub torchrun: Option<TorchrunConfig>,
}

#[derive(Debug, Default)]
pub struct RecoveryFlags {
    pub keep_alive: bool,
    pub max_restarts: Option<u32>,
    pub restart_reset: Option<Duration>,
    pub fatal_statuses: Vec<u8>,
    pub hang_timeout: Option<HangTimeout>,
    pub start_timeout: Option<Duration>,
    pub progress: Vec<String>,
    pub observe: Option<bool>,
    pub hook: Vec<OsString>,
    pub hook_timeout: Option<Duration>,
    pub log_dir: Option<PathBuf>,
    pub shown_ranks: Option<Vec<RangeInclusive<usize>>>,
    pub status_file: Option<PathBuf>,
    pub link: bool,
    pub link_port: Option<u16>,
    pub link_name: Option<String>,
    pub assigns_ranks: bool,
    /// Each worker gets an error file even with no other option here, as under torchrun.
    pub records_errors: bool,
}

/// What `--hang-timeout` says. Zero switches it off, also beside `--keep-alive`.
#[derive(Debug, Clone, Copy)]
pub enum HangTimeout {
    Off,
    On(HangLimit),
}

#[derive(Debug, Default)]
pub struct SaveFlags {
    pub stop_before: Option<Duration>,
    pub time_limit: Option<Duration>,
    pub checkpoints: Option<String>,
    pub checkpoint_marker: Option<String>,
    pub restart_at_memory: Option<u8>,
}

#[derive(Debug, Default)]
pub struct EventFlags {
    pub file: Option<PathBuf>,
    pub command: Vec<OsString>,
    pub metrics: Option<MetricsAddress>,
}
