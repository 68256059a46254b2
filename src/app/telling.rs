//! What tells the outside how a watched job is doing: `--events`, `--on-event` and `--metrics`.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::path::Path;
use std::time::{Duration, Instant};

use log::warn;

use crate::base::error::{Error, Result, describe};
use crate::cli::{Config, MetricsAddress};
use crate::host::resolver::Lookups;
use crate::job::{Known, address};
use crate::plan::Plan;
use crate::report::events::{Source, Timeline};
use crate::report::status::Status;
use crate::runtime::journal::{EventFile, Journal, Notifier};
use crate::runtime::{Launch, MetricsServer};
use crate::sys::files::unique_suffix;
use crate::sys::sockets::listen_everywhere;

const DNS_TIMEOUT: Duration = Duration::from_secs(10);

/// `began` is when trainit started. A job that is not watched has no journal.
pub fn prepare(
    launch: &mut Launch,
    plan: &Plan,
    config: &Config,
    began: Instant,
) -> Result<Option<Journal>> {
    if config.watch.is_none() {
        return Ok(None);
    }
    let node = &launch.node;
    if let Some(address) = &config.metrics {
        match serve_metrics(address, &node.host) {
            Ok(server) => launch.metrics = Some(server),
            // Several nodes or ranks may share a machine, and the first one's page is there.
            Err(error) if node.index > Some(0) || plan.job.started_by.is_some() => warn!("{error}"),
            Err(error) => return Err(error),
        }
    }
    let source = Source {
        job: plan.job.id.value().cloned(),
        allocation: unique_suffix(),
        host: node.host.clone(),
        node_rank: node.index,
    };
    let linked_as = launch.link.as_ref().map(|_| node);
    let timeline = Timeline::new(source, linked_as, config.checkpoints.is_some());
    let mut file = None;
    let mut notifier = None;
    if let Some(events) = &config.events
        && timeline.may_speak()
    {
        file = events.file.as_deref().map(open_events).transpose()?;
        if !events.command.is_empty() {
            notifier = Some(Notifier::new(&events.command, launch.environment.clone())?);
        }
    }
    Ok(Some(Journal::new(began, timeline, file, notifier)))
}

fn open_events(path: &Path) -> Result<EventFile> {
    EventFile::open(path).map_err(|error| {
        let problem = format!("cannot write {} (--events): {}", path.display(), describe(&error));
        Error::new(problem, "give a file that this user can write to")
    })
}

fn serve_metrics(
    MetricsAddress { host, port }: &MetricsAddress,
    own: &str,
) -> Result<MetricsServer> {
    let serve = || {
        let listener = match host {
            Some(host) => TcpListener::bind((resolve(host)?, *port))?,
            None => listen_everywhere(*port)?,
        };
        MetricsServer::start(listener, Status::starting(own))
    };
    serve().map_err(|error| {
        let place = host.as_ref().map(|host| format!(" of {host}")).unwrap_or_default();
        Error::new(
            format!("cannot serve --metrics on port {port}{place}: {}", describe(&error)),
            "give a free port, with no host or with an address of this machine",
        )
    })
}

/// IPv4 comes first, since that is what `localhost` means to most clients.
fn resolve(host: &str) -> io::Result<IpAddr> {
    if let Some(ip) = address::ip(host) {
        return Ok(ip);
    }
    let lookups = Lookups::start([host.to_owned()])?;
    lookups.wait(Instant::now() + DNS_TIMEOUT, None);
    let addresses = lookups.results().flat_map(|(_, addresses)| addresses).copied();
    addresses.min_by_key(IpAddr::is_ipv6).ok_or(io::Error::other("the name does not resolve"))
}
