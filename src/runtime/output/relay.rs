//! One stream of one worker, as trainit reads it.

use std::time::Instant;

use nix::errno::Errno;
use nix::unistd::read;

use super::channel::Channel;
use super::lines::{Console, without_colours};
use super::progress::CurrentLine;

/// Room for a dump of every thread's stack.
const TAIL_BYTES: usize = 32 << 10;
/// How much of a hidden rank's output is shown when it fails.
const REVEALED_LINES: usize = 20;

pub struct Relay {
    /// `None` once it has ended.
    pub channel: Option<Channel>,
    pub worker: usize,
    /// The worker's rank, or what stands for it in labels and file names.
    pub number: usize,
    pub is_stderr: bool,
    pub console: Console,
    pub is_shown: bool,
    pub current_line: CurrentLine,
    pub tail: Vec<u8>,
}

impl Relay {
    /// Returns what has come, which is nothing at the end too.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> &'a [u8] {
        let Some(channel) = &self.channel else { return &[] };
        let mut filled = 0;
        // A terminal gives a few kilobytes at a time.
        while filled == 0 || channel.is_terminal() && filled < buffer.len() {
            match read(&channel.fd, &mut buffer[filled..]) {
                Ok(count @ 1..) => filled += count,
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                _ if filled > 0 => break,
                _ => {
                    self.close();
                    break;
                }
            }
        }
        let fresh = &buffer[..filled];
        if self.is_stderr || !self.is_shown {
            self.tail.extend_from_slice(&fresh[fresh.len().saturating_sub(TAIL_BYTES)..]);
            if self.tail.len() >= 2 * TAIL_BYTES {
                self.tail.drain(..self.tail.len() - TAIL_BYTES);
            }
        }
        fresh
    }

    pub fn has_overdue_line(&self, now: Instant) -> bool {
        self.console.deadline.is_some_and(|time| now >= time)
    }

    pub fn close(&mut self) {
        if self.channel.take().is_some() {
            self.console.close();
        }
    }

    /// At a terminal, Python colours its tracebacks.
    pub fn plain_tail(&self) -> String {
        without_colours(&String::from_utf8_lossy(&self.tail)).into_owned()
    }

    pub fn show_last_lines(&mut self, now: Instant) {
        let tail = self.tail.trim_ascii_end();
        let line_before = memchr::memrchr_iter(b'\n', tail).nth(REVEALED_LINES - 1);
        let start = line_before.map_or(0, |end| end + 1);
        if !tail.is_empty() {
            self.console.write(now, &[&tail[start..], b"\n"].concat());
        }
    }
}
