//! The options for events and metrics.

use crate::base::error::Result;
use crate::cli::config::MetricsAddress;
use crate::cli::spec::Value::Required;
use crate::cli::spec::{Given, Spec, set};
use crate::job::Input;

pub static SPECS: [Spec; 3] = [
    Spec::new(
        "events",
        Required("FILE"),
        "Append a line of JSON for each event. With --status, show where that job's time went.",
        |flags, given| set(&mut flags.events.file, Some(given.absolute_path())),
    )
    .supervised(),
    Spec::new(
        "on-event",
        Required("CMD"),
        "Run this with each event on its stdin. It can't delay or change the job.",
        |flags, given| set(&mut flags.events.command, given.command()?),
    )
    .supervised(),
    Spec::new(
        "metrics",
        Required("[HOST:]PORT"),
        "Serve Prometheus' text at /metrics.",
        |flags, given| set(&mut flags.events.metrics, Some(metrics_address(given)?)),
    )
    .supervised(),
];

/// `9400`, `:9400`, `127.0.0.1:9400` or `[::1]:9400`.
fn metrics_address(given: &Given) -> Result<MetricsAddress> {
    let input = given.input();
    let (host, port) = input.text.rsplit_once(':').unwrap_or(("", &input.text));
    let port = Input::new(&input.name, port).port()?.value;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let host = if host.is_empty() { None } else { Some(host.to_owned()) };
    Ok(MetricsAddress { host, port })
}
