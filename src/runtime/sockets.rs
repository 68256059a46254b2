//! The link's sockets. They sit in one epoll set, which is one descriptor in the driver's `ppoll`.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage};

use super::exit_barrier::ExitBarrier;
use super::knock::{self, Caller};
use super::{logging, spawner};
use crate::base::error::{Error, Result, describe};
use crate::host::resolver::Lookups;
use crate::job::address;
use crate::link::{self, Config, Connection, Effect, Event, Fault, Link, Part, Task, wire};
use crate::supervisor::Supervisor;
use crate::sys::sockets::listen_everywhere;
use crate::sys::wait;

const LISTENER: u64 = u64::MAX;
/// One wake-up handles no more, so that a flood can't delay a signal.
const BATCH: usize = 64;
const READ_BYTES: usize = 16 << 10;
const SPARE_CONNECTIONS: u64 = 256;
/// For the workers' pipes and trainit's own files.
const SPARE_FILES: u64 = 48;
const FILES_PER_WORKER: u64 = 6;

#[derive(Debug, Clone)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    /// The port is the coordinator's own, which the workers get once the nodes have met.
    pub is_borrowed: bool,
    /// Node 0 may call itself 127.0.0.1 while the others use its address, as torchrun allows.
    pub listens_everywhere: bool,
}

pub struct Listener(TcpListener);

