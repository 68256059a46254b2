//! Volcengine's and BytePlus's ML Platform. An index counts within its role.

use super::numbered;
use crate::base::error::Result;
use crate::base::text;
use crate::host::Host;
use crate::job::{Address, Cluster, Fact, Input, Known, Layer, Need, Role};

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let (Some(role), Some(index)) = (host.var("MLP_ROLE"), host.var("MLP_ROLE_INDEX")) else {
        return Ok(None);
    };
    let mut layer = Layer {
        id: host.text("MLP_TASK_ID"),
        role: Role::parse(&role.text).map(|known| role.fact(known)),
        role_index: Some(index.index()?),
        num_gpus: numbered::gpus(host, &format!("MLP_{}_GPU", role.text.to_ascii_uppercase()))?,
        ..Layer::default()
    };
    layer.traits.distributed = true;
    if layer.role.is_none() {
        let gap = format!("MLP_ROLE={} is no role that trainit knows; set TRAINIT_ROLE", role.text);
        layer.add_gap(Need::Role, gap);
    }
    match cluster(host)? {
        Some(cluster) => {
            layer.set_cluster(Fact::read(cluster, "MLP_<ROLE>_NUM and their hosts"))?;
            layer.take_place_in_cluster()?;
        }
        None => read_without_hosts(host, &mut layer)?,
    }
    Ok(Some(layer))
}

/// `None` unless every task's host is known.
fn cluster(host: &Host) -> Result<Option<Cluster>> {
    let mut cluster = Cluster::default();
    for (role, group) in [
        ("CHIEF", &mut cluster.chief),
        ("WORKER", &mut cluster.worker),
        ("EVALUATOR", &mut cluster.evaluator),
        ("SCHEDULER", &mut cluster.scheduler),
        ("PS", &mut cluster.ps),
    ] {
        let Some(addresses) = tasks(host, role)? else { return Ok(None) };
        *group = addresses;
    }
    let Some(servers) = tasks(host, "SERVER")? else { return Ok(None) };
    cluster.ps.extend(servers);
    Ok(if cluster.trainer_count() > 0 { Some(cluster) } else { None })
}

/// The numbered variables come first, since only they are sure to be in index order.
fn tasks(host: &Host, role: &str) -> Result<Option<Vec<Address>>> {
    let list = host.var(&format!("MLP_{role}_ALL_HOSTS"));
    let listed: Vec<_> = list.iter().flat_map(|list| text::items(&list.text)).collect();
    let count = host.parse(&format!("MLP_{role}_NUM"), Input::index)?;
    if let (Some(list), Some(count)) = (&list, &count)
        && listed.len() != count.value
    {
        let problem = format!("{} hosts, but {} says {}", listed.len(), count.source, count.value);
        return Err(list.fault(problem, "make them agree"));
    }
    let mut addresses = Vec::new();
    for index in 0..count.get().unwrap_or(listed.len()) {
        let name = if let Some(own) = host.var(&format!("MLP_{role}_{index}_HOST")) {
            own.host_from(&own.text)?
        } else if let (Some(list), Some(name)) = (&list, listed.get(index)) {
            list.host_from(name)?
        } else {
            return Ok(None);
        };
        let port = host.parse(&format!("MLP_{role}_{index}_PORT"), Input::port)?.get();
        addresses.push(Address { host: name, port });
    }
    Ok(Some(addresses))
}

/// A nested container may have been given only what torchrun needs.
fn read_without_hosts(host: &Host, layer: &mut Layer) -> Result<()> {
    layer.set_missing(Need::Hosts, "MLP_WORKER_ALL_HOSTS");
    if host.parse("MLP_CHIEF_NUM", Input::index)?.get() > Some(0) {
        layer.set_missing(Need::NumNodes, "MLP_CHIEF_ALL_HOSTS or MLP_WORKER_ALL_HOSTS");
        return Ok(());
    }
    layer.num_nodes = host.parse("MLP_WORKER_NUM", Input::node_count)?;
    layer.set_missing(Need::NumNodes, "MLP_WORKER_NUM");
    if layer.role.get() == Some(Role::Worker) {
        layer.node_rank = layer.role_index.clone();
    }
    numbered::read_coordinator(host, "MLP_WORKER_0_HOST", layer)?;
    layer.coordinator_port = host.parse("MLP_WORKER_0_PORT", Input::port)?;
    Ok(())
}
