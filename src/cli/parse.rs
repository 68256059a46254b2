//! From arguments and variables to the configuration. Parsing stops at the command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use lexopt::Arg;

use super::program::Program;
use super::resolve::{Resolved, resolve};
use super::table::{self, SECTIONS, Spec, Value, Variable};
use super::values::Given;
use super::{Action, Flags, inits, torchrun};
use crate::base::env::Environment;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::job::Input;
use crate::link::TOKEN_VARIABLE;
use crate::runtime::logging::FILTER_VARIABLE;

const DMLC_COMMAND: &str = "dmlc-mpi";
const SEE_HELP: &str = "see trainit --help";

const OTHER_TOOLS_NAMES: [(&str, &str); 7] = [
    ("NNODES", "num-nodes"),
    ("RANK", "node-rank"),
    ("NPROC_PER_NODE", "nproc"),
    ("CMD", "command"),
    ("MASTER_ADDR", "coordinator-host"),
    ("MASTER_PORT", "coordinator-port"),
    ("COORDINATOR", "coordinator-host"),
];

pub fn parse(arguments: &[OsString], env: &Environment) -> Result<Resolved> {
    let mut options = Flags::default();
    let (program, arguments) = Program::split(arguments);
    options.stops.kills_at_third_interrupt =
        matches!(program, Program::Trainit | Program::Torchrun(_));
    let flags = match program {
        Program::Torchrun(path) => torchrun::translate(path, arguments, env, &mut options)?,
        _ => read_command_line(arguments, &mut options)?,
    };
    // These have nothing to do with a job, so no variable may get in their way.
    if let Some(flag) = flags.iter().find(|flag| flag.spec.variable == Variable::None) {
        (flag.spec.apply)(&mut options, flag)?;
        return resolve(options);
    }

    let variables = read_variables(env, &flags, &mut options)?;
    let given: Vec<_> = variables.iter().chain(&flags).collect();
    for default in defaults(program, env, &given) {
        (default.spec.apply)(&mut options, &default)?;
    }
    for given in given {
        (given.spec.apply)(&mut options, given)?;
        if let (true, Some(variable)) = (given.spec.reaches_ranks, given.spec.variable_name()) {
            let value =
                if given.spec.value == Value::None { "1".into() } else { given.value.clone() };
            add_for_ranks(&mut options.plan.for_ranks, variable, value, given.spec);
        }
    }
    check_combination(&options, &variables, &flags)?;
    let is_option =
        |name: &&OsString| table::is_option_variable(name.as_bytes()) || *name == TOKEN_VARIABLE;
    options.plan.option_variables = env.keys().filter(is_option).cloned().collect();
    resolve(options)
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
fn add_for_ranks(known: &mut Vec<(String, OsString)>, name: String, value: OsString, spec: &Spec) {
    match known.iter_mut().find(|(other, _)| *other == name) {
        Some((_, list)) if spec.value == Value::Required("LIST") => {
            list.push(",");
            list.push(value);
        }
        Some((_, earlier)) => *earlier = value,
        None => known.push((name, value)),
    }
}

fn specs(for_dmlc: bool) -> impl Iterator<Item = &'static Spec> {
    // dmlc-mpi's own come first, since its -s is not tini's.
    SECTIONS
        .iter()
        .rev()
        .filter(move |section| for_dmlc || !section.is_dmlc)
        .flat_map(|section| section.specs)
}

pub(super) fn longs(for_dmlc: bool) -> impl Iterator<Item = &'static str> {
    specs(for_dmlc).flat_map(Spec::longs)
}

/// By `--long`, `--long_name` or `-s`.
pub(super) fn find(name: &str, for_dmlc: bool) -> Option<&'static Spec> {
    let long = name.strip_prefix("--").map(|long| long.replace('_', "-"));
    specs(for_dmlc).find(|spec| match &long {
        Some(long) => spec.longs().any(|known| known == long),
        None => spec.short.is_some_and(|short| name.ends_with(short)),
    })
}

pub(super) fn malformed(error: lexopt::Error) -> Error {
    Error::new(error, SEE_HELP)
}

/// Returns the flags, and puts the command into `options`.
fn read_command_line(arguments: &[OsString], options: &mut Flags) -> Result<Vec<Given>> {
    let mut flags = Vec::new();
    options.plan.command = read_flags(arguments, false, &mut flags)?;
    if options.plan.command.first().is_some_and(|word| word == DMLC_COMMAND) {
        options.plan.is_dmlc = true;
        options.plan.command = read_flags(&options.plan.command[1..], true, &mut flags)?;
    }
    Ok(flags)
}

/// Returns the command.
fn read_flags(
    arguments: &[OsString],
    for_dmlc: bool,
    flags: &mut Vec<Given>,
) -> Result<Vec<OsString>> {
    let mut parser = lexopt::Parser::from_args(arguments.iter().cloned());
    loop {
        let name = match parser.next().map_err(malformed)? {
            None => return Ok(Vec::new()),
            Some(Arg::Value(program)) => {
                return Ok([program]
                    .into_iter()
                    .chain(parser.raw_args().map_err(malformed)?)
                    .collect());
            }
            Some(Arg::Short(letter)) => format!("-{letter}"),
            Some(Arg::Long(long)) => format!("--{long}"),
        };
        let spec = find(&name, for_dmlc).ok_or_else(|| {
            torchrun::misplaced(&name).unwrap_or_else(|| unknown_option(&name, longs(for_dmlc)))
        })?;
        flags.push(read_flag(&mut parser, spec, name)?);
    }
}

