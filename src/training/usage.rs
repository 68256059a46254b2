//! Whether a rank's processes work, judged from outside by the CPU they use and the data they move.
//!
//! Idle processes use some of both: Gloo's threads and `sleep` loops wake often and briefly, and
//! loggers upload a little now and then.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// All of a rank's processes together work if they use this share of a core.
const BUSY_SHARE: f64 = 0.3;
/// One thread works if it uses this share, which is all that it may get on a crowded machine, ...
const THREAD_SHARE: f64 = 0.05;
/// ... and runs for this long at a time. A polling loop runs for microseconds.
const BURST: Duration = Duration::from_micros(500);
/// More than warnings and heartbeats come to.
const BYTES_PER_SECOND: f64 = 32_000.0;
/// A socket that carries less only chatters. Every NCCL rank polls rank 0's store once a second,
/// also in a hang, and in a large job that adds up to more than `BYTES_PER_SECOND`.
const CHATTER_BYTES_PER_SECOND: f64 = 1000.0;

/// The counters of a rank and all its children, at one moment.
#[derive(Debug, Clone, Default)]
pub struct Usage {
    /// By process id.
    pub processes: BTreeMap<i32, ProcessUsage>,
    /// By thread id, and without the observer's own.
    pub threads: BTreeMap<i32, ThreadUsage>,
    /// The bytes that each TCP socket has carried, by its inode.
    pub sockets: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ProcessUsage {
    /// With that of the children that it has waited for.
    pub cpu: Duration,
    /// Read from and written to files and pipes.
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ThreadUsage {
    pub cpu: Duration,
    /// How many times it was given a core.
    pub turns: u64,
}

/// What went on between two readings.
#[derive(Debug, Clone, Copy, Default)]
struct Signs {
    main_thread_computes: bool,
    computes: bool,
    moves_files: bool,
    uses_network: bool,
}

/// Compares each reading of a rank with the one before.
#[derive(Debug, Default)]
pub struct Meter {
    last_reading: Option<(Instant, Usage)>,
    latest: Signs,
    previous: Signs,
}

impl Meter {
    pub fn note(&mut self, now: Instant, main_thread: i32, usage: Usage) {
        if let Some((then, before)) = &self.last_reading {
            self.previous = self.latest;
            self.latest = Signs::between(before, &usage, now - *then, main_thread);
        }
        self.last_reading = Some((now, usage));
    }

    /// What runs beside the main thread must keep at it, so that a logger's bursts don't count.
    pub fn shows_work(&self) -> bool {
        self.latest.main_thread_computes || self.latest.has_any() && self.previous.has_any()
    }

    /// A rank that waits for a GPU spins, so of a waiting rank only this sign means anything.
    pub fn shows_transfer(&self) -> bool {
        self.latest.uses_network && self.previous.uses_network
    }
}

impl Signs {
    fn between(before: &Usage, after: &Usage, time: Duration, main_thread: i32) -> Self {
        let mut cpu = Duration::ZERO;
        let mut file_bytes = 0u64;
        for (pid, now) in &after.processes {
            let then = before.processes.get(pid).copied().unwrap_or_default();
            cpu += now.cpu.saturating_sub(then.cpu);
            file_bytes += now.bytes.saturating_sub(then.bytes);
        }
        let mut network_bytes = 0;
        for (inode, bytes) in &after.sockets {
            let carried = bytes.saturating_sub(before.sockets.get(inode).copied().unwrap_or(0));
            if carried as f64 >= CHATTER_BYTES_PER_SECOND * time.as_secs_f64() {
                network_bytes += carried;
            } else {
                // The kernel counts a `read` or `write` on a socket among the files' bytes too.
                file_bytes = file_bytes.saturating_sub(carried);
            }
        }
        let computes = |thread: &i32| {
            let Some(now) = after.threads.get(thread) else { return false };
            let then = before.threads.get(thread).copied().unwrap_or_default();
            let cpu = now.cpu.saturating_sub(then.cpu);
            let turns = now.turns.saturating_sub(then.turns).max(1);
            cpu >= time.mul_f64(BUSY_SHARE)
                || cpu >= time.mul_f64(THREAD_SHARE) && cpu.div_f64(turns as f64) >= BURST
        };
        let is_much = |bytes: u64| bytes as f64 >= BYTES_PER_SECOND * time.as_secs_f64();
        Self {
            main_thread_computes: computes(&main_thread),
            computes: cpu >= time.mul_f64(BUSY_SHARE) || after.threads.keys().any(computes),
            moves_files: is_much(file_bytes),
            uses_network: is_much(network_bytes),
        }
    }

    fn has_any(self) -> bool {
        self.computes || self.moves_files || self.uses_network
    }
}
