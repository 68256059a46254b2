//! What `/proc` tells of trainit's descendants.

mod details;
mod reader;
mod table;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::unistd::{Gid, Pid, Uid, geteuid, getpid, setfsgid, setfsuid};
pub use reader::Reader;
pub use table::{descendants, workers};

use crate::sys::files::read_generated;

/// A `/proc` from another PID namespace would name strangers, so it counts as none.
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

/// One of a process's descriptors.
pub struct Descriptor {
    pub link: PathBuf,
    pub target: PathBuf,
}

impl Descriptor {
    pub fn of(pid: Pid, fd: i32) -> std::io::Result<Self> {
        let link = PathBuf::from(format!("/proc/{pid}/fd/{fd}"));
        Ok(Self { target: fs::read_link(&link)?, link })
    }

    pub fn all_of(pid: Pid) -> impl Iterator<Item = Self> {
        numbered_entries(&format!("/proc/{pid}/fd")).filter_map(move |fd| Self::of(pid, fd).ok())
    }

    /// A link's own permissions show how the descriptor was opened.
    pub fn is_read_only(&self) -> bool {
        self.link.symlink_metadata().is_ok_and(|link| link.permissions().readonly())
    }

    pub fn is_pipe(&self) -> bool {
        self.target.as_os_str().as_encoded_bytes().starts_with(b"pipe:")
    }
}

pub fn reads_from(pid: Pid, pipe: &Path) -> bool {
    Descriptor::all_of(pid).any(|found| found.target == pipe && found.is_read_only())
}

/// Behind `gosu`, a worker's descriptors are shown only to its own user: Docker doesn't let root
/// trace others. Root may still open files as that user, in this one thread.
pub fn as_owner_of<T>(pid: Pid, look: impl FnOnce() -> T) -> T {
    use std::os::unix::fs::MetadataExt;
    let owner = geteuid().is_root().then(|| fs::metadata(format!("/proc/{pid}")).ok()).flatten();
    let Some(owner) = owner.filter(|owner| owner.uid() != 0) else { return look() };
    let before = (setfsgid(Gid::from_raw(owner.gid())), setfsuid(Uid::from_raw(owner.uid())));
    let found = look();
    setfsuid(before.1);
    setfsgid(before.0);
    found
}

pub fn is_listening(port: u16) -> bool {
    let local_port = format!(":{port:04X}");
    let is_listener = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields.get(1).is_some_and(|address| address.ends_with(&local_port))
            && fields.get(3) == Some(&"0A")
    };
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .iter()
        .any(|table| read_generated(table).unwrap_or_default().lines().any(is_listener))
}
