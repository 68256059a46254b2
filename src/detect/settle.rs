//! After the layers are merged: what follows from them, the defaults, and the last checks.

use std::rc::Rc;

use super::locate;
use super::platforms::kubernetes;
use crate::base::error::{Error, Result};
use crate::base::{limits, text};
use crate::host::{Host, gpus};
use crate::job::Input;
use crate::job::{Basis, Fact, Job, Known, Need, Role, address, hostlist};

const DEFAULT_PORT: u16 = 29500;
/// Derived ports come in blocks, so that TensorFlow's port for each local rank fits too.
/// They end below 32768, where Linux starts to hand ports to outgoing connections.
const FIRST_DERIVED_PORT: u64 = 10240;
const PORT_BLOCKS: u64 = 701;
const PORTS_PER_BLOCK: u64 = 32;

impl Job {
    pub fn settle(&mut self, host: &Host) -> Result<()> {
        self.settle_size()?;
        self.check_ranges()?;
        self.settle_identity(host)?;
        self.settle_coordinator(host)?;
        self.check_ranges()?;
        self.check_rank_order()?;
        self.warnings.extend(self.loopback_warning());
        self.num_gpus = match self.num_gpus.take() {
            Some(stated) if stated.basis == Basis::Stated => Some(stated),
            by_platform => gpus::visible(host, by_platform),
        };
        if self.platforms.is_empty() {
            self.platforms.push("local".into());
        }
        Ok(())
    }

    fn settle_size(&mut self) -> Result<()> {
        if let (None, Some((before, after)), Some(count)) =
            (&self.hosts, &self.traits.host_pattern, &self.num_nodes)
        {
            let hosts = hostlist::numbered(before, 0..count.value, after).map_err(|problem| {
                Error::new(format!("{}: {problem}", count.source), "correct it")
            })?;
            self.hosts = Some(count.derive(hosts.into()).assuming("pods are named by their index"));
            self.warnings.extend(kubernetes::later_job_warning(before, after));
        }
        let has_peers = self.traits.distributed
            || self.node_rank.is_some()
            || self.started_by.is_some()
            || self.role.get().is_some_and(|role| !role.trains() && role != Role::Launcher);
        if self.num_nodes.is_none() && !has_peers {
            self.num_nodes = Some(Fact::default(1));
        }
        self.settle_rank_counts();
        Ok(())
    }

    fn settle_identity(&mut self, host: &Host) -> Result<()> {
        self.take_place_in_cluster()?;
        let role_is_open =
            self.role.is_none() && self.gaps.iter().any(|(need, _)| *need == Need::Role);
        if role_is_open {
            return Ok(());
        }
        if self.cluster.is_some() && self.task.is_none() && !self.is_launcher() {
            return self.find_own_task(host);
        }
        if self.node_rank.is_none()
            && self.role.get().is_none_or(|role| role.trains() || role == Role::Launcher)
        {
            self.node_rank = self.find_own_node(host)?;
        }
        self.settle_layout();

        let role = self.role.get_or_insert(Fact::default(Role::Worker)).clone();
        let place = if self.started_by.is_some() { &self.rank } else { &self.node_rank };
        let index = match role.value {
            Role::Worker => {
                place.as_ref().map(|place| place.with(place.value).based_on(Basis::Default))
            }
            Role::Chief | Role::Scheduler => Some(role.derive(0)),
            Role::Ps | Role::Evaluator | Role::Launcher => None,
        };
        self.role_index = self.role_index.take().or(index);
        self.check_stated_role()
    }

    /// A cluster checks its own tasks. Without one, the only roles with a place are the trainers.
    fn check_stated_role(&self) -> Result<()> {
        let (Some(role), Some(index), None) = (&self.role, &self.role_index, &self.cluster) else {
            return Ok(());
        };
        let is_stated = role.basis == Basis::Stated || index.basis == Basis::Stated;
        let problem = match (role.value, self.node_rank.get(), self.processes()) {
            (Role::Chief, Some(node @ 1..), _) => format!(
                "{} makes this the chief, which comes first, but it is node {node}",
                role.source
            ),
            (Role::Worker, _, Some(count)) if index.value >= count => format!(
                "{} makes this worker {}, which is out of range: the job has {count}",
                index.source, index.value
            ),
            _ => return Ok(()),
        };
        if is_stated {
            Err(Error::new(problem, "correct it, or the list of hosts"))
        } else {
            Ok(())
        }
    }

