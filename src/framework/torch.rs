//! PyTorch's `env://` variables, and torchrun's `PET_*` inputs.

use std::ffi::OsString;

use super::{Context, Group, Lack, Pairs, Set};
use crate::base::{text, words};
use crate::host::Host;
use crate::job::{Job, Known, Starts};

pub(super) const SET: Set = Set {
    name: "torch",
    identity: &[
        "RANK",
        "WORLD_SIZE",
        "NODE_RANK",
        "LOCAL_RANK",
        "LOCAL_WORLD_SIZE",
        "GROUP_RANK",
        "GROUP_WORLD_SIZE",
        "PET_NNODES",
        "PET_NODE_RANK",
    ],
    addresses: &["MASTER_ADDR", "MASTER_PORT", "PET_MASTER_ADDR", "PET_MASTER_PORT"],
    others: &["TORCHELASTIC_RUN_ID"],
    is_automatic: |context| context.may_be_in_group(),
    build,
};

fn build(context: &Context, warnings: &mut Vec<String>) -> Result<Pairs, Lack> {
    let group = context.group()?;
    let mut pairs = vec![("RANK", group.rank.to_string()), ("WORLD_SIZE", group.size.to_string())];
    if let Some(node) = context.job.node_rank.get() {
        pairs.push(("NODE_RANK", node.to_string()));
    }
    match context.coordinator() {
        Ok((host, port)) => {
            pairs.extend([("MASTER_ADDR", host.to_owned()), ("MASTER_PORT", port.to_string())]);
            if takes_torchrun_inputs(context) {
                pairs.extend([
                    ("PET_NNODES", group.size.to_string()),
                    ("PET_NODE_RANK", group.rank.to_string()),
                    ("PET_MASTER_ADDR", host.to_owned()),
                    ("PET_MASTER_PORT", port.to_string()),
                ]);
            }
        }
        Err(lack) if context.was_passed => warnings.push(format!("no MASTER_ADDR: {lack}")),
        Err(lack) => return Err(lack),
    }
    if is_final_worker(context) {
        pairs.extend(local_identity(context, &group));
    }
    if leaves_size_to_launcher(context, group.size) {
        pairs.retain(|(name, _)| *name != "WORLD_SIZE" && !name.starts_with("LOCAL_"));
    }
    warnings.extend(gpu_warning(context));
    Ok(pairs)
}

/// The coordinator's port, if torchrun's agent listens on it or is about to.
pub fn torchruns_port(job: &Job, host: &Host, command: &[OsString]) -> Option<u16> {
    let is_listening = host
        .var("TORCHELASTIC_USE_AGENT_STORE")
        .is_some_and(|switch| text::boolean(&switch.text) == Some(true));
    let will_listen = matches!(
        words::launcher(command),
        Some("torchrun" | "torch.distributed.run" | "torch.distributed.launch")
    ) && !stays_on_node(command);
    if is_listening || will_listen { job.coordinator_port.get() } else { None }
}

fn stays_on_node(command: &[OsString]) -> bool {
    let words: Vec<_> = words::split(command).collect();
    words.iter().any(|word| word == "--standalone")
        || words.windows(2).any(|pair| pair == ["--nnodes", "1"])
}

/// Operators count the launcher's workers in `WORLD_SIZE`, and the launcher then sets its own.
fn leaves_size_to_launcher(context: &Context, nodes: usize) -> bool {
    let preset = context.host.var("WORLD_SIZE").and_then(|size| size.text.parse::<usize>().ok());
    preset.is_some_and(|size| size > nodes && size % nodes == 0)
        && !context.fans_out
        && words::mentions_launcher(context.command)
}

/// A torchrun that was told to stay on its node would hang waiting for the others.
fn takes_torchrun_inputs(context: &Context) -> bool {
    let is_under_torchrun = context.host.has("TORCHELASTIC_RUN_ID");
    context.job.has_one_process_per_node()
        && context.job.processes() > Some(1)
        && !stays_on_node(context.command)
        && !is_under_torchrun
        && !context.is_fan_out()
}

/// Lightning takes `LOCAL_RANK` as proof that its workers were started, and hangs if they weren't.
fn is_final_worker(context: &Context) -> bool {
    let job = context.job;
    let by_launcher =
        job.started_by.as_ref().is_some_and(|launcher| launcher.starts != Starts::Tasks);
    let shares_nodes =
        job.world_size.get().zip(job.num_nodes.get()).is_some_and(|(ranks, nodes)| ranks > nodes);
    by_launcher || shares_nodes || job.num_gpus.get() == Some(1)
}

fn local_identity(context: &Context, group: &Group) -> Pairs {
    let job = context.job;
    let mut local_rank = job.local_rank.get();
    let mut local_size = job.local_size.get();
    if job.has_one_process_per_node() {
        local_rank.get_or_insert(0);
        local_size.get_or_insert(1);
    }
    if local_rank.is_none() {
        return Vec::new();
    }
    let numbers = [
        ("LOCAL_RANK", local_rank),
        ("LOCAL_WORLD_SIZE", local_size),
        ("GROUP_RANK", job.node_rank.get()),
        ("GROUP_WORLD_SIZE", job.num_nodes.get()),
    ];
    let mut pairs = Pairs::new();
    for (name, number) in numbers {
        if let Some(number) = number {
            pairs.push((name, number.to_string()));
        }
    }
    // Never torchrun's default, "none", so that an inner trainit can tell when torchrun has run.
    let run_id = job.id.value().map_or("trainit", String::as_str);
    pairs.push(("TORCHELASTIC_RUN_ID", run_id.to_owned()));
    if context.is_fan_out() {
        // The rest of what torchrun gives its workers.
        pairs.extend([
            ("ROLE_RANK", group.rank.to_string()),
            ("ROLE_WORLD_SIZE", group.size.to_string()),
            ("ROLE_NAME", "default".to_owned()),
            ("TORCHELASTIC_RESTART_COUNT", "0".to_owned()),
            ("TORCHELASTIC_MAX_RESTARTS", "0".to_owned()),
            ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1".to_owned()),
        ]);
    }
    pairs
}

fn gpu_warning(context: &Context) -> Option<String> {
    let job = context.job;
    let gpus = job.num_gpus.as_ref().filter(|gpus| gpus.value > 0)?;
    if let Some(local_rank) = job.local_rank.get()
        && local_rank >= gpus.value
    {
        return Some(format!(
            "LOCAL_RANK={local_rank} names no GPU, since {} is visible ({}); use device {}, or \
             make all of the node's GPUs visible",
            gpus.value,
            gpus.source,
            local_rank % gpus.value
        ));
    }
    let is_alone_with_many =
        gpus.value > 1 && job.num_nodes.get() > Some(1) && job.has_one_process_per_node();
    let has_launcher = context.is_fan_out()
        || context.host.has("TORCHELASTIC_RUN_ID")
        || words::mentions_launcher(context.command);
    if !is_alone_with_many || has_launcher {
        return None;
    }
    Some(format!(
        "this node has {} GPUs but one process, so some frameworks will train alone; set \
         TRAINIT_NPROC=gpu (--nproc gpu) or run torchrun, or set TRAINIT_EXPORT to tf or jax if \
         one process drives them all",
        gpus.value
    ))
}
