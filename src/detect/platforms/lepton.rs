//! DGX Cloud Lepton's batch jobs, whose workers are named by their index.

use super::numbered;
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Known, Layer, Need, hostlist};

const PREFIXES: [&str; 3] =
    ["LEPTON_JOB_WORKER_PREFIX", "LEPTON_JOB_SERVICE_PREFIX", "LEPTON_JOB_NAME"];

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !host.has("LEPTON_JOB_WORKER_INDEX") {
        return Ok(None);
    }
    let mut layer = numbered::nodes(host, "LEPTON_JOB_TOTAL_WORKERS", "LEPTON_JOB_WORKER_INDEX")?;
    layer.id = host.text("LEPTON_JOB_NAME");
    layer.num_gpus = numbered::gpus(host, "LEPTON_RESOURCE_ACCELERATOR_NUM")?;
    let (Some(prefix), Some(subdomain)) = (host.first_of(&PREFIXES), host.var("LEPTON_SUBDOMAIN"))
    else {
        for need in [Need::Hosts, Need::Coordinator] {
            layer.set_missing(need, "LEPTON_JOB_WORKER_PREFIX or LEPTON_SUBDOMAIN");
        }
        return Ok(Some(layer));
    };
    let before = format!("{}-", prefix.host_from(&prefix.text)?);
    let after = format!(".{}", subdomain.host_from(&subdomain.text)?);
    match layer.num_nodes.get() {
        Some(count) => {
            let names = hostlist::numbered(&before, 0..count, &after)
                .map_err(|problem| prefix.fault(problem, "check LEPTON_JOB_TOTAL_WORKERS"))?;
            numbered::set_node_names(&mut layer, prefix.fact(names))?;
        }
        None => layer.coordinator_host = Some(prefix.fact(format!("{before}0{after}"))),
    }
    Ok(Some(layer))
}
