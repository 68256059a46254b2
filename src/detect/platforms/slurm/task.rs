//! A task that `srun` started.

use std::rc::Rc;

use super::nodes::Nodes;
use crate::base::error::Result;
use crate::base::limits;
use crate::detect::platforms::{mpi, parse_first};
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Fact, Input, Known, Layer, Layout, Need, Order, RankLauncher, Starts, hostfile};

const TASKS_PER_NODE: &str = "SLURM_STEP_TASKS_PER_NODE";

/// `list` is the step's list of nodes.
pub fn layer(host: &Host, list: &Input) -> Result<Layer> {
    let mut layer = Layer {
        rank: host.parse("SLURM_PROCID", Input::index)?,
        local_rank: host.parse("SLURM_LOCALID", Input::index)?,
        node_rank: host.parse("SLURM_NODEID", Input::index)?,
        world_size: parse_first(host, &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"], Input::count)?,
        started_by: RankLauncher::exact("srun", Starts::Tasks),
        ..Layer::default()
    };
    layer.warnings.extend(mpi::stale_rank_warning(host));
    let mut nodes = Nodes { hosts: list.distinct_hosts()?, counts: None };
    if let Some(counts) = host.var(TASKS_PER_NODE) {
        nodes.counts = Some(task_counts(&counts, nodes.hosts.len(), layer.world_size.get())?);
    }
    layer.set_hosts(list.fact(nodes.hosts.clone()));
    layer.set_num_nodes(host.parse("SLURM_STEP_NUM_NODES", Input::node_count)?)?;
    layer.check_ranges()?;

    let is_heterogeneous = nodes.reorder(&hosts_of_components(host)?);
    let own_node = own_node(host, list, &nodes.hosts, layer.node_rank.take())?;
    let own_name = own_node.map(|node| node.map(|index| nodes.hosts[index].clone()));
    let distribution = host.var("SLURM_DISTRIBUTION").map(|name| name.text.to_ascii_lowercase());
    let distribution = distribution.unwrap_or_default();
    let order = if distribution.starts_with("arbitrary") && nodes.hosts.len() > 1 {
        arrange_arbitrary(host, &mut nodes, own_name.value(), &mut layer)
    } else if distribution.starts_with("cyclic") && !is_heterogeneous {
        Order::Cyclic
    } else {
        Order::Block
    };

    if let Some(name) = own_name
        && let Some(node) = nodes.hosts.iter().position(|listed| *listed == name.value)
    {
        layer.node_rank = Some(name.with(node));
        if let Some(counts) = nodes.counts {
            layer.local_size = Some(Fact::read(counts[node], TASKS_PER_NODE));
            layer.layout = Some(Rc::new(Layout { counts, order }));
        }
    }
    layer.hosts = Some(list.fact(nodes.hosts.into()));
    Ok(layer)
}

fn task_counts(input: &Input, node_count: usize, task_count: Option<usize>) -> Result<Vec<usize>> {
    let counts = Layout::parse_counts(&input.text)
        .ok_or_else(|| input.fault("not a list of counts", "give one like 2(x3),1"))?;
    let total: usize = counts.iter().sum();
    if counts.len() != node_count
        || task_count.is_some_and(|count| count != total)
        || total > limits::PROCESSES
    {
        let problem = format!(
            "{total} tasks on {} nodes disagrees with SLURM_STEP_NODELIST or SLURM_STEP_NUM_TASKS",
            counts.len()
        );
        return Err(input.fault(problem, "make them agree"));
    }
    Ok(counts)
}

/// This node's index in `hosts`. Its name wins over `node_id`, which follows Slurm's own order.
fn own_node(
    host: &Host,
    list: &Input,
    hosts: &[String],
    node_id: Option<Fact<usize>>,
) -> Result<Option<Fact<usize>>> {
    let Some(name) = host.var("SLURMD_NODENAME") else { return Ok(node_id) };
    let Some(index) = find_by_name(hosts, &name.text) else {
        return Err(name.fault(format!("not in {} ({})", list.name, list.text), "make them agree"));
    };
    Ok(if node_id.get() == Some(index) { node_id } else { Some(name.fact(index)) })
}

/// The hosts of a heterogeneous job's components, in the order that its ranks follow.
fn hosts_of_components(host: &Host) -> Result<Vec<String>> {
    let list_of = |group: usize| {
        host.var(&format!("SLURM_JOB_NODELIST_HET_GROUP_{group}"))
            .or_else(|| host.var(&format!("SLURM_JOB_NODELIST_PACK_GROUP_{group}")))
    };
    let lists: Vec<_> = (0..).map_while(list_of).collect();
    let Some(first) = lists.first() else { return Ok(Vec::new()) };
    let texts: Vec<_> = lists.iter().map(|list| list.text.as_str()).collect();
    Input::new(&first.name, &texts.join(",")).host_list()
}

/// Under the arbitrary distribution, only the user's own list has each rank's host. It may be in a
/// file or a variable, and either may be stale.
fn arrange_arbitrary(
    host: &Host,
    nodes: &mut Nodes,
    own_name: Option<&String>,
    layer: &mut Layer,
) -> Order {
    let in_variable = host.var("SLURM_ARBITRARY_NODELIST").and_then(|list| list.host_list().ok());
    for hosts_of_ranks in [hosts_in_hostfile(host), in_variable].into_iter().flatten() {
        if let Some(rank) = layer.rank.get()
            && let Some(nodes_of_ranks) = nodes.arrange_by(&hosts_of_ranks, rank, own_name)
        {
            return Order::Listed(nodes_of_ranks);
        }
    }
    layer.listing.rank_0_may_be_anywhere = true;
    layer.add_gap(
        Need::Coordinator,
        "with SLURM_DISTRIBUTION=arbitrary rank 0's host is unknown; make SLURM_HOSTFILE \
         readable, or set TRAINIT_COORDINATOR_HOST",
    );
    Order::Block
}

/// A name for each rank, if `SLURM_HOSTFILE` can be read.
fn hosts_in_hostfile(host: &Host) -> Option<Vec<String>> {
    let file = host.file_named_by(&host.var("SLURM_HOSTFILE")?).ok()??;
    let mut names = Vec::new();
    let mut add = |name, slots: Option<usize>| {
        let room = limits::HOSTS - names.len();
        names.extend(std::iter::repeat_n(name, slots.unwrap_or(1).min(room)));
        Ok(())
    };
    hostfile::read(&file.text, &mut add).ok()?;
    Some(names)
}
