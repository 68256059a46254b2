//! One request for every rank's stack, and the wait for the answers.
//!
//! The observer's thread answers, which disturbs nothing. It can't while another thread holds the
//! GIL. Then it gets a signal, and faulthandler dumps the stacks from the signal's handler.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use nix::libc;
use nix::unistd::Pid;

use super::channel::ConnectionId;
use crate::base::signal::Signal;
use crate::runtime::procfs;
use crate::sys::signals;
use crate::training::stack::{Stack, THREAD_HEADING};

const SIGNAL_AFTER: Duration = Duration::from_millis(600);
const TIMEOUT: Duration = Duration::from_millis(1200);
/// The stack of one thread, which is all that is kept of a dump.
const DUMP_BYTES: usize = 128 << 10;
/// Its default is to be ignored, so it can't harm a process that has lost the handler.
const DUMP_SIGNAL: Signal = Signal(libc::SIGURG);

pub struct Round {
    began: Instant,
    has_signalled: bool,
    /// Those that have yet to answer, each with the last thread of its dump.
    pub awaited: BTreeMap<ConnectionId, String>,
}

impl Round {
    pub fn new(now: Instant, asked: &[ConnectionId]) -> Self {
        let awaited = asked.iter().map(|id| (*id, String::new())).collect();
        Self { began: now, has_signalled: false, awaited }
    }

    pub fn deadline(&self) -> Instant {
        match (self.awaited.is_empty(), self.has_signalled) {
            (true, _) => self.began,
            (false, false) => self.began + SIGNAL_AFTER,
            (false, true) => self.began + TIMEOUT,
        }
    }

    /// True once, when those that are still awaited should get the signal.
    pub fn take_time_to_signal(&mut self, now: Instant) -> bool {
        let is_time = !self.has_signalled && now >= self.began + SIGNAL_AFTER;
        self.has_signalled |= is_time;
        is_time
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.awaited.is_empty() || now >= self.began + TIMEOUT
    }

    pub fn note_dump_line(&mut self, id: ConnectionId, line: &str) {
        let Some(dump) = self.awaited.get_mut(&id) else { return };
        if line.trim_end().ends_with(THREAD_HEADING) {
            dump.clear();
        }
        if dump.len() < DUMP_BYTES {
            dump.push_str(line);
        }
    }

    pub fn dumped_stacks(&self) -> impl Iterator<Item = (ConnectionId, Stack)> {
        self.awaited.iter().map(|(id, dump)| (*id, Stack::of_main_thread(dump)))
    }
}

/// Linux gives a signal to the thread whose id it was sent to, so no call of the program's own is
/// interrupted. The peer has named that thread, so it is first checked to be the peer's.
pub fn signal_for_dump(process: Pid, observer_thread: i32) {
    let path = format!("/proc/{process}/task/{observer_thread}");
    if procfs::is_available() && fs::exists(path).unwrap_or(false) {
        let _ = signals::send(Pid::from_raw(observer_thread), DUMP_SIGNAL);
    }
}
