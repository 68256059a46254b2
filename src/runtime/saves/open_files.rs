//! What `/proc` tells of the files that one process writes.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::libc;

use crate::base::process::Pid;
use crate::runtime::procfs::Descriptor;
use crate::sys::files::read_generated;

const NOT_STORAGE: [&str; 3] = ["/dev", "/proc", "/sys"];
const LOG_EXTENSIONS: [&str; 4] = ["log", "out", "err", "wandb"];
const CHECKPOINT_EXTENSIONS: [&str; 7] =
    ["pt", "pth", "ckpt", "safetensors", "distcp", "keras", "msgpack"];
/// The calls in which a thread waits for what it wrote to reach the disk or the server.
const FLUSHING_CALLS: [libc::c_long; 6] = [
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_syncfs,
    libc::SYS_sync,
    libc::SYS_msync,
    libc::SYS_close,
];

/// A file's device and inode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

/// A regular file that a process has open for writing.
pub struct OpenFile {
    pub id: FileId,
    pub path: PathBuf,
    pub size: u64,
    pub modified: SystemTime,
}

impl OpenFile {
    pub fn all_of(pid: Pid) -> Vec<Self> {
        let mut files: Vec<Self> = Vec::new();
        for file in Descriptor::all_of(pid).filter_map(Self::behind) {
            if !files.iter().any(|known| known.id == file.id) {
                files.push(file);
            }
        }
        files
    }

    fn behind(descriptor: Descriptor) -> Option<Self> {
        let path = &descriptor.target;
        let is_stored = path.is_absolute() && !NOT_STORAGE.iter().any(|top| path.starts_with(top));
        if !is_stored || descriptor.is_read_only() {
            return None;
        }
        let metadata = fs::metadata(&descriptor.link).ok().filter(Metadata::is_file)?;
        Some(Self {
            id: FileId::of(&metadata),
            size: metadata.len(),
            modified: metadata.modified().ok()?,
            path: descriptor.target,
        })
    }

    /// Whether it has no name, as a temporary file or a `memfd`, so that nothing can load it.
    pub fn is_nameless(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)")
    }

    pub fn is_named_like_a_log(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        has_extension(&self.path, &LOG_EXTENSIONS) || name.contains(".tfevents.")
    }

    pub fn is_named_like_a_checkpoint(&self) -> bool {
        has_extension(&self.path, &CHECKPOINT_EXTENSIONS)
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|known| own == *known))
}

/// The bytes that a process has written, with those of the children that it has reaped.
#[derive(Debug, Default, Clone, Copy)]
pub struct WriteCounters {
    /// Through `write` and its like, to files, pipes and terminals.
    pub written: u64,
    /// To pages that belong on a disk, also through a mapping. A page counts whole.
    pub dirtied: u64,
}

impl WriteCounters {
    /// `None` where the kernel keeps no count. gVisor shows zeros.
    pub fn of(pid: Pid) -> Option<Self> {
        let io = read_generated(format!("/proc/{pid}/io"))?;
        let count = |name: &str| -> Option<u64> {
            io.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
        };
        let counters = Self { written: count("wchar:")?, dirtied: count("write_bytes:")? };
        (counters.written > 0 || count("rchar:")? > 0).then_some(counters)
    }

    pub fn plus(self, more: Self) -> Self {
        Self { written: self.written + more.written, dirtied: self.dirtied + more.dirtied }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            written: self.written.saturating_sub(earlier.written),
            dirtied: self.dirtied.saturating_sub(earlier.dirtied),
        }
    }
}

/// Whether some thread of the process waits for its writes to be stored.
pub fn is_flushing(pid: Pid) -> bool {
    of_each_thread(pid, "syscall").any(|call| {
        let number = call.split(' ').next().and_then(|number| number.parse().ok());
        number.is_some_and(|number| FLUSHING_CALLS.contains(&number))
    })
}

/// Whether some thread of the process is in uninterruptible sleep, as in a throttled write.
pub fn waits_for_a_device(pid: Pid) -> bool {
    of_each_thread(pid, "stat")
        .any(|stat| stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('D')))
}

fn of_each_thread(pid: Pid, file: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(move |thread| read_generated(thread.path().join(file)))
}
