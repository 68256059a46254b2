//! PyTorch's variables: from an operator or a user, per node or per process, or from torchrun.

use super::ascend;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Fact, Input, Known, Layer, Need, RankLauncher, Starts, address};

pub const UNKNOWN_LAUNCHER: &str = "whatever set RANK";

pub fn is_under_torchrun(host: &Host) -> bool {
    ["TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK"].iter().all(|name| host.has(name))
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let has_ranks = ["MASTER_ADDR", "RANK", "WORLD_SIZE"].iter().all(|name| host.has(name));
    let has_torchrun_input = host.has("PET_NNODES")
        && (host.has("PET_NODE_RANK") || host.has("PET_MASTER_ADDR"))
        || host.has("PET_RDZV_ENDPOINT");
    // Lightning's way. Its WORLD_SIZE counts processes, so the number of nodes stays unknown.
    let has_node_rank = host.has("MASTER_ADDR")
        && host.has("NODE_RANK")
        && host.var("WORLD_SIZE").is_some_and(|size| size.text != "1");
    if !(has_ranks || has_torchrun_input || has_node_rank)
        || is_under_torchrun(host)
        || ascend::set_torch_variables(host)
    {
        return Ok(None);
    }
    let mut layer = with_master(host)?;
    layer.num_nodes = host.parse("PET_NNODES", Input::fixed_node_count)?.flatten();
    layer.node_rank = host
        .first_of(&["PET_NODE_RANK", "GROUP_RANK", "NODE_RANK"])
        .as_ref()
        .map(Input::index)
        .transpose()?;
    if has_ranks {
        let (rank, size) =
            (host.parse("RANK", Input::index)?, host.parse("WORLD_SIZE", Input::count)?);
        if host.has("LOCAL_RANK") || rank.contradicts(&layer.node_rank) {
            read_process(host, &mut layer, UNKNOWN_LAUNCHER)?;
            layer.num_nodes = layer.num_nodes.take().or(one_node(&layer));
        } else {
            // Operators count pods, except that WORLD_SIZE counts processes beside PET_NNODES.
            layer.node_rank = layer.node_rank.or(rank);
            layer.num_nodes = layer.num_nodes.or(size.filter(|_| !host.has("PET_NNODES")));
        }
    }
    if let (Some(workers), Some(master)) =
        (host.var("WORKER_ADDRS"), layer.coordinator_host.value())
        && !address::is_loopback(master)
    {
        let hosts: Vec<_> = [master.clone()].into_iter().chain(workers.host_list()?).collect();
        let count = layer.num_nodes.take();
        layer.set_hosts(workers.fact(hosts));
        layer.set_num_nodes(count)?;
    }
    if host.has("PET_RDZV_ENDPOINT") {
        let gap = "torchrun's rendezvous assigns the ranks later; run torchrun as the command";
        layer.gaps.extend([Need::NumNodes, Need::NodeRank].map(|need| (need, gap.to_owned())));
        if leaves_out_master(host, &layer) {
            layer.num_nodes = None;
        }
    }
    Ok(Some(layer))
}

/// A launcher whose ranks are all here, and meet on loopback, has started a job of its own.
fn one_node(layer: &Layer) -> Option<Fact<usize>> {
    let here = layer.local_size.as_ref().filter(|size| size.value > 1)?;
    let is_on_loopback = address::is_loopback(layer.coordinator_host.value()?);
    (is_on_loopback && layer.world_size.get() == Some(here.value)).then(|| here.derive(1))
}

/// An elastic PyTorchJob's range defaults to its workers alone, while its ranks count the Master
/// too. The rendezvous takes whichever pods come first, so their number stays open.
fn leaves_out_master(host: &Host, layer: &Layer) -> bool {
    let number = |name| host.var(name)?.text.parse::<usize>().ok();
    let is_static = host.var("PET_RDZV_BACKEND").is_some_and(|backend| backend.text == "static");
    let nodes = host.var("PET_NNODES").and_then(|range| range.fixed_node_count().ok()?).get();
    let Some(nodes) = nodes.filter(|_| !is_static) else { return false };
    let per_pod = number("PET_NPROC_PER_NODE").unwrap_or(1);
    layer.node_rank.get() == Some(nodes) || number("WORLD_SIZE") == per_pod.checked_mul(nodes + 1)
}

/// A PyTorchJob without a Master gets `PET_NNODES`, but neither a rank nor an address.
pub fn detect_size(host: &Host) -> Result<Option<Layer>> {
    let Some(size) = host.var("PET_NNODES") else { return Ok(None) };
    let mut layer = Layer { num_nodes: size.fixed_node_count()?, ..Layer::default() };
    if layer.num_nodes.get() == Some(1) {
        return Ok(None);
    }
    layer.node_rank = host.parse("NODE_RANK", Input::index)?;
    layer.traits.distributed = true;
    let gap = |lacks: &str, option: &str| {
        format!(
            "PET_NNODES={} comes without {lacks}; give the PyTorchJob a Master or an \
             elasticPolicy, or set {option}",
            size.text
        )
    };
    layer.gaps.extend([
        (Need::NumNodes, gap("PET_RDZV_ENDPOINT", "TRAINIT_HOSTS")),
        (Need::NodeRank, gap("a rank (PET_NODE_RANK) and MASTER_ADDR", "TRAINIT_HOSTS")),
        (Need::Coordinator, gap("MASTER_ADDR", "TRAINIT_COORDINATOR_HOST")),
    ]);
    Ok(Some(layer))
}

pub fn detect_torchrun(host: &Host) -> Result<Option<Layer>> {
    if !is_under_torchrun(host) {
        return Ok(None);
    }
    let mut layer = with_master(host)?;
    layer.num_nodes = host.parse("GROUP_WORLD_SIZE", Input::node_count)?;
    layer.node_rank = host.parse("GROUP_RANK", Input::index)?;
    read_process(host, &mut layer, "torchrun")?;
    Ok(Some(layer))
}

fn with_master(host: &Host) -> Result<Layer> {
    let mut layer = Layer::default();
    read_master(host, &mut layer)?;
    layer.traits.distributed = true;
    layer.traits.configures_framework = true;
    layer.traits.is_copyable = true;
    Ok(layer)
}

pub fn read_master(host: &Host, layer: &mut Layer) -> Result<()> {
    layer.set_coordinator(
        host.first_of(&["MASTER_ADDR", "PET_MASTER_ADDR"])
            .as_ref()
            .map(Input::address)
            .transpose()?,
    );
    if let (None, Some(endpoint)) = (&layer.coordinator_host, host.var("PET_RDZV_ENDPOINT")) {
        // torchrun also takes endpoints that are no address, such as port 0.
        layer.set_coordinator(endpoint.address().ok());
    }
    let port =
        host.first_of(&["MASTER_PORT", "PET_MASTER_PORT"]).as_ref().map(Input::port).transpose()?;
    layer.coordinator_port = port.or(layer.coordinator_port.take());
    Ok(())
}

fn read_process(host: &Host, layer: &mut Layer, launcher: &str) -> Result<()> {
    layer.rank = host.parse("RANK", Input::index)?;
    layer.world_size = host.parse("WORLD_SIZE", Input::count)?;
    layer.local_rank = host.parse("LOCAL_RANK", Input::index)?;
    layer.local_size = host.parse("LOCAL_WORLD_SIZE", Input::count)?;
    layer.started_by = RankLauncher::exact(launcher, Starts::Ranks);
    Ok(())
}
