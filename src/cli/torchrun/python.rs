//! The Python that torchrun would have been installed for.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::host::Host;
use crate::sys::files::find_program;

/// Its argument is a kind of device, or `accelerator` for whichever kind PyTorch would use.
/// The timer ends it if a driver hangs.
const COUNT_DEVICES: &str = "\
import faulthandler, sys
faulthandler.dump_traceback_later(120, exit=True)
import torch
devices = getattr(torch, sys.argv[1])
print(devices.device_count() if devices.is_available() else 0)";

/// `program` is how trainit was called.
pub fn find(program: &Path, host: &Host) -> OsString {
    if let Some(chosen) = host.raw("PYTHON_EXEC") {
        return chosen.to_owned();
    }
    // As in venv/bin/trainit-torchrun, which works without activating the environment.
    let beside = program.with_file_name("python");
    let is_environment =
        ["../pyvenv.cfg", "../conda-meta"].iter().any(|mark| program.with_file_name(mark).exists());
    if program.components().count() > 1 && is_environment && beside.is_file() {
        return std::path::absolute(&beside).unwrap_or(beside).into();
    }
    let has = |name: &str| find_program(OsStr::new(name), host.raw("PATH")).is_some();
    if !has("python") && has("python3") { "python3" } else { "python" }.into()
}

/// How many devices of this kind PyTorch can use, or `None` if it finds none or can't be asked.
pub fn count_devices(python: &OsStr, host: &Host, kind: &str) -> Option<usize> {
    let mut command = Command::new(python);
    command.args(["-c", COUNT_DEVICES, kind]).env_clear().envs(&host.env);
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    // Some makers' extensions print a banner first.
    let count = String::from_utf8_lossy(&output.stdout).lines().last()?.parse().ok();
    count.filter(|count| *count > 0)
}
