//! Evidence about memory: the cgroup's count of OOM kills, and the size of `/dev/shm`.

use std::path::{Path, PathBuf};

use crate::base::text;
use crate::sys::files::read_generated;
use crate::training::evidence::OutOfMemory;

/// Anything above this is how cgroup v1 spells "no limit".
const UNLIMITED: u64 = 1 << 60;
const SMALL_SHARED_MEMORY: u64 = 1 << 30;

struct Version {
    mount: &'static str,
    /// What its line in `/proc/self/cgroup` lists.
    controller: &'static str,
    events: &'static str,
    limit: &'static str,
}

const VERSIONS: [Version; 2] = [
    Version {
        mount: "sys/fs/cgroup/memory",
        controller: "memory",
        events: "memory.oom_control",
        limit: "memory.limit_in_bytes",
    },
    Version {
        mount: "sys/fs/cgroup",
        controller: "",
        events: "memory.events",
        limit: "memory.max",
    },
];

pub struct Cgroup {
    version: &'static Version,
    directory: PathBuf,
    kills_at_start: u64,
}

impl Cgroup {
    pub fn find(root: Option<&Path>) -> Option<Self> {
        root.and_then(Self::find_under).or_else(|| Self::find_under(Path::new("/")))
    }

    fn find_under(root: &Path) -> Option<Self> {
        let memberships = read_generated(root.join("proc/self/cgroup")).unwrap_or_default();
        VERSIONS.iter().find_map(|version| {
            let own = memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers
                    .split(',')
                    .any(|name| name == version.controller)
                    .then(|| path.trim_start_matches('/'))
            });
            // In a container the mount is often the container's own cgroup, whatever /proc says.
            let mount = root.join(version.mount);
            // A v2 cgroup has the files only if its parent passes the controller down.
            let own = Path::new(own.unwrap_or_default());
            own.ancestors().map(|path| mount.join(path)).find_map(|directory| {
                Some(Self { version, kills_at_start: kills(version, &directory)?, directory })
            })
        })
    }

    pub fn out_of_memory(&self) -> Option<OutOfMemory> {
        kills(self.version, &self.directory).filter(|kills| *kills > self.kills_at_start)?;
        let limit_of = |directory: &Path| {
            read_generated(directory.join(self.version.limit))?.trim().parse::<u64>().ok()
        };
        Some(OutOfMemory {
            limit: self
                .directory
                .ancestors()
                .filter_map(limit_of)
                .filter(|limit| *limit < UNLIMITED)
                .min(),
        })
    }
}

fn kills(version: &Version, directory: &Path) -> Option<u64> {
    let events = read_generated(directory.join(version.events))?;
    events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.trim().parse().ok())
}

/// The usual cause of a bus error, if it holds here.
pub fn small_shared_memory() -> Option<String> {
    let found = nix::sys::statvfs::statvfs("/dev/shm").ok()?;
    let (size, free) =
        (found.blocks() * found.fragment_size(), found.blocks_available() * found.fragment_size());
    (size > 0 && (size <= SMALL_SHARED_MEMORY || free < size / 20)).then(|| {
        format!(
            "/dev/shm holds only {}, which data loaders may have filled; use docker run \
             --shm-size, or mount an emptyDir with medium: Memory there",
            text::size(size)
        )
    })
}
