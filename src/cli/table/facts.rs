//! The options that state facts about the job.

use crate::base::error::Result;
use crate::base::limits;
use crate::cli::flags::Flags;
use crate::cli::spec::Value::Required;
use crate::cli::spec::{Given, Spec, set};
use crate::cli::values;
use crate::detect;
use crate::job::Role;

pub static SPECS: [Spec; 9] = [
    Spec::new(
        "platform",
        Required("LIST"),
        "Detect only these platforms; local detects none.",
        |flags, given| {
            flags.plan.detect.platforms.get_or_insert_default().extend(given.choices()?);
            Ok(())
        },
    )
    .choices(detect::names),
    Spec::new(
        "hosts",
        Required("LIST"),
        "The training nodes, chief first: node[01-04],spare or @HOSTFILE.",
        |flags, given| set(&mut flags.plan.detect.stated.hosts, Some(given.input())),
    ),
    Spec::new("num-nodes", Required("N"), "The number of training nodes.", |flags, given| {
        set(
            &mut flags.plan.detect.stated.num_nodes,
            Some(values::fixed_node_count(&given.input())?),
        )
    })
    .alias("nnodes"),
    Spec::new("node-rank", Required("N"), "This node's rank, from 0.", |flags, given| {
        set(&mut flags.plan.detect.stated.node_rank, Some(given.input().index()?))
    }),
    Spec::new(
        "role",
        Required("ROLE"),
        "chief, worker, ps, evaluator, scheduler or launcher.",
        |flags, given| set(&mut flags.plan.detect.stated.role, Some(given.input().role()?)),
    )
    .choices(|| Role::NAMES.into()),
    Spec::new(
        "role-index",
        Required("N"),
        "This process's index within its role, from 0.",
        |flags, given| set(&mut flags.plan.detect.stated.role_index, Some(given.input().index()?)),
    ),
    Spec::new("coordinator-host", Required("HOST"), "The host of rank 0.", set_coordinator)
        .alias("master-addr"),
    Spec::new(
        "coordinator-port",
        Required("PORT"),
        "The port at which rank 0 meets the others.",
        |flags, given| {
            set(&mut flags.plan.detect.stated.coordinator_port, Some(given.input().port()?))
        },
    )
    .alias("master-port"),
    Spec::new(
        "num-gpus",
        Required("N"),
        "The number of GPUs visible on this node.",
        |flags, given| {
            let count = given.input().number_in(0, limits::WORKERS_PER_NODE)?;
            set(&mut flags.plan.detect.stated.num_gpus, Some(count))
        },
    ),
];

/// `HOST` or `HOST:PORT`.
fn set_coordinator(flags: &mut Flags, given: &Given) -> Result<()> {
    let stated = &mut flags.plan.detect.stated;
    let address = given.input().address()?;
    if let Some(port) = address.value.port {
        stated.coordinator_port = Some(address.with(port));
    }
    stated.coordinator_host = Some(address.map(|address| address.host));
    Ok(())
}
