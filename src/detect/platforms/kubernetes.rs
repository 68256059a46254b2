//! Indexed Jobs and JobSets. Sweeps have an index too, so only a subdomain shows that pods are peers.

use crate::base::error::Result;
use crate::host::Host;
use crate::job::address::{first_label, host_name, split_ordinal};
use crate::job::{FailureFile, Input, Layer, Need};

pub fn is_pod(host: &Host) -> bool {
    host.has("KUBERNETES_SERVICE_HOST")
}

/// The kubelet keeps the last 4096 bytes, and fewer in a pod of many containers.
pub fn failure_file(host: &Host) -> FailureFile {
    FailureFile {
        path: host.under_root("/dev/termination-log"),
        limit: 2048,
        may_create: false,
        takes_stops: true,
    }
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(index) = host.var("JOB_COMPLETION_INDEX") else { return Ok(None) };
    let Some(hosts_file) = host.file("/etc/hosts")? else { return Ok(None) };
    let Some(own_name) = name_in_subdomain(&hosts_file, &host.name()) else { return Ok(None) };
    let index = index.index()?;
    let mut layer = Layer::default();
    if let Some((job, ordinal, domain)) = split_ordinal(&own_name)
        && ordinal == index.value
    {
        layer.id = Some(index.derive(job.to_owned()));
        layer.coordinator_host = Some(
            index.derive(format!("{job}-0{domain}")).assuming("pods are named by their index"),
        );
        layer.traits.host_pattern = Some((format!("{job}-"), domain.to_owned()));
    }
    let gap = "JOB_COMPLETION_INDEX comes without the job's size; set TRAINIT_NUM_NODES to its \
               completions";
    layer.add_gap(Need::NumNodes, gap);
    layer.node_rank = Some(index);
    Ok(Some(layer))
}

/// A JobSet names its pods `<set>-<group>-<job>-<index>.<set>`, and the index restarts in each Job.
/// `before` and `after` are the parts around the index.
pub fn later_job_warning(before: &str, after: &str) -> Option<String> {
    let set = first_label(after.strip_prefix('.')?);
    let job = before.strip_suffix('-')?;
    let (_, number, _) = split_ordinal(job.strip_prefix(set)?.strip_prefix('-')?)?;
    if number == 0 {
        return None;
    }
    Some(format!(
        "JOB_COMPLETION_INDEX counts only the pods of {job}, which seems to be one of a JobSet's \
         several Jobs; list all the pods that train together in TRAINIT_HOSTS"
    ))
}

/// The kubelet writes `IP pod.subdomain.namespace.svc.cluster.local pod` for a pod that has one.
fn name_in_subdomain(hosts_file: &Input, own_name: &str) -> Option<String> {
    let lines = hosts_file.text.lines().filter_map(|line| line.split('#').next());
    let mut names = lines.flat_map(|line| line.split_whitespace().skip(1));
    let is_own = |name: &str| first_label(name).eq_ignore_ascii_case(first_label(own_name));
    let has_subdomain =
        |name: &str| name.split('.').nth(3).is_some_and(|label| label.eq_ignore_ascii_case("svc"));
    let found = names.find(|name| is_own(name) && has_subdomain(name))?;
    host_name(found).ok()
}
