//! What is known of the job, each fact with its source.

pub mod address;
mod cluster;
mod fact;
mod fan_out;
pub mod hostfile;
pub mod hostlist;
mod input;
mod layout;
mod placement;
mod ranks;
mod role;
mod summary;
mod tasks;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

pub use address::Address;
pub use cluster::{Cluster, Task};
pub use fact::{Basis, Fact, Known};
pub use hostfile::HostSlots;
pub use input::Input;
pub use layout::{Layout, Order};
pub use placement::{Placement, Share};
pub use role::Role;
pub use summary::{VARIABLE_PREFIX, variable_name};

use crate::base::error::{Error, Result};
use crate::base::json::Members;

/// What one platform knows. Layers merge, outermost first, into the job.
pub type Layer = Job;

pub type Named = BTreeMap<String, Fact<OsString>>;

#[derive(Debug, Clone, Default)]
pub struct Job {
    pub platforms: Vec<String>,
    pub id: Option<Fact<String>>,
    /// Training nodes only, chief first, each once.
    pub hosts: Option<Fact<Rc<[String]>>>,
    pub num_nodes: Option<Fact<usize>>,
    pub node_rank: Option<Fact<usize>>,
    pub role: Option<Fact<Role>>,
    pub role_index: Option<Fact<usize>>,
    pub coordinator_host: Option<Fact<String>>,
    pub coordinator_port: Option<Fact<u16>>,
    pub world_size: Option<Fact<usize>>,
    pub rank: Option<Fact<usize>>,
    pub local_rank: Option<Fact<usize>>,
    pub local_size: Option<Fact<usize>>,
    pub num_gpus: Option<Fact<usize>>,
    pub data: Rc<Data>,

    /// Every task with its role and port, where the platform lists them.
    pub cluster: Option<Fact<Rc<Cluster>>>,
    /// This process's entry in `cluster`.
    pub task: Option<Task>,
    pub layout: Option<Rc<Layout>>,
    /// The rank of this node's first worker, where the nodes have met and summed their workers.
    pub first_rank: Option<usize>,
    /// How many ranks each host is meant for.
    pub slots: Option<Rc<[usize]>>,
    /// What started this process as one rank of many.
    pub started_by: Option<RankLauncher>,
    pub traits: Traits,
    pub listing: Listing,
    pub tf: TfConventions,
    /// Names that this machine has in host lists, besides its host name.
    pub own_names: Vec<String>,
    /// A platform's own words for a fact that it should have given.
    pub gaps: Vec<(Need, String)>,
    pub warnings: Vec<String>,
}

/// What the job works on, as opposed to where it runs.
#[derive(Debug, Clone, Default)]
pub struct Data {
    pub inputs: Named,
    pub outputs: Named,
    pub meta: Named,
    pub params: Option<Fact<Members>>,
    pub sagemaker: Option<SageMakerConfig>,
}

/// SageMaker's documents, which its `SM_*` variables repeat.
#[derive(Debug, Clone, Default)]
pub struct SageMakerConfig {
    pub current_host: String,
    pub all_hosts: Vec<String>,
    pub resources: Members,
    pub channels: Members,
    /// The hyperparameters that are meant for the toolkit.
    pub reserved: Members,
}

#[derive(Debug, Clone)]
pub struct RankLauncher {
    pub name: String,
    pub starts: Starts,
    /// The launcher starts ranks on other hosts, which inherit variables that describe its own.
    pub spans_hosts: bool,
    /// Open MPI 4 fills its own host first, wherever that stands in the list.
    pub own_host_first: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Starts {
    /// Processes that may each start workers of their own, as one `srun` task a node does.
    Tasks,
    /// The final workers.
    Ranks,
    /// The final workers, through `--nproc`.
    FanOut,
}

impl Starts {
    pub const ALL: [Self; 3] = [Self::Tasks, Self::Ranks, Self::FanOut];

    /// Stored env files have these names, so they must not change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tasks => "Tasks",
            Self::Ranks => "Ranks",
            Self::FanOut => "FanOut",
        }
    }
}

impl RankLauncher {
    /// A launcher that tells each rank which node it is on.
    pub fn exact(name: &str, starts: Starts) -> Option<Self> {
        Some(Self { name: name.to_owned(), starts, spans_hosts: false, own_host_first: false })
    }

