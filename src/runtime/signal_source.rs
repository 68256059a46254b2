//! Where signals wait. All are blocked from trainit's first instruction, so none is lost.
//!
//! The four that end a job come through signal-hook, and can be awaited alone while trainit
//! prepares. The rest come through a signalfd, since handlers would merge real-time signals,
//! and signal-hook refuses SIGSEGV, SIGILL and SIGFPE.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::terminal;
use crate::base::error::{Error, Result, describe};
use crate::base::signal::{Signal, SignalSet};
use crate::sys::signals;

/// The most signals that one wake-up takes, so that a storm can't keep trainit from reaping.
const BATCH: usize = 64;

pub struct Received {
    pub signal: Signal,
    /// For SIGCHLD, the first child that changed.
    pub sender: Pid,
    pub is_from_terminal: bool,
}

/// One of the four signals that end a job.
pub struct EndingSignal {
    pub signal: Signal,
    pub is_from_terminal: bool,
}

pub struct SignalSource {
    endings: SignalDelivery<UnixStream, WithRawSiginfo>,
    rest: SignalFd,
    is_listening: bool,
}

impl SignalSource {
    /// Does only the steps that can fail, so that `listen` can wait until the worker has started.
    pub fn new() -> Result<Self> {
        Self::open().map_err(|error| {
            Error::new(
                format!("cannot receive signals: {}", describe(&error)),
                "raise the limit on open files, or use --exec",
            )
        })
    }

    fn open() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let no_signals_yet: [i32; 0] = [];
        let endings = SignalDelivery::with_pipe(read, write, WithRawSiginfo, no_signals_yet)?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let rest = SignalFd::with_flags(&SigSet::all(), flags)?;
        Ok(Self { endings, rest, is_listening: false })
    }

    /// Installs the handlers for the signals that end a job, and unblocks those.
    pub fn listen(&mut self) {
        if self.is_listening {
            return;
        }
        self.is_listening = true;
        let mut unblocked = Vec::new();
        for signal in Signal::ENDINGS {
            // Under nohup a hangup stays ignored.
            let stays_ignored = signal == Signal::HUP && signals::is_ignored(signal);
            if stays_ignored || self.endings.handle().add_signal(signal.0).is_ok() {
                unblocked.push(signal);
            }
        }
        signals::unblock(SignalSet::of(&unblocked));
    }

    pub fn endings_fd(&self) -> BorrowedFd<'_> {
        self.endings.get_read().as_fd()
    }

    pub fn others_fd(&self) -> BorrowedFd<'_> {
        self.rest.as_fd()
    }

    pub fn take_endings(&mut self) -> Vec<Signal> {
        self.take_endings_with_origin().into_iter().map(|ending| ending.signal).collect()
    }

    /// Several signals of one kind that came together count as one, as they do for the kernel.
    pub fn take_endings_with_origin(&mut self) -> Vec<EndingSignal> {
        let mut endings: Vec<EndingSignal> = Vec::new();
        for info in self.endings.pending() {
            let signal = Signal(info.si_signo);
            // When a terminal closes, it is the shell that passes SIGHUP on to its jobs.
            let is_from_terminal = info.si_code == nix::libc::SI_KERNEL
                || (signal == Signal::HUP && terminal::has_hung_up());
            match endings.iter_mut().find(|ending| ending.signal == signal) {
                Some(ending) => ending.is_from_terminal |= is_from_terminal,
                None => endings.push(EndingSignal { signal, is_from_terminal }),
            }
        }
        endings
    }

    pub fn take_others(&mut self) -> Vec<Received> {
        let infos = std::iter::from_fn(|| self.rest.read_signal().ok().flatten()).take(BATCH);
        let received = infos.map(|info| Received {
            signal: Signal(info.ssi_signo as i32),
            sender: Pid::from_raw(info.ssi_pid as i32),
            is_from_terminal: info.ssi_code == nix::libc::SI_KERNEL,
        });
        // A write to a closed stderr raises SIGPIPE in trainit's own name.
        received.filter(|it| it.signal == Signal::CHLD || it.sender != getpid()).collect()
    }

    /// Drops the signals meant for a worker that came during a long wait, when there was none.
    pub fn drop_workers_signals(&mut self) {
        for Received { signal, .. } in self.take_others() {
            if signal != Signal::CHLD && !signal.is_for_whole_job() {
                // Passed on, the signal would come before the worker has a handler, and kill it.
                log::warn!("{signal} came before the worker started, and is dropped");
            }
        }
    }
}
