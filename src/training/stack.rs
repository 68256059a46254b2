//! A Python thread's stack: reading it from faulthandler's dump, and what it shows.

use serde::Deserialize;

use crate::base::text;

/// It ends the heading of each thread in faulthandler's dump.
pub const THREAD_HEADING: &str = "(most recent call first):";
const ABORT_HEADING: &str = "Fatal Python error: Aborted";
/// faulthandler prints this in place of the threads after the hundredth.
const MORE_THREADS: &str = "...";
const FRAME_BYTES: usize = 200;

/// Where the innermost frame of a rank stands that waits for the others, or for its device.
const WAITS: [&str; 15] = [
    "torch/distributed/",
    "torch/nn/parallel/",
    "torch/autograd/",
    "torch/cuda/",
    "deepspeed/comm/",
    "horovod/",
    "jax/experimental/multihost_utils",
    "jax/_src/interpreters/",
    "jax/_src/api.py",
    "jax/_src/array.py",
    "jax/_src/pjit.py",
    "jax/_src/pmap.py",
    "tensorflow/python/distribute/",
    "tensorflow/python/eager/",
    "tensorflow/python/ops/gen_collective_ops",
];
/// A frame in one of these, at any depth, waits for other ranks and for nothing else.
const COLLECTIVES: [&str; 3] = [
    "torch/distributed/distributed_c10d.py",
    "jax/experimental/multihost_utils",
    "tensorflow/python/ops/gen_collective_ops",
];
const DATA_LOADER: &str = "torch/utils/data/";
const IMPORT_MACHINERY: &str = "<frozen importlib._bootstrap";
/// The file and the function in which each debugger waits for its user.
const PROMPTS: [(&str, &str); 6] = [
    ("pdb.py", "interaction"),
    ("debugger.py", "interaction"),
    ("code.py", "interact"),
    ("interactiveshell.py", "interact"),
    ("pydevd.py", "do_wait_suspend"),
    ("api.py", "wait_for_client"),
];

/// The observer sends one as a list.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Frame {
    pub path: String,
    pub line: u32,
    pub function: String,
}

impl Frame {
    /// From a line of faulthandler's dump, or of a traceback.
    pub fn parse(line: &str) -> Option<Self> {
        let (path, place) = line.trim_start().strip_prefix("File \"")?.rsplit_once("\", line ")?;
        let (number, function) = place.split_once(" in ")?;
        let line = number.trim_end_matches(',').parse().unwrap_or(0);
        Some(Self { path: path.to_owned(), line, function: function.to_owned() })
    }

    /// From its package down.
    fn library_file(&self) -> Option<&str> {
        if self.path.starts_with("<frozen") {
            return Some(&self.path);
        }
        if let Some((_, file)) = self.path.rsplit_once("-packages/") {
            return Some(file);
        }
        let (_, in_standard_library) = self.path.rsplit_once("/lib/python3.")?;
        Some(in_standard_library.split_once('/')?.1)
    }

    fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_in_library(&self) -> bool {
        self.library_file().is_some()
    }

    pub fn is_in(&self, package: &str) -> bool {
        self.library_file().is_some_and(|file| file.starts_with(package))
    }

    /// The module's name, as `import` spells it.
    fn module(&self) -> String {
        let path = self.path.trim_end_matches(".py").trim_end_matches("/__init__");
        match self.library_file() {
            Some(file) => {
                file.trim_end_matches(".py").trim_end_matches("/__init__").replace('/', ".")
            }
            None => path.rsplit('/').next().unwrap_or_default().to_owned(),
        }
    }

    /// Such as `train.py:12 in step`.
    pub fn shown(&self) -> String {
        let file = self.library_file().unwrap_or(self.file_name());
        text::shorten(&format!("{file}:{} in {}", self.line, self.function), FRAME_BYTES)
    }
}

/// Innermost first. Empty where it is unknown.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Stack(pub Vec<Frame>);

impl Stack {
    /// The main thread's, from the end of what a worker printed as it was aborted.
    pub fn at_abort(stderr: &str) -> Self {
        if let Some((_, dump)) = stderr.rsplit_once(ABORT_HEADING) {
            return Self::of_main_thread(dump);
        }
        // A long dump pushes its own heading out of the part that is kept.
        let begins_in_dump = stderr.lines().skip(1).take(4).any(is_dumped_frame);
        if begins_in_dump { Self::of_main_thread(stderr) } else { Self::default() }
    }

    /// The main thread comes last in a dump, but for the C stack that Python 3.14 adds.
    pub fn of_main_thread(dump: &str) -> Self {
        let mut frames = Vec::new();
        let mut is_next_thread = false;
        for line in dump.lines() {
            if line == MORE_THREADS {
                return Self::default();
            }
            if line.ends_with(THREAD_HEADING) && line.contains("hread 0x") {
                is_next_thread = true;
                frames.clear();
            } else if is_next_thread && is_dumped_frame(line) {
                frames.extend(Frame::parse(line));
            }
        }
        Self(frames)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A model's own code runs below DDP's frames, so only the innermost counts.
    pub fn may_wait_for_peers(&self) -> bool {
        self.0.first().is_some_and(|frame| WAITS.iter().any(|package| frame.is_in(package)))
    }

    pub fn is_in_collective(&self) -> bool {
        self.0.iter().any(|frame| COLLECTIVES.iter().any(|package| frame.is_in(package)))
    }

    pub fn is_loading_data(&self) -> bool {
        self.0.iter().any(|frame| frame.is_in(DATA_LOADER))
    }

    pub fn is_in_debugger(&self) -> bool {
        self.0.iter().any(|frame| PROMPTS.contains(&(frame.file_name(), &frame.function)))
    }

    pub fn is_in_script(&self) -> bool {
        self.0.iter().any(|frame| frame.function == "<module>")
    }

    /// Once the script is over, Python waits for the threads that are no daemons.
    pub fn is_joining_threads(&self) -> bool {
        self.0
            .last()
            .is_some_and(|it| it.file_name() == "threading.py" && it.function == "_shutdown")
    }

    /// A hash of the user's own frames that is the same on every line of a function that polls.
    pub fn fingerprint(&self) -> u64 {
        let mut own: Vec<_> = self.0.iter().filter(|frame| !frame.is_in_library()).collect();
        if own.is_empty() {
            own.extend(&self.0);
        }
        let mut described = String::new();
        for (depth, frame) in own.iter().enumerate() {
            let line = if depth == 0 && frame.function != "<module>" { 0 } else { frame.line };
            described += &format!("{}:{line}:{}\n", frame.file_name(), frame.function);
        }
        text::stable_hash(described.as_bytes())
    }

    /// The innermost module whose import is under way.
    pub fn importing(&self) -> Option<String> {
        let is_imported = |[frame, caller]: &&[Frame; 2]| {
            frame.function == "<module>" && caller.path.starts_with(IMPORT_MACHINERY)
        };
        self.0.array_windows().find(is_imported).map(|[frame, _]| frame.module())
    }

    /// The innermost frame, and then the user's own, however deep in a library the rank stands.
    pub fn summary(&self, frames: usize) -> Vec<String> {
        let has_own_frames = self.0.iter().any(|frame| !frame.is_in_library());
        let outer = self.0.iter().skip(1).filter(|frame| !has_own_frames || !frame.is_in_library());
        self.0.first().into_iter().chain(outer).take(frames).map(Frame::shown).collect()
    }
}

/// A traceback has a comma after the line's number, and a dump has none.
fn is_dumped_frame(line: &str) -> bool {
    line.starts_with("  File \"") && !line.contains(", in ")
}
