//! How many bytes each TCP socket has carried, as `ss` shows it. `/proc/PID/io` leaves out what
//! goes through `send` and `recv`, and so most of an upload from memory.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

// From linux/sock_diag.h, linux/inet_diag.h and linux/tcp.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
const TCP_ESTABLISHED: u32 = 1;
const REQUEST_BYTES: usize = 72;
const INODE_AT: usize = 84;
const ATTRIBUTES_AT: usize = 88;
/// `tcpi_bytes_acked` and `tcpi_bytes_received`, from the start of the attribute.
const COUNTERS_AT: [usize; 2] = [124, 132];
const REPLY_BYTES: usize = 32 << 10;

/// By inode. Empty where the kernel or a sandbox doesn't tell.
pub fn bytes_by_socket() -> BTreeMap<u32, u64> {
    let mut found = BTreeMap::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let _ = read_family(family as u8, &mut found);
    }
    found
}

fn read_family(family: u8, found: &mut BTreeMap<u32, u64>) -> Option<()> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let protocol = SockProtocol::NetlinkSockDiag;
    let kernel = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol).ok()?;
    socket::send(kernel.as_raw_fd(), &request(family), MsgFlags::empty()).ok()?;
    let mut reply = vec![0; REPLY_BYTES];
    loop {
        let length = socket::recv(kernel.as_raw_fd(), &mut reply, MsgFlags::empty()).ok()?;
        let mut rest = &reply[..length];
        while !rest.is_empty() {
            // Any other type ends the list, or is an error.
            if u16::from_ne_bytes(field(rest, 4)?) != SOCK_DIAG_BY_FAMILY {
                return Some(());
            }
            let size = u32::from_ne_bytes(field(rest, 0)?) as usize;
            let (message, later) = rest.split_at_checked(size.max(ATTRIBUTES_AT))?;
            found.extend(counter(message));
            rest = later;
        }
    }
}

fn request(family: u8) -> [u8; REQUEST_BYTES] {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut request = [0; REQUEST_BYTES];
    request[..4].copy_from_slice(&(REQUEST_BYTES as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&flags.to_ne_bytes());
    request[16] = family;
    request[17] = libc::IPPROTO_TCP as u8;
    request[18] = 1 << (INET_DIAG_INFO - 1);
    request[20..24].copy_from_slice(&(1u32 << TCP_ESTABLISHED).to_ne_bytes());
    request
}

fn counter(message: &[u8]) -> Option<(u32, u64)> {
    let mut attribute = message.get(ATTRIBUTES_AT..)?;
    while u16::from_ne_bytes(field(attribute, 2)?) != INET_DIAG_INFO {
        let size = usize::from(u16::from_ne_bytes(field(attribute, 0)?));
        attribute = attribute.get(size.max(4).next_multiple_of(4)..)?;
    }
    let [sent, received] = COUNTERS_AT.map(|at| field(attribute, at).map(u64::from_ne_bytes));
    Some((u32::from_ne_bytes(field(message, INODE_AT)?), sent?.saturating_add(received?)))
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
