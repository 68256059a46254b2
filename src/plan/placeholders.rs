//! `%{NAME}` in an argument, replaced without a shell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::job::VARIABLE_PREFIX;

/// The facts that differ between the ranks that a launcher is about to start.
const PER_RANK: [&str; 4] = ["NODE_RANK", "RANK", "LOCAL_RANK", "ROLE_INDEX"];

pub struct Values<'a> {
    pub lookup: &'a dyn Fn(&str) -> Option<OsString>,
    /// Whether names outside `TRAINIT_JOB_*` are placeholders too.
    pub any_name: bool,
    pub is_launcher: bool,
    /// Placeholders that stay as they are if unset.
    pub may_be_unset: &'a dyn Fn(&str) -> bool,
}

pub fn expand_all(command: &[OsString], values: &Values) -> Result<Vec<OsString>> {
    command.iter().map(|word| expand(word, values)).collect()
}

pub fn expand(word: &OsStr, values: &Values) -> Result<OsString> {
    let (mut rest, mut expanded) = (word.as_bytes(), Vec::new());
    while let Some((first, after)) = rest.split_first() {
        let is_escaped = rest.starts_with(b"%%{");
        let start = if is_escaped { after } else { rest };
        let Some(name) = placeholder_at(start)
            .filter(|name| values.any_name || name.starts_with(VARIABLE_PREFIX))
        else {
            expanded.push(*first);
            rest = after;
            continue;
        };
        let (literal, after) = start.split_at("%{}".len() + name.len());
        let value = if is_escaped { None } else { value_of(name, values)? };
        match value {
            Some(value) => expanded.extend(value.as_bytes()),
            None => expanded.extend(literal),
        }
        if expanded.len() >= limits::EXEC_STRING_BYTES {
            return Err(Error::new(
                format!("%{{{name}}} makes an argument longer than Linux's limit of 128 KiB"),
                "read it from the env file",
            ));
        }
        rest = after;
    }
    Ok(OsString::from_vec(expanded))
}

fn placeholder_at(bytes: &[u8]) -> Option<&str> {
    let inside = bytes.strip_prefix(b"%{")?;
    let length =
        inside.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"_-".contains(byte))?;
    let is_name = inside[length] == b'}' && (inside[0].is_ascii_alphabetic() || inside[0] == b'_');
    if is_name { str::from_utf8(&inside[..length]).ok() } else { None }
}

fn value_of(name: &str, values: &Values) -> Result<Option<OsString>> {
    let escape = format!("write %%{{{name}}} to leave it for an inner trainit");
    if values.is_launcher
        && name.strip_prefix(VARIABLE_PREFIX).is_some_and(|fact| PER_RANK.contains(&fact))
    {
        return Err(Error::new(
            format!("%{{{name}}} would give every rank the launcher's own value"),
            escape,
        ));
    }
    match (values.lookup)(name) {
        None if !(values.may_be_unset)(name) => Err(Error::new(
            format!("%{{{name}}} has no value, because {name} is not set"),
            format!("see --explain for what is known, or {escape}"),
        )),
        value => Ok(value),
    }
}
