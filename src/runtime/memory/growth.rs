//! Which process's memory has grown most.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::base::process::Pid;
use crate::process_tree::table::ProcessId;
use crate::runtime::procfs;
use crate::sys::files::read_generated;
use crate::training::memory::Grower;

const FIRST_BASELINE: Duration = Duration::from_secs(1);
/// The processes are read for a grower no more often than this.
const REFRESH: Duration = Duration::from_secs(5);
const LEAST_GROWTH_BYTES: u64 = 1 << 20;

type Sizes = HashMap<ProcessId, u64>;

/// Baselines are taken each time the attempt's age doubles, and growth counts from the one before
/// the last. So it covers at least the later half of the attempt, and not the loading of the model.
pub struct Growth {
    began: Instant,
    baseline: Sizes,
    next_baseline: Sizes,
    baseline_due: Instant,
    found: Option<(Instant, Option<Grower>)>,
}

impl Growth {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            baseline: Sizes::new(),
            next_baseline: Sizes::new(),
            baseline_due: now + FIRST_BASELINE,
            found: None,
        }
    }

    pub fn keep_baseline(&mut self, now: Instant) {
        if now < self.baseline_due || !procfs::is_available() {
            return;
        }
        let sizes = procfs::descendants().into_iter().map(|it| (it.id(), resident_bytes(it.pid)));
        self.baseline = std::mem::replace(&mut self.next_baseline, sizes.collect());
        self.baseline_due = now + (now - self.began);
    }

    pub fn grower(&mut self, now: Instant) -> Option<Grower> {
        if self.found.as_ref().is_none_or(|(time, _)| now - *time >= REFRESH) {
            self.found = Some((now, self.find_grower()));
        }
        self.found.as_ref()?.1.clone()
    }

    fn find_grower(&self) -> Option<Grower> {
        if !procfs::is_available() {
            return None;
        }
        // Parents come first. Each process has its worker, and the size that it grew from.
        let mut seen: HashMap<Pid, (Pid, u64)> = HashMap::new();
        let mut growers = Vec::new();
        for process in procfs::descendants() {
            let parent = process.parent.and_then(|parent| seen.get(&parent)).copied();
            // A data loader that was forked later began with its parent's pages.
            let (worker, inherited) = parent.unwrap_or((process.pid, 0));
            let before = self.baseline.get(&process.id()).copied().unwrap_or(inherited);
            let bytes = resident_bytes(process.pid);
            seen.insert(process.pid, (worker, bytes));
            growers.push(Grower {
                pid: process.pid,
                name: process.program.name,
                worker,
                bytes,
                grown_bytes: bytes.saturating_sub(before),
            });
        }
        let most = growers.into_iter().max_by_key(|grower| grower.grown_bytes)?;
        (most.grown_bytes >= LEAST_GROWTH_BYTES).then_some(most)
    }
}

/// Without mapped files, which the kernel can drop.
fn resident_bytes(pid: Pid) -> u64 {
    let status = read_generated(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes = status.lines().filter_map(|line| {
        let amount = line.strip_prefix("RssAnon:").or_else(|| line.strip_prefix("RssShmem:"))?;
        amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    kibibytes.sum::<u64>() << 10
}
