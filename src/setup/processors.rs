//! Whether each worker can have a CPU.

use super::Finding;
use crate::host::{Host, cpus};

/// `option` is what asked for so many `workers`.
pub fn check(host: &Host, workers: usize, option: &str) -> Finding {
    let Some(allowed) = cpus::allowed(host) else {
        return Finding::Unknown("the kernel doesn't tell which CPUs trainit may use".to_owned());
    };
    let count = allowed.0.len();
    if workers > count {
        let problem = format!(
            "{option} starts {workers} workers on {} ({allowed}), so they will wait for each other",
            cpus_in_words(count)
        );
        return Finding::fault(problem, format!("start fewer, or {}", how_to_get_more(host)));
    }
    match cpus::quota(host) {
        Some(quota) if workers > quota => Finding::fault(
            format!(
                "{option} starts {workers} workers, but the cgroup allows them the time of {} at most",
                cpus_in_words(quota)
            ),
            "start fewer, or raise the limit: docker run --cpus, or limits.cpu on Kubernetes",
        ),
        _ => Finding::Sound(format!(
            "{} ({allowed}), of which {workers} needed",
            cpus_in_words(count)
        )),
    }
}

fn cpus_in_words(count: usize) -> String {
    if count == 1 { "1 CPU".to_owned() } else { format!("{count} CPUs") }
}

fn how_to_get_more(host: &Host) -> &'static str {
    if host.has("OMPI_COMM_WORLD_RANK") {
        "give mpirun --bind-to none"
    } else if host.has("SLURM_JOB_ID") {
        "ask Slurm for more with --cpus-per-task"
    } else {
        "give the job more CPUs"
    }
}
