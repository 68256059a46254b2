//! `--log-dir`: a file for each worker of each attempt.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use log::warn;

use crate::base::text;
use crate::runtime::disk::{Disk, Task};

/// Workers are made to wait once this much of their output is on its way to the disk.
const BACKLOG: usize = 2 << 20;

pub struct LogDir {
    directory: PathBuf,
    disk: Disk,
    /// Since when the backlog has been full.
    pub full_since: Option<Instant>,
    has_dropped: bool,
}

impl LogDir {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, disk: Disk::start("--log-dir"), full_since: None, has_dropped: false }
    }

    pub fn open(&self, worker: usize, name: &str) {
        self.disk.send(Task::Open(worker, self.directory.join(name)));
    }

    pub fn check_backlog(&mut self, now: Instant) {
        if self.disk.backlog() < BACKLOG {
            self.full_since = None;
        } else {
            self.full_since.get_or_insert(now);
        }
    }

    /// Drops the bytes if the backlog has been full for `stall_timeout`.
    pub fn append(&mut self, now: Instant, stall_timeout: Duration, worker: usize, bytes: &[u8]) {
        if self.full_since.is_none_or(|since| now < since + stall_timeout) {
            self.disk.send(Task::Append(worker, bytes.to_vec()));
        } else if !self.has_dropped {
            self.has_dropped = true;
            warn!(
                "the disk of --log-dir takes nothing, so its logs will have gaps; training goes on"
            );
        }
    }

    pub fn finish(&self, stall_timeout: Duration) {
        if !self.disk.finish(stall_timeout) {
            let left = text::size(self.disk.backlog().next_multiple_of(1024) as u64);
            warn!("the disk of --log-dir takes nothing, so the last {left} of its logs are lost");
        }
    }
}
