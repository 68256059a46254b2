//! What `/proc` tells of trainit's descendants.

mod children;
mod descriptor;
mod details;
mod reader;
mod stat;
mod table;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

pub use descriptor::{Descriptor, reads_from};
use nix::unistd::{Gid, Pid, Uid, geteuid, getpid, setfsgid, setfsuid};
pub use reader::Reader;
pub use table::{descendants, workers};

use crate::sys::files::read_generated;

/// A `/proc` from another PID namespace would show other processes under our numbers, so it counts as none.
pub fn is_available() -> bool {
    static IS_OWN: LazyLock<bool> = LazyLock::new(|| {
        let status = read_generated("/proc/self/status").unwrap_or_default();
        let pids = field(&status, "NSpid:").or_else(|| field(&status, "Pid:"));
        pids == Some(&getpid().to_string())
    });
    *IS_OWN
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn read(pid: Pid, file: &str) -> String {
    read_generated(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

fn numbered_entries(directory: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Behind `gosu`, a worker's descriptors are shown only to its own user: Docker doesn't let root
/// trace others. Root may still open files as that user, in this one thread.
pub fn as_owner_of<T>(pid: Pid, read: impl FnOnce() -> T) -> T {
    if !geteuid().is_root() {
        return read();
    }
    let owner = match fs::metadata(format!("/proc/{pid}")) {
        Ok(owner) if owner.uid() != 0 => owner,
        _ => return read(),
    };
    let own_group = setfsgid(Gid::from_raw(owner.gid()));
    let own_user = setfsuid(Uid::from_raw(owner.uid()));
    let found = read();
    setfsuid(own_user);
    setfsgid(own_group);
    found
}

pub fn is_listening(port: u16) -> bool {
    const LISTENING: &str = "0A";
    let local_port = format!(":{port:04X}");
    let is_listener = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local_address, _, state, ..] = fields[..] else { return false };
        local_address.ends_with(&local_port) && state == LISTENING
    };
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .iter()
        .any(|table| read_generated(table).unwrap_or_default().lines().any(is_listener))
}
