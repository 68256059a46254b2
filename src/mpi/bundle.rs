//! Variables packed for the way through mpirun.
//!
//! Open MPI forwards every `OMPI_*` variable exactly, and keeps it off command lines unless it is
//! an `OMPI_MCA_*`. Its lists of names to forward cut values at `=` or `;`, or clash with `-x`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::base::env::{Environment, Variables, split_entry};

const PREFIX: &str = "OMPI_TRAINIT_ENV_";
/// Well under Linux's limit for one variable.
const PART_BYTES: usize = 100_000;

/// Variables in order. A name may appear more than once.
pub type Entries = Vec<(OsString, OsString)>;

pub fn is_part(name: &OsStr) -> bool {
    name.as_bytes().starts_with(PREFIX.as_bytes())
}

/// Each entry is `LENGTH:NAME=value`, so no byte needs escaping. A full stop ends the whole.
pub fn pack(entries: &Entries) -> Variables {
    let mut bytes = Vec::new();
    for (name, value) in entries {
        let length = name.len() + 1 + value.len();
        bytes.extend_from_slice(format!("{length}:").as_bytes());
        bytes.extend_from_slice(name.as_bytes());
        bytes.push(b'=');
        bytes.extend_from_slice(value.as_bytes());
    }
    bytes.push(b'.');
    let mut parts = Variables::new();
    for (number, part) in bytes.chunks(PART_BYTES).enumerate() {
        parts.insert(format!("{PREFIX}{number}"), OsString::from_vec(part.to_vec()));
    }
    parts
}

/// `None` if the parts are missing or damaged.
pub fn unpack<'a>(part: impl Fn(&str) -> Option<&'a OsString>) -> Option<Entries> {
    let parts = (0..).map_while(|number| part(&format!("{PREFIX}{number}")));
    let bytes: Vec<u8> = parts.flat_map(|part| part.as_bytes()).copied().collect();
    let mut entries = Vec::new();
    let mut rest = bytes.as_slice();
    while !rest.starts_with(b".") {
        let colon = rest.iter().position(|byte| *byte == b':')?;
        let length = str::from_utf8(&rest[..colon]).ok()?.parse().ok()?;
        let (entry, after) = rest[colon + 1..].split_at_checked(length)?;
        entries.push(split_entry(entry)?);
        rest = after;
    }
    Some(entries)
}

pub fn is_in(env: &Environment) -> bool {
    env.contains_key(OsStr::new(&format!("{PREFIX}0")))
}

/// What `--explain` shows in place of a part: the names, never the values.
pub fn describe(name: &str, variables: &Variables) -> Option<String> {
    let entries = match name.strip_prefix(PREFIX)? {
        "0" => unpack(|part| variables.get(part))?,
        _ => return Some("(continued)".to_owned()),
    };
    let mut names: Vec<_> = entries.iter().map(|(name, _)| name.to_string_lossy()).collect();
    names.dedup();
    Some(format!("(carries {})", names.join(", ")))
}
