//! One rank, as trainit sees it at one moment.

use std::rc::Rc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::evidence::{Exception, ScriptEnd};
use super::stack::Stack;
use crate::base::process::Pid;

#[derive(Debug, Clone, PartialEq)]
pub struct RankSample {
    /// The place of the worker that it is, or runs beneath.
    pub worker: usize,
    pub pid: Pid,
    /// As the process itself knows it.
    pub rank: Option<usize>,
    /// Without the observer, only `is_at_work` and `condition` are known.
    pub is_observed: bool,
    pub steps: u64,
    pub first_step: Option<Instant>,
    /// A count that grows whenever the rank enters or completes a collective.
    pub collectives: u64,
    pub groups: Vec<GroupCount>,
    /// Its main thread moves, or it or its children use CPU or move data, and not only to wait.
    pub is_at_work: bool,
    pub waits_in_collective: bool,
    pub is_in_debugger: bool,
    pub script_end: Option<ScriptEnd>,
    /// The exception that the main thread is in an `except` or a `finally` for.
    pub handling: Option<Exception>,
    pub condition: Condition,
    /// Known after a request for stacks, and while the main thread stays in one place.
    pub stack: Rc<Stack>,
}

/// How far a rank has come in one of its process groups.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupCount {
    /// The same on every member.
    pub name: String,
    pub entered: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    Running,
    Suspended,
    Uninterruptible,
    /// Its node's trainit doesn't answer.
    Unreachable,
}

impl RankSample {
    pub fn unobserved(worker: usize, pid: Pid) -> Self {
        Self {
            worker,
            pid,
            rank: None,
            is_observed: false,
            steps: 0,
            first_step: None,
            collectives: 0,
            groups: Vec::new(),
            is_at_work: false,
            waits_in_collective: false,
            is_in_debugger: false,
            script_end: None,
            handling: None,
            condition: Condition::Running,
            stack: Rc::default(),
        }
    }

    /// Whether an exception has ended its script.
    pub fn has_raised(&self) -> bool {
        matches!(self.script_end, Some(ScriptEnd::Raised(_)))
    }

    /// Whether its script is over, and no exception ended it.
    pub fn is_shutting_down(&self) -> bool {
        matches!(self.script_end, Some(ScriptEnd::Exited { .. }))
    }
}
