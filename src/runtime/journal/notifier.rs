//! `--on-event`: a command for each event, which can neither delay nor change the job.
//!
//! The supervisor never hears of these processes, so no stop signals them or waits for them.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use log::warn;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::base::error::{Result, describe};
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::base::text;
use crate::runtime::output::Stream;
use crate::runtime::program::Command;
use crate::runtime::{sending, spawner};
use crate::supervisor::Recipient;
use crate::sys::process::{Change, has_child_in_group, next_change};
use crate::sys::spawn::{Setup, spawn};

/// The next event waits this long for the command before it, so that messages come in order.
const HEAD_START: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(30);
/// The workers are gone by then, and this is all that the command can add to the job's time.
const LAST_TIMEOUT: Duration = Duration::from_secs(3);
const LAST_LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// In a crash loop with a slow command, the oldest events are dropped.
const WAITING_EVENTS: usize = 32;

pub struct Notifier {
    command: Command,
    environment: Vec<CString>,
    /// The workers' directory, which trainit leaves.
    directory: Option<OwnedFd>,
    waiting: VecDeque<String>,
    calls: Vec<Call>,
    has_warned: bool,
}

/// One run of the command, with whatever it left in its process group.
struct Call {
    leader: Pid,
    began: Instant,
    has_exited: bool,
    was_killed: bool,
}

impl Notifier {
    /// A fault in the command shows now, and not at the failure that it was meant for.
    pub fn new(argv: &[OsString], environment: Vec<CString>) -> Result<Self> {
        Ok(Self {
            command: Command::find_runnable(argv, &borrowed(&environment), "--on-event")?,
            environment,
            directory: spawner::current_directory(),
            waiting: VecDeque::new(),
            calls: Vec::new(),
            has_warned: false,
        })
    }

    pub fn push(&mut self, line: String) {
        self.waiting.push_back(line);
        if self.waiting.len() > WAITING_EVENTS {
            self.waiting.pop_front();
            self.warn_once("is slower than the events come, so some are dropped");
        }
    }

    /// Ends the commands whose time is up, and starts the next if its turn has come.
    pub fn advance(&mut self, now: Instant) {
        self.calls.retain(|call| !call.has_exited || has_child_in_group(call.leader));
        let is_overdue = |call: &&mut Call| !call.was_killed && now >= call.began + TIMEOUT;
        while let Some(call) = self.calls.iter_mut().find(is_overdue) {
            call.kill();
            self.warn_once(&format!("took over {}, and was killed", text::duration(TIMEOUT)));
        }
        while self.next_turn().is_none_or(|turn| now >= turn)
            && let Some(line) = self.waiting.pop_front()
        {
            self.start(now, &line);
        }
    }

    fn start(&mut self, now: Instant, line: &str) {
        let input = match file_with(line) {
            Ok(input) => input,
            Err(error) => return self.warn_once(&format!("did not start: {}", describe(&error))),
        };
        let setup = Setup {
            directory: self.directory.as_ref().map(AsFd::as_fd),
            input: Some(input.as_fd()),
            // Stdout belongs to the workers.
            output: Some([Stream::Err.fd(); 2]),
            open_files: spawner::original_open_files(),
            ..Setup::default()
        };
        match self.command.start(&borrowed(&self.environment), |program| spawn(program, &setup)) {
            Ok(leader) => {
                self.calls.push(Call { leader, began: now, has_exited: false, was_killed: false });
            }
            Err(error) => self.warn_once(&format!("did not start: {error}")),
        }
    }

    fn next_turn(&self) -> Option<Instant> {
        let last = self.calls.last()?;
        (!last.has_exited).then_some(last.began + HEAD_START)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let live = self.calls.iter().filter(|call| !call.was_killed);
        let timeout = live.map(|call| call.began + TIMEOUT).min();
        if self.waiting.is_empty() {
            return timeout;
        }
        timeout.into_iter().chain(self.next_turn()).min()
    }

    /// Returns whether the process was one of these commands.
    pub fn on_exit(&mut self, pid: Pid, exit: Exit) -> bool {
        let is_it = |call: &&mut Call| call.leader == pid && !call.has_exited;
        let Some(call) = self.calls.iter_mut().find(is_it) else { return false };
        call.has_exited = true;
        if exit != Exit::Code(0) {
            self.warn_once(&format!("failed with status {}", exit.status()));
        }
        true
    }

    pub fn owns_group(&self, group: Pid) -> bool {
        self.calls.iter().any(|call| call.leader == group)
    }

    /// Gives the last events a moment to get out, and then leaves nothing running.
    pub fn finish(mut self) {
        let began = Instant::now();
        loop {
            while let Change::Ended(pid, exit) = next_change(None) {
                self.on_exit(pid, exit);
            }
            let now = Instant::now();
            self.advance(now);
            // There is no time left for each to wait its turn.
            while now >= began + HEAD_START
                && let Some(line) = self.waiting.pop_front()
            {
                self.start(now, &line);
            }
            if self.calls.is_empty() {
                return;
            }
            if now >= began + LAST_TIMEOUT {
                self.calls.iter_mut().for_each(Call::kill);
                return self.warn_once("was still running after the job's end, and was killed");
            }
            std::thread::sleep(LAST_LOOK_INTERVAL);
        }
    }

    fn warn_once(&mut self, what: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!("the --on-event command {what}; that changes nothing for the job");
        }
    }
}

impl Call {
    fn kill(&mut self) {
        self.was_killed = true;
        let recipient = if self.has_exited {
            Recipient::Group(self.leader)
        } else {
            Recipient::WorkerAndGroup(self.leader)
        };
        sending::send(recipient, Signal::KILL);
    }
}

fn borrowed(environment: &[CString]) -> Vec<&CStr> {
    environment.iter().map(CString::as_c_str).collect()
}

/// Unlike a pipe, it takes any event at once, whether or not the command reads it.
fn file_with(text: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("event", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
