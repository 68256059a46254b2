//! A process's open descriptors.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::Pid;

use super::numbered_entries;

pub struct Descriptor {
    /// The link in `/proc/PID/fd`.
    pub link: PathBuf,
    pub target: PathBuf,
}

impl Descriptor {
    pub fn of(pid: Pid, fd: i32) -> io::Result<Self> {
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
