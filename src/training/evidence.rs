//! What the workers of an attempt left behind, and what it says about each.

use serde::{Deserialize, Serialize};

use super::stack::{Frame, Stack, THREAD_HEADING};
use super::traceback::Traceback;
use crate::base::text;

/// What only a framework says, when a rank has lost a peer.
const LOST_PEER: [&str; 8] = [
    "connection closed by peer",
    "remote process exited",
    "ncclremoteerror",
    "collective operation timeout",
    "distnetworkerror",
    "collective ops is aborted",
    "error from coordination service",
    "another task died",
];
/// What a framework says of a lost peer, and any other library of its own server.
const LOST_CONNECTION: [&str; 7] = [
    "connection reset",
    "connection closed",
    "connection refused",
    "broken pipe",
    "socket closed",
    "failed to recv",
    "timed out waiting",
];
/// An exception that names one of these is about the connections between ranks.
const TRANSPORTS: [&str; 9] = [
    "gloo",
    "nccl",
    "c10d",
    "torch.distributed",
    "coordination",
    "/job:",
    "rabit",
    "xgboost",
    "horovod",
];
/// So is one that was raised in one of these.
const TRANSPORT_PACKAGES: [&str; 7] = [
    "torch/distributed/",
    "torch/nn/parallel/",
    "torch/autograd/",
    "deepspeed/comm/",
    "horovod/",
    "jax/",
    "tensorflow/python/distribute/",
];
/// What NCCL's watchdog, Gloo and a monitored barrier say when a peer never came.
const COLLECTIVE_TIMEOUT: [&str; 5] = [
    "collective operation timeout",
    "ms for recv operation to complete",
    "ms for send operation to complete",
    "failed to pass monitoredbarrier",
    "application timeout caused pair closure",
];
/// Of a thread that crashed, so many frames are quoted.
const CRASH_FRAMES: usize = 3;
const TAIL_LINES: usize = 10;
const LINE_BYTES: usize = 1000;

#[derive(Debug, Default)]
pub struct Evidence {
    /// Empty where output is not watched.
    pub workers: Vec<WorkerOutput>,
    pub out_of_memory: Option<OutOfMemory>,
}

#[derive(Debug, Default, Clone)]
pub struct WorkerOutput {
    /// The end of its stderr.
    pub stderr: String,
    /// What `@record` wrote to `TORCHELASTIC_ERROR_FILE`.
    pub exception: Option<Exception>,
    /// What the observer saw.
    pub script_end: Option<ScriptEnd>,
    /// The likely cause of its failure, with the cure.
    pub hint: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    pub message: String,
    pub traceback: Option<String>,
}

/// How a Python script came to its end. The process may live on for long after that.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub enum ScriptEnd {
    /// Nothing caught this exception, so the status will be 1.
    Raised(Exception),
    /// Python shows the status only while `SystemExit` passes through a `finally`.
    Exited { status: Option<u8> },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OutOfMemory {
    pub limit: Option<u64>,
    /// The cgroup had not reached its limit, so something larger ran out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_below_limit: bool,
}

impl Exception {
    pub fn first_line(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    pub fn blames_a_peer(&self) -> bool {
        let traceback = self.traceback.as_deref().unwrap_or_default();
        let innermost = traceback.lines().rev().find_map(Frame::parse);
        is_of_lost_peer(&self.message.lines().collect::<Vec<_>>(), innermost.as_ref())
    }
}

impl WorkerOutput {
    /// Each line as it last looked, without the bulk that would push the cause out of sight.
    fn lines(&self) -> Vec<&str> {
        let lines = self.stderr.lines();
        let drawn = lines.filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
        let mut kept = Vec::new();
        // Inside a thread's dump, how many more of its frames to keep.
        let mut frames_left = None;
        for line in drawn.filter(|line| !is_clutter(line)) {
            if line.ends_with(THREAD_HEADING) {
                let has_crashed = line.starts_with("Current thread 0x");
                frames_left = Some(if has_crashed { CRASH_FRAMES } else { 0 });
            } else if !line.starts_with("  ") {
                frames_left = None;
                kept.push(line);
            } else if frames_left != Some(0) {
                frames_left = frames_left.map(|left| left - 1);
                kept.push(line);
            }
        }
        kept
    }

    pub fn last_lines(&self) -> Vec<String> {
        let lines = self.lines();
        tail(&lines).iter().map(|line| text::shorten(line, LINE_BYTES)).collect()
    }

    /// The exception that ended the script, where something better than its output tells.
    fn known_exception(&self) -> Option<&Exception> {
        match &self.script_end {
            Some(ScriptEnd::Raised(exception)) if self.exception.is_none() => Some(exception),
            _ => self.exception.as_ref(),
        }
    }

