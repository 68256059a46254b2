//! The options for starting the workers.

use crate::base::error::Result;
use crate::base::limits;
use crate::cli::spec::Value::Required;
use crate::cli::spec::{Given, Spec, Value, Variable, set};
use crate::job::Fact;
use crate::plan::Nproc;

pub static SPECS: [Spec; 6] = [
    Spec::new(
        "source",
        Required("FILE"),
        "Source this script first; workers get the variables and directory that it leaves. \
         Repeatable.",
        |flags, given| {
            flags.plan.sources.push(given.absolute_path());
            Ok(())
        },
    )
    .variable(Variable::List(':')),
    Spec::new(
        "wait-peers",
        Required("DURATION"),
        "Wait at most this long for the job's host names to resolve or, with the link, for its \
         nodes to join (then 15m by default).",
        |flags, given| set(&mut flags.wait_peers, given.timeout()?),
    ),
    Spec::new(
        "nproc",
        Required("N|gpu"),
        "Start this many workers on this node, or one for each visible GPU.",
        |flags, given| set(&mut flags.plan.nproc, Some(nproc(given)?)),
    )
    .alias("nproc-per-node")
    .choices(|| vec!["gpu"])
    .supervised(),
    Spec::new(
        "bind",
        Required("HOW"),
        "Pin each worker to the CPUs near its GPU: node, socket, exclusive or core-complex.",
        |flags, given| set(&mut flags.plan.bind, Some(given.choice()?)),
    )
    .choices(|| vec!["node", "socket", "exclusive", "core-complex", "none"]),
    Spec::new(
        "label",
        Value::None,
        "Prefix each line of a worker's output with its rank.",
        |flags, _| set(&mut flags.label, true),
    )
    .supervised(),
    Spec::new("exec", Value::None, "Replace trainit with the worker.", |flags, _| {
        set(&mut flags.plan.exec, true)
    }),
];

fn nproc(given: &Given) -> Result<Fact<Nproc>> {
    let input = given.input();
    if input.text.eq_ignore_ascii_case("gpu") {
        return Ok(input.fact(Nproc::PerGpu));
    }
    match input.number_in(1, limits::WORKERS_PER_NODE) {
        Ok(count) => Ok(count.map(Nproc::Count)),
        Err(error) => Err(error.or_else_try("gpu")),
    }
}
