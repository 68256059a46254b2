//! `--wait-peers`: waiting until the names that the job needs resolve.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use log::info;

use crate::base::error::{Error, describe};
use crate::base::text;
use crate::host::resolver::Lookups;
use crate::job::{Job, Known, address};
use crate::report::Report;
use crate::runtime::SignalSource;
use crate::sys::wait;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
/// After this long a wait is worth a line in the log.
const SILENCE: Duration = Duration::from_secs(2);

/// The names that the platform publishes and that some framework will look up.
pub fn needed_names(job: &Job) -> Vec<String> {
    if job.is_alone() {
        return Vec::new();
    }
    let mut names: Vec<&String> = job.coordinator_host.value().into_iter().collect();
    if !job.listing.only_coordinator_resolves {
        if let Some(hosts) = job.hosts.value() {
            names.extend(hosts.iter());
        }
        if let Some(cluster) = job.cluster.value() {
            names.extend(cluster.ps.iter().map(|server| &server.host));
        }
    }
    let mut seen = HashSet::new();
    names.retain(|name| address::ip(name).is_none() && !address::is_loopback(name));
    names.retain(|name| seen.insert(*name));
    names.into_iter().cloned().collect()
}

pub fn wait(
    mut missing: Vec<String>,
    timeout: Duration,
    signals: &mut SignalSource,
) -> Result<(), Box<Report>> {
    let started = Instant::now();
    let deadline = started + timeout;
    let mut pause = FIRST_PAUSE;
    let mut has_logged = false;
    signals.listen();
    loop {
        // Even the shortest deadline leaves time for one real attempt.
        missing = unresolved(&missing, deadline.max(started + SHORTEST_WAIT), signals)?;
        if let Some(signal) = signals.take_endings().pop() {
            return Err(Report::stopped_before_start(signal).into());
        }
        if missing.is_empty() {
            let has_waited = pause > FIRST_PAUSE;
            if has_waited {
                signals.drop_workers_signals();
            }
            if has_logged {
                info!("all names resolve after {}", text::duration(started.elapsed()));
            }
            return Ok(());
        }
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Err(timed_out(timeout, &missing).into());
        };
        if started.elapsed() >= SILENCE && !has_logged {
            has_logged = true;
            info!("waiting for {} to resolve", text::some_of(&missing));
        }
        wait::until(
            Some(Instant::now() + pause.min(left)),
            &mut [wait::readable(signals.endings_fd())],
        );
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Looks up `names` until `deadline` or a signal, and returns those that have no address.
fn unresolved(
    names: &[String],
    deadline: Instant,
    signals: &mut SignalSource,
) -> Result<Vec<String>, Error> {
    let lookups = Lookups::start(names.iter().cloned()).map_err(|error| {
        Error::new(
            format!("cannot look up names: {}", describe(&error)),
            "raise the limit on processes, or drop --wait-peers",
        )
    })?;
    lookups.wait(deadline, Some(signals.endings_fd()));
    let failed = lookups.results().filter(|(_, addresses)| addresses.is_empty());
    Ok(failed.map(|(name, _)| name.to_owned()).collect())
}

fn timed_out(timeout: Duration, missing: &[String]) -> Error {
    let problem = format!(
        "after {} (--wait-peers) these names still don't resolve: {}",
        text::duration(timeout),
        text::some_of(missing)
    );
    let cure = "check that those nodes have started and that the platform publishes their names, \
                or wait longer";
    Error::new(problem, cure)
}
