//! How near a job is to its cgroup's limit on memory.

use crate::base::process::Pid;

#[derive(Debug, Clone, PartialEq)]
pub struct MemorySample {
    /// The bytes that the kernel can't reclaim: no page cache, but `/dev/shm` and other tmpfs.
    pub used: u64,
    pub limit: u64,
    /// Known once `used` is near the limit, if some process has grown.
    pub grower: Option<Grower>,
}

/// The process whose memory has grown most of late.
#[derive(Debug, Clone, PartialEq)]
pub struct Grower {
    pub pid: Pid,
    pub name: String,
    /// trainit's own child that it is or descends from, which is usually a worker.
    pub worker: Pid,
    pub bytes: u64,
    pub grown_bytes: u64,
}

impl MemorySample {
    pub fn percent(&self) -> f64 {
        100.0 * self.used as f64 / self.limit as f64
    }
}
