//! HTCondor's parallel universe. A node is a slot, and only the job ad names their machines.

use super::numbered;
use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::address::{find_by_name, host_name};
use crate::job::{Fact, Input, Known, Layer, Need};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !host.has("_CONDOR_NPROCS") || !host.has("_CONDOR_PROCNO") {
        return Ok(None);
    }
    let mut layer = numbered::nodes(host, "_CONDOR_NPROCS", "_CONDOR_PROCNO")?;
    layer.check_ranges()?;
    let gap = "the job ad (_CONDOR_JOB_AD) gives no usable list of hosts; set TRAINIT_HOSTS or \
               TRAINIT_COORDINATOR_HOST";
    layer.add_gap(Need::Hosts, gap);
    layer.add_gap(Need::Coordinator, gap);
    // The ad is a help and no promise, so one that can't be read stops nothing.
    let ad = host.var("_CONDOR_JOB_AD").and_then(|path| host.file_named_by(&path).ok()?);
    let Some(ad) = ad else { return Ok(Some(layer)) };
    layer.id = attribute(&ad, "ClusterId").map(|id| ad.fact(id.to_owned()));
    if let Some(machines) = machines(&ad).filter(|list| fits(&list.value, &layer, host)) {
        numbered::set_node_names(&mut layer, machines)?;
    }
    Ok(Some(layer))
}

pub fn attribute<'a>(ad: &'a Input, name: &str) -> Option<&'a str> {
    let mut entries = ad.text.lines().filter_map(|line| line.split_once('='));
    let (_, value) = entries.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    Some(text::unquote(value.trim()))
}

/// Each node's machine, from slot names such as `slot1_1@exec-07.example`.
fn machines(ad: &Input) -> Option<Fact<Vec<String>>> {
    let slots = attribute(ad, "AllRemoteHosts").or_else(|| attribute(ad, "RemoteHosts"))?;
    let names = text::items(slots).map(|slot| host_name(slot.rsplit('@').next()?).ok());
    Some(ad.fact(names.collect::<Option<_>>()?).assuming("it lists the slots in node order"))
}

/// A list that has this machine only at another node's place is in some other order.
fn fits(machines: &[String], layer: &Layer, host: &Host) -> bool {
    let name = host.name();
    let is_here = |machine: &String| find_by_name(std::slice::from_ref(machine), &name).is_some();
    let own = layer.node_rank.get().and_then(|rank| machines.get(rank));
    layer.num_nodes.get() == Some(machines.len())
        && (own.is_some_and(is_here) || !machines.iter().any(is_here))
}
