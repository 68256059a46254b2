//! What the workers of an attempt left behind, and what it says about each.

use serde::{Deserialize, Serialize};

use crate::base::text;

/// What a rank says when it only lost a peer.
const LOST_PEER: [&str; 14] = [
    "connection reset",
    "connection closed",
    "connection refused",
    "broken pipe",
    "socket closed",
    "remote process exited",
    "ncclremoteerror",
    "collective operation timeout",
    "failed to recv",
    "timed out waiting",
    "distnetworkerror",
    "collective ops is aborted",
    "error from coordination service",
    "another task died",
];
const TRACEBACK: &str = "Traceback (most recent call last):";
/// It ends the heading of each thread in faulthandler's dump.
const THREAD: &str = "(most recent call first):";
/// A traceback with more lines than this after it was not the end of the worker.
const RECENT_LINES: usize = 100;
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
    pub exception: Option<Exception>,
    /// The likely cause of its failure, with the cure.
    pub hint: Option<String>,
}

/// What `@record` wrote to `TORCHELASTIC_ERROR_FILE`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    pub message: String,
    pub traceback: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OutOfMemory {
    pub limit: Option<u64>,
    /// The cgroup had not reached its limit, so something larger ran out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_below_limit: bool,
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
            match frames_left {
                _ if line.ends_with(THREAD) => {
                    let has_crashed = line.starts_with("Current thread 0x");
                    frames_left = Some(if has_crashed { CRASH_FRAMES } else { 0 });
                }
                Some(0) if line.starts_with("  ") => {}
                left => {
                    frames_left = left.filter(|_| line.starts_with("  ")).map(|left| left - 1);
                    kept.push(line);
                }
            }
        }
        kept
    }

    pub fn last_lines(&self) -> Vec<String> {
        let lines = self.lines();
        let last = &lines[lines.len().saturating_sub(TAIL_LINES)..];
        last.iter().map(|line| text::shorten(line, LINE_BYTES)).collect()
    }

    /// The lines of the recorded exception, or else all from the end of the last traceback.
    fn error(&self) -> Vec<&str> {
        if let Some(recorded) = &self.exception {
            return recorded.message.lines().collect();
        }
        let lines = self.lines();
        // Python reports what fails in a finalizer, after the exception that ended it.
        let is_ignored = |place: usize| place > 0 && lines[place - 1].contains("Exception ignored");
        let start = (0..lines.len())
            .rfind(|place| lines[*place].ends_with(TRACEBACK) && !is_ignored(*place));
        let Some(start) = start else { return Vec::new() };
        // PyTorch puts `[rank1]: ` before each line, and quotes a data loader's "Original" one.
        let prefix = lines[start].trim_end_matches(TRACEBACK).trim_end_matches("Original ");
        let rest = lines[start + 1..].iter().map(|line| line.strip_prefix(prefix).unwrap_or(line));
        let error: Vec<_> = rest.skip_while(|line| line.starts_with(' ')).collect();
        if error.len() > RECENT_LINES { Vec::new() } else { error }
    }

    pub fn error_line(&self) -> Option<String> {
        self.error().first().map(|line| text::shorten(line, LINE_BYTES))
    }

    /// The exception that ended it, or else its last lines.
    pub fn last_words(&self) -> String {
        match self.error().as_slice() {
            [] => self.last_lines().join("\n"),
            error => error.join("\n"),
        }
    }

    /// Whether its last words are of a lost peer, and not of a fault of its own.
    pub fn blames_a_peer(&self) -> bool {
        let said = match self.error().as_slice() {
            [] => self.last_lines().join("\n"),
            // TensorFlow gives the reason further down.
            error @ [first, ..] if first.ends_with(':') => error.join("\n"),
            [first, ..] => (*first).to_owned(),
        };
        let said = said.to_lowercase();
        LOST_PEER.iter().any(|words| said.contains(words))
    }

    /// The main thread's frames in faulthandler's dump, innermost first.
    pub fn stack(&self) -> Vec<Frame<'_>> {
        let dump = self.stderr.rsplit_once("Fatal Python error: Aborted").unwrap_or_default().1;
        // The main thread comes last, but for the C stack that Python 3.14 adds.
        let mut threads =
            dump.rsplit(THREAD).map(|thread| thread.lines().filter_map(Frame::parse).collect());
        threads.find(|frames: &Vec<_>| !frames.is_empty()).unwrap_or_default()
    }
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

pub struct Frame<'a> {
    /// A library's from its package down, and the user's without its directory.
    pub file: &'a str,
    /// Such as `12 in step`.
    pub place: &'a str,
    pub is_in_library: bool,
}

impl<'a> Frame<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (path, place) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let standard = || path.rsplit_once("/lib/python3.")?.1.split_once('/');
        let library = path.rsplit_once("-packages/").or_else(standard).map(|(_, file)| file);
        let file = library.or(path.rsplit('/').next())?;
        Some(Self { file, place, is_in_library: library.is_some() || file.starts_with("<frozen") })
    }
}
