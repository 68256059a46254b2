//! When and where a status was made, so that its reader can tell how old it is.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::sys::files::read_generated;

/// One moment by two clocks, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// Since 1970. It holds on every machine, but may be set forward or back.
    pub time: f64,
    /// Since this machine's boot.
    pub uptime: f64,
}

impl Clock {
    pub fn now() -> Self {
        let seconds = |time: Duration| time.as_millis() as f64 / 1e3;
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
        Self {
            time: seconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            uptime: seconds(uptime),
        }
    }

    pub fn seconds_since(self, earlier: Self, is_same_boot: bool) -> f64 {
        let passed =
            if is_same_boot { self.uptime - earlier.uptime } else { self.time - earlier.time };
        passed.max(0.0)
    }
}

/// This machine's boot, and the PID namespace in it.
pub fn own_pid_namespace() -> Option<String> {
    static OWN: LazyLock<Option<String>> = LazyLock::new(|| {
        let boot = read_generated("/proc/sys/kernel/random/boot_id")?;
        let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
        Some(format!("{} {}", boot.trim(), namespace.display()))
    });
    OWN.clone()
}

/// Where neither side has `/proc`, they are taken to be in one container.
pub fn is_this_boot(pid_namespace: Option<&str>) -> bool {
    fn boot(pid_namespace: Option<&str>) -> Option<&str> {
        pid_namespace?.split(' ').next()
    }
    boot(pid_namespace) == boot(own_pid_namespace().as_deref())
}
