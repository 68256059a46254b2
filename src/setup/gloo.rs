//! The address that Gloo tells its peers. Unless it is given an interface, it takes the first
//! address of this host's name that it can bind, or else loopback.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Finding;
use super::interfaces::{GLOO_VARIABLE, Interfaces};
use super::loopback::is_loopback;
use crate::base::text;
use crate::host::resolver::Lookups;
use crate::host::{self, network};
use crate::job::{Job, Known};

/// For all lookups together.
const DNS_TIMEOUT: Duration = Duration::from_secs(1);
/// How many of the job's hosts are looked up, to find the interface that leads to them.
const PEERS_ASKED: usize = 3;
/// Bridges to this machine's own containers and guests.
const LOCAL_BRIDGES: [&str; 4] = ["docker", "br-", "virbr", "lxcbr"];

pub enum GlooAddress {
    /// Gloo needs no help, or trainit can't tell.
    Left(Finding),
    /// Gloo's own choice can't work, for the reason in `problem`, and `interface` will.
    Replaced { problem: String, interface: String },
    /// Gloo's own choice can't work, and only the user knows the right interface.
    Unusable { problem: String, cure: String },
}

/// For a job of several nodes in which the user has chosen no interface. `hosts_file` is the text
/// of `/etc/hosts`.
pub fn examine(job: &Job, coordinator: &str, hosts_file: &str) -> GlooAddress {
    let name = host::real_name();
    let sound = |text: String| GlooAddress::Left(Finding::Sound(text));
    // Nearly every container is answered by this, with no thread and no DNS.
    let listed = network::listed_addresses(hosts_file, &name);
    if listed.iter().all(|ip| network::is_outward(*ip))
        && let Some(ip) = listed.iter().find(|ip| network::can_bind(**ip))
    {
        return sound(format!("{name} is {ip}"));
    }
    if meets_on_loopback(job, coordinator, hosts_file) {
        return sound("the nodes meet on loopback, so any address will do".to_owned());
    }

    let deadline = Instant::now() + DNS_TIMEOUT;
    let lookup = look_up(vec![name.clone()], deadline);
    let Some(addresses) = lookup.as_ref().and_then(|lookup| lookup.answer(&name)) else {
        let limit = text::duration(DNS_TIMEOUT);
        return GlooAddress::Left(Finding::Unknown(format!(
            "DNS gave no answer for {name} in {limit}"
        )));
    };
    let resolves_to = match (addresses.iter().find(|ip| network::can_bind(**ip)), addresses) {
        (Some(ip), _) if !ip.is_loopback() => return sound(format!("{name} is {ip}")),
        (Some(ip), _) => format!("the loopback address {ip}"),
        (None, [foreign, ..]) => format!("{foreign}, which no interface here has"),
        (None, []) => "nothing".to_owned(),
    };
    let problem = format!(
        "this host's name, {name}, resolves to {resolves_to}, so PyTorch's Gloo would give the \
         other nodes a useless address"
    );

    let interfaces = Interfaces::read();
    let outward = interfaces.names(&|address| {
        let is_bridge = LOCAL_BRIDGES.iter().any(|start| address.interface.starts_with(start));
        network::is_outward(address.ip) && !is_bridge
    });
    let routed = source_towards_peers(job, coordinator, deadline)
        .and_then(|source| interfaces.0.iter().find(|address| address.ip == source));
    match (routed, outward.as_slice()) {
        (Some(address), _) => {
            GlooAddress::Replaced { problem, interface: address.interface.clone() }
        }
        (None, [only]) => GlooAddress::Replaced { problem, interface: (*only).to_owned() },
        (None, []) => sound("this machine has only loopback, so all nodes must be here".to_owned()),
        (None, several) => {
            let cure = format!(
                "correct /etc/hosts, or set {GLOO_VARIABLE} to the interface that leads to them: \
                 one of {}",
                text::some_of(several)
            );
            GlooAddress::Unusable { problem, cure }
        }
    }
}

/// The first node's own name may stand for loopback there, and for its real address elsewhere.
fn meets_on_loopback(job: &Job, coordinator: &str, hosts_file: &str) -> bool {
    let is_first_node = job.node_rank.get().is_none_or(|node| node == 0);
    if crate::job::address::is_loopback(coordinator) {
        return true;
    }
    match job.hosts.value() {
        Some(hosts) => hosts.iter().all(|host| is_loopback(host, hosts_file)),
        None => !is_first_node && is_loopback(coordinator, hosts_file),
    }
}

/// This machine's address on the route to the coordinator, or else to another host of the job.
fn source_towards_peers(job: &Job, coordinator: &str, deadline: Instant) -> Option<IpAddr> {
    let hosts = job.hosts.value().into_iter().flat_map(|hosts| hosts.iter().take(PEERS_ASKED));
    let names = [coordinator.to_owned()].into_iter().chain(hosts.cloned()).collect();
    let lookups = look_up(names, deadline)?;
    let peers = lookups.results().flat_map(|(_, addresses)| addresses).copied();
    peers.filter(|peer| !peer.is_loopback()).find_map(network::source_towards)
}

fn look_up(names: Vec<String>, deadline: Instant) -> Option<Lookups> {
    let lookups = Lookups::start(names).ok()?;
    lookups.wait(deadline, None);
    Some(lookups)
}
