//! Building a `TF_CONFIG` for each worker, from the job's cluster or its hosts.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::VARIABLE;
use super::document::{Document, FirstTask};
use crate::base::env::Variables;
use crate::base::limits;
use crate::framework::Lack;
use crate::host::Host;
use crate::job::{Address, Cluster, Input, Job, Known, Layout, Need};

const DEFAULT_PORT: u16 = 2222;

/// A task's node and local rank.
type Place = (usize, usize);

struct Built {
    document: Document,
    /// Each trainer's place. Empty where the job has a cluster of its own.
    places: Vec<Place>,
}

/// Builds the cluster once for all the workers of a node.
pub struct Builder<'a> {
    job: &'a Job,
    pub(super) first_task: Option<FirstTask>,
    /// A port on which something else listens.
    taken_port: Option<u16>,
    built: OnceCell<Result<Built, Lack>>,
}

impl<'a> Builder<'a> {
    pub fn new(job: &'a Job, first_task: Option<FirstTask>, taken_port: Option<u16>) -> Self {
        Self { job, first_task, taken_port, built: OnceCell::new() }
    }

    pub fn document(&self) -> Option<&Document> {
        self.built().ok().map(|built| &built.document)
    }

    /// The `TF_CONFIG` of one of the job's workers.
    pub fn config_for(&self, worker: &Job) -> Result<String, Lack> {
        let Built { document, places } = self.built()?;
        if self.has_several_workers() && document.cluster_json.len() > limits::EXEC_STRING_BYTES {
            let lack = "each worker's TF_CONFIG would be over Linux's limit of 128 KiB; start \
                        fewer workers";
            return Err(lack.to_owned());
        }
        let role = worker.role.get().ok_or_else(|| worker.lacks(Need::Role))?;
        let task = match (worker.cluster.value(), worker.task) {
            (Some(cluster), Some(task)) if role.trains() || !cluster.group(role).is_empty() => {
                document.renamed(cluster, task)
            }
            (Some(_), None) => return Err(worker.lacks(Need::NodeRank)),
            (None, _) if role.trains() => match position_among(places, worker) {
                Some(position) => document.cluster.trainer_at(position),
                None => return Err(worker.lacks(Need::NodeRank)),
            },
            _ => {
                let role = role.name();
                return Err(format!("no cluster lists this {role}; supply a TF_CONFIG that does"));
            }
        };
        Ok(document.render(Some(document.task_json(task)), &worker.tf.extras))
    }

    /// The `TF_CONFIG` that a worker would have if nothing kept it from being exported.
    pub fn in_force(
        &self,
        worker: &Job,
        host: &Host,
        exported: &Variables,
    ) -> Result<Option<Input>, Lack> {
        if let Some(config) = exported.get(VARIABLE) {
            return Ok(Input::variable(VARIABLE, config));
        }
        if let Some(supplied) = host.var(VARIABLE)
            && !self.has_several_workers()
        {
            return Ok(Some(supplied));
        }
        if worker.is_alone() {
            return Ok(None);
        }
        Ok(Some(Input::new(VARIABLE, &self.config_for(worker)?)))
    }

    /// Whether `--nproc` splits this node into several tasks.
    fn has_several_workers(&self) -> bool {
        self.job.rank.is_none() && self.job.local_size.get() > Some(1)
    }

    fn built(&self) -> Result<&Built, Lack> {
        self.built.get_or_init(|| self.build()).as_ref().map_err(Clone::clone)
    }

    fn build(&self) -> Result<Built, Lack> {
        let job = self.job;
        if let Some(obstacle) = &job.tf.obstacle {
            return Err(obstacle.clone());
        }
        check_size(job)?;
        let (mut cluster, places) = match job.cluster.value() {
            Some(cluster) => (Cluster::clone(cluster), Vec::new()),
            None => cluster_of_hosts(job)?,
        };
        assign_ports(&mut cluster, first_port(job), self.taken_port)?;
        Ok(Built { document: Document::new(cluster, self.first_task), places })
    }
}

