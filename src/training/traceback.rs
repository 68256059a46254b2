//! The last Python traceback in a worker's output, and whether it is what ended the worker.

use super::stack::Frame;

const HEADING: &str = "Traceback (most recent call last):";
/// The outermost frame of an exception that nothing caught is in one of these functions.
const ENTRY_POINTS: [&str; 3] = ["<module>", "_run_module_as_main", "_bootstrap"];
const LOG_LEVELS: [&str; 4] = ["ERROR", "WARNING", "CRITICAL", "INFO"];
/// How the later lines of CUDA's and NCCL's errors begin.
const ADVICE: [&str; 9] = [
    "CUDA kernel errors might be",
    "HIP kernel errors might be",
    "For debugging consider",
    "Compile with `TORCH_USE",
    "Search for `",
    "Device-side assertion",
    "Exception raised from",
    "nccl",
    "Last error:",
];
/// A traceback with more lines than this after it was not the end of the worker.
const RECENT_LINES: usize = 100;
/// A Python that is on its way out may still print this many warnings.
const PARTING_LINES: usize = 2;

pub struct Traceback<'a> {
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// The exception's type and message, in one line or more.
    pub message: Vec<&'a str>,
    /// What the worker printed after it.
    pub later_lines: Vec<&'a str>,
    /// It was printed by code that caught it, or it ended only a thread.
    was_caught: bool,
}

impl<'a> Traceback<'a> {
    pub fn last_in(lines: &[&'a str]) -> Option<Self> {
        let line_before = |place: usize| place.checked_sub(1).map_or("", |place| lines[place]);
        // Python reports what fails in a finalizer, after the exception that ended it.
        let start = (0..lines.len()).rfind(|place| {
            lines[*place].ends_with(HEADING) && !line_before(*place).contains("Exception ignored")
        })?;
        // PyTorch puts `[rank1]: ` before each line, and quotes a data loader's "Original" one.
        let before_heading = lines[start].trim_end_matches(HEADING);
        let prefix = before_heading.trim_end_matches("Original ");
        let bare = |line: &'a str| line.strip_prefix(prefix).unwrap_or(line);

        let rest = &lines[start + 1..];
        let (body, rest) = rest.split_at(rest.iter().position(|it| !bare(it).starts_with(' '))?);
        let frames: Vec<_> = body.iter().filter_map(|line| Frame::parse(bare(line))).collect();
        // TensorFlow gives the reason further down.
        let has_details = bare(rest[0]).ends_with(':');
        let goes_on = |line: &&&str| {
            has_details
                || !prefix.is_empty() && line.starts_with(prefix)
                || line.starts_with(' ')
                || ADVICE.iter().any(|start| line.starts_with(start))
        };
        let (message, later_lines) =
            rest.split_at(1 + rest[1..].iter().take_while(goes_on).count());

        let is_whole =
            frames.first().is_none_or(|outermost| ENTRY_POINTS.contains(&&*outermost.function));
        let heading = line_before(start);
        let is_logged = LOG_LEVELS.iter().any(|level| heading.contains(level));
        Some(Self {
            frames,
            message: message.iter().map(|line| bare(line)).collect(),
            later_lines: later_lines.to_vec(),
            was_caught: before_heading.is_empty() && (is_logged || !is_whole),
        })
    }

    /// A traceback that was only logged is the cause only if the worker said nothing after it.
    pub fn is_cause_of_exit(&self) -> bool {
        if self.was_caught {
            return self.is_followed_by_nothing();
        }
        self.message.len() + self.later_lines.len() <= RECENT_LINES
    }

    pub fn is_followed_by_nothing(&self) -> bool {
        self.later_lines.iter().all(|line| is_native_log(line))
    }

    pub fn is_last_words(&self) -> bool {
        self.is_cause_of_exit() && self.later_lines.len() <= PARTING_LINES
    }
}

/// Such as `[W1226 12:00:00 ProcessGroupNCCL.cpp:1250] Warning`, which PyTorch prints at its exit.
fn is_native_log(line: &str) -> bool {
    [".cpp:", ".cc:", ".h:"].iter().any(|file| line.contains(file))
}
