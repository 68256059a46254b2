//! The Ascend operator. For PyTorch its `RANK` counts pods, its sizes count NPUs, and its
//! `LOCAL_RANK` lists all of a pod's local ranks.

use super::{numbered, torch_variables};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Input, Known, Layer, Need};

/// The coordinator's address and port and this pod's rank, for TensorFlow and for MindSpore.
const OTHER_FRAMEWORKS: [[&str; 3]; 2] = [
    ["CM_CHIEF_IP", "CM_CHIEF_PORT", "CM_RANK"],
    ["MS_SCHED_HOST", "MS_SCHED_PORT", "MS_NODE_RANK"],
];

/// Whether PyTorch's variables are still the operator's, and not those of a launcher in the pod.
pub fn owns_torch_variables(host: &Host) -> bool {
    let text = |name| host.var(name).map(|variable| variable.text);
    let is_operators = match text("LOCAL_RANK").as_deref() {
        // The oldest releases may show no other sign.
        Some(list) if list.contains(',') => true,
        None | Some("-1") => host.has("MINDX_TASK_ID"),
        Some("0") => host.has("MINDX_TASK_ID") && text("LOCAL_WORLD_SIZE").as_deref() == Some("1"),
        Some(_) => false,
    };
    is_operators
        && host.has("RANK")
        && host.has("MASTER_ADDR")
        && !torch_variables::is_under_torchrun(host)
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let id = host.text("MINDX_TASK_ID");
    let layer = if owns_torch_variables(host) {
        pytorch(host)?
    } else if id.is_some() {
        other_framework(host)?
    } else {
        return Ok(None);
    };
    Ok(Some(Layer { id, ..layer }))
}

fn pytorch(host: &Host) -> Result<Layer> {
    let mut layer = Layer::default();
    torch_variables::read_master(host, &mut layer)?;
    layer.traits.outranks_frameworks = true;
    layer.set_missing(Need::NumNodes, "WORLD_SIZE or LOCAL_WORLD_SIZE");
    let has_npus = host.var("LOCAL_RANK").is_none_or(|list| list.text != "-1");
    if has_npus {
        layer.num_nodes = numbered::nodes_by_sizes(host)?;
    } else if host.parse("WORLD_SIZE", Input::index)?.get() > Some(0) {
        // Such a pod shares rank 0 with the first worker, and is left out of the size.
        let gap = "LOCAL_RANK=-1 makes this a pod without NPUs, which doesn't train; give it NPUs, \
                   or set TRAINIT_EXPORT=none";
        layer.add_gap(Need::Role, gap);
        return Ok(layer);
    }
    layer.node_rank = host.parse("RANK", Input::index)?;
    layer.traits.configures_framework = layer.num_nodes.is_some();
    Ok(layer)
}

fn other_framework(host: &Host) -> Result<Layer> {
    let mut layer = Layer::default();
    if let Some([address, port, rank]) = OTHER_FRAMEWORKS.iter().find(|names| host.has(names[0])) {
        layer.set_coordinator(host.parse(address, Input::address)?);
        layer.coordinator_port = host.parse(port, Input::port)?;
        match host.var("MS_ROLE") {
            Some(role) if role.text != "MS_WORKER" => {
                let gap = format!("MS_ROLE={} doesn't train; set TRAINIT_EXPORT=none", role.text);
                layer.add_gap(Need::Role, gap);
            }
            _ => layer.node_rank = host.parse(rank, Input::index)?,
        }
        layer.traits.distributed = true;
        layer.traits.configures_framework = true;
    }
    Ok(layer)
}
