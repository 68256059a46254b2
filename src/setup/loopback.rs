//! Whether the other machines can reach the coordinator, as far as its address alone tells.

use std::net::IpAddr;

use super::Finding;
use crate::host::network;
use crate::job::{Basis, Job, Known, address};

/// Debian and Ubuntu give a machine's own name this address, so `hostname -i` prints it.
const OWN_NAME_ON_DEBIAN: &str = "127.0.1.1";

/// Whether `name` is loopback, by itself or by `hosts_file`, the text of `/etc/hosts`.
pub fn is_loopback(name: &str, hosts_file: &str) -> bool {
    let listed = network::listed_addresses(hosts_file, name);
    address::is_loopback(name) || !listed.is_empty() && listed.iter().all(IpAddr::is_loopback)
}

/// `None` if the job has no coordinator, or no other node. Nodes that share a machine may well
/// meet on loopback, so that is a fault only where something shows that it wasn't meant.
pub fn check(job: &Job, hosts_file: &str) -> Option<Finding> {
    let coordinator = job.coordinator_host.as_ref()?;
    if job.num_nodes.get() == Some(1) {
        return None;
    }
    let (name, source) = (&coordinator.value, &coordinator.source);
    let is_past_first_node = match (job.node_rank.get(), job.rank.get(), job.local_size.get()) {
        (Some(node), ..) => node > 0,
        (None, Some(rank), Some(local_size)) => rank >= local_size,
        (None, ..) => false,
    };
    let lists_other_machines = || {
        job.hosts.value().is_some_and(|hosts| {
            !address::is_loopback(&hosts[0])
                && hosts.iter().skip(1).any(|host| !is_loopback(host, hosts_file))
        })
    };
    let cure = "unless all nodes run here, give the first one's address";

    if address::is_loopback(name) {
        let is_one_machine = job.hosts.value().is_some_and(|hosts| address::is_loopback(&hosts[0]));
        let is_from_environment = coordinator.basis == Basis::Read && is_past_first_node;
        let is_suspect =
            is_from_environment || name == OWN_NAME_ON_DEBIAN || lists_other_machines();
        if is_suspect && !is_one_machine {
            let but = if is_past_first_node {
                "this is not the first node"
            } else {
                "no other machine can reach it there"
            };
            let problem =
                format!("{source} is {name}, which is this machine's loopback address, but {but}");
            return Some(Finding::fault(problem, cure));
        }
    } else if is_past_first_node && is_loopback(name, hosts_file) && lists_other_machines() {
        let problem = format!(
            "/etc/hosts gives the coordinator {name} a loopback address, but this is not the first \
             node"
        );
        return Some(Finding::fault(problem, "correct /etc/hosts"));
    }
    Some(Finding::Sound(format!("{name} ({source})")))
}