    fn find_own_node(&self, host: &Host) -> Result<Option<Fact<usize>>> {
        let found = self.hosts.value().and_then(|hosts| self.find_self(hosts, host));
        if found.is_some() || self.is_launcher() && self.hosts.is_some() {
            return Ok(found);
        }
        if self.started_by.is_some() {
            return self.node_of_rank();
        }
        if let Some(chief) = self.role.as_ref().filter(|role| role.value == Role::Chief) {
            return Ok(Some(chief.derive(0)));
        }
        match &self.hosts {
            Some(hosts) if hosts.basis == Basis::Stated => locate::find_by_dns(&hosts.value, host)
                .map(Some)
                .ok_or_else(|| not_listed(hosts, host)),
            Some(hosts) if self.listing.lists_every_host => Err(not_listed(hosts, host)),
            _ => Ok(self
                .num_nodes
                .as_ref()
                .filter(|count| count.value == 1)
                .map(|count| count.derive(0))),
        }
    }

    /// In a cluster that names no task for this process, a machine that runs just one is that one.
    fn find_own_task(&mut self, host: &Host) -> Result<()> {
        let Some(cluster) = self.cluster.clone() else { return Ok(()) };
        let fits = |task: &crate::job::Task| {
            self.role.get().is_none_or(|role| role == task.role)
                && self.role_index.get().is_none_or(|index| index == task.index)
        };
        let (tasks, hosts): (Vec<_>, Vec<_>) = cluster
            .value
            .all()
            .filter(|(task, _)| fits(task))
            .map(|(task, address)| (task, address.host.clone()))
            .unzip();
        if let (Some(index), true) = (&self.role_index, tasks.is_empty()) {
            let problem = format!(
                "{} gives the index {}, which is out of range for {}",
                index.source, index.value, cluster.source
            );
            return Err(Error::new(
                problem,
                "indexes count from 0 within each role; correct the index or the list",
            ));
        }
        let only = (tasks.len() == 1).then(|| {
            self.role_index.as_ref().map_or_else(|| cluster.derive(0), |index| index.derive(0))
        });
        if let Some(place) = only.or_else(|| self.find_self(&hosts, host)) {
            self.role.get_or_insert(place.with(tasks[place.value].role));
            self.role_index.get_or_insert(place.with(tasks[place.value].index));
        } else if let (Some(index), None) = (&self.role_index, &self.role) {
            let roles: Vec<_> = tasks.iter().map(|task| task.role.name()).collect();
            let gap = format!(
                "{}={} could mean {}; set TRAINIT_ROLE",
                index.source,
                index.value,
                roles.join(" or ")
            );
            self.gaps.push((Need::Role, gap));
        } else if let (Some(hosts), true) = (&self.hosts, self.listing.lists_every_host) {
            return Err(not_listed(hosts, host));
        }
        self.take_place_in_cluster()
    }

    fn settle_coordinator(&mut self, host: &Host) -> Result<()> {
        // Outside a distributed job, a MASTER_ADDR may be something else altogether.
        let is_lone = self.num_nodes.as_ref().is_some_and(|count| count.basis == Basis::Default);
        self.adopt_preset_coordinator(host)
            .or_else(|error| if is_lone { Ok(()) } else { Err(error) })?;
        let cluster = self.cluster.as_ref();
        let first_task = cluster.and_then(|cluster| {
            Some(
                cluster
                    .derive(cluster.value.scheduler.iter().chain(cluster.value.trainers()).next()?),
            )
        });
        let first_host =
            first_task.clone().map(|task| task.map(|address| address.host.clone())).or_else(|| {
                let hosts = self.hosts.as_ref().filter(|hosts| {
                    hosts.basis == Basis::Stated || !self.listing.rank_0_may_be_anywhere
                })?;
                Some(hosts.derive(hosts.value.first()?.clone()))
            });
        let has_named_first = first_host.value().is_some_and(|first| !address::is_loopback(first));
        self.coordinator_host.take_if(|given| {
            has_named_first && given.basis != Basis::Stated && address::is_loopback(&given.value)
        });

        if let (Some(given), Some(hosts), None) =
            (&self.coordinator_host, &self.hosts, &self.cluster)
            && hosts.value.iter().skip(1).any(|host| host.eq_ignore_ascii_case(&given.value))
            && self.has_one_process_per_node()
            && !self.listing.rank_0_may_be_anywhere
            && !host.has("DMLC_ROLE")
        {
            self.warnings.push(format!(
                "{} names {} as rank 0's host, but {} puts {} first; make them agree",
                given.source, given.value, hosts.source, hosts.value[0]
            ));
        }
        let is_one_node = self.num_nodes.get() == Some(1);
        let loopback = is_one_node.then(|| Fact::default("127.0.0.1".to_owned()));
        self.coordinator_host = self.coordinator_host.take().or(first_host).or(loopback);

        let listed_port = first_task.and_then(|task| task.value.port.map(|port| task.with(port)));
        let derived_port = self.traits.port_seed.clone().map(|seed| {
            let port = FIRST_DERIVED_PORT + seed.value % PORT_BLOCKS * PORTS_PER_BLOCK;
            seed.with(port as u16).based_on(Basis::Default)
        });
        let port = self.coordinator_port.take().or(listed_port).or(derived_port);
        self.coordinator_port = port.or(Some(Fact::default(DEFAULT_PORT)));
        Ok(())
    }

