//! The observers' connections. Any process may connect and send anything, so all is bounded.
//!
//! The socket is in Linux's abstract namespace: it needs no writable folder, can't be cleared away,
//! and a rank finds it beneath any wrapper and as any user.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;

use crate::training::messages::{Hello, Message, Report};

const LISTENER: u64 = u64::MAX;
/// One wake-up handles no more, so that a flood can't delay a signal.
const BATCH: usize = 32;
const READ_BYTES: usize = 16 << 10;
const LINE_BYTES: usize = 256 << 10;
const MAX_CONNECTIONS: usize = 512;
/// A peer that sends more than this in `QUOTA_TIME` is dropped. A whole dump is about 1 MB.
const QUOTA_BYTES: usize = 4 << 20;
const QUOTA_TIME: Duration = Duration::from_secs(2);

pub type ConnectionId = u64;

pub enum Received {
    Hello(Hello, Pid),
    Report(Box<Report>),
    /// A line of faulthandler's dump, or of garbage.
    Text(String),
    Closed,
}

struct Connection {
    stream: UnixStream,
    is_authenticated: bool,
    unread: Vec<u8>,
    quota_ends: Instant,
    quota_left: usize,
}

pub struct Channel {
    pub name: String,
    /// Anyone can read the socket's name, but only this attempt's workers are given the key.
    pub key: String,
    listener: UnixListener,
    epoll: Epoll,
    connections: BTreeMap<ConnectionId, Connection>,
    next_id: ConnectionId,
}

impl Channel {
    pub fn open() -> io::Result<Self> {
        let name = format!("trainit-observer-{}", random_word());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&listener, listener_event())?;
        let connections = BTreeMap::new();
        Ok(Self { name, key: random_word(), listener, epoll, connections, next_id: 0 })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    /// Whatever outlived the last attempt can't speak for the next.
    pub fn reset(&mut self) {
        self.connections.clear();
        self.key = random_word();
    }

    pub fn close(&mut self, id: ConnectionId) {
        self.connections.remove(&id);
    }

    /// A peer that doesn't read loses the request.
    pub fn send(&mut self, id: ConnectionId, request: u8) {
        if let Some(connection) = self.connections.get_mut(&id) {
            let _ = connection.stream.write(&[request]);
        }
    }

    pub fn receive(&mut self, now: Instant) -> Vec<(ConnectionId, Received)> {
        let mut events = [EpollEvent::empty(); BATCH];
        let count = self.epoll.wait(&mut events, 0u8).unwrap_or(0);
        let mut received = Vec::new();
        for id in events[..count].iter().map(EpollEvent::data) {
            if id == LISTENER {
                self.accept(now);
            } else if let Some(connection) = self.connections.get_mut(&id) {
                let mut note = |message| received.push((id, message));
                if connection.read(now, &self.key, &mut note).is_none() {
                    self.connections.remove(&id);
                    received.push((id, Received::Closed));
                }
            }
        }
        received
    }

    fn accept(&mut self, now: Instant) {
        for _ in 0..BATCH {
            let Ok((stream, _)) = self.listener.accept() else { return };
            let event = EpollEvent::new(EpollFlags::EPOLLIN, self.next_id);
            if self.make_room()
                && stream.set_nonblocking(true).is_ok()
                && self.epoll.add(&stream, event).is_ok()
            {
                self.connections.insert(self.next_id, Connection::new(now, stream));
                self.next_id += 1;
            }
        }
        // More may be waiting, so ask to be told again.
        let _ = self.epoll.modify(&self.listener, &mut listener_event());
    }

    fn make_room(&mut self) -> bool {
        if self.connections.len() < MAX_CONNECTIONS {
            return true;
        }
        let oldest_silent = self.connections.iter().find(|(_, it)| !it.is_authenticated);
        let Some((&id, _)) = oldest_silent else { return false };
        self.close(id);
        true
    }
}

impl Connection {
    fn new(now: Instant, stream: UnixStream) -> Self {
        Self { stream, is_authenticated: false, unread: Vec::new(), quota_ends: now, quota_left: 0 }
    }

    /// `None` once the connection is closed, or deserves to be.
    fn read(&mut self, now: Instant, key: &str, note: &mut dyn FnMut(Received)) -> Option<()> {
        let mut buffer = [0; READ_BYTES];
        let length = match self.stream.read(&mut buffer) {
            Ok(length @ 1..) => length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(()),
            _ => return None,
        };
        if now >= self.quota_ends {
            self.quota_ends = now + QUOTA_TIME;
            self.quota_left = QUOTA_BYTES;
        }
        self.quota_left = self.quota_left.checked_sub(length)?;
        for piece in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
            self.unread.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unread);
                note(self.understand(&line, key)?);
            }
        }
        (self.unread.len() <= LINE_BYTES).then_some(())
    }

    fn understand(&mut self, line: &[u8], key: &str) -> Option<Received> {
        match (serde_json::from_slice(line), self.is_authenticated) {
            (Ok(Message::Hello(hello)), false) if hello.key == key => {
                self.is_authenticated = true;
                let peer = getsockopt(&self.stream, sockopt::PeerCredentials).ok()?;
                Some(Received::Hello(hello, Pid::from_raw(peer.pid())))
            }
            (_, false) => None,
            (Ok(Message::Report(report)), true) => Some(Received::Report(report)),
            (_, true) => Some(Received::Text(String::from_utf8_lossy(line).into_owned())),
        }
    }
}

/// Edge-triggered, so that trainit doesn't spin when it has no descriptor left to accept with.
fn listener_event() -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, LISTENER)
}

/// The standard library keys each hasher from the kernel's random bytes.
fn random_word() -> String {
    format!("{:016x}", RandomState::new().hash_one(0))
}
