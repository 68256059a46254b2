//! What should be the same on all nodes of a job, for `--check` to compare.

use std::collections::BTreeMap;

use crate::base::text;
use crate::host::Host;
use crate::job::{Job, Known};

const INFINIBAND: &str = "/sys/class/infiniband";
/// These name one host, or a file of its own.
const PER_NODE_VARIABLES: [&str; 4] = ["HOSTID", "DEBUG_FILE", "TOPO_DUMP_FILE", "GRAPH_DUMP_FILE"];

/// Each value under the name that a message gives it.
pub fn of_node(job: &Job, host: &Host) -> BTreeMap<String, String> {
    let gpus = job.num_gpus.get().map_or("unknown".to_owned(), |count| count.to_string());
    let ports = active_infiniband_ports(host);
    let ports = if ports.is_empty() { "none".to_owned() } else { ports.join(", ") };

    let mut facts = BTreeMap::new();
    facts.insert("GPU count".to_owned(), gpus);
    facts.insert("GPU driver".to_owned(), driver_version(host).unwrap_or("none".to_owned()));
    facts.insert("active InfiniBand ports".to_owned(), ports);
    for (name, value) in host.with_prefix("NCCL_") {
        if !PER_NODE_VARIABLES.contains(&name.as_str()) {
            facts.insert(format!("NCCL_{name}"), value.value.to_string_lossy().into_owned());
        }
    }
    facts
}

fn driver_version(host: &Host) -> Option<String> {
    // As in "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC".
    let from_proc = || {
        let text = host.kernel_file("/proc/driver/nvidia/version")?;
        let is_version = |word: &&str| {
            word.contains('.') && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        };
        text.lines().next()?.split_whitespace().find(is_version).map(str::to_owned)
    };
    from_proc()
        .or_else(|| host.kernel_file("/sys/module/nvidia/version"))
        .or_else(|| host.kernel_file("/sys/module/amdgpu/version"))
}

/// Each as in `mlx5_0:1 at 400 Gb/sec`. NCCL passes over the others without a word.
pub fn active_infiniband_ports(host: &Host) -> Vec<String> {
    let mut active = Vec::new();
    for device in host.list(INFINIBAND).unwrap_or_default() {
        let ports = format!("{INFINIBAND}/{device}/ports");
        for port in host.list(&ports).unwrap_or_default() {
            let read = |name| host.kernel_file(&format!("{ports}/{port}/{name}"));
            if !read("state").is_some_and(|state| state.ends_with(": ACTIVE")) {
                continue;
            }
            let mut described = format!("{device}:{port}");
            if let Some(rate) = read("rate") {
                // What follows in brackets names the same rate again.
                described +=
                    &format!(" at {}", text::trim(rate.split('(').next().unwrap_or(&rate)));
            }
            active.push(described);
        }
    }
    active
}
