//! The rules about shells, wrappers and pipelines: which of trainit's descendants get a signal.
//!
//! They work on a table of processes that the driver has read, and make no system call.

mod jobs;
pub mod programs;
pub mod readers;
pub mod routing;
pub mod script;
pub mod stop;
pub mod table;

use crate::base::process::Pid;

/// Whom the user wants signals to reach.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Target {
    /// Whoever the rules of a stop choose.
    #[default]
    Programs,
    /// Each worker's whole process group (`-g`).
    Group,
    /// Only the workers themselves (`-c`).
    Child,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Recipient {
    Process(Pid),
    /// A worker that is not yet reaped, and its process group. The worker may have left that
    /// group, as an interactive shell does.
    WorkerAndGroup(Pid),
    /// The process group of a worker that has ended.
    Group(Pid),
}
