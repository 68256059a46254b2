//! The memory cgroup that trainit is in, v1 or v2: its limit, its use and its OOM kills.

use std::path::{Path, PathBuf};

use crate::sys::files::read_generated;
use crate::training::evidence::OutOfMemory;
use crate::training::memory::MemorySample;

/// Anything above this is how cgroup v1 spells "no limit".
const UNLIMITED: u64 = 1 << 60;

struct Version {
    mount: &'static str,
    /// What its line in `/proc/self/cgroup` lists.
    controller: &'static str,
    events: &'static str,
    limit: &'static str,
    /// The lines of `memory.stat` that count what can't be reclaimed without swap.
    unreclaimable: &'static [&'static str],
}

const VERSIONS: [Version; 2] = [
    Version {
        mount: "sys/fs/cgroup/memory",
        controller: "memory",
        events: "memory.oom_control",
        limit: "memory.limit_in_bytes",
        unreclaimable: &["total_rss", "total_shmem"],
    },
    Version {
        mount: "sys/fs/cgroup",
        controller: "",
        events: "memory.events",
        limit: "memory.max",
        unreclaimable: &[
            "anon",
            "shmem",
            "slab_unreclaimable",
            "kernel_stack",
            "pagetables",
            "sock",
        ],
    },
];

pub struct Cgroup {
    version: &'static Version,
    directory: PathBuf,
    kills_at_start: u64,
    limit_hits_at_start: Option<u64>,
}

/// A cgroup that has a limit: trainit's own, or one above it.
struct Limited<'a> {
    directory: &'a Path,
    limit: u64,
}

impl Cgroup {
    pub fn find(root: Option<&Path>) -> Option<Self> {
        root.and_then(Self::find_under).or_else(|| Self::find_under(Path::new("/")))
    }

    fn find_under(root: &Path) -> Option<Self> {
        let memberships = read_generated(root.join("proc/self/cgroup")).unwrap_or_default();
        VERSIONS.iter().find_map(|version| {
            let own = Path::new(version.own_path(&memberships).unwrap_or_default());
            let mount = root.join(version.mount);
            // In a container the mount is often the container's own cgroup, whatever /proc says.
            // And a v2 cgroup has the files only if its parent passes the controller down.
            own.ancestors().find_map(|path| Self::at(version, mount.join(path)))
        })
    }

    fn at(version: &'static Version, directory: PathBuf) -> Option<Self> {
        let kills_at_start = version.event_count(&directory, "oom_kill")?;
        let mut cgroup = Self { version, directory, kills_at_start, limit_hits_at_start: None };
        cgroup.limit_hits_at_start = cgroup.limit_hits();
        Some(cgroup)
    }

    /// `None` if nothing limits the memory.
    pub fn usage(&self) -> Option<MemorySample> {
        let Limited { directory, limit } = self.tightest()?;
        let stat = read_generated(directory.join("memory.stat"))?;
        let used = self.version.unreclaimable.iter().filter_map(|name| count(&stat, name)).sum();
        Some(MemorySample { used, limit, grower: None })
    }

    /// The OOM kill in this cgroup since it was found, if there was one.
    pub fn out_of_memory(&self) -> Option<OutOfMemory> {
        if self.version.event_count(&self.directory, "oom_kill")? <= self.kills_at_start {
            return None;
        }
        let limit = self.tightest().map(|limited| limited.limit);
        Some(OutOfMemory { limit, is_below_limit: limit.is_some() && !self.may_have_hit_a_limit() })
    }

    /// `oom_kill` also counts the victims of the host's OOM killer.
    fn may_have_hit_a_limit(&self) -> bool {
        if let Some(at_start) = self.limit_hits_at_start {
            return self.limit_hits().is_some_and(|hits| hits > at_start);
        }
        // v1 doesn't count them, but a limit that was never neared was not hit.
        self.limited().any(|Limited { directory, limit }| {
            let peak = number(&directory.join("memory.max_usage_in_bytes"));
            peak.is_none_or(|peak| peak >= limit - limit / 20)
        })
    }

    /// How often this cgroup, or one above it, has run out at its own limit. Only v2 says.
    fn limit_hits(&self) -> Option<u64> {
        let own = self.version.event_count(&self.directory, "oom")?;
        let above = self.limited().filter_map(|it| self.version.event_count(it.directory, "oom"));
        Some(own + above.sum::<u64>())
    }

    /// Outermost first.
    fn limited(&self) -> impl Iterator<Item = Limited<'_>> {
        let is_cgroup = |directory: &&Path| directory.ancestors().any(|it| it.ends_with("cgroup"));
        let directories: Vec<_> = self.directory.ancestors().take_while(is_cgroup).collect();
        directories.into_iter().rev().filter_map(|directory| {
            let limit = number(&directory.join(self.version.limit))?;
            (1..UNLIMITED).contains(&limit).then_some(Limited { directory, limit })
        })
    }

    /// Of equal limits the outermost, which holds the most.
    fn tightest(&self) -> Option<Limited<'_>> {
        self.limited().min_by_key(|limited| limited.limit)
    }
}

impl Version {
    fn own_path<'a>(&self, memberships: &'a str) -> Option<&'a str> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_ours = controllers.split(',').any(|name| name == self.controller);
            is_ours.then(|| path.trim_start_matches('/'))
        })
    }

    fn event_count(&self, directory: &Path, event: &str) -> Option<u64> {
        count(&read_generated(directory.join(self.events))?, event)
    }
}

fn count(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
}

fn number(file: &Path) -> Option<u64> {
    read_generated(file)?.trim().parse().ok()
}
