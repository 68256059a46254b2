//! `--events` and `--on-event`: a line of JSON for each thing that a job does.
//!
//! The file is a stored format. Keys are only ever added, so the schema stays 1.

pub mod history;
mod timeline;

use serde::Serialize;
pub use timeline::{Moment, Timeline};

use super::goodput::{AttemptTimes, Goodput, Millis};

const SCHEMA: u32 = 1;

#[derive(Debug, Clone, Serialize)]
pub struct Event {
    schema: u32,
    #[serde(flatten)]
    pub kind: Kind,
    time: String,
    /// One sentence, for a chat message.
    message: String,
    #[serde(flatten)]
    source: Source,
    /// Since this trainit started, by a clock that is never set.
    elapsed_seconds: Millis,
    attempt: u32,
    /// Each line has its attempt's times so far, so a line that is missing costs little.
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<AttemptTimes>,
}

/// The trainit that tells of the events.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Source {
    /// The platform's name for the job.
    pub job: Option<String>,
    /// Differs between two starts of trainit.
    pub allocation: String,
    pub host: String,
    pub node_rank: Option<usize>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Kind {
    Start,
    FirstStep,
    Save { path: Option<String>, seconds: Millis },
    Stall { seconds: Millis, limit_seconds: Millis },
    Straggler { rank: usize, seconds: f64 },
    Memory { used_bytes: u64, limit_bytes: u64 },
    Failure(Culprit),
    Hang(Culprit),
    Stop { signal: String, is_pause: bool, will_restart: bool },
    End { outcome: &'static str, exit_code: u8, goodput: Option<Goodput> },
}

#[derive(Debug, Clone, Serialize)]
pub struct Culprit {
    rank: Option<usize>,
    failed_host: Option<String>,
    status: Option<u8>,
    will_restart: bool,
}

impl Event {
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}
