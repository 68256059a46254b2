//! The other end of a probe's socket, shared by the tests and the benchmark.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;

/// Only ever reached when something is broken.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn becomes_readable(fd: BorrowedFd) -> bool {
    let timeout = PollTimeout::try_from(TIMEOUT).unwrap();
    loop {
        match poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], timeout) {
            // Another test's child has ended, and assert_cmd has a handler for that.
            Err(Errno::EINTR) => {}
            result => return result == Ok(1),
        }
    }
}

pub struct Probes {
    pub socket: PathBuf,
    listener: UnixListener,
    arrived: HashMap<String, Probe>,
}

impl Probes {
    pub fn listen(directory: &Path) -> Self {
        let socket = directory.join("probes");
        Self { listener: UnixListener::bind(&socket).unwrap(), socket, arrived: HashMap::new() }
    }

    /// Waits until the probe of that name has started and is ready for signals.
    pub fn get(&mut self, name: &str) -> Probe {
        while !self.arrived.contains_key(name) {
            assert!(becomes_readable(self.listener.as_fd()), "{name} did not start");
            let (stream, _) = self.listener.accept().unwrap();
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            let pid = Pid::from_raw(getsockopt(&stream, PeerCredentials).unwrap().pid());
            let mut probe = Probe { pid, stream: BufReader::new(stream) };
            self.arrived.extend(probe.next_line().map(|name| (name, probe)));
        }
        self.arrived.remove(name).unwrap()
    }
}

pub struct Probe {
    /// As seen from here, whatever PID namespace it is in.
    pub pid: Pid,
    stream: BufReader<UnixStream>,
}

impl Probe {
    pub fn tell(&mut self, command: &str) {
        self.stream
            .get_mut()
            .write_all(format!("{command}\n").as_bytes())
            .expect("the probe has died");
    }

    /// For a worker whose trainit was killed, and which may have gone with it.
    pub fn dismiss(&mut self) {
        let _ = self.stream.get_mut().write_all(b"exit 0\n");
    }

    /// `None` once it has ended.
    pub fn next_line(&mut self) -> Option<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line) {
            Ok(0) => None,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => None,
            Ok(_) => Some(line.trim_end().to_owned()),
            Err(error) => panic!("the probe said nothing: {error}"),
        }
    }

    /// Fails if the probe has died, or has had a signal that nobody expected.
    #[track_caller]
    pub fn run(&mut self, command: &str) {
        self.tell(command);
        assert_eq!(self.next_line().as_deref(), Some("ok"), "after {command}");
    }

    #[track_caller]
    pub fn expect_signal(&mut self, signal: i32) {
        assert_eq!(self.next_line(), Some(format!("signal {signal}")));
    }

    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.next_line(), None);
    }
}
