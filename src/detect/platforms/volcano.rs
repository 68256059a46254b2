//! Volcano's `svc` plugin lists each task's hosts, but says neither their order nor this pod's task.

use std::collections::BTreeMap;

use super::kubernetes;
use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Cluster, Fact, Input, Layer, Role};

const DIRECTORY: &str = "/etc/volcano";

/// What Volcano calls a task: a group of like pods.
struct VolcanoTask {
    name: String,
    hosts: Input,
}

impl VolcanoTask {
    /// Whether the task's first pod is `master`.
    fn starts_with(&self, master: Option<&str>) -> bool {
        let first = text::items(&self.hosts.text).next().map(str::to_owned);
        master.is_some_and(|master| find_by_name(first.as_slice(), master).is_some())
    }
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let mut tasks = from_variables(host);
    if tasks.is_empty() && kubernetes::is_pod(host) {
        tasks = from_files(host)?;
    }
    if tasks.is_empty() {
        return Ok(None);
    }
    let mut layer = Layer::default();
    if let Some(workers) = host.var("MPI_HOST") {
        layer.set_host_slots(workers.hostfile()?);
        layer.role = Some(workers.fact(Role::Launcher));
        return Ok(Some(layer));
    }

    let master = host.first_of(&["MASTER_ADDR", "PET_MASTER_ADDR", "JAX_COORDINATOR_ADDRESS"]);
    let master = master.and_then(|master| Some(master.host().ok()?.value));
    let tasks = in_rank_order(tasks, master.as_deref());
    layer.set_cluster(cluster(&tasks, master.as_deref())?)?;
    layer.listing.lists_every_host = true;
    // The index restarts in each task, but is all that a pod on the host's network has.
    if tasks.len() == 1
        && let Some(index) = host.first_of(&["VC_TASK_INDEX", "VK_TASK_INDEX"])
        && layer.hosts.is_some()
        && layer.find_own_host(host).is_none()
    {
        layer.node_rank = Some(index.index()?);
    }
    Ok(Some(layer))
}

/// A framework's plugin gives rank 0 to the task that it was told is the master. After that come
/// a chief, and then the other tasks by name.
fn in_rank_order(tasks: Vec<VolcanoTask>, master: Option<&str>) -> Vec<VolcanoTask> {
    let mut ordered = BTreeMap::new();
    for task in tasks {
        let is_chief = Role::parse(&task.name) == Some(Role::Chief);
        ordered.insert((!task.starts_with(master), !is_chief, task.name.clone()), task);
    }
    ordered.into_values().collect()
}

fn cluster(tasks: &[VolcanoTask], master: Option<&str>) -> Result<Fact<Cluster>> {
    let mut cluster = Cluster::default();
    let mut tasks_ordered_by_name = 0;
    for task in tasks {
        let addresses = task.hosts.addresses()?;
        let only_runs_mpirun = task.name == "mpimaster" || task.name == "launcher";
        if only_runs_mpirun {
            continue;
        }
        let may_be_chief = addresses.len() == 1 && cluster.trainer_count() == 0;
        match Role::parse(&task.name) {
            Some(Role::Chief) if may_be_chief => cluster.chief.extend(addresses),
            Some(Role::Ps) => cluster.ps.extend(addresses),
            Some(Role::Evaluator) => cluster.evaluator.extend(addresses),
            Some(Role::Scheduler) => cluster.scheduler.extend(addresses),
            _ => {
                cluster.worker.extend(addresses);
                if !task.starts_with(master) {
                    tasks_ordered_by_name += 1;
                }
            }
        }
    }
    let sources: Vec<_> = tasks.iter().map(|task| task.hosts.name.as_str()).collect();
    let cluster = Fact::read(cluster, sources.join(", "));
    if tasks_ordered_by_name > 1 {
        return Ok(cluster.assuming("every task trains, in order of name"));
    }
    Ok(cluster)
}

fn from_variables(host: &Host) -> Vec<VolcanoTask> {
    let mut tasks = Vec::new();
    for (rest, variable) in host.with_prefix("VC_") {
        if let Some(name) = rest.strip_suffix("_HOSTS")
            && let Some(hosts) = host.var(&variable.source)
        {
            tasks.push(VolcanoTask { name: name.to_ascii_lowercase(), hosts });
        }
    }
    tasks
}

fn from_files(host: &Host) -> Result<Vec<VolcanoTask>> {
    let mut tasks = Vec::new();
    for name in host.list(DIRECTORY).unwrap_or_default() {
        if let Some(task) = name.strip_suffix(".host")
            && let Some(file) = host.file(&format!("{DIRECTORY}/{name}"))?
        {
            tasks.push(VolcanoTask { name: task.to_ascii_lowercase(), hosts: file });
        }
    }
    Ok(tasks)
}
