//! Running a command that comes before the workers.

use std::ffi::OsString;
use std::time::Duration;

use super::Step;
use crate::plan::PlanInputs;
use crate::report::Report;
use crate::runtime::{self, Launch, SignalSource, WorkerCommand};
use crate::supervisor::{Policy, StopPolicy, WorkerSpec};

/// It has no checkpoint to save.
const GRACE: Duration = Duration::from_secs(5);

/// A stop signal meanwhile ends the run.
pub fn run(
    name: &str,
    argv: Vec<OsString>,
    launch: Launch,
    inputs: &PlanInputs,
    signals: &mut SignalSource,
) -> Step<Report> {
    let spec = WorkerSpec { name: name.to_owned(), ..WorkerSpec::default() };
    let workers = vec![WorkerCommand { spec, argv, ..WorkerCommand::default() }];
    let policy = Policy {
        stops: StopPolicy { grace: inputs.options.grace.or(Some(GRACE)), ..StopPolicy::default() },
        is_preparation: true,
        ..Policy::default()
    };
    let report = runtime::run(Launch { workers, policy, ..launch }, signals, None);
    match report.outcome.stop_signal() {
        Some(signal) => Err(Report::stopped_before_start(signal).into()),
        None => Ok(report),
    }
}