/// Reads the value, if any, of the flag that `parser` has just given.
pub(super) fn read_flag(
    parser: &mut lexopt::Parser,
    spec: &'static Spec,
    name: String,
) -> Result<Given> {
    let value = match spec.value {
        Value::Optional(_) if name.starts_with("--") => parser.optional_value().unwrap_or_default(),
        Value::None | Value::Optional(_) => OsString::new(),
        Value::Required(what) => {
            let is_value = |value: &OsString| {
                !value.as_bytes().trim_ascii().is_empty() && !value.as_bytes().starts_with(b"--")
            };
            let value = parser.value().ok().filter(is_value);
            value.ok_or_else(|| {
                Error::new(format!("{name} has no value"), format!("give {name} {what}"))
            })?
        }
    };
    Ok(Given { spec, name, value, is_variable: false })
}

pub(super) fn unknown_option(name: &str, known: impl Iterator<Item = &'static str>) -> Error {
    let cure = match name.strip_prefix("--").and_then(|long| text::near_miss(long, known)) {
        Some(near) => format!("did you mean --{near}?"),
        None => format!("the worker's options go after its command; {SEE_HELP}"),
    };
    Error::new(format!("unknown option {}", text::shorten(name, 80)), cure)
}

fn read_variables(env: &Environment, flags: &[Given], options: &mut Flags) -> Result<Vec<Given>> {
    let mut variables = Vec::new();
    for (name, value) in env {
        let Some((prefix, rest)) = name.as_bytes().split_at_checked("TRAINIT_".len()) else {
            continue;
        };
        if !prefix.eq_ignore_ascii_case(b"TRAINIT_")
            || rest.starts_with(b"JOB_")
            || name == FILTER_VARIABLE
            || name == TOKEN_VARIABLE
        {
            continue;
        }
        let name = name.to_string_lossy();
        let Some(input) = Input::variable(&name, value) else { continue };
        let Some(spec) = specs(options.plan.is_dmlc)
            .find(|spec| prefix == b"TRAINIT_" && spec.has_variable(rest))
        else {
            options.plan.warnings.extend(misspelling(&name));
            continue;
        };
        if flags.iter().any(|flag| flag.spec.long == spec.long) {
            continue;
        }
        let given = |value: &OsStr| Given {
            spec,
            name: name.to_string(),
            value: value.to_owned(),
            is_variable: true,
        };
        match (spec.value, spec.variable) {
            (Value::None, _) => {
                // TRAINIT_VERBOSE=2 is -vv.
                let times = input
                    .text
                    .parse::<u8>()
                    .ok()
                    .map_or_else(|| input.boolean().map(u8::from), Ok)?;
                variables.extend((0..times.min(2)).map(|_| given(value)));
            }
            // A variable can switch an option off, unless off is a value of its own.
            (Value::Optional(_), _)
                if text::boolean(&input.text) == Some(false)
                    && !(spec.choices)().contains(&"off") => {}
            (_, Variable::List(',')) => {
                variables.extend(text::items(&input.text).map(|item| given(item.as_ref())))
            }
            (_, Variable::List(separator)) => {
                let items = input
                    .text
                    .split([separator, '\n'])
                    .map(text::trim)
                    .filter(|item| !item.is_empty());
                variables.extend(items.map(|item| given(item.as_ref())));
            }
            _ => variables.push(given(value)),
        }
    }
    Ok(variables)
}

fn misspelling(variable: &str) -> Option<String> {
    if table::is_option_variable(variable.as_bytes()) {
        return None;
    }
    let longs = table::all().filter(|spec| spec.variable != Variable::None).map(|spec| spec.long);
    let typed = variable.get("TRAINIT_".len()..)?;
    let borrowed = OTHER_TOOLS_NAMES
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(typed))
        .map(|(_, long)| *long);
    let near = borrowed.or_else(|| text::near_miss(typed, longs))?;
    let meant = table::all().find(|spec| spec.long == near)?.variable_name()?;
    Some(format!("{variable} is ignored; did you mean {meant}?"))
}

fn check_combination(options: &Flags, variables: &[Given], flags: &[Given]) -> Result<()> {
    let given =
        |test: &dyn Fn(&Spec) -> bool| flags.iter().chain(variables).find(|given| test(given.spec));
    let clash = |a: &Given, b: &Given, why: &str| {
        Err(Error::new(format!("{} can't go with {}: {why}", a.name, b.name), "drop one of them"))
    };
    if let (Some(exec), Some(other)) =
        (given(&|spec| spec.long == "exec"), given(&|spec| spec.needs_supervisor))
    {
        return clash(exec, other, "that needs trainit to stay");
    }
    if let (Some(group), Some(child)) =
        (given(&|spec| spec.long == "group"), given(&|spec| spec.long == "single-child"))
        && group.is_variable == child.is_variable
    {
        return clash(group, child, "each says where signals go");
    }
    let has_no_use =
        |spec: &Spec| ["exec", "nproc", "args", "print-env", "label"].contains(&spec.long);
    match given(&has_no_use) {
        Some(other)
            if options.plan.is_dmlc
                && (!other.is_variable
                    || options.action == Action::PrintEnv
                    || options.plan.exec) =>
        {
            Err(Error::new(format!("{} has no meaning for {DMLC_COMMAND}", other.name), "drop it"))
        }
        _ => Ok(()),
    }
}
