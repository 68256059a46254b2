//! PyTorch's variables: from an operator or a user, per node or per process, or from torchrun.

use super::torch_variables::{is_under_torchrun, read_master};
use super::{ascend, parse_first};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Fact, Input, Known, Layer, Need, RankLauncher, Starts, address};

/// The names of the launchers that this file finds.
pub const TORCHRUN: &str = "torchrun";
pub const UNKNOWN_LAUNCHER: &str = "whatever set RANK";

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !is_present(host) || is_under_torchrun(host) || ascend::owns_torch_variables(host) {
        return Ok(None);
    }
    let mut layer = with_master(host)?;
    layer.num_nodes = host.parse("PET_NNODES", Input::fixed_node_count)?.flatten();
    layer.node_rank =
        parse_first(host, &["PET_NODE_RANK", "GROUP_RANK", "NODE_RANK"], Input::index)?;
    if has_ranks(host) {
        read_ranks(host, &mut layer)?;
    }
    read_worker_addresses(host, &mut layer)?;
    if host.has("PET_RDZV_ENDPOINT") {
        let gap = "torchrun's rendezvous assigns the ranks later; run torchrun as the command";
        layer.add_gap(Need::NumNodes, gap);
        layer.add_gap(Need::NodeRank, gap);
        if leaves_out_master(host, &layer) {
            layer.num_nodes = None;
        }
    }
    Ok(Some(layer))
}

fn has_ranks(host: &Host) -> bool {
    ["MASTER_ADDR", "RANK", "WORLD_SIZE"].iter().all(|name| host.has(name))
}

fn is_present(host: &Host) -> bool {
    let has_static_rendezvous =
        host.has("PET_NNODES") && (host.has("PET_NODE_RANK") || host.has("PET_MASTER_ADDR"));
    // Lightning's way. Its WORLD_SIZE counts processes, so the number of nodes stays unknown.
    let has_node_rank = host.has("MASTER_ADDR")
        && host.has("NODE_RANK")
        && host.var("WORLD_SIZE").is_some_and(|size| size.text != "1");
    has_ranks(host) || has_static_rendezvous || host.has("PET_RDZV_ENDPOINT") || has_node_rank
}

/// `RANK` and `WORLD_SIZE` count processes under a launcher, and nodes under an operator.
fn read_ranks(host: &Host, layer: &mut Layer) -> Result<()> {
    let rank = host.parse("RANK", Input::index)?;
    let size = host.parse("WORLD_SIZE", Input::count)?;
    if host.has("LOCAL_RANK") || rank.contradicts(&layer.node_rank) {
        read_process(host, layer, UNKNOWN_LAUNCHER)?;
        if layer.num_nodes.is_none() {
            layer.num_nodes = one_node(layer);
        }
        return Ok(());
    }
    if layer.node_rank.is_none() {
        layer.node_rank = rank;
    }
    // Beside PET_NNODES, even an operator's WORLD_SIZE counts processes.
    if !host.has("PET_NNODES") {
        layer.num_nodes = size;
    }
    Ok(())
}

/// `WORKER_ADDRS` lists the hosts after the master.
fn read_worker_addresses(host: &Host, layer: &mut Layer) -> Result<()> {
    let Some(workers) = host.var("WORKER_ADDRS") else { return Ok(()) };
    let Some(master) = layer.coordinator_host.value() else { return Ok(()) };
    if address::is_loopback(master) {
        return Ok(());
    }
    let mut hosts = vec![master.clone()];
    hosts.extend(workers.host_list()?);
    let count = layer.num_nodes.take();
    layer.set_hosts(workers.fact(hosts));
    layer.set_num_nodes(count)
}

/// A launcher whose ranks are all here, and meet on loopback, has started a job of its own.
fn one_node(layer: &Layer) -> Option<Fact<usize>> {
    let here = layer.local_size.as_ref().filter(|size| size.value > 1)?;
    let is_on_loopback = address::is_loopback(layer.coordinator_host.value()?);
    let are_all_here = layer.world_size.get() == Some(here.value);
    if is_on_loopback && are_all_here { Some(here.derive(1)) } else { None }
}

/// An elastic PyTorchJob's range defaults to its workers alone, while its ranks count the Master
/// too. The rendezvous takes whichever pods come first, so their number stays open.
fn leaves_out_master(host: &Host, layer: &Layer) -> bool {
    let number = |name| host.var(name)?.text.parse::<usize>().ok();
    if host.var("PET_RDZV_BACKEND").is_some_and(|backend| backend.text == "static") {
        return false;
    }
    let nodes = host.var("PET_NNODES").and_then(|range| range.fixed_node_count().ok()?);
    let Some(nodes) = nodes.get() else { return false };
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
    read_process(host, &mut layer, TORCHRUN)?;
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

fn read_process(host: &Host, layer: &mut Layer, launcher: &str) -> Result<()> {
    layer.rank = host.parse("RANK", Input::index)?;
    layer.world_size = host.parse("WORLD_SIZE", Input::count)?;
    layer.local_rank = host.parse("LOCAL_RANK", Input::index)?;
    layer.local_size = host.parse("LOCAL_WORLD_SIZE", Input::count)?;
    layer.started_by = RankLauncher::exact(launcher, Starts::Ranks);
    Ok(())
}
