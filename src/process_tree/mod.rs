//! The rules about shells, wrappers and pipelines: which of trainit's descendants get a signal.
//!
//! They work on a table of processes that the driver has read, and make no system call.

mod jobs;
pub mod programs;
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
    Group,
    Child,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Recipient {
    Process(Pid),
    /// For a worker that is not yet reaped. It may have left its group, as an interactive shell does.
    WorkerAndGroup(Pid),
    /// For the group of a worker that has ended.
    Group(Pid),
}
