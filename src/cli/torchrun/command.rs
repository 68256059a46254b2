//! The command that torchrun would start for a script.

use std::ffi::{OsStr, OsString};

use super::flags::CommandLine;
use crate::base::error::{Error, Result};

pub fn build(line: &CommandLine, python: &OsStr) -> Result<Vec<OsString>> {
    if line.script.is_empty() {
        return Err(Error::new("there is no script to run", "name one after the options"));
    }
    let mut command = vec![python.to_owned(), "-u".into()];
    if line.switch("run-path")?.is_none() {
        match (line.switch("no-python")?, line.switch("module")?) {
            (None, None) => {}
            (None, Some(_)) => command.push("-m".into()),
            (Some(_), None) => command.clear(),
            (Some(no_python), Some(module)) => {
                let problem = format!("{} can't go with {}", no_python.name, module.name);
                return Err(Error::new(problem, "drop one of them"));
            }
        }
    }
    command.extend_from_slice(&line.script);
    Ok(command)
}