    /// A launcher whose ranks must work out their node for themselves.
    pub fn spanning(name: &str, starts: Starts) -> Option<Self> {
        Some(Self { name: name.to_owned(), starts, spans_hosts: true, own_host_first: false })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Traits {
    /// There are or may be peers, even if nothing says how many.
    pub distributed: bool,
    /// The platform sets up its own framework, so what the others lack is worth no warning.
    pub configures_framework: bool,
    /// The layer comes from variables that scripts also set by hand.
    pub is_copyable: bool,
    /// The platform's numbering of the nodes holds, since the variables that it sets for a
    /// framework count something else.
    pub outranks_frameworks: bool,
    /// A launcher that put several ranks on this node, before another count of nodes discarded them.
    pub overruled_launcher: Option<String>,
    /// The node on which an outer trainit ran mpirun.
    pub launching_node: Option<usize>,
    /// A platform allotted the nodes, so a launcher inside it is assumed to fill them in order.
    pub allotted: bool,
    /// The launcher itself said how many nodes it uses.
    pub launcher_counts_nodes: bool,
    /// Node 0 is a chief, though no cluster lists it.
    pub has_chief: bool,
    /// On nodes that jobs share, a number that differs between jobs, from which ports derive.
    pub port_seed: Option<Fact<u64>>,
    /// Tells apart the launches within a job that has a `port_seed`.
    pub launch_number: Option<u64>,
    /// Hosts are named by their rank, between these two parts.
    pub host_pattern: Option<(String, String)>,
}

/// What holds of the list of hosts, and goes when that does.
#[derive(Debug, Clone, Copy, Default)]
pub struct Listing {
    /// The other hosts have no DNS names.
    pub only_coordinator_resolves: bool,
    /// Finding itself in the list is a node's only way to its rank, so it must be there.
    pub lists_every_host: bool,
    /// The first host need not have rank 0.
    pub rank_0_may_be_anywhere: bool,
    /// The hosts are the very list that mpirun was given.
    pub listed_for_mpirun: bool,
}

/// How the platform's own tools would write `TF_CONFIG`.
#[derive(Debug, Clone, Default)]
pub struct TfConventions {
    pub port: Option<u16>,
    pub extras: Members,
    /// Why no `TF_CONFIG` may be built for this job.
    pub obstacle: Option<String>,
}

/// A file in which a platform expects the cause of a failure.
pub struct FailureFile {
    pub path: PathBuf,
    /// How many bytes the platform reads.
    pub limit: usize,
    /// If false, the platform creates the file, and only where it will read it.
    pub may_create: bool,
    /// The file may also tell of a stop after which the status was 0.
    pub takes_stops: bool,
}

/// A fact that a framework may need, and that may be unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Hosts,
    NumNodes,
    NodeRank,
    Role,
    Coordinator,
    WorldSize,
}

impl Job {
    pub fn set_hosts(&mut self, hosts: Fact<Vec<String>>) {
        self.num_nodes = Some(hosts.with(hosts.value.len()));
        self.hosts = Some(hosts.map(Rc::from));
    }

    pub fn set_host_slots(&mut self, list: Fact<HostSlots>) {
        self.slots = list.value.slots.as_deref().map(Rc::from);
        self.set_hosts(list.map(|list| list.hosts));
    }

    /// Takes a count that the platform gives beside its host list, if the two agree.
    pub fn set_num_nodes(&mut self, count: Option<Fact<usize>>) -> Result<()> {
        let Some(count) = count else { return Ok(()) };
        if let Some(hosts) = &self.hosts
            && hosts.value.len() != count.value
        {
            let problem = format!(
                "{} says {} nodes, but {} lists {}",
                count.source,
                count.value,
                hosts.source,
                hosts.value.len()
            );
            return Err(Error::new(problem, "make them agree"));
        }
        self.num_nodes = Some(count);
        Ok(())
    }

    /// Moves a host to the front, where rank 0 is.
    pub fn put_first(&mut self, node: usize) {
        let Some(listed) = self.hosts.take_if(|hosts| node < hosts.value.len()) else { return };
        fn rotated<T: Clone>(items: &[T], node: usize) -> Rc<[T]> {
            [&items[node..=node], &items[..node], &items[node + 1..]].concat().into()
        }
        self.slots = self.slots.as_deref().map(|slots| rotated(slots, node));
        self.hosts = Some(listed.map(|hosts| rotated(&hosts, node)));
    }

