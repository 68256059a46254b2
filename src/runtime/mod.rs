//! The driver: one `ppoll`, spawning, `/proc`, pipes, sockets and the terminal. It decides nothing.

mod adopted;
mod diagnose;
mod disk;
mod driver;
mod exit_barrier;
mod hints;
pub mod journal;
mod knock;
pub mod logging;
mod meeting;
pub mod memory;
mod metrics;
pub mod observer;
pub mod output;
pub mod own_readers;
mod procfs;
pub mod program;
mod recorder;
pub mod saves;
mod scratch;
mod sending;
mod signal_source;
mod sockets;
mod spawner;
mod status_file;
mod terminal;

use std::ffi::{CString, OsString};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

pub use driver::run;
pub use exit_barrier::ExitBarrier;
pub use meeting::MeetingEnd;
pub use metrics::MetricsServer;
pub use output::Watching;
pub use scratch::KeptFile;
pub use signal_source::SignalSource;
pub use sockets::{Endpoint, LinkDriver, Listener};
pub use terminal::die_of_interrupt;

use crate::base::node::Node;
use crate::host::cpus::CpuList;
use crate::setup::failure::JobSetup;
use crate::supervisor::{Policy, WorkerSpec};

/// What to run.
#[derive(Default)]
pub struct Launch {
    pub workers: Vec<WorkerCommand>,
    /// `NAME=value` for all of them.
    pub environment: Vec<CString>,
    pub policy: Policy,
    pub node: Node,
    /// Where to look for the cgroup's files before `/`.
    pub root: Option<PathBuf>,
    /// The workers may be MPI launchers, which a plain stop signal doesn't suit.
    pub knows_launchers: bool,
    /// A file for the workers' stdout and stderr.
    pub capture: Option<OwnedFd>,
    /// Set where their output goes through trainit.
    pub watching: Option<Watching>,
    /// Where each worker's heartbeat and error files may go, in order. Empty if they get none.
    pub scratch_places: Vec<PathBuf>,
    /// Files that are written again if they are gone when an attempt starts.
    pub kept_files: Vec<KeptFile>,
    pub records_errors: bool,
    pub hook: Vec<OsString>,
    /// How the names of the flight recorder's pipes begin.
    pub recorder_pipes: Option<PathBuf>,
    pub status_file: Option<PathBuf>,
    pub metrics: Option<MetricsServer>,
    pub link: Option<LinkDriver>,
    /// What the hints after a failure need to know.
    pub setup: JobSetup,
    pub training: TrainingSetup,
    /// A lone worker gets the terminal only once it reads, so that trainit sees each Ctrl-C.
    pub keeps_terminal: bool,
}

/// For a job whose training trainit looks at.
#[derive(Default)]
pub struct TrainingSetup {
    /// Whether Python workers get the observer.
    pub observes: bool,
    pub serves_stacks: bool,
    pub checkpoints: Option<saves::Checkpoints>,
    /// What is written there is no save.
    pub log_directories: Vec<PathBuf>,
}

#[derive(Default)]
pub struct WorkerCommand {
    pub spec: WorkerSpec,
    pub argv: Vec<OsString>,
    pub environment: Vec<CString>,
    /// The CPUs that it is bound to.
    pub cpus: Option<CpuList>,
}

pub fn is_pid_1() -> bool {
    std::process::id() == 1
}
