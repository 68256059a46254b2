//! The platform never shapes a torchrun job. Where the two disagree, the user should hear of it.

use super::translation::Translation;
use crate::detect::{self, DetectOptions};
use crate::host::Host;
use crate::job::{Job, Known};

pub fn compare(host: &Host, has_nnodes: bool, translation: &mut Translation) {
    let Ok(detection) = detect::detect(host, &DetectOptions::default(), &[], None) else { return };
    let job = detection.job;
    translation.warnings.extend(several_launchers(&job, host));
    if let Some(nodes) = job.num_nodes
        && nodes.value > 1
        && !has_nnodes
    {
        translation.warn(format!(
            "{} has {} nodes, but without --nnodes this one trains alone; run trainit --nproc gpu \
             python SCRIPT to use them all, or add --standalone",
            nodes.source, nodes.value
        ));
    }
}

fn several_launchers(job: &Job, host: &Host) -> Option<String> {
    // Operators also count the workers that are yet to start, but only these start launchers.
    let cure = if host.has("OMPI_COMM_WORLD_RANK") {
        "give mpirun --map-by ppr:1:node"
    } else if host.has("SLURM_STEP_ID") {
        "give srun --ntasks-per-node 1"
    } else {
        return None;
    };
    let launcher = &job.started_by.as_ref()?.name;
    let tasks = job.local_size.get()?;
    if tasks == 1 {
        return None;
    }
    Some(format!(
        "{launcher} started {tasks} tasks on this host, and each counts as a node and starts \
         workers of its own on the same GPUs; {cure}"
    ))
}
