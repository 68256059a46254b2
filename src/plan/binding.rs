//! `--bind`: which GPUs each worker of a plan uses, and so which CPUs it gets.

use super::{Plan, PlanInputs};
use crate::base::{text, words};
use crate::job::Known;
use crate::setup::Finding;
use crate::setup::binding::{Bindings, Mode};

pub fn apply(plan: &mut Plan, inputs: &PlanInputs) {
    let Some(mode) = inputs.options.bind.and_then(Mode::named) else { return };
    if plan.job.role.get().is_some_and(|role| !role.trains()) && !plan.job.is_launcher() {
        return;
    }
    let finding = match bind_workers(plan, inputs, mode) {
        Ok(()) => Finding::Sound("each worker has CPUs near its GPU".to_owned()),
        Err(problem) => {
            let option = if inputs.options.is_torchrun() { "--numa-binding" } else { "--bind" };
            let warning = format!("{option} {problem}");
            plan.warnings.push(warning.clone());
            Finding::Fault(warning)
        }
    };
    plan.binding_finding = Some(finding);
}

/// The error says which workers stay unbound, and why.
fn bind_workers(plan: &mut Plan, inputs: &PlanInputs, mode: Mode) -> Result<(), String> {
    if plan.job.is_launcher() {
        return Err(
            "binds nothing in a launcher; give it to the trainit that starts each rank".into()
        );
    }
    let local_size = plan.job.local_size.get().unwrap_or(1);
    let bindings = Bindings::new(&inputs.host, mode, local_size)
        .map_err(|reason| format!("binds nothing, since {reason}"))?;

    let first_local_rank = first_local_rank(plan, inputs);
    let mut unbound = Vec::new();
    let mut first_reason = None;
    for (place, worker) in plan.workers.iter_mut().enumerate() {
        let binding = match first_local_rank {
            Some(first) => bindings.of_rank(first + place),
            None => bindings.of_all(),
        };
        match binding {
            Ok(binding) => worker.binding = Some(binding),
            Err(reason) => {
                unbound.push((first_local_rank.unwrap_or(0) + place).to_string());
                first_reason.get_or_insert(reason);
            }
        }
    }
    let Some(reason) = first_reason else { return Ok(()) };
    let ranks = if unbound.len() == 1 { "rank" } else { "ranks" };
    Err(format!("leaves local {ranks} {} unbound, since {reason}", text::some_of(&unbound)))
}

/// `None` for a process that has the machine to itself, and so may drive all of its GPUs.
fn first_local_rank(plan: &Plan, inputs: &PlanInputs) -> Option<usize> {
    if inputs.options.nproc.is_some() {
        return Some(0);
    }
    let has_local_rank = plan.sets_for_workers("LOCAL_RANK") || inputs.host.has("LOCAL_RANK");
    let shares_machine = plan.job.local_size.get().is_some_and(|size| size > 1);
    let runs_launcher = words::mentions_launcher(&plan.workers[0].argv);
    if shares_machine || has_local_rank && !runs_launcher {
        plan.job.local_rank.get()
    } else {
        None
    }
}
