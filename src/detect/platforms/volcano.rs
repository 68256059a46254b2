//! Volcano's `svc` plugin lists each task's hosts, but says neither their order nor this pod's task.

use std::collections::BTreeMap;

use super::kubernetes;
use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Cluster, Fact, Input, Known, Layer, Role};

const DIRECTORY: &str = "/etc/volcano";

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

    // A framework's plugin gives rank 0 to the task that it was told is the master.
    let master = host.first_of(&["MASTER_ADDR", "PET_MASTER_ADDR", "JAX_COORDINATOR_ADDRESS"]);
    let master = master.and_then(|master| Some(master.address().ok()?.value.host));
    let is_master = |list: &Input| {
        let first = text::items(&list.text).next().map(str::to_owned);
        master.as_ref().is_some_and(|master| find_by_name(first.as_slice(), master).is_some())
    };
    let place = |name: &str, list: &Input| {
        (!is_master(list), Role::parse(name) != Some(Role::Chief), name.to_owned())
    };
    let tasks: BTreeMap<_, _> =
        tasks.into_iter().map(|(name, list)| (place(&name, &list), list)).collect();
    let mut cluster = Cluster::default();
    let mut training_tasks = 0;
    for ((.., name), list) in &tasks {
        let addresses = list.addresses()?;
        let group = match Role::parse(name) {
            // It only runs mpirun.
            _ if name == "mpimaster" || name == "launcher" => continue,
            Some(Role::Chief) if addresses.len() == 1 && cluster.trainer_count() == 0 => {
                &mut cluster.chief
            }
            Some(Role::Ps) => &mut cluster.ps,
            Some(Role::Evaluator) => &mut cluster.evaluator,
            Some(Role::Scheduler) => &mut cluster.scheduler,
            _ => {
                training_tasks += usize::from(!is_master(list));
                &mut cluster.worker
            }
        };
        group.extend(addresses);
    }
    let sources: Vec<_> = tasks.values().map(|list| list.name.as_str()).collect();
    let cluster = Fact::read(cluster, sources.join(", "));
    layer.set_cluster(if training_tasks > 1 {
        cluster.assuming("every task trains, in order of name")
    } else {
        cluster
    })?;
    layer.listing.lists_every_host = true;
    // The index restarts in each task, but is all that a pod on the host's network has.
    if tasks.len() == 1
        && let Some(index) = host.first_of(&["VC_TASK_INDEX", "VK_TASK_INDEX"])
        && layer.hosts.value().is_some_and(|hosts| layer.find_self(hosts, host).is_none())
    {
        layer.node_rank = Some(index.index()?);
    }
    Ok(Some(layer))
}

fn from_variables(host: &Host) -> Vec<(String, Input)> {
    let task = |(rest, list): (String, Fact<_>)| {
        Some((rest.strip_suffix("_HOSTS")?.to_ascii_lowercase(), host.var(&list.source)?))
    };
    host.with_prefix("VC_").filter_map(task).collect()
}

fn from_files(host: &Host) -> Result<Vec<(String, Input)>> {
    let mut tasks = Vec::new();
    for name in host.list(DIRECTORY).unwrap_or_default() {
        if let Some(task) = name.strip_suffix(".host")
            && let Some(file) = host.file(&format!("{DIRECTORY}/{name}"))?
        {
            tasks.push((task.to_ascii_lowercase(), file));
        }
    }
    Ok(tasks)
}
