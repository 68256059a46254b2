//! The CPUs that this process may use, and the kernel's way of listing CPUs.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::Host;

/// More CPUs than Linux can be built for, so a range beyond this is nonsense.
const CPU_LIMIT: usize = 1 << 16;

/// A set of CPUs, written as in `0-3,8`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CpuList(pub BTreeSet<usize>);

impl CpuList {
    pub fn parse(text: &str) -> Option<Self> {
        let mut cpus = BTreeSet::new();
        for range in text.trim().split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let first: usize = first.parse().ok()?;
            let last: usize = last.parse().ok()?;
            if last < first || last >= CPU_LIMIT {
                return None;
            }
            cpus.extend(first..=last);
        }
        Some(Self(cpus))
    }

    pub fn within(&self, allowed: &Self) -> Self {
        let mut cpus = self.clone();
        cpus.0.retain(|cpu| allowed.0.contains(cpu));
        cpus
    }

    /// The mask for `sched_setaffinity`. Linux gives no process a CPU that doesn't fit into it,
    /// since [`allowed`] would have failed.
    pub fn to_mask(&self) -> CpuSet {
        let mut mask = CpuSet::new();
        for cpu in &self.0 {
            let _ = mask.set(*cpu);
        }
        mask
    }
}

impl Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut cpus = self.0.iter().copied().peekable();
        while let Some(first) = cpus.next() {
            let mut last = first;
            while let Some(next) = cpus.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(f, "{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
            if cpus.peek().is_some() {
                f.write_str(",")?;
            }
        }
        Ok(())
    }
}

/// This process's affinity. A replay may bring its own, in `/proc/self/status`.
pub fn allowed(host: &Host) -> Option<CpuList> {
    if host.is_replay()
        && let Some(status) = host.kernel_file("/proc/self/status")
    {
        let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
        return CpuList::parse(list);
    }
    let mask = sched_getaffinity(Pid::this()).ok()?;
    let mut cpus = CpuList::default();
    cpus.0.extend((0..CpuSet::count()).filter(|cpu| mask.is_set(*cpu) == Ok(true)));
    Some(cpus)
}

/// How many CPUs' worth of time the cgroup allows, rounded up. `None` if it sets no limit.
pub fn quota(host: &Host) -> Option<usize> {
    let memberships = host.kernel_file("/proc/self/cgroup")?;
    let mut quotas = Vec::new();
    for line in memberships.lines() {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        // A container's mount is often its own cgroup, which is the last of these ancestors.
        let cgroups = Path::new(path).ancestors();
        if controllers.is_empty() {
            quotas.extend(cgroups.filter_map(|cgroup| quota_v2(host, cgroup)));
        } else if controllers.split(',').any(|name| name == "cpu") {
            quotas.extend(cgroups.filter_map(|cgroup| quota_v1(host, cgroup)));
        }
    }
    quotas.into_iter().min()
}

fn quota_v2(host: &Host, cgroup: &Path) -> Option<usize> {
    let limit = host.kernel_file(&format!("/sys/fs/cgroup{}/cpu.max", cgroup.display()))?;
    let (time, period) = limit.split_once(' ')?;
    whole_cpus(time, period)
}

fn quota_v1(host: &Host, cgroup: &Path) -> Option<usize> {
    let read = |name| host.kernel_file(&format!("/sys/fs/cgroup/cpu{}/{name}", cgroup.display()));
    whole_cpus(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?)
}

/// No limit is written as `max` or -1, and neither is a count.
fn whole_cpus(time: &str, period: &str) -> Option<usize> {
    let period: std::num::NonZeroUsize = period.parse().ok()?;
    Some(time.parse::<usize>().ok()?.div_ceil(period.get()))
}
