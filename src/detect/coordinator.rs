//! Settling the host and port at which the ranks meet.

use crate::base::error::Result;
use crate::host::Host;
use crate::job::address::is_loopback;
use crate::job::{Address, Basis, Fact, Input, Job, Known};

const DEFAULT_PORT: u16 = 29500;
/// Derived ports come in blocks, so that TensorFlow's port for each local rank fits too.
/// They end below 32768, where Linux starts to hand ports to outgoing connections.
const FIRST_DERIVED_PORT: u64 = 10240;
const PORT_BLOCKS: u64 = 701;
const PORTS_PER_BLOCK: u64 = 32;

const PRESET_ADDRESSES: [&str; 3] = ["MASTER_ADDR", "PET_MASTER_ADDR", "JAX_COORDINATOR_ADDRESS"];
const PRESET_PORTS: [&str; 3] = ["MASTER_PORT", "PET_MASTER_PORT", "JAX_COORDINATOR_PORT"];

impl Job {
    pub(super) fn settle_coordinator(&mut self, host: &Host) -> Result<()> {
        // Outside a distributed job, a MASTER_ADDR may be something else altogether.
        let is_lone = self.num_nodes.as_ref().is_some_and(|count| count.basis == Basis::Default);
        if let Err(error) = self.adopt_preset_coordinator(host)
            && !is_lone
        {
            return Err(error);
        }
        self.settle_coordinator_host(host);
        if self.coordinator_port.is_none() {
            self.coordinator_port = Some(self.implied_port());
        }
        Ok(())
    }

    /// The frameworks will use an address that is already set, so the job's facts follow it.
    fn adopt_preset_coordinator(&mut self, host: &Host) -> Result<()> {
        let address = host.first_of(&PRESET_ADDRESSES).as_ref().map(Input::address).transpose()?;
        let port = match host.first_of(&PRESET_PORTS) {
            Some(variable) => Some(variable.port()?),
            None => address.as_ref().and_then(port_of),
        };
        if port.is_some() && !self.coordinator_port.is_stated() {
            self.coordinator_port = port;
        }
        if let Some(address) = address
            && !self.coordinator_host.is_stated()
            && (self.coordinator_host.is_none() || !is_loopback(&address.value.host))
        {
            self.coordinator_host = Some(address.map(|address| address.host));
        }
        Ok(())
    }

    fn settle_coordinator_host(&mut self, host: &Host) {
        let first_host = self.first_host();
        let is_first_host_real = first_host.value().is_some_and(|first| !is_loopback(first));
        if is_first_host_real && self.has_unstated_loopback_coordinator() {
            self.coordinator_host = None;
        }
        self.warnings.extend(self.later_host_warning(host));
        if self.coordinator_host.is_none() {
            self.coordinator_host = first_host;
        }
        if self.coordinator_host.is_none() && self.num_nodes.get() == Some(1) {
            self.coordinator_host = Some(Fact::default("127.0.0.1".to_owned()));
        }
    }

    /// The cluster's scheduler, or else its first trainer.
    fn first_task(&self) -> Option<Fact<Address>> {
        let cluster = self.cluster.as_ref()?;
        let first = cluster.value.scheduler.iter().chain(cluster.value.trainers()).next()?;
        Some(cluster.derive(first.clone()))
    }

    /// The host that the cluster or the list of hosts gives rank 0.
    fn first_host(&self) -> Option<Fact<String>> {
        if let Some(task) = self.first_task() {
            return Some(task.map(|address| address.host));
        }
        if self.listing.rank_0_may_be_anywhere && !self.hosts.is_stated() {
            return None;
        }
        let hosts = self.hosts.as_ref()?;
        Some(hosts.derive(hosts.value.first()?.clone()))
    }

    /// The port of a job that was given none.
    fn implied_port(&self) -> Fact<u16> {
        if let Some(listed) = self.first_task().as_ref().and_then(port_of) {
            return listed;
        }
        match &self.traits.port_seed {
            Some(seed) => {
                let port = FIRST_DERIVED_PORT + seed.value % PORT_BLOCKS * PORTS_PER_BLOCK;
                seed.with(port as u16).based_on(Basis::Default)
            }
            None => Fact::default(DEFAULT_PORT),
        }
    }

    /// For a coordinator that is in the list of hosts, but not first.
    fn later_host_warning(&self, host: &Host) -> Option<String> {
        let given = self.coordinator_host.as_ref()?;
        let hosts = self.hosts.as_ref()?;
        let is_later =
            hosts.value.iter().skip(1).any(|name| name.eq_ignore_ascii_case(&given.value));
        let should_be_first = self.cluster.is_none()
            && self.has_one_process_per_node()
            && !self.listing.rank_0_may_be_anywhere
            && !host.has("DMLC_ROLE");
        if !is_later || !should_be_first {
            return None;
        }
        Some(format!(
            "{} names {} as rank 0's host, but {} puts {} first; make them agree",
            given.source, given.value, hosts.source, hosts.value[0]
        ))
    }
}

fn port_of(address: &Fact<Address>) -> Option<Fact<u16>> {
    Some(address.with(address.value.port?))
}
