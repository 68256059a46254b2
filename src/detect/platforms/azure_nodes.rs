//! What Azure Batch says of the nodes. Batch AI and Azure ML run on it, and pass its variables on.

use super::mpi;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Input, Known, Layer, Need};

pub fn layer(host: &Host) -> Result<Layer> {
    // The port in this variable belongs to the Batch service.
    let master = host.parse("AZ_BATCH_MASTER_NODE", Input::host)?;
    let mut layer = Layer { coordinator_host: master, ..Layer::default() };
    if let Some(list) = host.first_of(&["AZ_BATCH_HOST_LIST", "AZ_BATCH_NODE_LIST"]) {
        read_hosts(&list, &mut layer)?;
    }
    if let Some(is_master) = host.var("AZ_BATCH_IS_CURRENT_NODE_MASTER") {
        match (is_master.boolean()?, layer.num_nodes.get()) {
            (true, Some(_)) => layer.node_rank = Some(is_master.fact(0)),
            (false, Some(2)) => layer.node_rank = Some(is_master.fact(1)),
            _ => {}
        }
    }
    // An MPI rank may have this variable from the node on which mpirun runs.
    if let Some(address) = host.var("AZ_BATCHAI_NODE_IP")
        && !mpi::is_rank(host)
    {
        layer.own_names.push(address.text);
    }
    Ok(layer)
}

/// Takes the hosts in `list`, with the master first.
fn read_hosts(list: &Input, layer: &mut Layer) -> Result<()> {
    let hosts = list.distinct_hosts()?;
    layer.set_hosts(list.fact(hosts.clone()));
    if let Some(master) = &layer.coordinator_host {
        let Some(index) = find_by_name(&hosts, &master.value) else {
            let problem = format!("it lacks {}, which {} names", master.value, master.source);
            return Err(list.fault(problem, "make them agree"));
        };
        layer.put_first(index);
    }
    let gap = format!(
        "this node's address is not in {}; use the host's network, or set TRAINIT_NODE_RANK",
        list.name
    );
    layer.add_gap(Need::NodeRank, gap);
    Ok(())
}
