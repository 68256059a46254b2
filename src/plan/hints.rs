//! The option that a user probably wanted, where a job is valid but unlikely to be what was meant.

use std::ffi::OsString;

use super::{Plan, PlanInputs};
use crate::base::words;
use crate::job::Known;

const SHELLS: [&[u8]; 5] = [b"sh", b"bash", b"dash", b"zsh", b"fish"];

/// Adds what can be said before the start, and notes whether the worker goes without a rank.
pub fn add(plan: &mut Plan, PlanInputs { host, options, .. }: &PlanInputs, command: &[OsString]) {
    let job = &plan.job;
    let has_launcher = options.nproc.is_some() || job.is_launcher();
    let is_one_of_several_here = job.started_by.is_some() && !job.has_one_process_per_node();
    if has_launcher || is_one_of_several_here || host.has("TORCHELASTIC_RUN_ID") {
        return;
    }
    let unread_count = host.var("PET_NPROC_PER_NODE").filter(|count| count.text != "1");
    // Whoever chooses the exports knows which framework it is.
    let is_lone = job.processes() == Some(1) && options.export.asked.is_empty();
    if unread_count.is_none() && !is_lone || words::mentions_launcher(command) {
        return;
    }
    plan.lacks_rank = is_lone && !host.has("RANK") && !host.has("WORLD_SIZE");

    // A script may well run torchrun, and a shell at a prompt is no training job.
    let is_script = words::split(command).any(|word| word.ends_with(".sh"));
    let is_prompt = matches!(command, [shell] if SHELLS.contains(&words::base_name(shell)));
    if is_script || is_prompt {
        return;
    }
    if let Some(count) = unread_count {
        let nproc = if count.index().is_ok() { &count.text } else { "gpu" };
        plan.warnings.push(format!(
            "only torchrun reads PET_NPROC_PER_NODE, so one worker starts; set \
             TRAINIT_NPROC={nproc} (--nproc {nproc}), or run trainit-torchrun"
        ));
    } else if let Some(gpus @ 2..) = job.num_gpus.get() {
        plan.notes.push(format!(
            "one process starts on {gpus} GPUs; for a worker on each, set TRAINIT_NPROC=gpu \
             (--nproc gpu)"
        ));
    }
}
