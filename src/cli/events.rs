//! The options for events and metrics.

use super::config::MetricsAddress;
use super::spec::Value::Required;
use super::spec::{Given, Spec, set};
use crate::base::error::Result;
use crate::job::Input;

pub static SPECS: [Spec; 3] = [
    Spec::new(
        "events",
        Required("FILE"),
        "Append a line of JSON for each event. With --status, show where that job's time went.",
        |o, v| set(&mut o.events.file, Some(v.absolute_path())),
    )
    .supervised(),
    Spec::new(
        "on-event",
        Required("CMD"),
        "Run this with each event on its stdin. It can't delay or change the job.",
        |o, v| set(&mut o.events.command, v.command()?),
    )
    .supervised(),
    Spec::new("metrics", Required("[HOST:]PORT"), "Serve Prometheus' text at /metrics.", |o, v| {
        set(&mut o.events.metrics, Some(metrics_address(v)?))
    })
    .supervised(),
];

/// `9400`, `:9400`, `127.0.0.1:9400` or `[::1]:9400`.
fn metrics_address(given: &Given) -> Result<MetricsAddress> {
    let input = given.input();
    let (host, port) = input.text.rsplit_once(':').unwrap_or(("", &input.text));
    let port = Input::new(&input.name, port).port()?.value;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    Ok(MetricsAddress { host: (!host.is_empty()).then(|| host.to_owned()), port })
}
