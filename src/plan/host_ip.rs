//! The address and port at which the other hosts reach this one.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::text;
use crate::host::resolver::Lookups;
use crate::host::{Host, network};
use crate::job::{Input, address};

const DNS_TIMEOUT: Duration = Duration::from_secs(10);
const PEERS_ASKED: usize = 8;

/// `None` where only looking up the peers would tell, and `may_resolve` forbids that.
pub fn choose(
    how: Option<&Input>,
    peers: &[String],
    host: &Host,
    may_resolve: bool,
) -> Result<Option<String>> {
    if let Some(how) = how {
        match how.text.to_ascii_lowercase().as_str() {
            "dns" => return Ok(Some(host.name())),
            "ip" | "auto" => {}
            _ => return how.host_from(&how.text).map(Some),
        }
    }
    if peers.iter().all(|peer| address::is_loopback(peer)) {
        return Ok(Some(Ipv4Addr::LOCALHOST.to_string()));
    }
    if !may_resolve {
        return Ok(None);
    }
    match source_towards(peers, host) {
        Some(address) => Ok(Some(address.to_string())),
        None => Err(Error::new(
            format!(
                "none of {} resolves to an address that this host has a route to",
                text::some_of(peers)
            ),
            "check the hosts, or give --host-ip",
        )),
    }
}

/// The IPv4 address that packets to the peers would come from.
fn source_towards(peers: &[String], host: &Host) -> Option<IpAddr> {
    let lookups = Lookups::start(peers.iter().take(PEERS_ASKED).cloned()).ok()?;
    lookups.wait(Instant::now() + DNS_TIMEOUT, None);
    let addresses = lookups.results().flat_map(|(_, found)| found).filter(|peer| peer.is_ipv4());
    let routes = addresses.filter_map(|peer| Some((peer, network::source_towards(*peer)?)));
    // This host's own name may stand for a loopback address, so the other hosts are preferred.
    let best = routes.min_by_key(|(peer, _)| (peer.is_loopback(), host.addresses().contains(peer)));
    best.map(|(_, source)| source)
}

pub fn free_port() -> Result<u16> {
    network::free_port().map_err(|errno| {
        Error::new(format!("cannot find a free port: {}", errno.desc()), "give --coordinator-port")
    })
}
