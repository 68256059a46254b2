//! This machine's network interfaces, routes and ports. Nothing here sends a packet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};

/// Any port would do for asking the kernel about a route.
const DISCARD_PORT: u16 = 9;

/// One address of one interface.
#[derive(Debug, Clone)]
pub struct InterfaceAddress {
    pub interface: String,
    pub ip: IpAddr,
    pub is_up: bool,
}

/// All addresses, in the kernel's order. The list is empty where a sandbox forbids asking.
pub fn interface_addresses() -> Vec<InterfaceAddress> {
    let mut found = Vec::new();
    for entry in nix::ifaddrs::getifaddrs().into_iter().flatten() {
        let Some(address) = entry.address else { continue };
        let ip = match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
            (Some(v4), _) => IpAddr::V4(v4.ip()),
            (_, Some(v6)) => IpAddr::V6(v6.ip()),
            (None, None) => continue,
        };
        let is_up = entry.flags.contains(InterfaceFlags::IFF_UP);
        found.push(InterfaceAddress { interface: entry.interface_name, ip, is_up });
    }
    found
}

/// Whether another machine might reach this one at `ip`.
pub fn is_outward(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(v4) => !v4.is_loopback() && !v4.is_link_local(),
        IpAddr::V6(v6) => !v6.is_loopback() && !v6.is_unicast_link_local(),
    }
}

/// Whether a server could listen on `ip`, which makes it one of this machine's.
pub fn can_bind(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}

/// The address that packets to `peer` would come from, if there is a route.
pub fn source_towards(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, DISCARD_PORT)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

pub fn is_port_in_use(port: u16) -> bool {
    matches!(bind_tcp(port), Err(Errno::EADDRINUSE))
}

/// A port that the kernel has just found free.
pub fn free_port() -> nix::Result<u16> {
    let socket = bind_tcp(0)?;
    Ok(socket::getsockname::<SockaddrIn>(socket.as_raw_fd())?.port())
}

/// Binds as servers do, so that closed connections don't count, but never listens.
fn bind_tcp(port: u16) -> nix::Result<OwnedFd> {
    let fd = socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    socket::setsockopt(&fd, sockopt::ReuseAddr, &true)?;
    socket::bind(fd.as_raw_fd(), &SockaddrIn::new(0, 0, 0, 0, port))?;
    Ok(fd)
}

/// The addresses that `hosts_file`, in the format of `/etc/hosts`, gives to `name`.
pub fn listed_addresses(hosts_file: &str, name: &str) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for line in hosts_file.lines() {
        let entry = line.split_once('#').map_or(line, |(entry, _)| entry);
        let mut words = entry.split_ascii_whitespace();
        let Some(address) = words.next() else { continue };
        if words.any(|word| word.eq_ignore_ascii_case(name))
            && let Ok(address) = address.parse()
        {
            addresses.push(address);
        }
    }
    addresses
}
