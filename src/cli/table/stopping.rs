//! The options for the end of a job.

use crate::cli::spec::Value::Required;
use crate::cli::spec::{Spec, set};
use crate::supervisor::Leftovers;

pub static SPECS: [Spec; 3] = [
    Spec::new(
        "grace",
        Required("DURATION"),
        "Time from a stop signal to SIGKILL. Without it there is no deadline.",
        |flags, given| set(&mut flags.stops.grace, Some(given.duration()?)),
    )
    .supervised()
    .for_ranks(),
    Spec::new(
        "leftovers",
        Required("WHAT"),
        "What happens to descendants when the workers end: stop, wait or leave.",
        |flags, given| {
            let choice = given.pick([Leftovers::Stop, Leftovers::Wait, Leftovers::Leave])?;
            set(&mut flags.stops.leftovers, Some(choice))
        },
    )
    .choices(|| vec!["stop", "wait", "leave"])
    .supervised(),
    Spec::new("report", Required("FILE"), "Write how the job ended, as JSON.", |flags, given| {
        set(&mut flags.report, Some(given.absolute_path()))
    })
    .supervised(),
];
