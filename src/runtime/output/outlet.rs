//! trainit's stdout, stderr and log file as queues, so that a reader or a disk that stalls delays
//! nothing.
//!
//! A pipe or a socket can be written without waiting. A terminal or a file can't, unless trainit
//! sets a flag that its parent would share, so once the workers run a thread writes to those.

use std::fs::File;
use std::io::{stderr, stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFd;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::stat::{SFlag, fstat};

use crate::sys::descriptors::write_without_waiting;
use crate::sys::{threads, wait};

/// A pipe takes this much whole or not at all, so other writers can't cut into a line.
const ATOMIC_WRITE: usize = 4096;
/// Workers are made to wait once this much of their output is queued.
const BACKLOG: usize = 256 << 10;
/// At the exit, a reader that takes nothing for this long is given up.
const LAST_READ_TIMEOUT: Duration = Duration::from_millis(500);
/// A network disk may take longer, and still be sound.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
    /// `--log-file`.
    Log,
}

static LOG_FILE: OnceLock<File> = OnceLock::new();
static MUST_NOT_WAIT: AtomicBool = AtomicBool::new(false);
static OUTLETS: [Mutex<Outlet>; 3] =
    [Outlet::new(Stream::Out), Outlet::new(Stream::Err), Outlet::new(Stream::Log)];
/// Wakes each stream's thread.
static HAS_QUEUED: [Condvar; 3] = [const { Condvar::new() }; 3];
/// Each stream's thread wakes the driver through this.
static HAS_WRITTEN: [OnceLock<EventFd>; 3] = [const { OnceLock::new() }; 3];

impl Stream {
    /// The two that workers write to.
    pub const BOTH: [Self; 2] = [Self::Out, Self::Err];
    pub const ALL: [Self; 3] = [Self::Out, Self::Err, Self::Log];

    pub fn fd(self) -> BorrowedFd<'static> {
        static OUT: LazyLock<std::io::Stdout> = LazyLock::new(stdout);
        static ERR: LazyLock<std::io::Stderr> = LazyLock::new(stderr);
        match (self, LOG_FILE.get()) {
            (Self::Out, _) => OUT.as_fd(),
            (Self::Log, Some(file)) => file.as_fd(),
            (Self::Err | Self::Log, _) => ERR.as_fd(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Out => "stdout",
            Self::Err => "stderr",
            Self::Log => "--log-file",
        }
    }

    /// The device and inode behind it.
    pub fn identity(self) -> Option<(u64, u64)> {
        fstat(self.fd()).ok().map(|stat| (stat.st_dev, stat.st_ino))
    }

    /// What to poll for the moment when `flush` is worth calling.
    pub fn readiness(self) -> Option<PollFd<'static>> {
        let outlet = outlet(self);
        if outlet.has_thread {
            return HAS_WRITTEN[self as usize].get().map(|event| wait::readable(event.as_fd()));
        }
        (!outlet.queue.is_empty()).then(|| wait::writable(self.fd()))
    }

    /// Writes what is queued, until the reader takes nothing for `timeout`.
    pub fn drain(self, timeout: Duration) {
        loop {
            let mut outlet = outlet(self);
            outlet.flush();
            let Some(stalled_since) = outlet.stalled_since else { return };
            let deadline = match outlet.target {
                Some(Target::File) => stalled_since + LAST_WRITE_TIMEOUT,
                _ => Instant::now() + timeout,
            };
            drop(outlet);
            if !wait::until(Some(deadline), self.readiness().as_mut_slice()) {
                return;
            }
        }
    }
}

/// Whose text this is. Text from two writers never shares a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Trainit,
    Worker(usize, Stream),
}

#[derive(Clone, Copy, PartialEq)]
enum Target {
    /// A pipe or a socket, which can be asked not to wait.
    Pipe,
    /// Asked not to wait, some filesystems refuse for ever.
    File,
    /// A terminal, another device, or an older kernel's pipe.
    Device,
}

pub struct Outlet {
    stream: Stream,
    target: Option<Target>,
    has_thread: bool,
    queue: Vec<u8>,
    /// The queue was given up while the thread was writing its start.
    was_discarded: bool,
    unfinished_line: Option<Writer>,
    /// Since when the reader has taken nothing of what is queued.
    pub stalled_since: Option<Instant>,
    pub lost_bytes: u64,
    /// Why a write failed.
    pub fault: Option<Errno>,
}

pub fn outlet(stream: Stream) -> MutexGuard<'static, Outlet> {
    threads::lock(&OUTLETS[stream as usize])
}

pub fn set_log_file(file: File) {
    let _ = LOG_FILE.set(file);
}

/// From now on workers run, and no write may hold trainit up.
pub fn stop_waiting() {
    if MUST_NOT_WAIT.swap(true, Ordering::Relaxed) {
        // After a set-up script, what trainit has said must still come before the workers' output.
        drain();
    }
}

/// Gives slow readers a moment to take the last lines.
pub fn drain() {
    for stream in Stream::ALL {
        stream.drain(LAST_READ_TIMEOUT);
    }
}

