//! What the observer sends, one line of JSON each. `runtime/observer/sitecustomize.py` writes them.

use serde::Deserialize;

use super::evidence::{Exception, ScriptEnd};
use super::stack::Stack;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Message {
    Hello(Hello),
    Report(Box<Report>),
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Hello {
    /// The secret that this attempt's workers were given.
    pub key: String,
    pub worker: usize,
    /// The nearest Python above it in the process tree.
    pub parent: Option<i32>,
    /// The observer's own thread, as the kernel numbers it.
    pub thread: i32,
    /// No Python is above it, or that one gave it rank variables of its own.
    pub is_launched: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Report {
    /// trainit asked for this one.
    pub is_answer: bool,
    pub rank: Option<usize>,
    pub steps: u64,
    /// It means something only once there is a step.
    pub first_step_age_ms: u64,
    /// Each process group's name, and how many collectives the rank has entered in it. A Python
    /// that is exiting no longer reads them.
    pub entered: Option<Vec<(String, u64)>>,
    /// Over all groups. It is unknown where PyTorch's flight recorder is missing or off.
    pub completed: Option<u64>,
    /// How many collectives it has entered that are not complete.
    pub backlog: u32,
    /// The backlog at each look since the last report.
    pub backlogs: Vec<u32>,
    /// A hash of the main thread's stack.
    pub place: i64,
    /// It is sent once the main thread stays in one place, and in every answer.
    pub stack: Option<Stack>,
    /// The exception that the stack is in an `except` or a `finally` for.
    pub handling: Option<Exception>,
    pub script_end: Option<ScriptEnd>,
}
