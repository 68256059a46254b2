//! Where `trainit --stacks` finds a running trainit. Connecting is the whole request.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::Builder;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use crate::base::error::{Error, Result, describe};
use crate::base::text;
use crate::report::hang;
use crate::report::status::Status;
use crate::sys::threads::STACK_BYTES;
use crate::training::stack_groups::StackGroups;

const MAX_CLIENTS: usize = 16;
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct StacksServer {
    listener: UnixListener,
    /// They wait for the next answer.
    clients: Vec<UnixStream>,
}

impl StacksServer {
    /// An abstract name, made of what the status file says about its writer.
    pub fn address(pid_namespace: Option<&str>, pid: u32) -> io::Result<SocketAddr> {
        let namespace = text::stable_hash(pid_namespace.unwrap_or_default().as_bytes());
        SocketAddr::from_abstract_name(format!("trainit-stacks-{namespace:x}-{pid}"))
    }

    pub fn bind() -> Result<Self> {
        let listen = || {
            let address =
                Self::address(Status::own_pid_namespace().as_deref(), std::process::id())?;
            let listener = UnixListener::bind_addr(&address)?;
            listener.set_nonblocking(true)?;
            Ok(Self { listener, clients: Vec::new() })
        };
        listen().map_err(|error| {
            Error::new(
                format!("cannot listen for trainit --stacks: {}", describe(&error)),
                "allow Unix sockets in this container",
            )
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Whether somebody has asked. Only trainit's own user and root may.
    pub fn accept(&mut self) -> bool {
        let Ok((client, _)) = self.listener.accept() else { return false };
        let user = getsockopt(&client, sockopt::PeerCredentials).map(|peer| peer.uid());
        if user != Ok(0) && user != Ok(geteuid().as_raw()) {
            return false;
        }
        if self.clients.len() == MAX_CLIENTS {
            self.clients.remove(0);
        }
        self.clients.push(client);
        true
    }

    pub fn answer(&mut self, stacks: &StackGroups) {
        if self.clients.is_empty() {
            return;
        }
        let lines = hang::of_stacks(stacks);
        let page: String = lines.iter().map(|line| text::printable(line) + "\n").collect();
        let clients = std::mem::take(&mut self.clients);
        // A long page may not fit in the socket of a client that doesn't read.
        let write = move || {
            for mut client in clients {
                let _ = client.set_write_timeout(Some(WRITE_TIMEOUT));
                let _ = client.write_all(page.as_bytes());
            }
        };
        let _ = Builder::new().stack_size(STACK_BYTES).spawn(write);
    }
}
