//! Parsing one of trainit's flags, on its own command line or on torchrun's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::spec::{Given, Spec, Value};
use super::table;
use crate::base::error::{Error, Result};
use crate::base::text;

const SEE_HELP: &str = "see trainit --help";

pub fn longs(for_dmlc: bool) -> impl Iterator<Item = &'static str> {
    table::valid(for_dmlc).flat_map(Spec::longs)
}

/// The option that is written as `--long`, `--long_name` or `-s`.
pub fn find(name: &str, for_dmlc: bool) -> Option<&'static Spec> {
    let long = name.strip_prefix("--").map(|long| long.replace('_', "-"));
    table::valid(for_dmlc).find(|spec| match &long {
        Some(long) => spec.longs().any(|known| known == long),
        None => spec.short.is_some_and(|short| name.ends_with(short)),
    })
}

pub fn malformed(error: lexopt::Error) -> Error {
    Error::new(error, SEE_HELP)
}

/// Reads the value, if any, of the flag that `parser` has just given.
pub fn read_flag(parser: &mut lexopt::Parser, spec: &'static Spec, name: String) -> Result<Given> {
    let value = match spec.value {
        Value::Optional(_) if name.starts_with("--") => parser.optional_value().unwrap_or_default(),
        Value::None | Value::Optional(_) => OsString::new(),
        Value::Required(what) => match parser.value() {
            Ok(value) if is_value(&value) => value,
            _ => {
                let cure = format!("give {name} {what}");
                return Err(Error::new(format!("{name} has no value"), cure));
            }
        },
    };
    Ok(Given { spec, name, value, is_variable: false })
}

/// Whether `word` is neither blank nor the next flag.
fn is_value(word: &OsStr) -> bool {
    !word.as_bytes().trim_ascii().is_empty() && !word.as_bytes().starts_with(b"--")
}

pub fn unknown_option(name: &str, known: impl Iterator<Item = &'static str>) -> Error {
    let cure = match name.strip_prefix("--").and_then(|long| text::near_miss(long, known)) {
        Some(near) => format!("did you mean --{near}?"),
        None => format!("the worker's options go after its command; {SEE_HELP}"),
    };
    Error::new(format!("unknown option {}", text::shorten(name, 80)), cure)
}
