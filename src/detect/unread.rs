//! The warning for a job that counts as one node, although its variables hint at more.

use std::os::unix::ffi::OsStrExt;

use super::platforms::slurm_step;
use crate::base::text;
use crate::host::Host;
use crate::job::{Job, Known};

const MACHINES: [&str; 8] =
    ["NODE", "NODES", "HOST", "HOSTS", "MACHINE", "MACHINES", "POD", "PODS"];
/// These count web servers and data loaders too, so only some wordings are a sign.
const MEMBERS: [&str; 5] = ["WORKER", "WORKERS", "REPLICA", "INSTANCE", "INSTANCES"];
/// A name with one of these words is about a CI's test shards, a server, a model, one machine's
/// parts, or a bound.
const OTHER_THINGS: &str = "CI CIRCLE BUILDKITE PYTEST MSBUILD GUNICORN UVICORN CELERY DB REDIS \
    KAFKA DATALOADER LOADER GRAPH HIDDEN LEAF NUMA LOCAL PER MAX MIN LIMIT";
/// The rank of a matrix is a common setting, above all in fine-tuning.
const MATRICES: [&str; 13] = [
    "LORA", "DORA", "GALORE", "PEFT", "ADAPTER", "SVD", "PCA", "LOW", "MATRIX", "TENSOR",
    "NETWORK", "PAGE", "MODEL",
];
/// The user's hyperparameters, and trainit's own variables.
const NEVER_SIGNS: [&str; 4] = ["SM_HP_", "AZUREML_PARAMETER_", "AZUREML_SWEEP_", "TRAINIT_"];
/// How the variables of a platform start. Where it was found, they have been weighed.
const PLATFORM_PREFIXES: [(&str, &[&str]); 9] = [
    ("slurm", &["SLURM_"]),
    ("pbs", &["PBS_"]),
    ("gcp-batch", &["BATCH_"]),
    ("beaker", &["BEAKER_"]),
    ("volcengine", &["MLP_"]),
    ("volcano", &["VC_"]),
    ("sagemaker", &["SM_"]),
    ("dmlc", &["DMLC_"]),
    ("mpi", &["OMPI_", "MV2_", "MVP_", "PMI", "PALS_"]),
];
/// Ways in which a script says that all of `WORLD_SIZE` runs on one node.
const PER_NODE: [&str; 4] =
    ["LOCAL_WORLD_SIZE", "NPROC_PER_NODE", "PET_NPROC_PER_NODE", "GPUS_PER_NODE"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Sign {
    NodeCount,
    NodeRank,
    /// This and `Rank` count processes, of which one node may have several.
    WorldSize,
    Rank,
}

pub fn warning(job: &Job, host: &Host) -> Option<String> {
    let mut signs = Vec::new();
    for (name, value) in &host.env {
        // A number is short, and this test spares nearly every variable the slower ones.
        let may_be_number = value.len() < 12 && value.as_bytes().iter().any(u8::is_ascii_digit);
        if may_be_number
            && let Some(variable) = name.to_str().and_then(|name| host.var(name))
            && let Some(number) = last_number(&variable.text)
            && hints_at_peers(&variable.name, number, job, host)
        {
            signs.push(format!("{}={}", variable.name, variable.text));
        }
    }
    if signs.is_empty() {
        return None;
    }
    Some(format!(
        "found no other node, so this one trains alone, in spite of {}; set TRAINIT_NUM_NODES, \
         TRAINIT_NODE_RANK and TRAINIT_COORDINATOR_HOST, or TRAINIT_NUM_NODES=1 if one node is meant",
        text::some_of(&signs)
    ))
}

/// A number, or the MAX of an elastic job's MIN:MAX.
fn last_number(text: &str) -> Option<usize> {
    text.rsplit(':').next()?.parse().ok()
}

fn hints_at_peers(name: &str, number: usize, job: &Job, host: &Host) -> bool {
    let is_hint = match sign(&name.to_ascii_uppercase()) {
        Some(Sign::NodeCount) => number > 1,
        Some(Sign::NodeRank) => number > 0,
        Some(Sign::WorldSize) => number > processes_here(job, host),
        Some(Sign::Rank) => number >= processes_here(job, host),
        None => return false,
    };
    let found = PLATFORM_PREFIXES.iter().filter(|(platform, _)| {
        job.has_platform(platform) || (*platform == "slurm" && slurm_step::is_shell(host))
    });
    let mut weighed = found.flat_map(|(_, prefixes)| *prefixes).chain(&NEVER_SIGNS);
    is_hint && !weighed.any(|prefix| name.starts_with(prefix))
}

/// How many processes this node is said to have room for.
fn processes_here(job: &Job, host: &Host) -> usize {
    let stated = PER_NODE.iter().filter_map(|name| host.var(name)?.text.parse().ok());
    stated.chain(job.world_size.get()).max().unwrap_or(1).max(1)
}

/// What a variable of this name would count or number.
fn sign(name: &str) -> Option<Sign> {
    let words: Vec<_> = name.split('_').filter(|word| !word.is_empty()).collect();
    if OTHER_THINGS.split(' ').any(|other| words.contains(&other)) {
        return None;
    }
    let is_machine = |word: &str| MACHINES.contains(&word);
    let is_member = |word: &str| is_machine(word) || MEMBERS.contains(&word);
    let is_matrix = |word: &&str| MATRICES.iter().any(|kind| word.ends_with(kind));
    match words.as_slice() {
        [.., "NNODES" | "NNODE" | "NHOSTS" | "NUMNODES" | "NODECOUNT" | "NODES"] => {
            Some(Sign::NodeCount)
        }
        [.., "NUM" | "N" | "OF" | "TOTAL", noun] if is_machine(noun) => Some(Sign::NodeCount),
        [.., noun, "NUM" | "COUNT" | "TOTAL" | "SIZE"] if is_machine(noun) => Some(Sign::NodeCount),
        [_, .., noun, "NUM"] | [_, .., "TOTAL", noun] if is_member(noun) => Some(Sign::NodeCount),
        [.., "NUM", "INSTANCES" | "SLICES"] | [_, .., "INSTANCE" | "REPLICA", "COUNT"] => {
            Some(Sign::NodeCount)
        }
        [_, .., "CLUSTER", "SIZE"] => Some(Sign::NodeCount),
        [.., "WORLD", "SIZE"] | [.., "WORLDSIZE"] | ["JAX", "NUM", "PROCESSES"] => {
            Some(Sign::WorldSize)
        }
        [.., "NODERANK" | "NODEID"]
        | ["TPU", "WORKER", "ID"]
        | [.., "GROUP" | "REPLICA", "RANK"] => Some(Sign::NodeRank),
        [.., noun, "RANK" | "INDEX" | "IDX"] if is_machine(noun) => Some(Sign::NodeRank),
        [_, .., noun, "INDEX" | "IDX"] if is_member(noun) => Some(Sign::Rank),
        [.., "PROCID"] | ["JAX", "PROCESS", "ID"] => Some(Sign::Rank),
        [before @ .., "RANK"] | [before @ .., "RANK", "ID"] if !before.iter().any(is_matrix) => {
            Some(Sign::Rank)
        }
        _ => None,
    }
}
