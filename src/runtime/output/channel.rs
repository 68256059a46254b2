//! What a worker writes to in place of trainit's stdout or stderr: a pipe, or a pseudo-terminal
//! where that stream is a terminal, so that progress bars and colours stay.

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::pipe2;

use super::outlet::Stream;
use crate::sys::descriptors::{WindowSize, set_window_size, window_size};

/// trainit's end.
pub struct Channel {
    pub fd: OwnedFd,
    window: Option<Window>,
}

struct Window {
    /// The terminal whose size it follows.
    stream: Stream,
    /// The columns that a label takes. A bar that used them too would wrap at each redraw.
    margin: u16,
    size: WindowSize,
}

impl Channel {
    /// Also returns the worker's end.
    pub fn open(stream: Stream, margin: usize) -> nix::Result<(Self, OwnedFd)> {
        // A sandbox may have no /dev/ptmx, and the job is still worth running.
        if stream.fd().is_terminal()
            && let Ok((fd, workers_end)) = open_terminal()
        {
            let window = Window { stream, margin: margin as u16, size: WindowSize::default() };
            let mut channel = Self { fd, window: Some(window) };
            channel.follow_size();
            return Ok((channel, workers_end));
        }
        let (fd, workers_end) = pipe2(OFlag::O_CLOEXEC)?;
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self { fd, window: None }, workers_end))
    }

    pub fn is_terminal(&self) -> bool {
        self.window.is_some()
    }

    /// Takes the size of the real terminal. Returns whether that had changed.
    pub fn follow_size(&mut self) -> bool {
        let Some(window) = &mut self.window else { return false };
        let Ok(size) = window_size(window.stream.fd()) else { return false };
        if size == window.size {
            return false;
        }
        window.size = size;
        let columns = size.columns.saturating_sub(window.margin);
        set_window_size(self.fd.as_fd(), WindowSize { columns, ..size }).is_ok()
    }
}

/// It becomes nobody's controlling terminal, so keys and job control stay with the real one.
fn open_terminal() -> nix::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let master = posix_openpt(flags | OFlag::O_NONBLOCK)?;
    unlockpt(&master)?;
    let workers_end = open(ptsname_r(&master)?.as_str(), flags, Mode::empty())?;
    pass_bytes_unchanged(workers_end.as_fd())?;
    Ok((master.into(), workers_end))
}

/// The real terminal adds its carriage returns later, and `--log-dir` must get none.
fn pass_bytes_unchanged(terminal: BorrowedFd) -> nix::Result<()> {
    let mut settings = tcgetattr(terminal)?;
    settings.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(terminal, SetArg::TCSANOW, &settings)
}
