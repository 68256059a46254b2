//! Descriptors that trainit inherits, and flags that nix doesn't offer.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;

/// Which of these descriptors are open, found with one call.
fn open_among(range: std::ops::Range<RawFd>) -> Vec<RawFd> {
    let mut polled: Vec<_> = range.map(|fd| libc::pollfd { fd, events: 0, revents: 0 }).collect();
    // SAFETY: the pointer and the length describe `polled`.
    unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, 0) };
    polled
        .iter()
        .filter(|entry| entry.revents & libc::POLLNVAL == 0)
        .map(|entry| entry.fd)
        .collect()
}

/// Occupies any closed one of 0, 1 and 2, so that no file of trainit's takes its number and
/// receives the log. The worker still finds it closed.
pub fn reserve_stdio() {
    for _ in open_among(0..3).len()..3 {
        // SAFETY: the path is a C string. The descriptor is meant to stay open.
        unsafe { libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC) };
    }
}

fn open_beyond_stdio() -> Vec<RawFd> {
    const USUAL: RawFd = 64;
    const SEARCHED_WITHOUT_PROC: RawFd = 1024;
    let usual = open_among(3..USUAL);
    // Since Linux 6.2, this folder's size is the number of open descriptors. If all are accounted
    // for, that spares a listing, which would slow every start.
    if std::fs::metadata("/proc/self/fd").is_ok_and(|all| all.len() == 3 + usual.len() as u64) {
        return usual;
    }
    let Ok(entries) = std::fs::read_dir("/proc/self/fd") else {
        return open_among(3..SEARCHED_WITHOUT_PROC);
    };
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    numbers.filter(|fd| *fd > 2).collect()
}

/// Closes what was inherited beyond stdio, so that trainit pins no socket, pipe or mount.
pub fn close_inherited() {
    for fd in open_beyond_stdio() {
        // SAFETY: all that trainit opens is close-on-exec, so no owner exists for any other.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}

/// A copy of a descriptor that the parent process left open for this one.
pub fn inherited_file(fd: RawFd) -> nix::Result<File> {
    duplicate(fd, libc::F_DUPFD_CLOEXEC, 0).map(File::from)
}

/// A copy that children inherit, above the numbers that scripts use for themselves.
pub fn inheritable_copy(fd: BorrowedFd) -> nix::Result<OwnedFd> {
    duplicate(fd.as_raw_fd(), libc::F_DUPFD, 57)
}

fn duplicate(fd: RawFd, how: i32, lowest: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: duplicating has no effect on `fd`, and the result is new, so it has no other owner.
    unsafe { Errno::result(libc::fcntl(fd, how, lowest)).map(|copy| OwnedFd::from_raw_fd(copy)) }
}

/// Writes to a pipe or socket without waiting, and without a flag that the worker would share.
pub fn write_without_waiting(fd: BorrowedFd, bytes: &[u8]) -> nix::Result<usize> {
    const CURRENT_OFFSET: libc::c_long = -1;
    const RWF_NOWAIT: libc::c_int = 8;
    let part = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: `part` describes `bytes`, which the kernel only reads.
    let written = unsafe {
        libc::syscall(
            libc::SYS_pwritev2,
            fd.as_raw_fd(),
            &part,
            1,
            CURRENT_OFFSET,
            CURRENT_OFFSET,
            RWF_NOWAIT,
        )
    };
    Errno::result(written).map(|count| count as usize)
}

/// Has the kernel send SIGKILL to a process group when the other end of this pipe closes.
pub fn kill_group_on_hangup(pipe_end: BorrowedFd, leader: Pid) -> nix::Result<()> {
    const F_SETSIG: i32 = 10;
    let settings = [
        (libc::F_SETOWN, -leader.as_raw()),
        (F_SETSIG, libc::SIGKILL),
        (libc::F_SETFL, libc::O_ASYNC),
    ];
    for (command, value) in settings {
        // SAFETY: these three commands take an integer.
        Errno::result(unsafe { libc::fcntl(pipe_end.as_raw_fd(), command, value) })?;
    }
    Ok(())
}

/// The kernel's `winsize`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
    pub pixels: [u16; 2],
}

pub fn window_size(terminal: BorrowedFd) -> nix::Result<WindowSize> {
    let mut size = WindowSize::default();
    // SAFETY: the kernel writes a `winsize`, whose layout `size` has.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) })?;
    Ok(size)
}

pub fn set_window_size(terminal: BorrowedFd, size: WindowSize) -> nix::Result<()> {
    // SAFETY: the kernel only reads a `winsize`, whose layout `size` has.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) })
        .map(drop)
}
