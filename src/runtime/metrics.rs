//! The server of `--metrics`. It has a thread to itself and only reads the latest status, so no
//! client can delay the job.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::poll::PollFd;

use crate::report::metrics;
use crate::report::status::{Clock, Status};
use crate::sys::threads::{self, lock};
use crate::sys::wait;

/// One more pushes the oldest out, so idle clients neither lock a scraper out nor use up files.
const CLIENTS: usize = 32;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 8 << 10;
const HEADERS: usize = 64;
/// The rest after each round, which bounds the processor time that a flood can take.
const REST: Duration = Duration::from_millis(5);
/// A page is made no more often.
const PAGE_LIFETIME: Duration = Duration::from_millis(100);
const PAGE_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The driver's end.
pub struct MetricsServer(Arc<Mutex<Arc<Status>>>);

impl MetricsServer {
    pub fn start(listener: TcpListener, status: Status) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let latest = Arc::new(Mutex::new(Arc::new(status)));
        let pages = Pages { latest: Arc::clone(&latest), last: None };
        threads::start(Box::new(move || serve(&listener, pages)))?;
        Ok(Self(latest))
    }

    pub fn publish(&self, status: Arc<Status>) {
        *lock(&self.0) = status;
    }
}

struct Pages {
    latest: Arc<Mutex<Arc<Status>>>,
    last: Option<(Instant, String)>,
}

impl Pages {
    fn current(&mut self) -> &str {
        self.last.take_if(|(made, _)| made.elapsed() >= PAGE_LIFETIME);
        let (_, page) = self.last.get_or_insert_with(|| {
            let latest = Arc::clone(&lock(&self.latest));
            let mut status = Status::clone(&latest);
            status.bring_up_to(Clock::now());
            (Instant::now(), metrics::render(&status))
        });
        page
    }
}

struct Client {
    stream: TcpStream,
    deadline: Instant,
    stage: Stage,
}

enum Stage {
    Asking(Vec<u8>),
    /// What is left of the answer.
    Answering(Vec<u8>),
    /// To close with some of its request unread would reset the connection, and lose the answer.
    Leaving,
}

fn serve(listener: &TcpListener, mut pages: Pages) {
    let mut clients: VecDeque<Client> = VecDeque::new();
    loop {
        let mut watched: Vec<_> = clients.iter().map(Client::readiness).collect();
        watched.push(wait::readable(listener.as_fd()));
        wait::until(clients.front().map(|oldest| oldest.deadline), &mut watched);

        // Half, so that each client has had two turns before a flood can push it out.
        for (stream, _) in (0..CLIENTS / 2).map_while(|_| listener.accept().ok()) {
            if clients.len() == CLIENTS {
                clients.pop_front();
            }
            if stream.set_nonblocking(true).is_ok() {
                let deadline = Instant::now() + CLIENT_TIMEOUT;
                clients.push_back(Client { stream, deadline, stage: Stage::Asking(Vec::new()) });
            }
        }
        clients.retain_mut(|client| match client.advance(&mut pages) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => false,
            _ => Instant::now() < client.deadline,
        });
        std::thread::sleep(REST);
    }
}

impl Client {
    fn readiness(&self) -> PollFd<'_> {
        match self.stage {
            Stage::Answering(_) => wait::writable(self.stream.as_fd()),
            Stage::Asking(_) | Stage::Leaving => wait::readable(self.stream.as_fd()),
        }
    }

    /// Fails once the client has gone.
    fn advance(&mut self, pages: &mut Pages) -> io::Result<()> {
        if !matches!(self.stage, Stage::Answering(_)) {
            let mut buffer = [0; REQUEST_BYTES];
            let count = self.stream.read(&mut buffer)?;
            if count == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Stage::Asking(request) = &mut self.stage {
                request.extend_from_slice(&buffer[..count]);
                if let Some(answer) = answer(request, pages) {
                    self.stage = Stage::Answering(answer.into_bytes());
                }
            }
        }
        if let Stage::Answering(rest) = &mut self.stage {
            let count = self.stream.write(rest)?;
            rest.drain(..count);
            if rest.is_empty() {
                self.stage = Stage::Leaving;
                self.stream.shutdown(Shutdown::Write)?;
            }
        }
        Ok(())
    }
}

/// `None` while the request is not whole.
fn answer(bytes: &[u8], pages: &mut Pages) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|target| target.split('?').next());
    let (status, body) = match parsed {
        Ok(httparse::Status::Partial) if bytes.len() < REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            ("431 Request Header Fields Too Large", "")
        }
        Err(_) => ("400 Bad Request", ""),
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => ("405 Method Not Allowed", ""),
        Ok(_) if path != Some("/metrics") => ("404 Not Found", "trainit serves only /metrics\n"),
        Ok(_) => ("200 OK", pages.current()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {PAGE_TYPE}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    Some(if request.method == Some("HEAD") { head } else { head + body })
}