impl Listener {
    /// On every address, unless the job is all on this machine's loopback.
    pub fn bind(endpoint: &Endpoint) -> io::Result<Self> {
        let listener = match address::ip(&endpoint.host) {
            Some(ip) if ip.is_loopback() && !endpoint.listens_everywhere => {
                TcpListener::bind((ip, endpoint.port))
            }
            _ => listen_everywhere(endpoint.port),
        }?;
        // Thousands of nodes start at once.
        socket::listen(&listener, Backlog::MAXALLOWABLE)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    pub(super) fn has_caller(&self) -> bool {
        wait::until(Some(Instant::now()), &mut [wait::readable(self.as_fd())])
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

enum Socket {
    Resolving(Lookups),
    /// Accepted on a borrowed port. Nothing is sent until the caller has shown what it is.
    AwaitingKnock {
        stream: TcpStream,
        heard: Vec<u8>,
        unsent: Vec<u8>,
    },
    Open {
        stream: TcpStream,
        unsent: Vec<u8>,
        is_watched_for_room: bool,
    },
}

pub struct LinkDriver {
    pub link: Link,
    endpoint: Endpoint,
    epoll: Epoll,
    listener: Option<TcpListener>,
    sockets: HashMap<Connection, Socket>,
    next_connection: Connection,
    /// Each try takes the name's next address.
    dials: usize,
    buffer: Vec<u8>,
    /// What came up while only news was being sent.
    deferred: VecDeque<Task>,
    /// On a borrowed port, PyTorch has called or answered in place of a trainit.
    pub(super) has_found_pytorch: bool,
    is_displaced: bool,
}

impl LinkDriver {
    /// `listener` is node 0's, or why it has none.
    pub fn new(
        config: Config,
        endpoint: Endpoint,
        listener: Option<Result<Listener>>,
    ) -> Result<Self> {
        let (part, listener) = match listener {
            None => (Part::Member, None),
            Some(Err(error)) => (Part::Displaced(error), None),
            Some(Ok(Listener(listener))) => (
                Part::Hub { max_unauthenticated: room_for_unauthenticated(&config)? },
                Some(listener),
            ),
        };
        let open = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            if let Some(listener) = &listener {
                epoll.add(listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
            }
            Ok(epoll)
        };
        let epoll = open().map_err(|errno: Errno| {
            Error::new(
                format!("cannot watch the link's sockets: {}", errno.desc()),
                "raise the limit on open files",
            )
        })?;
        Ok(Self {
            has_found_pytorch: false,
            is_displaced: matches!(part, Part::Displaced(_)),
            link: Link::new(Instant::now(), config, part),
            endpoint,
            epoll,
            listener,
            sockets: HashMap::new(),
            next_connection: link::FIRST_ACCEPTED,
            dials: 0,
            buffer: vec![0; READ_BYTES],
            deferred: VecDeque::new(),
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    /// Gives the coordinator's port to the workers, and keeps the connections for the job's end.
    pub fn into_exit_barrier(mut self) -> ExitBarrier {
        let mut connections = Vec::new();
        for (connection, node) in self.link.neighbours() {
            if let Some(Socket::Open { stream, .. }) = self.sockets.remove(&connection) {
                connections.push((node, stream));
            }
        }
        ExitBarrier::new(self.listener.is_some(), connections)
    }

    /// Keeps a task until there is a supervisor.
    pub(super) fn defer(&mut self, task: Task) {
        self.deferred.push_back(task);
    }

    /// What has arrived goes before any timeout, which it may well make void.
    pub fn handle(&mut self, now: Instant, is_ready: bool) {
        let mut events = [EpollEvent::empty(); BATCH];
        let count = if is_ready { self.epoll.wait(&mut events, 0u8).unwrap_or(0) } else { 0 };
        for event in &events[..count] {
            match event.data() {
                LISTENER => self.accept(now),
                connection => {
                    let result = self.serve(now, connection);
                    self.close_on_error(now, connection, result);
                }
            }
        }
        if self.link.poll_timeout().is_some_and(|time| now >= time) {
            self.link.handle(now, Event::Timeout);
        }
    }

    pub fn next_task(&mut self, now: Instant) -> Option<Task> {
        self.deferred.pop_front().or_else(|| self.carry_out_effects(now))
    }

    /// Tells node 0 how the supervisor stands, without waiting for the loop's next round.
    pub fn send_news(&mut self, supervisor: &Supervisor) {
        let now = Instant::now();
        self.link.observe(now, supervisor);
        while let Some(task) = self.carry_out_effects(now) {
            self.deferred.push_back(task);
        }
    }

    /// Goes up to the next effect that is for the rest of this node.
    pub(super) fn carry_out_effects(&mut self, now: Instant) -> Option<Task> {
        loop {
            match self.link.poll_effect(now)? {
                Effect::Task(task) => return Some(task),
                Effect::Log(level, line) => logging::write(level, &line),
                Effect::Close(connection) => self.close(connection),
                Effect::Dial(connection) => {
                    let result = self.dial(connection);
                    self.close_on_error(now, connection, result);
                }
                Effect::Send(connection, frame) => {
                    let result = self.send(connection, &frame);
                    self.close_on_error(now, connection, result);
                }
            }
        }
    }

    fn accept(&mut self, now: Instant) {
        for _ in 0..BATCH {
            let Some(listener) = &self.listener else { return };
            let accepted = listener.accept();
            // Out of descriptors, it would be ready for ever. Then only the next arrival wakes it.
            let is_stuck =
                accepted.as_ref().is_err_and(|error| error.kind() != ErrorKind::WouldBlock);
            let Ok((stream, _)) = accepted else {
                let flags = if is_stuck { EpollFlags::EPOLLET } else { EpollFlags::empty() };
                let _ = self
                    .epoll
                    .modify(listener, &mut EpollEvent::new(EpollFlags::EPOLLIN | flags, LISTENER));
                return;
            };
            let connection = self.next_connection;
            self.next_connection += 1;
            if self.register(connection, stream).is_ok() {
                self.link.handle(now, Event::Accepted(connection));
            }
        }
    }

    fn register(&mut self, connection: Connection, stream: TcpStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        self.epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, connection))?;
        self.close(connection);
        let socket = if self.endpoint.is_borrowed && connection >= link::FIRST_ACCEPTED {
            Socket::AwaitingKnock { stream, heard: Vec::new(), unsent: Vec::new() }
        } else {
            Socket::Open { stream, unsent: Vec::new(), is_watched_for_room: false }
        };
        self.sockets.insert(connection, socket);
        Ok(())
    }

    /// The name is looked up anew each time, since a replaced node may have another address.
    fn dial(&mut self, connection: Connection) -> io::Result<()> {
        if let Some(ip) = address::ip(&self.endpoint.host) {
            return self.connect(connection, ip);
        }
        let lookups = Lookups::start([self.endpoint.host.clone()])?;
        self.epoll.add(&lookups, EpollEvent::new(EpollFlags::EPOLLIN, connection))?;
        self.sockets.insert(connection, Socket::Resolving(lookups));
        Ok(())
    }

    /// The hub speaks first, so its greeting or an error shows how this went.
    fn connect(&mut self, connection: Connection, ip: IpAddr) -> io::Result<()> {
        let family = if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let fd = socket::socket(
            family,
            SockType::Stream,
            SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        let target = SocketAddr::new(ip, self.endpoint.port);
        match socket::connect(fd.as_raw_fd(), &SockaddrStorage::from(target)) {
            Ok(()) | Err(Errno::EINPROGRESS) => {}
            Err(errno) => return Err(errno.into()),
        }
        let stream = TcpStream::from(fd);
        // While nobody listens, the kernel may give this socket that very port, and connect it to itself.
        if stream.local_addr()? == target {
            return Err(Errno::ECONNREFUSED.into());
        }
        self.register(connection, stream)?;
        if self.endpoint.is_borrowed {
            self.send(connection, &knock::bytes())?;
        }
        Ok(())
    }

    fn hear_knock(&mut self, connection: Connection) -> io::Result<()> {
        let Some(Socket::AwaitingKnock { stream, heard, .. }) = self.sockets.get_mut(&connection)
        else {
            return Ok(());
        };
        let count = read(stream, &mut self.buffer)?;
        heard.extend_from_slice(&self.buffer[..count]);
        match knock::caller(heard) {
            Caller::Unknown => {}
            Caller::PyTorch => self.has_found_pytorch = true,
            Caller::Other => return Err(io::Error::other("it is no trainit")),
            Caller::Trainit => {
                if let Some(Socket::AwaitingKnock { stream, unsent, .. }) =
                    self.sockets.remove(&connection)
                {
                    let socket = Socket::Open { stream, unsent, is_watched_for_room: false };
                    self.sockets.insert(connection, socket);
                }
            }
        }
        self.send(connection, &[])
    }

    fn serve(&mut self, now: Instant, connection: Connection) -> io::Result<()> {
        match self.sockets.get_mut(&connection) {
            None => Ok(()),
            Some(Socket::Resolving(lookups)) => {
                let found: Vec<_> =
                    lookups.results().flat_map(|(_, addresses)| addresses).copied().collect();
                self.dials += 1;
                let ip = self.dials.checked_rem(found.len()).map(|place| found[place]);
                self.connect(connection, ip.ok_or(io::Error::other("the name does not resolve"))?)
            }
            Some(Socket::AwaitingKnock { .. }) => self.hear_knock(connection),
            Some(Socket::Open { stream, .. }) => {
                let count = read(stream, &mut self.buffer)?;
                let bytes = &self.buffer[..count];
                if self.endpoint.is_borrowed && knock::is_answer_of_store(bytes) {
                    // The store that node 0 finds is another job's, since its own has yet to open.
                    self.has_found_pytorch |= connection == link::OWN && !self.is_displaced;
                    return Err(io::Error::other("PyTorch's store answers there"));
                }
                if count > 0 {
                    self.link.handle(now, Event::Received(connection, bytes));
                }
                self.send(connection, &[])
            }
        }
    }

    fn send(&mut self, connection: Connection, frame: &[u8]) -> io::Result<()> {
        let (stream, unsent, is_watched_for_room) = match self.sockets.get_mut(&connection) {
            Some(Socket::Open { stream, unsent, is_watched_for_room }) => {
                (stream, unsent, is_watched_for_room)
            }
            Some(Socket::AwaitingKnock { unsent, .. }) => {
                unsent.extend_from_slice(frame);
                return Ok(());
            }
            Some(Socket::Resolving(_)) | None => return Ok(()),
        };
        unsent.extend_from_slice(frame);
        if !unsent.is_empty() {
            match stream.write(unsent) {
                Ok(count) => *unsent = unsent.split_off(count),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Err(error),
                // What the peer said before it left is still to be read, and then its end shows.
                Err(_) => unsent.clear(),
            }
        }
        if unsent.len() > 2 * wire::MESSAGE_BYTES {
            return Err(io::Error::other("it reads nothing"));
        }
        if std::mem::replace(is_watched_for_room, !unsent.is_empty()) == unsent.is_empty() {
            let room = if unsent.is_empty() { EpollFlags::empty() } else { EpollFlags::EPOLLOUT };
            self.epoll
                .modify(&*stream, &mut EpollEvent::new(EpollFlags::EPOLLIN | room, connection))?;
        }
        Ok(())
    }

    fn close_on_error(&mut self, now: Instant, connection: Connection, result: io::Result<()>) {
        if let Err(error) = result {
            self.close(connection);
            let fault = match error.kind() {
                ErrorKind::ConnectionRefused => Fault::Refused,
                _ => Fault::Other(describe(&error)),
            };
            self.link.handle(now, Event::Closed(connection, fault));
        }
    }

    fn close(&mut self, connection: Connection) {
        let _ = match self.sockets.remove(&connection) {
            Some(Socket::Resolving(lookups)) => self.epoll.delete(&lookups),
            Some(Socket::Open { stream, .. } | Socket::AwaitingKnock { stream, .. }) => {
                self.epoll.delete(&stream)
            }
            None => Ok(()),
        };
    }
}

/// Returns 0 if nothing has come.
fn read(stream: &mut TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    match stream.read(buffer) {
        Ok(0) => Err(io::Error::other("the connection was closed")),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        result => result,
    }
}

fn room_for_unauthenticated(config: &Config) -> Result<usize> {
    let shape = config.shape;
    let nodes = (shape.trainers + shape.servers + shape.evaluators) as u64;
    let needed = nodes
        + SPARE_FILES
        + FILES_PER_WORKER * shape.workers.unwrap_or(1) as u64
        + 2 * BATCH as u64;
    let limit = spawner::raise_open_files();
    let spare = limit.checked_sub(needed).ok_or_else(|| {
        let problem = format!(
            "node 0 needs {needed} open files to link {nodes} nodes, and its hard limit is {limit}"
        );
        Error::new(problem, "raise that (ulimit -Hn, or docker run --ulimit nofile=N)")
    })?;
    Ok((spare + BATCH as u64).min(nodes + SPARE_CONNECTIONS) as usize)
}
