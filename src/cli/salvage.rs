//! What can still be read from a command line that was refused.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use lexopt::Arg;

use super::command_line::DMLC_COMMAND;
use super::parse::find;
use super::program::Program;
use super::table::Value;
use crate::base::env::Environment;
use crate::job::Input;
use crate::sys::files::find_program;

const REPORT_VARIABLE: &str = "TRAINIT_REPORT";
const OPTIONS_WITHOUT_A_RUN: [&str; 6] =
    ["explain", "print-env", "status", "help", "version", "install"];

/// Where the report of a run would have gone. A `--report` after the command is the worker's.
pub fn report_path(arguments: &[OsString], env: &Environment) -> Option<PathBuf> {
    let mut path = path_from_variable(env);
    let (_, arguments) = Program::split(arguments);
    let mut parser = lexopt::Parser::from_args(arguments.iter().cloned());
    let mut follows_unknown_flag = false;
    loop {
        let name = match parser.next() {
            Ok(Some(Arg::Short(letter))) => format!("-{letter}"),
            Ok(Some(Arg::Long(long))) => format!("--{long}"),
            Ok(Some(Arg::Value(word))) if word == DMLC_COMMAND => continue,
            // The word may be that flag's value.
            Ok(Some(Arg::Value(word))) if follows_unknown_flag && !is_command(&word, env) => {
                follows_unknown_flag = false;
                continue;
            }
            Ok(Some(Arg::Value(_)) | None) => return path,
            Err(_) => continue,
        };
        let spec = find(&name, false);
        follows_unknown_flag = spec.is_none();
        let Some(spec) = spec else { continue };
        if OPTIONS_WITHOUT_A_RUN.contains(&spec.long) {
            return None;
        }
        if matches!(spec.value, Value::Required(_))
            && let Some(value) = take_value(&mut parser)
            && spec.long == "report"
        {
            path = Some(value.into());
        }
    }
}

fn path_from_variable(env: &Environment) -> Option<PathBuf> {
    let value = env.get(OsStr::new(REPORT_VARIABLE))?;
    Some(Input::variable(REPORT_VARIABLE, value)?.text.into())
}

fn is_command(word: &OsStr, env: &Environment) -> bool {
    let path = env.get(OsStr::new("PATH")).map(OsString::as_os_str);
    let is_program = find_program(word, path).is_some_and(|file| file.is_file());
    is_program || word.to_string_lossy().ends_with(".py")
}

/// The value of the flag that `parser` has just given, unless the next flag stands in its place.
fn take_value(parser: &mut lexopt::Parser) -> Option<OsString> {
    if let Some(rest) = parser.try_raw_args()
        && rest.peek().is_some_and(|word| word.as_encoded_bytes().starts_with(b"--"))
    {
        return None;
    }
    parser.value().ok()
}
