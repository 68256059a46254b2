//! `DMLC_*`, for MXNet's parameter servers.

use super::{Context, Lack, Pairs, Set};
use crate::job::{Known, Need, Role, address};

pub(super) const SET: Set = Set {
    name: "dmlc",
    identity: &["DMLC_ROLE", "DMLC_NUM_WORKER", "DMLC_NUM_SERVER"],
    addresses: &["DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT"],
    others: &["DMLC_USE_KUBERNETES"],
    is_automatic: has_scheduler,
    build,
};

pub(super) fn has_scheduler(context: &Context) -> bool {
    let job = context.job;
    job.cluster.value().is_some_and(|cluster| !cluster.scheduler.is_empty())
        || job.role.get() == Some(Role::Scheduler)
        || (context.host.has("DMLC_PS_ROOT_URI") && context.host.has("DMLC_ROLE"))
}

fn build(context: &Context, _: &mut Vec<String>) -> Result<Pairs, Lack> {
    let job = context.job;
    let preset = |name| context.host.var(name).and_then(|count| count.text.parse().ok());
    let mut workers = preset("DMLC_NUM_WORKER").or(job.processes());
    let mut servers = preset("DMLC_NUM_SERVER");
    if let Some(cluster) = job.cluster.value()
        && !cluster.scheduler.is_empty()
    {
        workers = Some(cluster.trainer_count());
        servers = Some(cluster.ps.len());
    }
    let servers = servers.ok_or(
        "the platform lists no scheduler and servers; set DMLC_NUM_SERVER and TRAINIT_ROLE, or \
         use trainit dmlc-mpi",
    )?;
    let workers = workers.ok_or_else(|| job.lacks(Need::NumNodes))?;
    let role = job.role.get().ok_or_else(|| job.lacks(Need::Role))?;
    if role == Role::Evaluator {
        return Err("DMLC has no evaluator; export it for the other roles only".to_owned());
    }
    Ok(parameter_server_job(role, context.coordinator()?, workers, servers))
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Ps => "server",
        Role::Scheduler => "scheduler",
        _ => "worker",
    }
}

pub fn parameter_server_job(
    role: Role,
    (host, port): (&str, u16),
    workers: usize,
    servers: usize,
) -> Pairs {
    let mut pairs = vec![
        ("DMLC_ROLE", role_name(role).to_owned()),
        ("DMLC_PS_ROOT_URI", host.to_owned()),
        ("DMLC_PS_ROOT_PORT", port.to_string()),
        ("DMLC_NUM_WORKER", workers.to_string()),
        ("DMLC_NUM_SERVER", servers.to_string()),
    ];
    if role == Role::Scheduler && address::ip(host).is_none() {
        // The scheduler can't bind a name. This makes it listen on every address instead.
        pairs.push(("DMLC_USE_KUBERNETES", "1".to_owned()));
    }
    pairs
}