    /// Keeps only the first hosts.
    pub fn truncate_hosts(&mut self, count: usize) {
        if let Some(listed) = self.hosts.take_if(|hosts| count < hosts.value.len()) {
            self.slots = self.slots.as_deref().map(|slots| slots[..count].into());
            self.set_hosts(listed.map(|hosts| hosts[..count].to_vec()));
        }
    }

    pub fn set_coordinator(&mut self, address: Option<Fact<Address>>) {
        if let Some(address) = address {
            self.coordinator_port = address.value.port.map(|port| address.with(port));
            self.coordinator_host = Some(address.map(|address| address.host));
        }
    }

    /// Marks a job script: on several hosts it is the only process that was started.
    pub fn set_script(&mut self, source: &str) {
        self.node_rank = Some(Fact::read(0, source));
        if self.num_nodes.get() != Some(1) {
            self.role = Some(Fact::read(Role::Launcher, source));
        }
    }

    /// Notes that there are peers, of which `variable` should have told.
    pub fn set_missing(&mut self, need: Need, variable: &str) {
        let option = match need {
            Need::NodeRank => "TRAINIT_NODE_RANK",
            Need::Role => "TRAINIT_ROLE",
            Need::Coordinator => "TRAINIT_COORDINATOR_HOST",
            Need::Hosts | Need::NumNodes | Need::WorldSize => "TRAINIT_HOSTS",
        };
        self.traits.distributed = true;
        self.add_gap(need, format!("{variable} is empty or not set; set it, or {option}"));
    }

    /// Notes why a fact is unknown and how to supply it, in case something needs it.
    pub fn add_gap(&mut self, need: Need, explanation: impl Into<String>) {
        self.gaps.push((need, explanation.into()));
    }

    pub fn data_mut(&mut self) -> &mut Data {
        Rc::make_mut(&mut self.data)
    }

    pub fn has_platform(&self, name: &str) -> bool {
        self.platforms.iter().any(|platform| platform == name)
    }

    pub fn is_launcher(&self) -> bool {
        self.role.get() == Some(Role::Launcher)
    }

    /// The size of the training group: ranks under a per-rank launcher, otherwise nodes.
    pub fn processes(&self) -> Option<usize> {
        if self.started_by.is_some() { self.world_size.get() } else { self.num_nodes.get() }
    }

    /// This process's place in the training group.
    pub fn process_index(&self) -> Option<usize> {
        if self.started_by.is_some() { self.rank.get() } else { self.node_rank.get() }
    }

    pub fn has_one_process_per_node(&self) -> bool {
        self.started_by.is_none()
            || self.world_size.get().is_some_and(|size| Some(size) == self.num_nodes.get())
    }

    /// Whether this is the job's only process.
    pub fn is_alone(&self) -> bool {
        let tasks = self.cluster.as_ref().map_or(1, |cluster| cluster.value.all().count());
        self.processes() == Some(1) && tasks == 1 && self.role.get().is_some_and(Role::trains)
    }

    /// What is unknown, and the setting that would supply it.
    pub fn lacks(&self, need: Need) -> String {
        let gap_for = |need| self.gaps.iter().rfind(|(own, _)| *own == need);
        let mut gap = gap_for(need);
        if gap.is_none() && need == Need::Role && self.cluster.is_some() {
            // In a cluster, what gives a node its rank gives it its role too.
            gap = gap_for(Need::NodeRank);
        }
        if let Some((_, explanation)) = gap {
            return explanation.clone();
        }
        String::from(match need {
            Need::Hosts => "the hosts are unknown; set TRAINIT_HOSTS",
            Need::NumNodes => {
                "the number of nodes is unknown; set TRAINIT_NUM_NODES or TRAINIT_HOSTS"
            }
            Need::NodeRank => "this node's rank is unknown; set TRAINIT_NODE_RANK",
            Need::Role => "this process's role is unknown; set TRAINIT_ROLE and TRAINIT_ROLE_INDEX",
            Need::Coordinator => {
                "rank 0's host is unknown; set TRAINIT_COORDINATOR_HOST or TRAINIT_HOSTS"
            }
            Need::WorldSize => "the launcher gives no number of ranks; set PMI_SIZE",
        })
    }
}
