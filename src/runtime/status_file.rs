//! Keeping the status file up to date.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::disk::{Disk, Task};
use crate::report::status::Status;

/// Progress alone is written no more often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The status is put together no more often, however many things may have changed it.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct StatusFile {
    path: PathBuf,
    disk: Disk,
    written: Option<Written>,
    next_look: Instant,
    pub due: Option<Instant>,
}

struct Written {
    time: Instant,
    status: Status,
}

impl StatusFile {
    pub fn new(now: Instant, path: PathBuf) -> Self {
        let disk = Disk::start("--status-file");
        Self { path, disk, written: None, next_look: now, due: Some(now) }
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
        if self.disk.backlog() > 0 {
            self.due = Some(self.next_look);
            return;
        }
        let status = status();
        match &self.written {
            Some(written) if written.status == status => {}
            Some(written)
                if now < written.time + PROGRESS_INTERVAL
                    && written.status.outline() == status.outline() =>
            {
                self.due = Some(written.time + PROGRESS_INTERVAL);
            }
            _ => self.write(now, status),
        }
    }

    fn write(&mut self, time: Instant, status: Status) {
        self.disk.send(Task::Replace(self.path.clone(), status.to_json().into_bytes()));
        self.written = Some(Written { time, status });
    }

    pub fn finish(mut self, status: Status) {
        self.write(Instant::now(), status);
        self.disk.finish(LAST_WRITE_TIMEOUT);
    }
}
