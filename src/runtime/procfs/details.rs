//! What a process runs, and what it has open. Any of this may block, so a thread reads it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use nix::unistd::Pid;

use super::{Descriptor, as_owner_of, read};
use crate::mpi::agent;
use crate::process_tree::table::{Channel, Kind, LauncherKind, Program, Script, Stdin};
use crate::process_tree::{programs, script};

/// Where bash and dash keep the script that they are running.
const SCRIPT_DESCRIPTORS: [i32; 2] = [255, 10];
const SCRIPT_BYTES: u64 = 256 << 10;
const MOST_DESCRIPTORS: usize = 64;

#[derive(Clone)]
pub struct Details {
    pub program: Program,
    pub stdin: Stdin,
    pub outputs: Vec<Channel>,
}

impl Details {
    pub fn is_shell(&self) -> bool {
        self.program.kind == Kind::Shell
    }
}

pub fn of(pid: Pid, knows_launchers: bool) -> Details {
    as_owner_of(pid, || read_details(pid, knows_launchers))
}

fn read_details(pid: Pid, knows_launchers: bool) -> Details {
    let executable = executable(pid);
    let argv = strings(pid, "cmdline");
    let kind = programs::kind(&executable, &argv);
    let is_shell = kind == Kind::Shell;
    let descriptors: Vec<_> = Descriptor::all_of(pid).take(MOST_DESCRIPTORS).collect();
    let program = Program {
        name: programs::name(&argv),
        kind,
        launcher: if knows_launchers { launcher(pid, &executable, &argv) } else { None },
        serves_files: descriptors.iter().any(|found| found.target == Path::new("/dev/fuse")),
        sleeps_for: programs::sleep_time(&argv),
        script: if is_shell { script(pid, &argv) } else { None },
    };
    let outputs = descriptors.iter().filter(|found| is_output(found, is_shell));
    Details { program, stdin: stdin(pid), outputs: outputs.filter_map(channel).collect() }
}

/// Stdout and stderr count as output, and so does any other pipe that a shell writes.
fn is_output(descriptor: &Descriptor, is_shell: bool) -> bool {
    if descriptor.link.ends_with("1") || descriptor.link.ends_with("2") {
        return true;
    }
    is_shell && descriptor.is_pipe() && !descriptor.is_read_only()
}

/// The path of the process's program. It is empty where trainit may not see it.
pub fn executable(pid: Pid) -> String {
    let path = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    path.to_string_lossy().trim_end_matches(" (deleted)").to_owned()
}

fn strings(pid: Pid, file: &str) -> Vec<String> {
    read(pid, file).split('\0').filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

/// The name of the pipe or file behind `descriptor`. A device or a socket has none.
fn channel(descriptor: &Descriptor) -> Option<Channel> {
    let target = &descriptor.target;
    let is_device = target.starts_with("/dev") && !target.starts_with("/dev/shm");
    let is_file = target.is_absolute() && !is_device;
    if descriptor.is_pipe() || is_file { Some(target.to_string_lossy().into_owned()) } else { None }
}

fn stdin(pid: Pid) -> Stdin {
    let found = match Descriptor::of(pid, 0) {
        Ok(found) => found,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Stdin::Hidden,
        Err(_) => return Stdin::Other,
    };
    let is_trainits = || fs::read_link("/proc/self/fd/0").is_ok_and(|own| own == found.target);
    match channel(&found) {
        Some(_) if is_trainits() => Stdin::Other,
        Some(name) if found.is_pipe() => Stdin::Pipe(name),
        Some(name) => Stdin::Named(name),
        None if found.target == Path::new("/dev/null") && found.is_read_only() => Stdin::Null,
        None => Stdin::Other,
    }
}

fn script(pid: Pid, argv: &[String]) -> Option<Script> {
    if let Some(text) = script::inline(argv) {
        return Some(script::skim(text, argv));
    }
    let bytes = SCRIPT_DESCRIPTORS.into_iter().find_map(|fd| read_open_file(pid, fd))?;
    Some(script::skim(&String::from_utf8_lossy(&bytes), argv))
}

/// The start of the ordinary file that the process has open as `fd`.
fn read_open_file(pid: Pid, fd: i32) -> Option<Vec<u8>> {
    let link = format!("/proc/{pid}/fd/{fd}");
    // Reading a pipe or a terminal would take the shell's own input.
    if !fs::metadata(&link).ok()?.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(link).ok()?.take(SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn launcher(pid: Pid, executable: &str, argv: &[String]) -> Option<LauncherKind> {
    match executable.rsplit('/').next()? {
        "orterun" | "prterun" | "prte" if agent::is_in_use(argv, &strings(pid, "environ")) => {
            Some(LauncherKind::Relays(agent::RELAYED_STOP))
        }
        "mpiexec.hydra" => Some(LauncherKind::HidesFailures),
        "hydra_pmi_proxy" | "pmi_proxy" => Some(LauncherKind::Lingers),
        _ => None,
    }
}
