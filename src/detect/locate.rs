//! Finding this machine in a list of hosts.

use std::time::{Duration, Instant};

use crate::host::Host;
use crate::host::resolver::Lookups;
use crate::job::address::{self, find_by_name, only};
use crate::job::{Basis, Fact, Job, Known};

const DNS_TIMEOUT: Duration = Duration::from_secs(3);

impl Job {
    /// This machine's index in `hosts`, by name or else by address.
    pub fn find_self(&self, hosts: &[String], host: &Host) -> Option<Fact<usize>> {
        for name in self.own_names.iter().chain([&host.name()]) {
            if let Some(index) = find_by_name(hosts, name) {
                return Some(derived(index, format!("host name {name}")));
            }
        }
        let is_own_address = |name: &str| match address::ip(name) {
            Some(ip) => host.addresses().contains(&ip),
            None => address::is_loopback(name) && !host.addresses().is_empty(),
        };
        let index = only(hosts, is_own_address)?;
        Some(derived(index, format!("own address {}", hosts[index])))
    }

    /// This machine's index among the job's own hosts.
    pub fn find_own_host(&self, host: &Host) -> Option<Fact<usize>> {
        self.find_self(self.hosts.value()?, host)
    }
}

/// The last resort for a container whose host name is not the name that peers know it by.
pub fn find_by_dns(hosts: &[String], host: &Host) -> Option<Fact<usize>> {
    let own = host.addresses();
    if own.is_empty() {
        return None;
    }
    let lookups = Lookups::start(hosts.iter().cloned()).ok()?;
    lookups.wait(Instant::now() + DNS_TIMEOUT, None);
    let results = lookups.results().enumerate();
    let mut matches =
        results.filter(|(_, (_, addresses))| addresses.iter().any(|address| own.contains(address)));
    match (matches.next(), matches.next()) {
        (Some((index, (name, _))), None) => Some(derived(index, format!("the address of {name}"))),
        _ => None,
    }
}

fn derived(index: usize, source: String) -> Fact<usize> {
    Fact::read(index, source).based_on(Basis::Derived)
}
