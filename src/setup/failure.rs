//! The cure for a worker's failure, where its error and this machine agree on the cause.
//!
//! Looking at the machine may block on a dead mount, so the caller does it in a thread.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::limits::{self, OpenFiles};
use super::port::{self, CoordinatorPort};
use super::{rank_variables, storage};
use crate::host::network::is_port_in_use;

/// A script may take this long to get past its imports.
const IMPORT_TIME: Duration = Duration::from_secs(30);
/// Python's status after an exception.
const RAISED: u8 = 1;

/// What the hints need to know of the job.
#[derive(Debug, Clone, Default)]
pub struct JobSetup {
    /// The workers' directory.
    pub directory: PathBuf,
    /// Set if a worker of this node is to listen on it.
    pub port: Option<CoordinatorPort>,
    pub is_one_node: bool,
    /// The command, if it runs as a job of one process, which gets no `RANK`.
    pub command_without_rank: Option<Vec<OsString>>,
}

pub struct Failure {
    pub status: u8,
    /// The exception that ended the worker, or else its last lines. Empty if trainit saw none.
    pub last_words: String,
    /// The worker or one of its data loaders died of SIGBUS.
    pub had_bus_error: bool,
    pub started: SystemTime,
    pub open_files: Option<OpenFiles>,
}

/// What an error complains of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Complaint {
    SharedMemory,
    OpenFiles,
    LockedMemory,
    PortInUse,
    DiskFull,
    NoRank,
}

impl Complaint {
    pub fn in_error(error: &str) -> Option<Self> {
        let lowercase = error.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
        let has_no_space = says(&["no space left on device"]);
        let is_about_rdma = says(&["ibv_reg_", "ibv_create_", "fi_mr_reg", "mlock"]);

        // "In system" is the kernel's limit, which no ulimit raises. The descriptor of a data
        // loader's tensor arrives as "ancdata".
        if says(&["too many open files", "received 0 items of ancdata"])
            && !says(&["too many open files in system"])
        {
            Some(Self::OpenFiles)
        } else if says(&[
            "unable to allocate shared memory",
            "insufficient shared memory",
            "out of shared memory. please",
            "failed to extend /dev/shm",
            "creating shared memory segment",
        ]) || has_no_space && says(&["/dev/shm", "</torch_", "semlock"])
        {
            Some(Self::SharedMemory)
        } else if is_about_rdma && says(&["cannot allocate memory"])
            || says(&["rlimit_memlock", "max locked memory"])
        {
            Some(Self::LockedMemory)
        } else if says(&["address already in use", "eaddrinuse"]) {
            Some(Self::PortInUse)
        } else if has_no_space || says(&["file write failed", "unexpected pos "]) {
            // The other two are all that `torch.save` says.
            Some(Self::DiskFull)
        } else if rank_variables::is_missed_in(error) {
            Some(Self::NoRank)
        } else {
            None
        }
    }
}

pub fn hint(job: &JobSetup, failure: &Failure) -> Option<String> {
    if failure.had_bus_error {
        return storage::shared_memory_hint(failure.started);
    }
    let error = &failure.last_words;
    if error.is_empty() {
        return hint_for_unseen_error(job, failure);
    }
    let Some(complaint) = Complaint::in_error(error) else {
        // A wrapper's own last words may have buried the worker's.
        return storage::refused_shared_memory(failure.started);
    };
    match complaint {
        Complaint::SharedMemory => storage::shared_memory_hint(failure.started),
        Complaint::OpenFiles => failure.open_files?.hint(),
        Complaint::LockedMemory => limits::locked_memory_hint(),
        Complaint::PortInUse => port_hint(job, error),
        Complaint::DiskFull => disk_hint(job, error),
        Complaint::NoRank => job.command_without_rank.as_ref().map(|_| rank_variables::HINT.into()),
    }
}

/// Without the error, only what the failure left behind counts, or what is sure to end this job.
fn hint_for_unseen_error(job: &JobSetup, failure: &Failure) -> Option<String> {
    if failure.status != RAISED {
        return None;
    }
    if let Some(hint) = storage::refused_shared_memory(failure.started) {
        return Some(hint);
    }
    if failure.started.elapsed().is_ok_and(|time| time > IMPORT_TIME) {
        return None;
    }
    if let Some(command) = &job.command_without_rank {
        return rank_variables::hint_from_source(command, &job.directory);
    }
    // On several nodes, trainit's own link may be what holds the port.
    if job.is_one_node { job.port.as_ref()?.fault() } else { None }
}

fn port_hint(job: &JobSetup, error: &str) -> Option<String> {
    match (named_port(error), &job.port) {
        (Some(named), Some(own)) if named == own.number => own.fault(),
        (Some(named), _) if is_port_in_use(named) => {
            Some(port::in_use(named) + ", or give the program another port")
        }
        (Some(_), _) => None,
        (None, own) => own.as_ref()?.fault(),
    }
}

/// As in PyTorch's `port: 29500,` or `[::]:29500 `, and Python's `('', 29500)`.
pub fn named_port(error: &str) -> Option<u16> {
    let number_after = |mark: &&str| {
        let (_, rest) = error.rsplit_once(mark)?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    ["port: ", "[::]:", "0.0.0.0:", "', "].iter().find_map(number_after)
}

fn disk_hint(job: &JobSetup, error: &str) -> Option<String> {
    // Python quotes the file after the message, where it knows which it was.
    let quoted = error.split_once("No space left on device: '");
    if let Some((path, _)) = quoted.and_then(|(_, rest)| rest.split_once('\'')) {
        return storage::full_disk(&job.directory.join(Path::new(path)));
    }
    storage::full_disk(&job.directory)
        .or_else(|| storage::mount_points().iter().find_map(|point| storage::full_disk(point)))
}
