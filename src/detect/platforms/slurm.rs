//! Slurm: a task of `srun`, a batch script, or the allocation around an `mpirun`.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::{add_meta, mpi};
use crate::base::error::Result;
use crate::base::limits;
use crate::base::text::stable_hash;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{
    Fact, HostSlots, Input, Known, Layer, Layout, Need, Order, RankLauncher, Starts, hostfile,
};

/// Ids of steps that srun didn't start, as releases before and from 26.05 write them.
const BATCH_STEP: [&str; 2] = ["4294967291", "-5"];
const INTERACTIVE_STEP: [&str; 2] = ["4294967290", "-6"];
/// Strides through the blocks of ports that keep neighbouring jobs and steps far apart.
const JOB_STRIDE: u64 = 263;
const STEP_STRIDE: u64 = 37;

pub fn is_task(host: &Host) -> bool {
    host.has("SLURM_STEP_NODELIST")
        && host.has("SLURM_PROCID")
        && !step_is(host, BATCH_STEP)
        && !step_is(host, INTERACTIVE_STEP)
}

/// A shell from salloc, whose allocation waits for the steps that it will start.
pub fn is_shell(host: &Host) -> bool {
    host.first_of(&["SLURM_JOB_ID", "SLURM_JOBID"]).is_some()
        && host.first_of(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"]).is_some()
        && (!host.has("SLURM_PROCID") || step_is(host, INTERACTIVE_STEP))
}

fn step_is(host: &Host, ids: [&str; 2]) -> bool {
    step_id(host).is_some_and(|id| ids.contains(&id.text.as_str()))
}

fn step_id(host: &Host) -> Option<Input> {
    host.first_of(&["SLURM_STEP_ID", "SLURM_STEPID"])
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = host.first_of(&["SLURM_JOB_ID", "SLURM_JOBID"]) else { return Ok(None) };
    let allocation = host.first_of(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"]);
    let step = host.var("SLURM_STEP_NODELIST").filter(|_| is_task(host));
    let mut seed =
        id.text.parse::<u32>().map_or_else(|_| stable_hash(id.text.as_bytes()) >> 32, u64::from)
            * JOB_STRIDE;

    let mut layer = match (allocation, step) {
        // The step's variables then describe mpirun's daemons, which need not cover its own node.
        (Some(allocation), _) if mpi::is_rank(host) => whole_allocation(host, &allocation)?,
        (Some(allocation), Some(step)) if is_left_over(host, &allocation, &step)? => {
            script(host, &allocation)?
        }
        (_, Some(step)) => {
            let number = step_id(host).and_then(|id| id.text.parse::<u32>().ok());
            seed += number.map_or(0, |number| u64::from(number) + 1) * STEP_STRIDE;
            task(host, &step)?
        }
        (Some(allocation), None)
            if host.has("SLURMD_NODENAME") && !step_is(host, INTERACTIVE_STEP) =>
        {
            script(host, &allocation)?
        }
        // A shell from salloc or ssh, perhaps on a login node.
        _ => return Ok(None),
    };
    layer.traits.port_seed =
        Some(Fact::read(seed, format!("derived from {} and the step", id.name)));
    layer.id = Some(id.fact(id.text.clone()));
    add_meta(host, &mut layer, "SLURM_", &["JOB_NAME", "ARRAY_TASK_ID", "RESTART_COUNT"]);
    Ok(Some(layer))
}

fn distinct(list: &Input) -> Result<Vec<String>> {
    Ok(list.host_list()?.into_iter().collect::<HostSlots>().hosts)
}

/// sbatch copies the variables of the step that it was run from into the new job's script.
fn is_left_over(host: &Host, allocation: &Input, step: &Input) -> Result<bool> {
    let is_first = |name| host.var(name).is_some_and(|index| index.text == "0");
    if !is_first("SLURM_PROCID") || !is_first("SLURM_NODEID") || host.has("SLURM_HET_SIZE") {
        return Ok(false);
    }
    if is_first("SLURM_GTIDS") && has_several_tasks_here(host) {
        return Ok(true);
    }
    if allocation.text == step.text {
        return Ok(false);
    }
    let (allotted, used) = (allocation.host_list()?, step.host_list()?);
    let own = host.var("SLURMD_NODENAME").map(|name| name.text);
    let is_outside_step = own.is_some_and(|name| {
        find_by_name(&allotted, &name).is_some() && find_by_name(&used, &name).is_none()
    });
    let allotted: HashSet<_> = allotted.iter().collect();
    Ok(is_outside_step || !used.iter().all(|name| allotted.contains(name)))
}

/// Whether the step's variables give its first task company. `SLURM_GTIDS` would list it.
fn has_several_tasks_here(host: &Host) -> bool {
    let number = |name| host.var(name)?.text.parse::<usize>().ok();
    let is_arbitrary =
        host.var("SLURM_DISTRIBUTION").is_some_and(|name| name.text.starts_with("arbitrary"));
    match host.var("SLURM_STEP_TASKS_PER_NODE").and_then(|list| Layout::parse_counts(&list.text)) {
        Some(counts) if is_arbitrary => counts.iter().all(|count| *count > 1),
        Some(counts) => counts.first() > Some(&1),
        None => {
            number("SLURM_STEP_NUM_NODES") == Some(1) && number("SLURM_STEP_NUM_TASKS") > Some(1)
        }
    }
}

fn whole_allocation(host: &Host, list: &Input) -> Result<Layer> {
    let mut layer = Layer::default();
    layer.set_hosts(list.fact(distinct(list)?));
    let cpus =
        host.var("SLURM_JOB_CPUS_PER_NODE").and_then(|cpus| Layout::parse_counts(&cpus.text));
    layer.slots = cpus.filter(|cpus| Some(cpus.len()) == layer.num_nodes.get()).map(Rc::from);
    Ok(layer)
}

fn script(host: &Host, allocation: &Input) -> Result<Layer> {
    let mut layer = whole_allocation(host, allocation)?;
    layer.set_script("SLURM_JOB_ID without a step: the batch script");
    // sbatch --batch can put the script on any node.
    let listed = layer.hosts.value().zip(host.var("SLURMD_NODENAME"));
    let listed = listed.and_then(|(hosts, name)| Some(name.fact(find_by_name(hosts, &name.text)?)));
    layer.node_rank = listed.or(layer.node_rank);
    Ok(layer)
}

fn task(host: &Host, list: &Input) -> Result<Layer> {
    let mut layer = Layer {
        rank: host.parse("SLURM_PROCID", Input::index)?,
        local_rank: host.parse("SLURM_LOCALID", Input::index)?,
        node_rank: host.parse("SLURM_NODEID", Input::index)?,
        world_size: host
            .first_of(&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"])
            .as_ref()
            .map(Input::count)
            .transpose()?,
        started_by: RankLauncher::exact("srun", Starts::Tasks),
        ..Layer::default()
    };
    layer.warnings.extend(mpi::stale_rank(host));
    let hosts = distinct(list)?;
    let counts = host
        .var("SLURM_STEP_TASKS_PER_NODE")
        .map(|input| counts(&input, hosts.len(), layer.world_size.get()));
    let mut nodes = Nodes { counts: counts.transpose()?, hosts };
    layer.set_hosts(list.fact(nodes.hosts.clone()));
    layer.set_num_nodes(host.parse("SLURM_STEP_NUM_NODES", Input::node_count)?)?;
    layer.check_ranges()?;

    let is_heterogeneous = nodes.reorder(&components(host)?);
    let own = own_node(host, list, &nodes.hosts, layer.node_rank.take())?;
    let own_name = own.as_ref().map(|node| node.with(nodes.hosts[node.value].clone()));
    let distribution = host
        .var("SLURM_DISTRIBUTION")
        .map(|name| name.text.to_ascii_lowercase())
        .unwrap_or_default();
    let mut order = if distribution.starts_with("cyclic") && !is_heterogeneous {
        Order::Cyclic
    } else {
        Order::Block
    };
    if distribution.starts_with("arbitrary") && nodes.hosts.len() > 1 {
        match nodes.arrange_by(&hosts_of_ranks(host), layer.rank.get(), own_name.value()) {
            Some(listed) => order = Order::Listed(listed),
            None => {
                layer.listing.rank_0_may_be_anywhere = true;
                layer.gaps.push((
                    Need::Coordinator,
                    "with SLURM_DISTRIBUTION=arbitrary rank 0's host is unknown; make \
                     SLURM_HOSTFILE readable, or set TRAINIT_COORDINATOR_HOST"
                        .into(),
                ));
            }
        }
    }

    layer.node_rank = own_name
        .and_then(|name| Some(name.with(nodes.hosts.iter().position(|host| *host == name.value)?)));
    if let (Some(counts), Some(node)) = (nodes.counts, layer.node_rank.get()) {
        layer.local_size = Some(Fact::read(counts[node], "SLURM_STEP_TASKS_PER_NODE"));
        layer.layout = Some(Rc::new(Layout { counts, order }));
    }
    layer.hosts = Some(list.fact(nodes.hosts.into()));
    Ok(layer)
}

fn counts(input: &Input, nodes: usize, tasks: Option<usize>) -> Result<Vec<usize>> {
    let counts = Layout::parse_counts(&input.text)
        .ok_or_else(|| input.fault("not a list of counts", "give one like 2(x3),1"))?;
    let total: usize = counts.iter().sum();
    if counts.len() != nodes
        || tasks.is_some_and(|tasks| tasks != total)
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

fn own_node(
    host: &Host,
    list: &Input,
    hosts: &[String],
    by_id: Option<Fact<usize>>,
) -> Result<Option<Fact<usize>>> {
    let Some(name) = host.var("SLURMD_NODENAME") else { return Ok(by_id) };
    let place = find_by_name(hosts, &name.text).ok_or_else(|| {
        name.fault(format!("not in {} ({})", list.name, list.text), "make them agree")
    })?;
    Ok(by_id.filter(|id| id.value == place).or(Some(name.fact(place))))
}

/// The hosts of a heterogeneous job's components, in the order that its ranks follow.
fn components(host: &Host) -> Result<Vec<String>> {
    let list = |group: usize| host.var(&format!("SLURM_JOB_NODELIST_HET_GROUP_{group}"));
    let list = |group: usize| {
        list(group).or_else(|| host.var(&format!("SLURM_JOB_NODELIST_PACK_GROUP_{group}")))
    };
    let mut lists = (0..).map_while(list).peekable();
    let Some(name) = lists.peek().map(|first| first.name.clone()) else { return Ok(Vec::new()) };
    Input::new(&name, &lists.map(|list| list.text).collect::<Vec<_>>().join(",")).host_list()
}

/// Candidates for each rank's host under the arbitrary distribution. Either may be stale.
fn hosts_of_ranks(host: &Host) -> Vec<Vec<String>> {
    let file =
        host.var("SLURM_HOSTFILE").and_then(|variable| host.file_named_by(&variable).ok()?);
    let repeated = file.and_then(|file| {
        let mut names = Vec::new();
        let mut add = |name, times: Option<usize>| {
            names.extend(std::iter::repeat_n(
                name,
                times.unwrap_or(1).min(limits::HOSTS - names.len()),
            ));
            Ok(())
        };
        hostfile::read(&file.text, &mut add).ok().map(|()| names)
    });
    repeated
        .into_iter()
        .chain(host.var("SLURM_ARBITRARY_NODELIST").and_then(|list| list.host_list().ok()))
        .collect()
}

/// A step's hosts with the number of tasks on each. Slurm lists them sorted, not in rank order.
struct Nodes {
    hosts: Vec<String>,
    counts: Option<Vec<usize>>,
}

impl Nodes {
    /// Sorts by first appearance in `order`, if that has every host.
    fn reorder(&mut self, order: &[String]) -> bool {
        let places: HashMap<_, _> =
            order.iter().enumerate().rev().map(|(place, name)| (name, place)).collect();
        let Some(mut sorted) = self
            .hosts
            .iter()
            .zip(0..)
            .map(|(name, old)| Some((*places.get(name)?, old)))
            .collect::<Option<Vec<(usize, usize)>>>()
        else {
            return false;
        };
        sorted.sort_unstable();
        self.hosts = sorted.iter().map(|(_, old)| self.hosts[*old].clone()).collect();
        self.counts =
            self.counts.as_ref().map(|counts| sorted.iter().map(|(_, old)| counts[*old]).collect());
        true
    }

    /// Follows the first candidate that fits this step and this task. Returns each rank's node.
    fn arrange_by(
        &mut self,
        candidates: &[Vec<String>],
        rank: Option<usize>,
        own: Option<&String>,
    ) -> Option<Vec<usize>> {
        let tasks = self.counts.as_ref()?.iter().sum();
        candidates.iter().filter_map(|candidate| candidate.get(..tasks)).find_map(|of_ranks| {
            let listed: HostSlots = of_ranks.iter().cloned().collect();
            let counts = listed.slots.or_else(|| Some(vec![1; listed.hosts.len()]));
            let mut arranged = Self { hosts: self.hosts.clone(), counts: self.counts.clone() };
            let fits = arranged.reorder(of_ranks)
                && arranged.hosts == listed.hosts
                && arranged.counts == counts;
            if !fits || of_ranks.get(rank?) != own {
                return None;
            }
            let places: HashMap<_, _> = listed.hosts.iter().zip(0..).collect();
            *self = arranged;
            of_ranks.iter().map(|name| places.get(name).copied()).collect()
        })
    }
}
