//! Slurm: a task of `srun`, a batch script, or the allocation around an `mpirun`.

mod nodes;
mod task;

use std::collections::HashSet;
use std::rc::Rc;

use super::{add_meta, mpi, slurm_step};
use crate::base::error::Result;
use crate::base::text::stable_hash;
use crate::host::Host;
use crate::job::address::find_by_name;
use crate::job::{Fact, Input, Known, Layer, Layout};

/// Strides through the blocks of ports that keep neighbouring jobs and steps far apart.
const JOB_STRIDE: u64 = 263;
const STEP_STRIDE: u64 = 37;

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = slurm_step::job_id(host) else { return Ok(None) };
    let step = if slurm_step::is_task(host) { host.var("SLURM_STEP_NODELIST") } else { None };
    let is_script = host.has("SLURMD_NODENAME") && !slurm_step::is_interactive(host);
    let mut port_seed = job_number(&id) * JOB_STRIDE;

    let mut layer = match (slurm_step::allocation(host), step) {
        // The step's variables then describe mpirun's daemons, which need not cover its own node.
        (Some(allocation), _) if mpi::is_rank(host) => whole_allocation(host, &allocation)?,
        (Some(allocation), Some(step)) if is_step_left_over(host, &allocation, &step)? => {
            script(host, &allocation)?
        }
        (_, Some(step)) => {
            port_seed += step_number(host) * STEP_STRIDE;
            task::layer(host, &step)?
        }
        (Some(allocation), None) if is_script => script(host, &allocation)?,
        // A shell from salloc or ssh, perhaps on a login node.
        _ => return Ok(None),
    };
    let source = format!("derived from {} and the step", id.name);
    layer.traits.port_seed = Some(Fact::read(port_seed, source));
    layer.id = Some(id.fact(id.text.clone()));
    add_meta(host, &mut layer, "SLURM_", &["JOB_NAME", "ARRAY_TASK_ID", "RESTART_COUNT"]);
    Ok(Some(layer))
}

fn job_number(id: &Input) -> u64 {
    match id.text.parse::<u32>() {
        Ok(number) => number.into(),
        Err(_) => stable_hash(id.text.as_bytes()) >> 32,
    }
}

/// Counts from 1, so that no step shares the batch script's ports.
fn step_number(host: &Host) -> u64 {
    let id = slurm_step::step_id(host).and_then(|id| id.text.parse::<u32>().ok());
    id.map_or(0, |id| u64::from(id) + 1)
}

/// sbatch copies the variables of the step that it was run from into the new job's script.
fn is_step_left_over(host: &Host, allocation: &Input, step: &Input) -> Result<bool> {
    let is_zero = |name| host.var(name).is_some_and(|index| index.text == "0");
    if !is_zero("SLURM_PROCID") || !is_zero("SLURM_NODEID") || host.has("SLURM_HET_SIZE") {
        return Ok(false);
    }
    // In a real step, SLURM_GTIDS lists all the tasks of this node.
    if is_zero("SLURM_GTIDS") && has_several_tasks_here(host) {
        return Ok(true);
    }
    if allocation.text == step.text {
        return Ok(false);
    }
    let allotted = allocation.host_list()?;
    let used = step.host_list()?;
    let is_outside_step = host.var("SLURMD_NODENAME").is_some_and(|own| {
        find_by_name(&allotted, &own.text).is_some() && find_by_name(&used, &own.text).is_none()
    });
    let allotted: HashSet<_> = allotted.iter().collect();
    Ok(is_outside_step || !used.iter().all(|name| allotted.contains(name)))
}

/// Whether the step's variables put more than one task on its first task's node.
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
    layer.set_hosts(list.fact(list.distinct_hosts()?));
    let cpus =
        host.var("SLURM_JOB_CPUS_PER_NODE").and_then(|cpus| Layout::parse_counts(&cpus.text));
    layer.slots = cpus.filter(|cpus| Some(cpus.len()) == layer.num_nodes.get()).map(Rc::from);
    Ok(layer)
}

fn script(host: &Host, allocation: &Input) -> Result<Layer> {
    let mut layer = whole_allocation(host, allocation)?;
    layer.set_script("SLURM_JOB_ID without a step: the batch script");
    // sbatch --batch can put the script on any node.
    if let (Some(hosts), Some(own)) = (layer.hosts.value(), host.var("SLURMD_NODENAME"))
        && let Some(node) = find_by_name(hosts, &own.text)
    {
        layer.node_rank = Some(own.fact(node));
    }
    Ok(layer)
}
