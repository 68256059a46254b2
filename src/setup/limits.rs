//! The workers' limits on open files and on locked memory.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{Finding, inventory};
use crate::base::text;
use crate::host::Host;

/// NCCL's largest jobs pass 32,768 files. A worker that uses up more than twice that has a leak.
const AMPLE_FILES: u64 = 65536;
/// What a worker has open besides its peers' sockets: libraries, loaders, logs.
const FILES_OF_ITS_OWN: u64 = 512;
/// NCCL locks buffers for each connection, which add up to far more than the usual 8 MiB.
const AMPLE_LOCKED_BYTES: u64 = 1 << 30;
/// The bit of CAP_IPC_LOCK, which lifts the limit on locked memory.
const MAY_LOCK_MEMORY: u64 = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub struct OpenFiles {
    pub soft: u64,
    pub hard: u64,
}

impl OpenFiles {
    pub fn current() -> Option<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
        Some(Self { soft, hard })
    }

    /// Rank 0 has a socket for each rank in the store, and another in Gloo.
    pub fn check(self, world_size: usize) -> Finding {
        let needed = FILES_OF_ITS_OWN + 2 * world_size as u64;
        if self.soft < needed {
            let problem = format!("{}, but a worker of this job may need {needed}", self.limit());
            return Finding::fault(problem, self.cure());
        }
        Finding::Sound(self.soft.to_string())
    }

    /// For a worker that ran out of them.
    pub fn hint(self) -> Option<String> {
        if self.soft == self.hard && self.soft > AMPLE_FILES {
            return None;
        }
        Some(format!("{}; {}", self.limit(), self.cure()))
    }

    fn limit(self) -> String {
        format!("the limit on open files is {}", self.soft)
    }

    fn cure(self) -> String {
        if self.soft < self.hard {
            return format!("run ulimit -n {} before trainit", self.hard);
        }
        "raise the hard limit: docker run --ulimit nofile=1048576, or nofile in \
         /etc/security/limits.conf"
            .to_owned()
    }
}

/// Only InfiniBand and its kin need locked memory.
pub fn check_locked_memory(host: &Host) -> Finding {
    let Some(limit) = locked_memory_limit() else { return Finding::Sound("unlimited".to_owned()) };
    let size = text::size(limit);
    if !host.exists("/dev/infiniband") || inventory::active_infiniband_ports(host).is_empty() {
        return Finding::Sound(format!("{size}, and no InfiniBand port needs more"));
    }
    if may_lock_any_amount(host) {
        return Finding::Sound("unlimited, by CAP_IPC_LOCK".to_owned());
    }
    if limit >= AMPLE_LOCKED_BYTES {
        return Finding::Sound(size);
    }
    Finding::Fault(locked_memory_fault(limit))
}

/// For a worker that could not lock memory.
pub fn locked_memory_hint() -> Option<String> {
    locked_memory_limit().map(locked_memory_fault)
}

fn locked_memory_limit() -> Option<u64> {
    let (soft, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    if soft == RLIM_INFINITY { None } else { Some(soft) }
}

fn locked_memory_fault(limit: u64) -> String {
    format!(
        "the limit on locked memory is {}, too little for InfiniBand; use ulimit -l unlimited, \
         docker run --ulimit memlock=-1, or the capability IPC_LOCK on Kubernetes",
        text::size(limit)
    )
}

fn may_lock_any_amount(host: &Host) -> bool {
    let status = host.kernel_file("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = field.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    capabilities.is_some_and(|bits| bits & MAY_LOCK_MEMORY != 0)
}