impl Outlet {
    const fn new(stream: Stream) -> Mutex<Self> {
        Mutex::new(Self {
            stream,
            target: None,
            has_thread: false,
            queue: Vec::new(),
            was_discarded: false,
            unfinished_line: None,
            stalled_since: None,
            lost_bytes: 0,
            fault: None,
        })
    }

    pub fn is_full(&self) -> bool {
        self.queue.len() >= BACKLOG
    }

    /// Whether even log lines should be dropped, because nobody has read for a long time.
    pub fn is_abandoned(&self) -> bool {
        self.queue.len() >= 32 * BACKLOG
    }

    pub fn continues_line_of(&self, writer: Writer) -> bool {
        self.unfinished_line == Some(writer)
    }

    pub fn push(&mut self, writer: Writer, bytes: &[u8]) {
        if self.unfinished_line.is_some_and(|owner| owner != writer) {
            self.queue.push(b'\n');
        }
        self.queue.extend_from_slice(bytes);
        self.unfinished_line = (bytes.last() != Some(&b'\n')).then_some(writer);
    }

    /// Gives up on what is queued.
    pub fn discard(&mut self) {
        self.lost_bytes += std::mem::take(&mut self.queue).len() as u64;
        self.was_discarded = true;
        self.stalled_since = None;
    }

    /// Writes as much as the reader takes at once, or has the thread write it.
    pub fn flush(&mut self) {
        let mut written = 0;
        while written < self.queue.len() && !self.has_thread {
            match self.write_from(written) {
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                result => written += self.count(result, self.queue.len() - written),
            }
        }
        self.remove(written);
        if let Some(event) = HAS_WRITTEN[self.stream as usize].get() {
            let _ = event.read();
            HAS_QUEUED[self.stream as usize].notify_one();
        }
    }

    /// How many of the `offered` bytes are done with. Losing the log must not cost the job.
    fn count(&mut self, result: nix::Result<usize>, offered: usize) -> usize {
        if let Ok(count @ 1..) = result {
            return count;
        }
        self.fault = Some(result.err().unwrap_or(Errno::EIO));
        self.lost_bytes += offered as u64;
        offered
    }

    fn remove(&mut self, written: usize) {
        self.queue.drain(..written);
        if self.queue.is_empty() {
            self.stalled_since = None;
        } else if written > 0 || self.stalled_since.is_none() {
            self.stalled_since = Some(Instant::now());
        }
    }

    /// What one write should offer.
    fn chunk(&self, start: usize) -> &[u8] {
        let size = if self.target == Some(Target::File) { BACKLOG } else { ATOMIC_WRITE };
        let rest = &self.queue[start..];
        if rest.len() <= size {
            return rest;
        }
        memchr::memrchr(b'\n', &rest[..size]).map_or(&rest[..size], |end| &rest[..=end])
    }

    fn write_from(&mut self, start: usize) -> nix::Result<usize> {
        let fd = self.stream.fd();
        let target = *self.target.get_or_insert_with(|| {
            let kind = fstat(fd).map(|stat| stat.st_mode & SFlag::S_IFMT.bits());
            if kind == Ok(SFlag::S_IFREG.bits()) { Target::File } else { Target::Pipe }
        });
        if target == Target::Pipe {
            match write_without_waiting(fd, self.chunk(start)) {
                Err(Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EINVAL | Errno::EPERM) => {
                    self.target = Some(Target::Device);
                }
                result => return result,
            }
        }
        // At the limit on processes, a risk of waiting is better than no output.
        self.has_thread = MUST_NOT_WAIT.load(Ordering::Relaxed) && start_thread(self.stream);
        if self.has_thread || !wait::until(Some(Instant::now()), &mut [wait::writable(fd)]) {
            return Err(Errno::EAGAIN);
        }
        nix::unistd::write(fd, self.chunk(start))
    }
}

fn start_thread(stream: Stream) -> bool {
    let Ok(event) = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK) else {
        return false;
    };
    let has_written = HAS_WRITTEN[stream as usize].get_or_init(|| event);
    threads::start(Box::new(move || write_for_ever(stream, has_written))).is_ok()
}

/// A chunk stays in the queue until it is written, and the lock is free meanwhile.
fn write_for_ever(stream: Stream, has_written: &EventFd) {
    loop {
        let queued =
            HAS_QUEUED[stream as usize].wait_while(outlet(stream), |it| it.queue.is_empty());
        let mut queued = queued.unwrap_or_else(PoisonError::into_inner);
        queued.was_discarded = false;
        let chunk = queued.chunk(0).to_vec();
        drop(queued);

        let result = nix::unistd::write(stream.fd(), &chunk);
        if matches!(result, Err(Errno::EAGAIN | Errno::EINTR)) {
            wait::until(None, &mut [wait::writable(stream.fd())]);
            continue;
        }
        let mut outlet = outlet(stream);
        if !outlet.was_discarded {
            let written = outlet.count(result, chunk.len());
            outlet.remove(written);
        }
        let _ = has_written.write(1);
    }
}
