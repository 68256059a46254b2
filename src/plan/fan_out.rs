//! `--nproc`: several workers on this node.

use std::ffi::OsString;

use super::{Plan, PlanInputs};
use crate::base::error::{Error, Result};
use crate::base::{limits, words};
use crate::framework::Context;
use crate::job::{Basis, Fact, Job, Known, Role, Starts};
use crate::plan::{Nproc, PlanOptions};
use crate::setup::port;

/// Returns how many workers to number, or `None` where the one process stays as it is.
pub fn apply(
    plan: &mut Plan,
    PlanInputs { host, options, .. }: &PlanInputs,
    command: &[OsString],
) -> Result<Option<usize>> {
    let Some(nproc) = &options.nproc else { return Ok(None) };
    if let Some(reason) = reason_against(&plan.job, command) {
        return Err(Error::new(
            format!("{} would multiply the workers: {reason}", nproc.source),
            "use it once on each node, and with no other launcher",
        ));
    }
    let trains = plan.job.role.get().is_none_or(Role::trains);
    let count = match (nproc.value, plan.job.num_gpus.get().unwrap_or(0)) {
        (Nproc::Count(count), _) => count,
        (Nproc::PerGpu, _) if !trains => {
            let problem = format!(
                "{}=gpu can't tell a node that doesn't train how many workers the others start",
                nproc.source
            );
            return Err(Error::new(problem, "give the number instead"));
        }
        (Nproc::PerGpu, 0) => {
            let by = plan.job.num_gpus.as_ref().map(|gpus| format!(" ({})", gpus.source));
            plan.warnings.push(format!(
                "{}=gpu found no visible GPU{}, so one worker starts",
                nproc.source,
                by.unwrap_or_default()
            ));
            1
        }
        (Nproc::PerGpu, gpus) => gpus.min(limits::WORKERS_PER_NODE),
    };
    if count > 1 && words::mentions_launcher(command) {
        plan.warnings.push(format!(
            "the command seems to start workers of its own, which {} multiplies; drop one of the \
             two",
            nproc.source
        ));
    }
    plan.job.fan_out(nproc.with(count))?;
    if let Some(placement) = &options.placement {
        plan.job.place(placement);
    }
    if plan.job.num_nodes.get() == Some(1) && !host.is_replay() {
        take_free_port(plan);
    }
    if !trains {
        // A parameter server stays one process, but must know of all the workers.
        return Ok(Some(1));
    }
    if count == 1 {
        plan.job = plan.job.for_worker(0);
    }
    Ok(Some(count))
}

/// On one node, no other trainit has to agree on a port that nobody gave.
fn take_free_port(plan: &mut Plan) {
    let Some(port) = &mut plan.job.coordinator_port else { return };
    if port.basis != Basis::Default {
        return;
    }
    let free = port::claim(port.value);
    if free != port.value {
        let source = format!("a free port, since another job has {}", port.value);
        *port = Fact::read(free, source).based_on(Basis::Default);
    }
}

fn reason_against(job: &Job, command: &[OsString]) -> Option<String> {
    if let Some(role) = &job.role
        && role.value == Role::Launcher
    {
        return Some(format!("this is a launcher ({})", role.source));
    }
    if let Some(launcher) = words::launcher(command) {
        return Some(format!("the command is {launcher}, which starts its own"));
    }
    if let Some(launcher) = &job.traits.overruled_launcher {
        return Some(format!("{launcher} put several ranks on a node"));
    }
    let launcher = job.started_by.as_ref()?;
    let is_per_worker = launcher.name == "torchrun" || launcher.starts == Starts::FanOut;
    if is_per_worker {
        return Some(format!("{} already started this process as one worker", launcher.name));
    }
    if job.has_one_process_per_node() {
        return None;
    }
    Some(match (job.num_nodes.get(), job.local_size.get()) {
        (None, None | Some(1)) => format!(
            "{} may have put several ranks on a node; TRAINIT_HOSTS would tell",
            launcher.name
        ),
        _ => format!("{} put several ranks on a node", launcher.name),
    })
}

/// Settings that belong to no framework's set, and that an inner trainit leaves alone.
pub fn worker_settings(context: &Context, options: &PlanOptions) -> Vec<(String, OsString)> {
    let Context { job, host, fans_out, .. } = context;
    let is_several = *fans_out && job.local_size.get() > Some(1) && job.local_rank.is_some();
    let mut settings = Vec::new();
    let mut set_default = |name: &str, value: u64| {
        if !host.has(name) {
            settings.push((name.to_owned(), value.to_string().into()));
        }
    };
    if *fans_out || options.pipes_output {
        set_default("PYTHONUNBUFFERED", 1);
    }
    if options.dumps_stacks {
        set_default("PYTHONFAULTHANDLER", 1);
    }
    if is_several {
        set_default("OMP_NUM_THREADS", 1);
    }
    // Otherwise torchrun kills its workers 30 s after the signal.
    if let Some(grace) = options.grace
        && words::split(context.command).any(|word| word.ends_with("torchrun"))
    {
        set_default("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", grace.as_secs().max(1));
    }
    if let Some(max_restarts) = options.max_restarts {
        let variables = restart_variables(0, max_restarts);
        settings.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    }
    settings
}

pub fn restart_variables(attempt: u32, max_restarts: u32) -> [(&'static str, OsString); 3] {
    [
        ("TRAINIT_JOB_RESTART_COUNT", attempt),
        ("TORCHELASTIC_RESTART_COUNT", attempt),
        ("TORCHELASTIC_MAX_RESTARTS", max_restarts),
    ]
    .map(|(name, number)| (name, number.to_string().into()))
}

/// DeepSpeed asserts that Open MPI's local rank, if there is one, equals `LOCAL_RANK`.
pub fn corrected_mpi_rank(context: &Context) -> Option<(String, OsString)> {
    if !context.is_fan_out() || !context.host.has("OMPI_COMM_WORLD_RANK") {
        return None;
    }
    let local_rank = context.job.local_rank.get()?;
    Some(("OMPI_COMM_WORLD_LOCAL_RANK".to_owned(), local_rank.to_string().into()))
}
