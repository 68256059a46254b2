//! JAX reads only the address itself; scripts pass the other two to `jax.distributed.initialize`.

use super::{Context, Lack, Pairs, Set, torchruns_port};
use crate::job::{Address, Known};

/// How far JAX's port moves where torchrun has the coordinator's. That is clear of the ports that
/// neighbouring jobs are given by hand, and inside a derived port's block.
const PORT_OFFSET: u16 = 30;

pub(super) const SET: Set = Set {
    name: "jax",
    identity: &["JAX_NUM_PROCESSES", "JAX_PROCESS_ID"],
    addresses: &["JAX_COORDINATOR_ADDRESS"],
    others: &["JAX_LOCAL_DEVICE_IDS"],
    is_automatic: |context| context.may_be_in_group(),
    build,
};

fn build(context: &Context, _: &mut Vec<String>) -> Result<Pairs, Lack> {
    let group = context.group()?;
    let (host, mut port) = context.coordinator()?;
    if torchruns_port(context.job, context.host, context.command) == Some(port) {
        port = port.checked_add(PORT_OFFSET).unwrap_or_else(|| port - PORT_OFFSET);
    }
    let mut pairs = vec![
        ("JAX_COORDINATOR_ADDRESS", Address::at(host, port).to_string()),
        ("JAX_NUM_PROCESSES", group.size.to_string()),
        ("JAX_PROCESS_ID", group.rank.to_string()),
    ];
    pairs.extend(local_devices(context).map(|ids| ("JAX_LOCAL_DEVICE_IDS", ids)));
    Ok(pairs)
}

/// Under a launcher that it knows, JAX takes the one device that has the local rank's number.
fn local_devices(context: &Context) -> Option<String> {
    let job = context.job;
    let local_rank = job.local_rank.get()?;
    let local_size = job.local_size.get();
    let gpus = job.num_gpus.get().unwrap_or(0);
    if gpus > 0 && local_rank >= gpus {
        Some((local_rank % gpus).to_string())
    } else if context.is_fan_out() {
        if local_size > Some(1) { Some(local_rank.to_string()) } else { None }
    } else if gpus > 1 && local_size == Some(1) {
        // The node's only process gets all its devices.
        Some((0..gpus).map(|id| id.to_string()).collect::<Vec<_>>().join(","))
    } else {
        None
    }
}
