//! Finding a command and starting it, as `execvp` would.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::diagnose;
use crate::base::error::{Error, Result};
use crate::sys::files::find_program;
use crate::sys::spawn::{self, Program};

/// What runs a script that has no `#!` line.
const SHELL: &CStr = c"/bin/sh";

/// Joins `parts`. Bytes with a NUL never get here: the plan has refused or dropped them.
pub fn c_string(parts: &[&OsStr]) -> CString {
    let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum::<usize>() + 1);
    for part in parts {
        bytes.extend_from_slice(part.as_bytes());
    }
    CString::new(bytes).unwrap_or_default()
}

pub fn environment<N: AsRef<OsStr>, V: AsRef<OsStr>>(
    variables: impl IntoIterator<Item = (N, V)>,
) -> Vec<CString> {
    variables
        .into_iter()
        .map(|(name, value)| c_string(&[name.as_ref(), OsStr::new("="), value.as_ref()]))
        .collect()
}

/// A command whose file has been found.
pub struct Command {
    path: CString,
    argv: Vec<CString>,
    /// The absolute path, for looking at the file after trainit has left the directory.
    pub file: PathBuf,
}

impl Command {
    pub fn find(argv: &[OsString], env: &[&CStr]) -> Result<Self> {
        let path = env
            .iter()
            .find_map(|entry| entry.to_bytes().strip_prefix(b"PATH="))
            .map(OsStr::from_bytes);
        let name = argv.first().map_or(OsStr::new(""), OsString::as_os_str);
        let found = find_program(name, path).ok_or_else(|| diagnose::not_in_path(name))?;
        let argv = argv.iter().map(|word| c_string(&[word])).collect();
        Ok(Self {
            path: c_string(&[found.as_os_str()]),
            argv,
            file: std::path::absolute(&found).unwrap_or(found),
        })
    }

    /// Finds a command that will start much later, if ever, and checks now that it may be run.
    /// `option` names it in the error.
    pub fn find_runnable(argv: &[OsString], env: &[&CStr], option: &str) -> Result<Self> {
        let command = Self::find(argv, env).map_err(|error| error.within(option))?;
        if let Err(errno) = access(&command.file, AccessFlags::X_OK) {
            return Err(command.failure(errno).within(option));
        }
        Ok(command)
    }

    /// Frees all but the file's name.
    pub fn release(&mut self) {
        self.argv = Vec::new();
    }

    pub fn start<T>(&self, env: &[&CStr], start: impl Fn(&Program) -> nix::Result<T>) -> Result<T> {
        let argv: Vec<&CStr> = self.argv.iter().map(CString::as_c_str).collect();
        let result = match start(&Program { path: &self.path, argv: &argv, env }) {
            Err(Errno::ENOEXEC) if diagnose::is_plain_script(&self.file) => {
                let mut shell_argv = vec![SHELL, &self.path];
                shell_argv.extend(argv.iter().skip(1));
                start(&Program { path: SHELL, argv: &shell_argv, env }).map_err(|_| Errno::ENOEXEC)
            }
            result => result,
        };
        result.map_err(|errno| self.failure(errno))
    }

    fn failure(&self, errno: Errno) -> Error {
        diagnose::failed_start(&self.path.to_string_lossy(), &self.file, errno)
    }
}

/// Replaces trainit with the command. Returns only if that fails.
pub fn exec(argv: &[OsString], env: &[CString]) -> Result<std::convert::Infallible> {
    let env: Vec<_> = env.iter().map(CString::as_c_str).collect();
    Command::find(argv, &env)?.start(&env, |program| Err(spawn::exec(program)))
}
