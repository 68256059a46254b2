//! Room in `/dev/shm` and on the disks. Asking a dead network mount may never return.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::statvfs::{FsFlags, statvfs};

use super::Finding;
use crate::base::text;
use crate::sys::files::read_generated;
use crate::sys::threads;

const SHARED_MEMORY: &str = "/dev/shm";
/// Data loaders easily fill this much, which is what NCCL alone asks for.
const SMALL_SHARED_MEMORY: u64 = 1 << 30;
/// Below this, as with Docker's 64 MiB, few jobs work at all.
const TINY_SHARED_MEMORY: u64 = 256 << 20;
/// A write that failed may have been undone, so a filesystem with this little left counts as full:
/// a twentieth of its size, and at most this many bytes.
const FULL_BELOW_BYTES: u64 = 1 << 30;
const MOUNT_TIMEOUT: Duration = Duration::from_secs(5);
const LOCAL_FILESYSTEMS: [&str; 8] =
    ["ext4", "xfs", "btrfs", "zfs", "overlay", "tmpfs", "ext3", "f2fs"];
const NETWORK_FILESYSTEMS: [&str; 9] =
    ["nfs", "lustre", "gpfs", "ceph", "beegfs", "wekafs", "cifs", "virtiofs", "fuse"];

struct Space {
    size: u64,
    free: u64,
    has_no_inodes: bool,
}

impl Space {
    /// `None` where nothing could be written anyway, as in `/proc` or an image.
    fn of(path: &Path) -> Option<Self> {
        let found = statvfs(path).ok()?;
        if found.blocks() == 0 || found.flags().contains(FsFlags::ST_RDONLY) {
            return None;
        }
        Some(Self {
            size: found.blocks().saturating_mul(found.fragment_size()),
            free: found.blocks_available().saturating_mul(found.fragment_size()),
            has_no_inodes: found.files() > 0 && found.files_available() == 0,
        })
    }

    fn is_nearly_full(&self) -> bool {
        self.free < (self.size / 20).min(FULL_BELOW_BYTES)
    }

    fn describe(&self) -> String {
        format!("{} free of {}", text::size(self.free), text::size(self.size))
    }
}

pub fn check_shared_memory() -> Finding {
    match Space::of(Path::new(SHARED_MEMORY)) {
        None => {
            Finding::Unknown(format!("{SHARED_MEMORY} is missing, read-only or of no set size"))
        }
        Some(space) if space.size < TINY_SHARED_MEMORY || space.is_nearly_full() => {
            Finding::Fault(shared_memory_fault(&space))
        }
        Some(space) => Finding::Sound(space.describe()),
    }
}

/// For a worker that ran out of shared memory, or died of a bus error.
pub fn shared_memory_hint(since: SystemTime) -> Option<String> {
    let space = Space::of(Path::new(SHARED_MEMORY))?;
    if space.size <= SMALL_SHARED_MEMORY || space.free < space.size / 20 {
        return Some(shared_memory_fault(&space));
    }
    refused_shared_memory(since)
}

/// When PyTorch is refused the memory for a tensor, it leaves the file behind with its length but
/// without its blocks. That tells of the failure even where the worker's words are unseen.
pub fn refused_shared_memory(since: SystemTime) -> Option<String> {
    let was_refused = |entry: std::fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(b"torch_")
            && entry.metadata().is_ok_and(|file| {
                file.len() > 0 && file.blocks() == 0 && file.modified().is_ok_and(|it| it >= since)
            })
    };
    if !std::fs::read_dir(SHARED_MEMORY).ok()?.flatten().any(was_refused) {
        return None;
    }
    Some(shared_memory_fault(&Space::of(Path::new(SHARED_MEMORY))?))
}

fn shared_memory_fault(space: &Space) -> String {
    let size = text::size(space.size);
    let problem = if space.size > SMALL_SHARED_MEMORY && space.is_nearly_full() {
        format!("{SHARED_MEMORY} is full ({})", space.describe())
    } else {
        format!("{SHARED_MEMORY} holds only {size}, which data loaders and NCCL can fill")
    };
    format!("{problem}; use docker run --shm-size, or mount an emptyDir with medium: Memory there")
}

pub fn check_disks(directories: Vec<PathBuf>) -> Vec<Finding> {
    let findings = threads::each_within(MOUNT_TIMEOUT, directories.clone(), check_disk);
    let or_dead = |(finding, directory): (Option<Finding>, PathBuf)| {
        let limit = text::duration(MOUNT_TIMEOUT);
        let problem = format!("{} gave no answer in {limit}", directory.display());
        finding.unwrap_or(Finding::fault(problem, "check its mount"))
    };
    findings.into_iter().zip(directories).map(or_dead).collect()
}

fn check_disk(directory: PathBuf) -> Finding {
    match (full_disk(&directory), Space::of(&directory)) {
        (Some(fault), _) => Finding::Fault(fault),
        (None, Some(space)) => {
            Finding::Sound(format!("{} has {}", directory.display(), space.describe()))
        }
        (None, None) => {
            Finding::Unknown(format!("{} is missing or read-only", directory.display()))
        }
    }
}

/// The fault and its cure, if the filesystem that holds `path`, or would, is full.
pub fn full_disk(path: &Path) -> Option<String> {
    let existing = path.ancestors().find(|ancestor| ancestor.exists())?;
    let space = Space::of(existing)?;
    let state = if space.is_nearly_full() {
        format!("is full ({})", space.describe())
    } else if space.has_no_inodes {
        "has no inodes left".to_owned()
    } else {
        return None;
    };
    Some(format!(
        "the disk that holds {} {state}; delete files there, such as old checkpoints, or write to \
         a larger one",
        existing.display()
    ))
}

/// Where a worker might write. The network mounts come last, since a dead one ends the search.
pub fn mount_points() -> Vec<PathBuf> {
    let table = read_generated("/proc/self/mounts").unwrap_or_default();
    let (mut local, mut remote) = (Vec::new(), Vec::new());
    for line in table.lines() {
        let mut fields = line.split(' ').skip(1);
        let (Some(point), Some(kind)) = (fields.next(), fields.next()) else { continue };
        let point = PathBuf::from(point.replace(r"\040", " "));
        if LOCAL_FILESYSTEMS.contains(&kind) {
            local.push(point);
        } else if NETWORK_FILESYSTEMS.iter().any(|start| kind.starts_with(start)) {
            remote.push(point);
        }
    }
    local.append(&mut remote);
    local
}