    /// The traceback that its output ends with, unless it was only logged.
    fn fatal_traceback(&self) -> Option<Traceback<'_>> {
        Traceback::last_in(&self.lines()).filter(|traceback| self.is_fatal(traceback))
    }

    /// A script that catches an exception, prints it and exits has still ended over it.
    fn is_fatal(&self, traceback: &Traceback) -> bool {
        match self.script_end {
            Some(ScriptEnd::Exited { status: Some(0) }) => false,
            Some(ScriptEnd::Exited { .. }) => traceback.is_followed_by_nothing(),
            _ => traceback.is_cause_of_exit(),
        }
    }

    pub fn error_line(&self) -> Option<String> {
        let line = match self.known_exception() {
            Some(exception) => exception.first_line(),
            None => self.fatal_traceback()?.message[0],
        };
        Some(text::shorten(line, LINE_BYTES))
    }

    /// Whether an exception had ended its script, even if the process had to be killed.
    pub fn has_raised(&self) -> bool {
        if self.known_exception().is_some() {
            return true;
        }
        self.script_end.is_none() && self.fatal_traceback().is_some_and(|it| it.is_last_words())
    }

    /// Whether it ended over a data loader that had gone, in PyTorch's words.
    pub fn has_lost_loader(&self) -> bool {
        self.last_words().contains("DataLoader worker (pid")
    }

    /// The status that its script asked for, where the observer saw that.
    pub fn exit_status(&self) -> Option<u8> {
        match self.script_end {
            Some(ScriptEnd::Exited { status }) => status,
            _ => None,
        }
    }

    /// The exception that ended it, or else its last lines.
    pub fn last_words(&self) -> String {
        if let Some(exception) = self.known_exception() {
            return exception.message.clone();
        }
        match self.fatal_traceback() {
            Some(traceback) => traceback.message.join("\n"),
            None => self.last_lines().join("\n"),
        }
    }

    /// Whether its last words are of a lost peer, and not of a fault of its own.
    pub fn blames_a_peer(&self) -> bool {
        if let Some(exception) = self.known_exception() {
            return exception.blames_a_peer();
        }
        let lines = self.lines();
        let last_words = match Traceback::last_in(&lines) {
            Some(it) if self.is_fatal(&it) => {
                return is_of_lost_peer(&it.message, it.frames.last());
            }
            Some(survived) => tail(&survived.later_lines).join("\n"),
            None => tail(&lines).join("\n"),
        };
        has_any(&last_words, &LOST_PEER)
            || has_any(&last_words, &LOST_CONNECTION)
            || self.timed_out_in_collective()
    }

    /// Whether it gave up waiting for a peer that may well be alive, and stuck.
    pub fn timed_out_in_collective(&self) -> bool {
        if let Some(line) = self.error_line() {
            return has_any(&line, &COLLECTIVE_TIMEOUT);
        }
        // NCCL's watchdog says much more before it aborts the process.
        let lines = self.lines();
        let survived = Traceback::last_in(&lines).map(|traceback| traceback.later_lines);
        has_any(&survived.unwrap_or(lines).join("\n"), &COLLECTIVE_TIMEOUT)
    }

    pub fn stack(&self) -> Stack {
        Stack::at_abort(&self.stderr)
    }
}

fn tail<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    &lines[lines.len().saturating_sub(TAIL_LINES)..]
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// A connection to storage or to a logger breaks with the same words as one to a peer.
fn is_of_lost_peer(message: &[&str], innermost: Option<&Frame>) -> bool {
    let said = match message {
        // TensorFlow gives the reason further down, and so does NCCL.
        [first, ..] if first.ends_with(':') || first.contains("NCCL") => message.join("\n"),
        [first, ..] => (*first).to_owned(),
        [] => return false,
    };
    let is_raised_by_transport = innermost.is_none_or(|frame| {
        let is_storage = frame.is_in("torch/distributed/checkpoint/");
        !is_storage && TRANSPORT_PACKAGES.iter().any(|package| frame.is_in(package))
    });
    has_any(&said, &LOST_PEER)
        || has_any(&said, &COLLECTIVE_TIMEOUT)
        || has_any(&said, &LOST_CONNECTION)
            && (is_raised_by_transport || has_any(&said, &TRANSPORTS))
}

/// The C++ frames of PyTorch and XLA, Python's underlining, and faulthandler's list of modules.
fn is_clutter(line: &str) -> bool {
    let line =
        line.strip_prefix("[rank").and_then(|rest| rest.split_once("]:")).map_or(line, |it| it.1);
    let line = line.trim_start();
    ["frame #", "@     0x", "Extension modules: "].iter().any(|start| line.starts_with(start))
        || line.is_empty()
        || line.contains('^') && line.bytes().all(|byte| b"^~".contains(&byte))
}