    /// No error, since several nodes on one machine look the same.
    fn loopback_warning(&self) -> Option<String> {
        let coordinator =
            self.coordinator_host.as_ref().filter(|host| host.basis == Basis::Read)?;
        let is_past_first_node =
            self.rank.get().zip(self.local_size.get()).is_some_and(|(rank, here)| rank >= here);
        let is_later_node = self.node_rank.get().map_or(is_past_first_node, |node| node > 0);
        let is_one_machine =
            self.hosts.value().is_some_and(|hosts| address::is_loopback(&hosts[0]));
        (address::is_loopback(&coordinator.value) && is_later_node && !is_one_machine).then(|| {
            format!(
                "{} is {}, which is this machine, but this is not the first node; unless all nodes \
                 run here, give the first one's address",
                coordinator.source, coordinator.value
            )
        })
    }

    /// The frameworks will use an address that is already set, so the job's facts follow it.
    fn adopt_preset_coordinator(&mut self, host: &Host) -> Result<()> {
        let address = host.first_of(&["MASTER_ADDR", "PET_MASTER_ADDR", "JAX_COORDINATOR_ADDRESS"]);
        let address = address.as_ref().map(Input::address).transpose()?;
        let port = host
            .first_of(&["MASTER_PORT", "PET_MASTER_PORT", "JAX_COORDINATOR_PORT"])
            .as_ref()
            .map(Input::port)
            .transpose()?;
        let port = port.or_else(|| {
            address.as_ref().and_then(|address| Some(address.with(address.value.port?)))
        });

        let is_open = |basis: Option<Basis>| basis != Some(Basis::Stated);
        if let Some(port) =
            port.filter(|_| is_open(self.coordinator_port.as_ref().map(|port| port.basis)))
        {
            self.coordinator_port = Some(port);
        }
        if let Some(address) =
            address.filter(|_| is_open(self.coordinator_host.as_ref().map(|host| host.basis)))
            && (self.coordinator_host.is_none() || !address::is_loopback(&address.value.host))
        {
            self.coordinator_host = Some(address.map(|address| address.host));
        }
        Ok(())
    }

    pub fn check_ranges(&self) -> Result<()> {
        let pairs = [
            (&self.node_rank, &self.num_nodes, "node"),
            (&self.rank, &self.world_size, "rank"),
            (&self.local_rank, &self.local_size, "local rank"),
            (&self.local_rank, &self.world_size, "local rank"),
        ];
        for (index, count, what) in pairs {
            if let (Some(index), Some(count)) = (index, count)
                && index.value >= count.value
            {
                return Err(Error::new(
                    format!(
                        "{} makes this {what} {}, which is out of range: {} has {}",
                        index.source, index.value, count.source, count.value
                    ),
                    "ranks count from 0; correct one of the two",
                ));
            }
        }
        match &self.num_nodes {
            Some(count) if count.value > limits::HOSTS => Err(Error::new(
                format!(
                    "{} counts {} nodes, over the limit of {}",
                    count.source,
                    count.value,
                    limits::HOSTS
                ),
                "correct it",
            )),
            _ => Ok(()),
        }
    }
}

fn not_listed(hosts: &Fact<Rc<[String]>>, host: &Host) -> Error {
    let (name, list) = (host.name(), text::some_of(&hosts.value));
    Error::new(
        format!("this host, {name}, is not exactly one of those in {} ({list})", hosts.source),
        "correct the list, or set TRAINIT_NODE_RANK (--node-rank) or TRAINIT_HOSTNAME (--hostname)",
    )
}
