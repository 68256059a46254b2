//! Writing logs and the status from a thread, so that a slow or dead mount delays no signal.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use log::warn;

use crate::base::error::describe;
use crate::sys::{files, threads};

/// So that even empty tasks show in the backlog.
const TASK_BYTES: usize = 64;

pub enum Task {
    /// What follows for this slot goes to the end of this file.
    Open(usize, PathBuf),
    Append(usize, Vec<u8>),
    Replace(PathBuf, Vec<u8>),
    /// Dropped once all before it is done.
    Mark(Sender<()>),
}

pub struct Disk {
    tasks: Sender<Task>,
    backlog: Arc<AtomicUsize>,
}

impl Disk {
    /// `purpose` names the files in the one warning that a failure gives.
    pub fn start(purpose: &'static str) -> Self {
        let (tasks, receiver) = channel();
        let backlog = Arc::new(AtomicUsize::new(0));
        let shared = Arc::clone(&backlog);
        if let Err(error) = threads::start(Box::new(move || work(purpose, &receiver, &shared))) {
            warn!("cannot start writing {purpose}: {}", describe(&error));
        }
        Self { tasks, backlog }
    }

    pub fn send(&self, task: Task) {
        let weight = task.weight();
        self.backlog.fetch_add(weight, Ordering::Relaxed);
        if self.tasks.send(task).is_err() {
            self.backlog.fetch_sub(weight, Ordering::Relaxed);
        }
    }

    /// In bytes.
    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    /// Waits until all is written, or nothing has been for `stall`. Returns whether all was.
    pub fn finish(&self, stall: Duration) -> bool {
        let (mark, done) = channel();
        self.send(Task::Mark(mark));
        loop {
            let before = self.backlog();
            match done.recv_timeout(stall) {
                Err(std::sync::mpsc::RecvTimeoutError::Timeout) if self.backlog() == before => {
                    return false;
                }
                Err(std::sync::mpsc::RecvTimeoutError::Timeout) => {}
                _ => return true,
            }
        }
    }
}

impl Task {
    fn weight(&self) -> usize {
        match self {
            Self::Append(_, bytes) | Self::Replace(_, bytes) => TASK_BYTES + bytes.len(),
            Self::Open(..) | Self::Mark(_) => TASK_BYTES,
        }
    }
}

fn work(purpose: &str, tasks: &Receiver<Task>, backlog: &AtomicUsize) {
    let mut open: HashMap<usize, (PathBuf, File)> = HashMap::new();
    let mut has_warned = false;
    for task in tasks {
        let weight = task.weight();
        let result = match task {
            Task::Open(slot, path) => {
                open.remove(&slot);
                match append_to(&path) {
                    Ok(file) => Ok(_ = open.insert(slot, (path, file))),
                    Err(error) => Err((path, error)),
                }
            }
            Task::Append(slot, bytes) => open.get_mut(&slot).map_or(Ok(()), |(path, file)| {
                file.write_all(&bytes).map_err(|error| (path.clone(), error))
            }),
            Task::Replace(path, bytes) => {
                files::replace(&path, &bytes, 0o666).map_err(|error| (path, error))
            }
            Task::Mark(mark) => Ok(_ = mark.send(())),
        };
        if let Err((path, error)) = result
            && !std::mem::replace(&mut has_warned, true)
        {
            warn!(
                "cannot write {} ({purpose}): {}; training goes on",
                path.display(),
                describe(&error)
            );
        }
        backlog.fetch_sub(weight, Ordering::Relaxed);
    }
}

/// A job that the platform starts again counts its attempts from 0 again, and must lose no log.
fn append_to(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::options().append(true).create(true).open(path)
}
