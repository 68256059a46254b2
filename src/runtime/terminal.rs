//! Lending the terminal to a worker, so that from a shell trainit behaves like the command itself.

use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, SFlag, fstat};
use nix::unistd::{Pid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

use super::is_pid_1;
use crate::base::signal::{Signal, SignalSet};
use crate::runtime::output::Stream;
use crate::sys::signals;

#[derive(Default)]
pub struct Terminal {
    fd: Option<OwnedFd>,
    /// The worker that has the terminal whenever trainit's job is in the foreground.
    borrower: Option<Pid>,
    is_lent: bool,
}

impl Terminal {
    /// The terminal, if a worker should have it from the start. Where trainit shares its job with
    /// a script or a pager, they keep it, and Ctrl-C with it, until the worker tries to read.
    pub fn for_start() -> Option<OwnedFd> {
        tcgetpgrp(stdin()).ok().filter(|foreground| *foreground == getpgrp())?;
        let is_piped = fstat(Stream::Out.fd())
            .is_ok_and(|stat| stat.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFIFO.bits());
        let is_alone = is_pid_1() || getpgrp() == getpid() && !is_piped;
        is_alone.then(|| stdin().as_fd().try_clone_to_owned().ok()).flatten()
    }

    pub fn lent(fd: OwnedFd, borrower: Pid) -> Self {
        Self { fd: Some(fd), borrower: Some(borrower), is_lent: true }
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    pub fn is_with(&self, worker: Pid) -> bool {
        self.is_lent && self.borrower == Some(worker)
    }

    /// Fails where trainit is in the background, and so has nothing to lend.
    pub fn lend(&mut self, worker: Pid) -> bool {
        let controlling = || open("/dev/tty", OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty()).ok();
        let Some(fd) = self
            .fd
            .take()
            .or_else(controlling)
            .or_else(|| stdin().as_fd().try_clone_to_owned().ok())
        else {
            return false;
        };
        let is_ours =
            self.is_lent && self.borrower != Some(worker) || tcgetpgrp(&fd) == Ok(getpgrp());
        let is_done = is_ours && tcsetpgrp(&fd, worker).is_ok();
        self.is_lent |= is_done;
        self.fd = Some(fd);
        self.borrower = Some(worker);
        is_done
    }

    pub fn lend_again(&mut self) {
        if let Some(worker) = self.borrower {
            self.lend(worker);
        }
    }

    /// For a process that has ended.
    pub fn forget(&mut self, process: Pid) {
        if self.borrower.take_if(|borrower| *borrower == process).is_some() {
            self.take_back();
        }
    }

    pub fn take_back(&mut self) {
        if let (true, Some(fd)) = (std::mem::take(&mut self.is_lent), &self.fd) {
            let _ = tcsetpgrp(fd, getpgrp());
        }
    }

    /// A script or pager in trainit's job would have had this from the terminal, had it not been
    /// lent. Without it the shell never sees the job stop. This is the one signal that trainit
    /// sends beyond its descendants.
    pub fn pass_to_own_job(&mut self, signal: Signal) {
        self.take_back();
        let _ = signals::send_to_group(getpgrp(), signal);
    }

    /// Suspends trainit, so that its parent sees what happened to the worker.
    pub fn suspend(&mut self, signal: Signal) {
        // Suspending would discard it.
        if signals::is_pending(Signal::CONT) {
            return;
        }
        self.take_back();
        if signal != Signal::STOP {
            let _ = signals::send(getpid(), signal);
            let mask = signals::set_mask(SignalSet(!SignalSet::of(&[signal]).0));
            signals::set_mask(mask);
        }
        // The kernel ignores the terminal's signals in a group that no shell watches.
        if !signals::is_pending(Signal::CONT) {
            let _ = signals::send(getpid(), Signal::STOP);
        }
    }
}

/// Whether one of trainit's standard streams is a terminal that has been closed.
pub fn has_hung_up() -> bool {
    let stdin = stdin();
    let streams = [stdin.as_fd(), Stream::Out.fd(), Stream::Err.fd()];
    streams.into_iter().any(|fd| tcgetpgrp(fd) == Err(Errno::EIO))
}

/// After Ctrl-C, a shell leaves its loop or script only if the command dies of the signal.
pub fn die_of_interrupt() {
    let has_shell = !is_pid_1() && nix::unistd::getsid(None) != Ok(getpid());
    if has_shell && tcgetpgrp(stdin()) == Ok(getpgrp()) {
        signals::restore_default(Signal::INT);
        signals::unblock(SignalSet::of(&[Signal::INT]));
        let _ = signals::send(getpid(), Signal::INT);
    }
}
