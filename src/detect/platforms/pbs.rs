//! OpenPBS and Torque: the job script, or a task that `pbsdsh` started on each node.

use super::{mpi, port_seed, read_hostfile};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Known, Layer, Need};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = host.text("PBS_JOBID") else { return Ok(None) };
    if !host.has("PBS_NODEFILE") && !host.has("PBS_NODENUM") {
        return Ok(None);
    }
    let mut layer =
        Layer { node_rank: host.parse("PBS_NODENUM", Input::index)?, ..Layer::default() };
    layer.traits.port_seed = port_seed(&id, "");
    layer.id = Some(id);
    let task = host.var("PBS_TASKNUM").map(|task| task.text);
    let is_script = layer.node_rank.get().unwrap_or(0) == 0 && task.is_none_or(|task| task == "1");
    match host.var("PBS_NODEFILE") {
        Some(variable) => read_hostfile(host, &variable, &mut layer)?,
        None => {
            layer.add_gap(
                Need::Hosts,
                "PBS_NODEFILE is set on the first node only; set TRAINIT_HOSTS",
            );
        }
    }
    if layer.hosts.is_none() {
        layer.num_nodes = host.parse("PBS_NUM_NODES", Input::node_count)?;
    }
    if is_script {
        layer.set_script("PBS_JOBID: the job script");
    }
    if layer.num_nodes.get() != Some(1) && !mpi::is_rank(host) {
        refuse_later_slot(host, layer.node_rank.get())?;
    }
    Ok(Some(layer))
}

/// Without `-u`, Torque's pbsdsh starts a task in every slot, and those of a node share its number.
fn refuse_later_slot(host: &Host, node: Option<usize>) -> Result<()> {
    let (Some(variable), Some(per_node)) =
        (host.var("PBS_VNODENUM"), host.parse("PBS_NUM_PPN", Input::count)?.get())
    else {
        return Ok(());
    };
    let slot = variable.index()?.value;
    if Some(slot / per_node) == node && slot % per_node > 0 {
        return Err(variable.fault(
            "not its node's first slot, so several tasks would share one rank",
            "start one a node with pbsdsh -u, and use --nproc",
        ));
    }
    Ok(())
}
