//! Listening for IPv4 and IPv6 alike.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV6, TcpListener};
use std::os::fd::AsRawFd;

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn6, sockopt};

/// On every address that this machine has.
pub fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    match listen_on_both_families(port) {
        // The kernel may have no IPv6.
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        }
        result => result,
    }
}

fn listen_on_both_families(port: u16) -> io::Result<TcpListener> {
    let fd = socket::socket(AddressFamily::Inet6, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    // Otherwise `net.ipv6.bindv6only` decides whether IPv4 is refused.
    socket::setsockopt(&fd, sockopt::Ipv6V6Only, &false)?;
    socket::setsockopt(&fd, sockopt::ReuseAddr, &true)?;
    let address = SockaddrIn6::from(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, port, 0, 0));
    socket::bind(fd.as_raw_fd(), &address)?;
    socket::listen(&fd, Backlog::MAXALLOWABLE)?;
    Ok(fd.into())
}
