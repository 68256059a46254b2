//! Resolving many names at once, so that one slow lookup holds up neither the rest nor a signal.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::sys::{runtime, threads, wait};

const THREADS: usize = 32;

/// One lookup of each name, running in the background.
pub struct Lookups {
    shared: Arc<Shared>,
    /// This stream reaches its end when the last thread has dropped the other end.
    done: UnixStream,
}

struct Shared {
    names: Vec<(String, OnceLock<Vec<IpAddr>>)>,
    /// The index of the first name that no thread has taken.
    next: AtomicUsize,
}

impl Lookups {
    pub fn start(names: impl IntoIterator<Item = String>) -> io::Result<Self> {
        runtime::resolve_by_files_and_dns_only();
        let names = names.into_iter().map(|name| (name, OnceLock::new())).collect();
        let shared = Arc::new(Shared { names, next: AtomicUsize::new(0) });
        let (done, other_end) = UnixStream::pair()?;
        let other_end = Arc::new(other_end);
        for started in 0..shared.names.len().min(THREADS) {
            let shared = Arc::clone(&shared);
            let other_end = Arc::clone(&other_end);
            let thread = std::thread::Builder::new().stack_size(threads::STACK_BYTES);
            // One thread is enough to get through all the names.
            if let Err(error) = thread.spawn(move || shared.work(other_end))
                && started == 0
            {
                return Err(error);
            }
        }
        Ok(Self { shared, done })
    }

    /// Waits until all lookups are done, at most until `deadline` or `interrupt`.
    pub fn wait(&self, deadline: Instant, interrupt: Option<BorrowedFd>) {
        let watched = [self.done.as_fd()].into_iter().chain(interrupt).map(wait::readable);
        wait::until(Some(deadline), &mut watched.collect::<Vec<_>>());
    }

    /// The addresses of `name`, or `None` if its lookup hasn't ended.
    pub fn answer(&self, name: &str) -> Option<&[IpAddr]> {
        let (_, found) = self.shared.names.iter().find(|(asked, _)| asked == name)?;
        found.get().map(Vec::as_slice)
    }

    /// Each name with its addresses, which are none if it failed or has no answer yet.
    pub fn results(&self) -> impl Iterator<Item = (&str, &[IpAddr])> {
        let names = self.shared.names.iter();
        names.map(|(name, found)| (name.as_str(), found.get().map_or(&[][..], Vec::as_slice)))
    }
}

/// The descriptor becomes readable when all lookups are done.
impl AsFd for Lookups {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.done.as_fd()
    }
}

impl Drop for Lookups {
    fn drop(&mut self) {
        self.shared.next.store(self.shared.names.len(), Ordering::Relaxed);
    }
}

impl Shared {
    fn work(&self, _kept_open_until_done: Arc<UnixStream>) {
        while let Some((name, found)) = self.names.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            let addresses = (name.as_str(), 0).to_socket_addrs().into_iter().flatten();
            let _ = found.set(addresses.map(|address| address.ip()).collect());
        }
    }
}
