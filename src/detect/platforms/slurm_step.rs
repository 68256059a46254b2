//! Telling which kind of Slurm step this process is in. MPI's detection asks that too.

use crate::host::Host;
use crate::job::Input;

/// Ids of steps that srun didn't start, as releases before and from 26.05 write them.
const BATCH_STEP: [&str; 2] = ["4294967291", "-5"];
const INTERACTIVE_STEP: [&str; 2] = ["4294967290", "-6"];

pub fn job_id(host: &Host) -> Option<Input> {
    host.first_of(&["SLURM_JOB_ID", "SLURM_JOBID"])
}

pub fn step_id(host: &Host) -> Option<Input> {
    host.first_of(&["SLURM_STEP_ID", "SLURM_STEPID"])
}

/// The list of all the job's nodes.
pub fn allocation(host: &Host) -> Option<Input> {
    host.first_of(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"])
}

/// Whether srun started this process.
pub fn is_task(host: &Host) -> bool {
    host.has("SLURM_STEP_NODELIST")
        && host.has("SLURM_PROCID")
        && !step_is(host, BATCH_STEP)
        && !is_interactive(host)
}

pub fn is_interactive(host: &Host) -> bool {
    step_is(host, INTERACTIVE_STEP)
}

/// A shell from salloc, whose allocation waits for the steps that it will start.
pub fn is_shell(host: &Host) -> bool {
    job_id(host).is_some()
        && allocation(host).is_some()
        && (!host.has("SLURM_PROCID") || is_interactive(host))
}

fn step_is(host: &Host, ids: [&str; 2]) -> bool {
    step_id(host).is_some_and(|id| ids.contains(&id.text.as_str()))
}
