//! Options that can't go together.

use super::command_line::DMLC_COMMAND;
use super::config::Action;
use super::flags::Flags;
use super::spec::Given;
use crate::base::error::{Error, Result};

const USELESS_FOR_DMLC: [&str; 5] = ["exec", "nproc", "args", "print-env", "label"];

pub fn check(flags: &Flags, from_arguments: &[Given], from_variables: &[Given]) -> Result<()> {
    let all = || from_arguments.iter().chain(from_variables);
    let find = |long: &str| all().find(|given| given.spec.long == long);

    if let Some(exec) = find("exec")
        && let Some(other) = all().find(|given| given.spec.needs_supervisor)
    {
        return Err(conflict(exec, other, "that needs trainit to stay"));
    }
    // If one is a flag and the other a variable, the flag simply wins.
    if let Some(group) = find("group")
        && let Some(child) = find("single-child")
        && group.is_variable == child.is_variable
    {
        return Err(conflict(group, child, "each says where signals go"));
    }
    if flags.plan.is_dmlc
        && let Some(useless) = all().find(|given| USELESS_FOR_DMLC.contains(&given.spec.long))
    {
        // A variable may be meant for the image's other commands, so it is ignored where it can be.
        let changes_action = flags.action == Action::PrintEnv || flags.plan.exec;
        if !useless.is_variable || changes_action {
            let problem = format!("{} has no meaning for {DMLC_COMMAND}", useless.name);
            return Err(Error::new(problem, "drop it"));
        }
    }
    Ok(())
}

fn conflict(one: &Given, other: &Given, why: &str) -> Error {
    Error::new(format!("{} can't go with {}: {why}", one.name, other.name), "drop one of them")
}
