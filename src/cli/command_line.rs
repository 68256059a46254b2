//! trainit's own command line. Parsing stops at the command.

use std::ffi::OsString;

use lexopt::Arg;

use super::flags::Flags;
use super::parse::{self, malformed};
use super::spec::Given;
use super::torchrun;
use crate::base::error::{Error, Result};

pub const DMLC_COMMAND: &str = "dmlc-mpi";

/// Returns the options that were given, and puts the command into `flags`.
pub fn read(arguments: &[OsString], flags: &mut Flags) -> Result<Vec<Given>> {
    let mut given = Vec::new();
    let mut command = read_up_to_command(arguments, false, &mut given)?;
    if command.first().is_some_and(|word| word == DMLC_COMMAND) {
        flags.plan.is_dmlc = true;
        command = read_up_to_command(&command[1..], true, &mut given)?;
    }
    flags.plan.command = command;
    Ok(given)
}

/// Adds the options to `given`, and returns the command.
fn read_up_to_command(
    arguments: &[OsString],
    for_dmlc: bool,
    given: &mut Vec<Given>,
) -> Result<Vec<OsString>> {
    let mut parser = lexopt::Parser::from_args(arguments.iter().cloned());
    while let Some(argument) = parser.next().map_err(malformed)? {
        let name = match argument {
            Arg::Short(letter) => format!("-{letter}"),
            Arg::Long(long) => format!("--{long}"),
            Arg::Value(program) => {
                let mut command = vec![program];
                command.extend(parser.raw_args().map_err(malformed)?);
                return Ok(command);
            }
        };
        let Some(spec) = parse::find(&name, for_dmlc) else {
            return Err(unknown_option(&name, for_dmlc));
        };
        given.push(parse::read_flag(&mut parser, spec, name)?);
    }
    Ok(Vec::new())
}

fn unknown_option(name: &str, for_dmlc: bool) -> Error {
    torchrun::misplaced(name).unwrap_or_else(|| parse::unknown_option(name, parse::longs(for_dmlc)))
}
