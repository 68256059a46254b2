//! Leaving out what `exec` would refuse, so that the worker still starts.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Plan;
use crate::base::error::{Error, Result};
use crate::base::limits::EXEC_STRING_BYTES;
use crate::base::text;
use crate::detect::nesting::PRIVATE_VARIABLE;
use crate::host::Host;
use crate::sys::runtime::exec_size_limit;

/// Room for the program's path, and for what the worker adds when it starts its own children.
const HEADROOM: usize = 32 << 10;
/// The `=`, the NUL and the pointer.
const OVERHEAD: usize = 2 + size_of::<usize>();
/// A variable up to this size is kept: a worker's rank is worth more than the room that it takes.
const ALWAYS_KEPT: usize = 1024;

fn cost(name: impl AsRef<OsStr>, value: &OsStr) -> usize {
    name.as_ref().len() + value.len() + OVERHEAD
}

fn is_impossible(name: &str, value: &OsStr) -> bool {
    name.bytes().any(|byte| byte == b'=' || byte == 0) || value.as_bytes().contains(&0)
}

fn is_too_large(name: &str, value: &OsStr) -> bool {
    name.len() + value.len() + 2 > EXEC_STRING_BYTES
}

pub fn can_be_set(name: &str, value: &OsStr) -> bool {
    !is_impossible(name, value) && !is_too_large(name, value)
}

pub fn fit(plan: &mut Plan, host: &Host, required: &BTreeSet<String>) -> Result<()> {
    check_arguments(plan)?;
    let impossible = names_where(plan, is_impossible);
    let mut too_large = names_where(plan, is_too_large);
    leave_out(plan, &impossible);
    leave_out(plan, &too_large);
    let crowded_out = crowded_out(plan, host, required);
    leave_out(plan, &crowded_out);
    too_large.extend(crowded_out);

    if let Some(name) = too_large.iter().chain(&impossible).find(|name| required.contains(*name)) {
        let problem = format!(
            "{name} was asked for, but is too large for the environment, where Linux allows 128 \
             KiB a variable"
        );
        return Err(Error::new(
            problem,
            "leave its set out of --export, and read it from the env file",
        ));
    }
    if !impossible.is_empty() {
        plan.recorded.retain(|name, _| !impossible.contains(name));
        let names = text::some_of(&Vec::from_iter(impossible));
        plan.warnings.push(format!(
            "left out {names}, since no variable can hold a NUL or have = in its name; read \
             TRAINIT_JOB_PARAMS"
        ));
    }
    if !too_large.is_empty() {
        let names = text::some_of(&Vec::from_iter(too_large));
        plan.warnings.push(format!(
            "too large for the environment, so left out: {names}; read the env file instead"
        ));
    }
    Ok(())
}

fn names_where(plan: &Plan, test: fn(&str, &OsStr) -> bool) -> BTreeSet<String> {
    let all = plan.shared.iter().chain(plan.workers.iter().flat_map(|worker| &worker.variables));
    all.filter(|(name, value)| test(name, value)).map(|(name, _)| name.clone()).collect()
}

fn check_arguments(plan: &Plan) -> Result<()> {
    let mut arguments = plan.workers.iter().flat_map(|worker| &worker.argv);
    match arguments.find(|word| word.len() >= EXEC_STRING_BYTES || word.as_bytes().contains(&0)) {
        Some(word) => Err(Error::new(
            format!(
                "the argument {} holds a NUL or is over Linux's limit of 128 KiB",
                text::quoted(&word.to_string_lossy())
            ),
            "have the worker read it from the env file",
        )),
        None => Ok(()),
    }
}

/// The variables to drop so that the rest fit. The largest go first, and the workers' own last.
fn crowded_out(plan: &Plan, host: &Host, required: &BTreeSet<String>) -> BTreeSet<String> {
    // The last worker has the longest numbers.
    let worker = plan.workers.last();
    let own = || worker.into_iter().flat_map(|worker| &worker.variables);
    let arguments = worker.into_iter().flat_map(|worker| &worker.argv);
    let mut total = HEADROOM;
    total += host.env.iter().map(|(name, value)| cost(name, value)).sum::<usize>();
    total += plan.shared.iter().chain(own()).map(|(name, value)| cost(name, value)).sum::<usize>();
    total += arguments.map(|word| cost("", word)).sum::<usize>();
    let mut excess = total.saturating_sub(exec_size_limit());
    let mut dropped = BTreeSet::new();
    if excess == 0 {
        return dropped;
    }

    let mut candidates = BTreeSet::new();
    for (name, value) in &plan.shared {
        let is_hyperparameter =
            name.starts_with("SM_HP_") || name.starts_with("TRAINIT_JOB_PARAM_");
        if is_hyperparameter || cost(name, value) > ALWAYS_KEPT {
            candidates.insert((Scope::Shared, Reverse(cost(name, value)), name));
        }
    }
    for (name, value) in own().filter(|(name, value)| cost(name, value) > ALWAYS_KEPT) {
        candidates.insert((Scope::Worker, Reverse(cost(name, value)), name));
    }
    for (_, Reverse(cost), name) in candidates {
        if excess > 0 && !required.contains(name) && name != PRIVATE_VARIABLE {
            excess = excess.saturating_sub(cost);
            dropped.insert(name.clone());
        }
    }
    dropped
}

/// Who a variable is for, in the order in which variables are dropped.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Shared,
    Worker,
}

pub fn leave_out(plan: &mut Plan, names: impl IntoIterator<Item = impl AsRef<str>>) {
    for name in names {
        let name = name.as_ref();
        plan.shared.remove(name);
        for worker in &mut plan.workers {
            worker.variables.remove(name);
        }
        plan.hidden.insert(name.to_owned());
    }
}
