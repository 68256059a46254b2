//! Keeping the status file, and the status behind `--metrics`, up to date.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::disk::{Disk, Task};
use super::metrics::MetricsServer;
use crate::report::status::Status;

/// Progress alone is written no more often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The status is put together no more often, however many things may have changed it.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct StatusFile {
    /// `None` where no place was writable.
    file: Option<(PathBuf, Disk)>,
    metrics: Option<MetricsServer>,
    written: Option<Written>,
    next_look: Instant,
    pub due: Option<Instant>,
}

struct Written {
    time: Instant,
    status: Arc<Status>,
}

impl StatusFile {
    pub fn new(
        now: Instant,
        path: Option<PathBuf>,
        metrics: Option<MetricsServer>,
    ) -> Option<Self> {
        if path.is_none() && metrics.is_none() {
            return None;
        }
        let file = path.map(|path| (path, Disk::start("--status-file")));
        Some(Self { file, metrics, written: None, next_look: now, due: Some(now) })
    }

    /// An urgent change is one that may be more than progress.
    pub fn note_change(&mut self, now: Instant, is_urgent: bool) {
        let time = if is_urgent { now.max(self.next_look) } else { now + PROGRESS_INTERVAL };
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn write_if_due(&mut self, now: Instant, status: impl FnOnce() -> Status) {
        if self.due.take_if(|due| now >= *due).is_none() {
            return;
        }
        self.next_look = now + LOOK_INTERVAL;
        let status = Arc::new(status());
        if let Some(metrics) = &self.metrics {
            metrics.publish(Arc::clone(&status));
        }
        let Some(written) = &self.written else { return self.write(now, status) };
        let age = now - written.time;
        if self.file.as_ref().is_some_and(|(_, disk)| disk.backlog() > 0) {
            // The last write is still on its way, and may be for long.
            self.due = Some(now + age.clamp(LOOK_INTERVAL, PROGRESS_INTERVAL));
        } else if status.outline() != written.status.outline() {
            self.write(now, status);
        } else if status.has_progressed_since(&written.status) {
            if age < PROGRESS_INTERVAL {
                self.due = Some(written.time + PROGRESS_INTERVAL);
            } else {
                self.write(now, status);
            }
        }
    }

    fn write(&mut self, time: Instant, status: Arc<Status>) {
        if let Some((path, disk)) = &self.file {
            disk.send(Task::Replace(path.clone(), status.to_json().into_bytes()));
        }
        self.written = Some(Written { time, status });
    }

    pub fn finish(mut self, status: Status) {
        self.write(Instant::now(), Arc::new(status));
        if let Some((_, disk)) = &self.file {
            disk.finish(LAST_WRITE_TIMEOUT);
        }
    }
}
