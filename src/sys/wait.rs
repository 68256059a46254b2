//! Waiting for descriptors, up to a deadline.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

/// Whether any of `watched` is ready before the deadline, if there is one.
pub fn until(deadline: Option<Instant>, watched: &mut [PollFd]) -> bool {
    loop {
        let left: Option<Duration> =
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match ppoll(watched, left.map(Into::into), None) {
            // A signal's handler has written to a pipe, which matters only to those who watch it.
            Err(Errno::EINTR) => {}
            result => return result.is_ok_and(|ready| ready > 0),
        }
    }
}

pub fn readable(fd: BorrowedFd) -> PollFd {
    PollFd::new(fd, PollFlags::POLLIN)
}

pub fn writable(fd: BorrowedFd) -> PollFd {
    PollFd::new(fd, PollFlags::POLLOUT)
}
