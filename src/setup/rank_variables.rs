//! Whether a script failed for want of `RANK` and its kin, which a job of one process doesn't get.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::base::words;
use crate::host::read_bounded;

pub const HINT: &str = "a job of one process gets no RANK, WORLD_SIZE or MASTER_ADDR; to give the \
                        script these, set TRAINIT_NPROC=gpu (--nproc gpu)";
const NAMES: [&str; 6] =
    ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];
/// Signs that a script starts its workers itself, or tells PyTorch its rank in another way.
const SELF_SUFFICIENT: [&str; 5] =
    ["spawn(", "init_method=", "store=", "Process(", "is_torchelastic"];

/// In the words of Python, PyTorch, Bash and dash.
pub fn is_missed_in(error: &str) -> bool {
    NAMES.iter().any(|name| {
        let phrases = [
            format!("KeyError: '{name}'"),
            format!("environment variable {name} expected"),
            format!(" {name}: unbound variable"),
            format!(" {name}: parameter not set"),
        ];
        phrases.iter().any(|phrase| error.contains(phrase))
    })
}

/// Where the error is unseen, the hint goes only to Python code that can't run without them.
pub fn hint_from_source(command: &[OsString], directory: &Path) -> Option<String> {
    let script = words::split(command).find(|word| word.ends_with(".py"));
    let source = match script {
        Some(script) => read_bounded(&directory.join(script)).ok()?,
        // The code that `python -c` runs.
        None => command.last()?.as_bytes().to_vec(),
    };
    if are_needed_by(&String::from_utf8_lossy(&source)) { Some(HINT.to_owned()) } else { None }
}

/// Whether `source` reads one of them outright, and never asks whether any is set or sets it.
pub fn are_needed_by(source: &str) -> bool {
    let source = source.replace('\'', "\"").replace(' ', "");
    if SELF_SUFFICIENT.iter().any(|sign| source.contains(sign)) {
        return false;
    }
    let mut is_needed = source.contains("init_process_group(");
    for name in NAMES {
        let mentions = source.matches(&format!("\"{name}\"")).count();
        let lookups = source.matches(&format!("environ[\"{name}\"]")).count();
        let is_set = source.contains(&format!("environ[\"{name}\"]="));
        if mentions > lookups || is_set {
            return false;
        }
        is_needed |= lookups > 0;
    }
    is_needed
}
