//! Memory: how near the cgroup's limit the job is, who grew, OOM kills, and `/dev/shm`.

mod cgroup;
mod growth;

use std::path::Path;
use std::time::Instant;

pub use cgroup::Cgroup;
use growth::Growth;

use crate::training::memory::MemorySample;

/// Follows the memory of one attempt. Nothing that it reads can block.
pub struct MemoryWatch {
    cgroup: Cgroup,
    growth: Growth,
    grower_from_percent: f64,
}

impl MemoryWatch {
    /// `None` if no cgroup limits the memory. Finding the grower means reading every process, so
    /// samples name it only from the given share of the limit on.
    pub fn start(root: Option<&Path>, grower_from_percent: f64) -> Option<Self> {
        let cgroup = Cgroup::find(root)?;
        cgroup.usage()?;
        Some(Self { cgroup, growth: Growth::new(Instant::now()), grower_from_percent })
    }

    pub fn sample(&mut self, now: Instant) -> Option<MemorySample> {
        let mut sample = self.cgroup.usage()?;
        self.growth.keep_baseline(now);
        if sample.percent() >= self.grower_from_percent {
            sample.grower = self.growth.grower(now);
        }
        Some(sample)
    }
}