fn check_size(job: &Job) -> Result<(), Lack> {
    let name_bytes: usize =
        job.hosts.value().map_or(0, |hosts| hosts.iter().map(String::len).sum());
    let tasks = job.processes().unwrap_or(0);
    let tasks_per_node = tasks.div_ceil(job.num_nodes.get().unwrap_or(1));
    if tasks > limits::HOSTS || tasks_per_node * name_bytes > limits::HOST_LIST_BYTES {
        return Err(format!(
            "{tasks} tasks are far more than a TF_CONFIG can list; set TRAINIT_EXPORT=torch,jax"
        ));
    }
    Ok(())
}

fn first_port(job: &Job) -> u16 {
    if let Some(port) = job.tf.port {
        return port;
    }
    // On shared nodes the ports follow the one that was derived for this job.
    if job.traits.port_seed.is_some()
        && let Some(next) = job.coordinator_port.get().and_then(|port| port.checked_add(1))
    {
        return next;
    }
    DEFAULT_PORT
}

/// The worker's index in `places`: its rank if that fits, or else the one with its place.
fn position_among(places: &[Place], worker: &Job) -> Option<usize> {
    let node = worker.node_rank.get()?;
    let local_rank = worker.local_rank.get().unwrap_or(0);
    if let Some(rank) = worker.process_index()
        && let Some(&(listed_node, listed_local_rank)) = places.get(rank)
        && listed_node == node
        && (listed_local_rank == local_rank || worker.local_rank_may_be_virtual())
    {
        return Some(rank);
    }
    places.iter().position(|place| *place == (node, local_rank))
}

fn cluster_of_hosts(job: &Job) -> Result<(Cluster, Vec<Place>), Lack> {
    let hosts = hosts_of(job)?;
    let places = match job.layout.as_deref() {
        Some(layout) if layout.counts.len() == hosts.len() => layout.places(),
        _ if job.has_one_process_per_node() => Layout::block(vec![1; hosts.len()]).places(),
        _ => {
            let lack = "the number of ranks on each host is unknown; start as many on each, or \
                        list the hosts with their slots in TRAINIT_HOSTS=@FILE";
            return Err(lack.to_owned());
        }
    };
    let worker =
        places.iter().map(|(node, _)| Address { host: hosts[*node].clone(), port: None }).collect();
    Ok((Cluster { worker, ..Cluster::default() }, places))
}

fn hosts_of(job: &Job) -> Result<&[String], Lack> {
    if let Some(hosts) = job.hosts.value() {
        return Ok(hosts);
    }
    if let Some(coordinator) = job.coordinator_host.value()
        && job.num_nodes.get() == Some(1)
    {
        return Ok(std::slice::from_ref(coordinator));
    }
    let is_size_open = job.num_nodes.is_none()
        && job.started_by.is_none()
        && job.gaps.iter().all(|(need, _)| *need != Need::Hosts);
    Err(job.lacks(if is_size_open { Need::NumNodes } else { Need::Hosts }))
}

/// Tasks without a port take the next one from `first` on their host, leaving out `taken`.
fn assign_ports(cluster: &mut Cluster, first: u16, taken: Option<u16>) -> Result<(), Lack> {
    let mut next_ports: HashMap<&str, u32> = HashMap::new();
    let groups = [
        &mut cluster.chief,
        &mut cluster.worker,
        &mut cluster.ps,
        &mut cluster.evaluator,
        &mut cluster.scheduler,
    ];
    for Address { host, port } in groups.into_iter().flatten() {
        if port.is_some() {
            continue;
        }
        let next = next_ports.entry(host).or_insert(first.into());
        if taken.map(u32::from) == Some(*next) {
            *next += 1;
        }
        let too_many = "its ports would pass 65535; start fewer tasks on a host";
        *port = Some(u16::try_from(*next).map_err(|_| too_many)?);
        *next += 1;
    }
    Ok(())
}
