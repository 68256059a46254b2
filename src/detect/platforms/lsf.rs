//! LSF: the job script, a task that `blaunch` started on each host, or a rank under `jsrun`.

use super::{mpi, port_seed, read_hostfile};
use crate::base::error::{Error, Result};
use crate::host::Host;
use crate::job::{Fact, Input, Known, Layer, RankLauncher, Starts};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = host.text("LSB_JOBID") else { return Ok(None) };
    let mut layer = Layer::default();
    // LSB_HOSTS comes last, since it is empty in large jobs.
    match (host.var("LSB_MCPU_HOSTS"), host.var("LSB_DJOB_RANKFILE"), host.var("LSB_HOSTS")) {
        (Some(list), ..) | (None, None, Some(list)) => layer.set_host_slots(list.hostfile()?),
        (None, Some(file), _) => read_hostfile(host, &file, &mut layer)?,
        (None, None, None) => return Ok(None),
    }
    let element = host.var("LSB_JOBINDEX").map(|index| index.text).unwrap_or_default();
    layer.traits.port_seed = port_seed(&id, &format!("[{element}]"));
    layer.id = Some(id);

    if host.has("JSM_NAMESPACE_RANK") {
        drop_launch_node(host, &mut layer);
    } else if let Some(task) = host.parse("LSF_PM_TASKID", Input::count)?
        && !mpi::is_rank(host)
    {
        layer.node_rank = Some(node_of_task(host, &task, &layer)?);
    } else {
        layer.set_script("LSB_JOBID: the job script");
    }
    Ok(Some(layer))
}

/// For a task of blaunch, whose numbers count from 1.
fn node_of_task(host: &Host, task: &Fact<usize>, layer: &Layer) -> Result<Fact<usize>> {
    if let Some(nodes) = layer.num_nodes.get()
        && task.value > nodes
    {
        let problem = format!(
            "LSF_PM_TASKID={} is beyond the job's {nodes} hosts, so some host has several tasks",
            task.value
        );
        return Err(Error::new(problem, "have blaunch start one task a host, and use --nproc"));
    }
    let by_number = task.with(task.value - 1).assuming("blaunch started one task a host, in order");
    Ok(layer.find_own_host(host).unwrap_or(by_number))
}

/// Where jsrun is used, the first host only runs the script.
fn drop_launch_node(host: &Host, layer: &mut Layer) {
    let Some(hosts) = layer.hosts.clone().filter(|hosts| hosts.value.len() > 1) else { return };
    if layer.find_self(&hosts.value, host).get() != Some(0) {
        layer.slots = layer.slots.as_deref().map(|slots| slots[1..].into());
        layer.set_hosts(hosts.map(|hosts| hosts[1..].to_vec()));
    }
}

pub fn detect_jsrun(host: &Host) -> Result<Option<Layer>> {
    let Some(rank) = host.parse("JSM_NAMESPACE_RANK", Input::index)? else { return Ok(None) };
    Ok(Some(Layer {
        rank: Some(rank),
        world_size: host.parse("JSM_NAMESPACE_SIZE", Input::count)?,
        local_rank: host.parse("JSM_NAMESPACE_LOCAL_RANK", Input::index)?,
        local_size: host.parse("JSM_NAMESPACE_LOCAL_SIZE", Input::count)?,
        started_by: RankLauncher::spanning("jsrun", Starts::Ranks),
        ..Layer::default()
    }))
}
