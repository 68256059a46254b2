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
/// After this long a wait is worth a line in the log.
const SILENCE: Duration = Duration::from_secs(2);

/// The names that the platform publishes and that some framework will look up.
pub fn needed_names(job: &Job) -> Vec<String> {
    if job.is_alone() {
        return Vec::new();
    }
    let servers = job
        .cluster
        .value()
        .into_iter()
        .flat_map(|cluster| &cluster.ps)
        .map(|address| &address.host);
    let peers = job.hosts.value().into_iter().flat_map(|hosts| hosts.iter()).chain(servers);
    let names = job
        .coordinator_host
        .value()
        .into_iter()
        .chain(peers.filter(|_| !job.listing.only_coordinator_resolves));
    let mut seen = HashSet::new();
    names
        .filter(|name| {
            address::ip(name).is_none() && !address::is_loopback(name) && seen.insert(*name)
        })
        .cloned()
        .collect()
}

pub fn wait(
    mut missing: Vec<String>,
    timeout: Duration,
    signals: &mut SignalSource,
) -> Result<(), Box<Report>> {
    let started = Instant::now();
    let (deadline, mut pause, mut has_spoken) = (started + timeout, FIRST_PAUSE, false);
    signals.listen();
    loop {
        let lookups = Lookups::start(missing.iter().cloned()).map_err(|error| {
            Error::new(
                format!("cannot look up names: {}", describe(&error)),
                "raise the limit on processes, or drop --wait-peers",
            )
        })?;
        // Even the shortest deadline leaves time for one real attempt.
        lookups.wait(deadline.max(started + FIRST_PAUSE * 10), Some(signals.endings_fd()));
        missing = lookups
            .results()
            .filter(|(_, addresses)| addresses.is_empty())
            .map(|(name, _)| name.to_owned())
            .collect();
        if let Some(signal) = signals.take_endings().pop() {
            return Err(Report::stopped_before_start(signal).into());
        }
        if missing.is_empty() {
            if pause > FIRST_PAUSE {
                signals.drop_workers_signals();
            }
            has_spoken
                .then(|| info!("all names resolve after {}", text::duration(started.elapsed())));
            return Ok(());
        }
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            let problem = format!(
                "after {} (--wait-peers) these names still don't resolve: {}",
                text::duration(timeout),
                text::some_of(&missing)
            );
            return Err(Error::new(
                problem,
                "check that those nodes have started and that the platform publishes their names, \
                 or wait longer",
            )
            .into());
        };
        if started.elapsed() >= SILENCE && !std::mem::replace(&mut has_spoken, true) {
            info!("waiting for {} to resolve", text::some_of(&missing));
        }
        wait::until(
            Some(Instant::now() + pause.min(left)),
            &mut [wait::readable(signals.endings_fd())],
        );
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
