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
    as_owner_of(pid, || {
        let (executable, argv) = (executable(pid), strings(pid, "cmdline"));
        let kind = programs::kind(&executable, &argv);
        let is_shell = kind == Kind::Shell;
        let descriptors: Vec<_> = Descriptor::all_of(pid).take(64).collect();
        let is_output = |found: &&Descriptor| {
            found.link.ends_with("1")
                || found.link.ends_with("2")
                || is_shell && found.is_pipe() && !found.is_read_only()
        };
        let program = Program {
            name: programs::name(&argv),
            kind,
            launcher: knows_launchers.then(|| launcher(pid, &executable, &argv)).flatten(),
            serves_files: descriptors.iter().any(|found| found.target == Path::new("/dev/fuse")),
            sleeps_for: programs::sleep_time(&argv),
            script: is_shell.then(|| script(pid, &argv)).flatten(),
        };
        Details {
            program,
            stdin: stdin(pid),
            outputs: descriptors.iter().filter(is_output).filter_map(channel).collect(),
        }
    })
}

/// Empty where trainit may not see it.
pub fn executable(pid: Pid) -> String {
    let path = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    path.to_string_lossy().trim_end_matches(" (deleted)").to_owned()
}

fn strings(pid: Pid, file: &str) -> Vec<String> {
    read(pid, file).split('\0').filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

fn channel(Descriptor { target, .. }: &Descriptor) -> Option<Channel> {
    let name = target.to_string_lossy();
    let is_device = target.starts_with("/dev") && !target.starts_with("/dev/shm");
    (name.starts_with("pipe:") || target.is_absolute() && !is_device).then(|| name.into_owned())
}

fn stdin(pid: Pid) -> Stdin {
    let found = match Descriptor::of(pid, 0) {
        Ok(found) => found,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Stdin::Hidden,
        Err(_) => return Stdin::Other,
    };
    let is_trainits = || fs::read_link("/proc/self/fd/0").is_ok_and(|own| own == found.target);
    match channel(&found).filter(|_| !is_trainits()) {
        Some(name) if found.is_pipe() => Stdin::Pipe(name),
        Some(name) => Stdin::Named(name),
        None if found.target == Path::new("/dev/null") && found.is_read_only() => Stdin::Null,
        None => Stdin::Other,
    }
}

fn script(pid: Pid, argv: &[String]) -> Option<Script> {
    let in_file = |fd| {
        let link = format!("/proc/{pid}/fd/{fd}");
        // Reading a pipe or a terminal would take the shell's own input.
        fs::metadata(&link).ok().filter(fs::Metadata::is_file)?;
        let mut bytes = Vec::new();
        File::open(link).ok()?.take(SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
        Some(script::skim(&String::from_utf8_lossy(&bytes), argv))
    };
    script::inline(argv)
        .map(|text| script::skim(text, argv))
        .or_else(|| SCRIPT_DESCRIPTORS.into_iter().find_map(in_file))
}

fn launcher(pid: Pid, executable: &str, argv: &[String]) -> Option<LauncherKind> {
    match executable.rsplit('/').next()? {
        "orterun" | "prterun" | "prte" => agent::is_in_use(argv, &strings(pid, "environ"))
            .then_some(LauncherKind::Relays(agent::RELAYED_STOP)),
        "mpiexec.hydra" => Some(LauncherKind::HidesFailures),
        "hydra_pmi_proxy" | "pmi_proxy" => Some(LauncherKind::Lingers),
        _ => None,
    }
}
