//! From arguments and variables to the configuration. A flag beats its variable, and a variable
//! beats the default of the program that trainit stands in for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::flags::Flags;
use super::program::Program;
use super::resolve::{Resolved, resolve};
use super::spec::{Given, Value, Variable};
use super::{command_line, conflicts, inits, table, torchrun, variables};
use crate::base::env::Environment;
use crate::base::error::Result;
use crate::link::TOKEN_VARIABLE;

pub fn parse(arguments: &[OsString], env: &Environment) -> Result<Resolved> {
    let mut flags = Flags::default();
    let (program, arguments) = Program::split(arguments);
    flags.stops.kills_at_third_interrupt =
        matches!(program, Program::Trainit | Program::Torchrun(_));
    let from_arguments = match program {
        Program::Torchrun(path) => torchrun::translate(path, arguments, env, &mut flags)?,
        _ => command_line::read(arguments, &mut flags)?,
    };
    // `--help` and its like have nothing to do with a job, so no variable may get in their way.
    if let Some(given) = from_arguments.iter().find(|given| given.spec.variable == Variable::None) {
        given.apply(&mut flags)?;
        return resolve(flags);
    }

    let from_variables = variables::read(env, &from_arguments, &mut flags)?;
    let from_user: Vec<_> = from_variables.iter().chain(&from_arguments).collect();
    for default in defaults(program, env, &from_user) {
        default.apply(&mut flags)?;
    }
    for given in from_user {
        given.apply(&mut flags)?;
        if given.spec.reaches_ranks {
            add_for_ranks(&mut flags.plan.for_ranks, given);
        }
    }
    conflicts::check(&flags, &from_arguments, &from_variables)?;
    let is_option =
        |name: &&OsString| table::is_option_variable(name.as_bytes()) || *name == TOKEN_VARIABLE;
    flags.plan.option_variables = env.keys().filter(is_option).cloned().collect();
    resolve(flags)
}

/// What the program that trainit stands in for does, wherever the user has said nothing else.
fn defaults(program: Program, env: &Environment, given: &[&Given]) -> Vec<Given> {
    let mut defaults = match program {
        Program::Trainit => Vec::new(),
        Program::Tini => inits::tini_defaults(env),
        Program::DumbInit => inits::dumb_init_defaults(env, given),
        Program::Torchrun(_) => torchrun::defaults(),
    };
    // The user's uses of a repeatable option add to the defaults.
    defaults.retain(|default| {
        matches!(default.spec.variable, Variable::List(_))
            || given.iter().all(|given| given.spec.long != default.spec.long)
    });
    defaults
}

/// A rank gets one variable for an option, however often that was given.
fn add_for_ranks(known: &mut Vec<(String, OsString)>, given: &Given) {
    let Some(name) = given.spec.variable_name() else { return };
    let value = if given.spec.value == Value::None { "1".into() } else { given.value.clone() };
    match known.iter_mut().find(|(other, _)| *other == name) {
        Some((_, list)) if given.spec.value == Value::Required("LIST") => {
            list.push(",");
            list.push(value);
        }
        Some((_, earlier)) => *earlier = value,
        None => known.push((name, value)),
    }
}
