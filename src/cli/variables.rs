//! The options' variables, such as `TRAINIT_NPROC`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::flags::Flags;
use super::spec::{Given, Spec, Value, Variable};
use super::table;
use crate::base::env::Environment;
use crate::base::error::Result;
use crate::base::text;
use crate::job::Input;
use crate::link::TOKEN_VARIABLE;
use crate::runtime::logging::FILTER_VARIABLE;

const PREFIX: &str = "TRAINIT_";

/// What a user of another launcher may write after the prefix, and the option that is meant.
const OTHER_TOOLS_NAMES: [(&str, &str); 7] = [
    ("NNODES", "num-nodes"),
    ("RANK", "node-rank"),
    ("NPROC_PER_NODE", "nproc"),
    ("CMD", "command"),
    ("MASTER_ADDR", "coordinator-host"),
    ("MASTER_PORT", "coordinator-port"),
    ("COORDINATOR", "coordinator-host"),
];

/// Returns the options that only a variable gives, and puts warnings into `flags`.
pub fn read(env: &Environment, from_arguments: &[Given], flags: &mut Flags) -> Result<Vec<Given>> {
    let mut found = Vec::new();
    for (name, value) in env {
        if !looks_like_option(name) {
            continue;
        }
        let name = name.to_string_lossy();
        let Some(input) = Input::variable(&name, value) else { continue };
        let Some(spec) = find(&name, flags.plan.is_dmlc) else {
            flags.plan.warnings.extend(misspelling(&name));
            continue;
        };
        if from_arguments.iter().any(|flag| flag.spec.long == spec.long) {
            continue;
        }
        for value in uses(spec, &input, value)? {
            found.push(Given { spec, name: name.to_string(), value, is_variable: true });
        }
    }
    Ok(found)
}

/// The prefix may be in any letter case here, so that a wrong one gets a warning.
fn looks_like_option(name: &OsStr) -> bool {
    let Some((prefix, rest)) = name.as_bytes().split_at_checked(PREFIX.len()) else { return false };
    prefix.eq_ignore_ascii_case(PREFIX.as_bytes())
        && !rest.starts_with(b"JOB_")
        && name != FILTER_VARIABLE
        && name != TOKEN_VARIABLE
}

fn find(variable: &str, for_dmlc: bool) -> Option<&'static Spec> {
    let rest = variable.strip_prefix(PREFIX)?;
    table::valid(for_dmlc).find(|spec| spec.has_variable(rest.as_bytes()))
}

/// The value of each use of the flag that a variable stands for. `input` is `raw`, tidied.
fn uses(spec: &Spec, input: &Input, raw: &OsStr) -> Result<Vec<OsString>> {
    let values = match (spec.value, spec.variable) {
        (Value::None, _) => vec![raw.to_owned(); times_switched_on(input)?],
        (Value::Optional(_), _) if is_switched_off(spec, input) => Vec::new(),
        (_, Variable::List(',')) => text::items(&input.text).map(OsString::from).collect(),
        (_, Variable::List(separator)) => {
            let items = input.text.split([separator, '\n']).map(text::trim);
            items.filter(|item| !item.is_empty()).map(OsString::from).collect()
        }
        _ => vec![raw.to_owned()],
    };
    Ok(values)
}

/// `TRAINIT_VERBOSE=2` is `-vv`.
fn times_switched_on(input: &Input) -> Result<usize> {
    match input.text.parse::<u8>() {
        Ok(times) => Ok(times.min(2).into()),
        Err(_) => Ok(input.boolean()?.into()),
    }
}

/// A variable can switch an option off, unless `off` is one of that option's own values.
fn is_switched_off(spec: &Spec, input: &Input) -> bool {
    text::boolean(&input.text) == Some(false) && !(spec.choices)().contains(&"off")
}

/// A warning, if `variable` comes close to an option's.
fn misspelling(variable: &str) -> Option<String> {
    if table::is_option_variable(variable.as_bytes()) {
        return None;
    }
    let long = intended_option(variable.get(PREFIX.len()..)?)?;
    let meant = table::all().find(|spec| spec.long == long)?.variable_name()?;
    Some(format!("{variable} is ignored; did you mean {meant}?"))
}

fn intended_option(typed: &str) -> Option<&'static str> {
    for (name, long) in OTHER_TOOLS_NAMES {
        if name.eq_ignore_ascii_case(typed) {
            return Some(long);
        }
    }
    let with_variable = table::all().filter(|spec| spec.variable != Variable::None);
    text::near_miss(typed, with_variable.map(|spec| spec.long))
}
