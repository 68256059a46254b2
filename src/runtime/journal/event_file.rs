//! `--events`: appending whole lines, from a thread, whatever the disk does.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use log::warn;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{O_NOCTTY, O_NONBLOCK};

use crate::base::error::describe;
use crate::runtime::output::{Stream, Writer, outlet};
use crate::sys::files;
use crate::sys::threads::{CallQueue, lock};

/// While the disk takes nothing, this many of the latest events wait for it.
const WAITING_LINES: usize = 1000;
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct EventFile(Target);

enum Target {
    /// trainit's own stdout or stderr, where the lines must queue with the rest.
    Stream(Stream),
    File {
        calls: CallQueue,
        backlog: Arc<Backlog>,
    },
}

struct Backlog {
    path: PathBuf,
    /// A pipe or a device. An ordinary file is opened anew each time, since it may be rotated.
    special: Option<File>,
    lines: Mutex<VecDeque<String>>,
    has_warned: AtomicBool,
}

impl EventFile {
    /// Fails if the file can't be written.
    pub fn open(path: &Path) -> io::Result<Self> {
        let identity = path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let is_own = |stream: &Stream| identity.is_some() && stream.identity() == identity;
        if let Some(stream) = Stream::BOTH.into_iter().rfind(is_own) {
            return Ok(Self(Target::Stream(stream)));
        }
        let special = if files::is_special(path) {
            Some(open_special(path)?)
        } else {
            open_ordinary(path)?;
            None
        };
        let backlog = Backlog {
            path: path.to_owned(),
            special,
            lines: Mutex::default(),
            has_warned: AtomicBool::new(false),
        };
        Ok(Self(Target::File { calls: CallQueue::start(), backlog: Arc::new(backlog) }))
    }

    pub fn append(&self, line: &str) {
        match &self.0 {
            Target::Stream(stream) => {
                let mut outlet = outlet(*stream);
                if !outlet.is_abandoned() {
                    outlet.push(Writer::Trainit, line.as_bytes());
                }
                outlet.flush();
            }
            Target::File { calls, backlog } => {
                let mut lines = lock(&backlog.lines);
                lines.push_back(line.to_owned());
                let is_overfull = lines.len() > WAITING_LINES;
                if is_overfull {
                    lines.pop_front();
                }
                drop(lines);
                if !is_overfull || calls.is_idle() {
                    let backlog = Arc::clone(backlog);
                    calls.call(Duration::ZERO, move || backlog.write());
                }
            }
        }
    }

    pub fn finish(self) {
        let Target::File { calls, backlog } = self.0 else { return };
        let shared = Arc::clone(&backlog);
        let is_answered = calls.call(LAST_WRITE_TIMEOUT, move || shared.write()).is_some();
        if !is_answered || !lock(&backlog.lines).is_empty() {
            warn!("{} (--events) lacks the job's last events", backlog.path.display());
        }
    }
}

impl Backlog {
    /// A line that can't be written now is tried again with the next.
    fn write(&self) {
        loop {
            let Some(line) = lock(&self.lines).pop_front() else { return };
            let result = match self.special.as_ref() {
                Some(mut file) => file.write_all(line.as_bytes()),
                None => open_ordinary(&self.path).and_then(|file| append_whole(&file, &line)),
            };
            let Err(error) = result else { continue };
            lock(&self.lines).push_front(line);
            if !self.has_warned.swap(true, Ordering::Relaxed) {
                warn!(
                    "cannot write {} (--events): {}; training goes on, and the events wait",
                    self.path.display(),
                    describe(&error)
                );
            }
            return;
        }
    }
}

/// A pipe with no reader is refused at once. Writes then wait, or a full pipe would cut a line.
fn open_special(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).custom_flags(O_NONBLOCK | O_NOCTTY).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file)
}

fn open_ordinary(path: &Path) -> io::Result<File> {
    let open = || File::options().read(true).append(true).create(true).open(path);
    match open() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            open()
        }
        result => result,
    }
}

/// One write, so that it can't mix with another's. If only a part fits, that is taken back.
fn append_whole(mut file: &File, line: &str) -> io::Result<()> {
    let mut last_byte = [b'\n'];
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        file.read_at(&mut last_byte, offset)?;
    }
    // A writer that died may have left half a line.
    let text = if last_byte == [b'\n'] { line.to_owned() } else { format!("\n{line}") };
    let written = file.write(text.as_bytes())?;
    if written == text.len() {
        return Ok(());
    }
    let end = file.stream_position()?;
    if file.metadata()?.len() == end {
        file.set_len(end - written as u64)?;
    }
    Err(nix::errno::Errno::ENOSPC.into())
}
