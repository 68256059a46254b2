//! Whether this trainit joins the job's others, as which node, and where.

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use super::Step;
use crate::base::error::{Error, Result, describe};
use crate::base::node::{Node, NodeRole};
use crate::base::{limits, text};
use crate::cli;
use crate::host::Host;
use crate::host::resolver::Lookups;
use crate::job::{Basis, Fact, Job, Known, Need, Role, address};
use crate::link::messages::Shape;
use crate::link::trust::Key;
use crate::link::{Config, TOKEN_VARIABLE};
use crate::plan::{Plan, PlanInputs};
use crate::runtime::{Endpoint, LinkDriver, Listener, SignalSource};
use crate::sys::runtime::random_bytes;

/// The last port of the block that is derived for a job on shared nodes.
const PORT_OFFSET: u16 = 31;
const DEFAULT_JOIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const DNS_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Membership {
    config: Config,
    endpoint: Endpoint,
}

pub fn node(job: &Job, host: &Host, is_linked: bool) -> Node {
    let role = match job.role.get().filter(|_| is_linked) {
        Some(Role::Ps) => NodeRole::Server,
        Some(Role::Evaluator) => NodeRole::Evaluator,
        _ => NodeRole::Trainer,
    };
    let index = if role == NodeRole::Trainer { job.node_rank.get() } else { job.role_index.get() };
    Node { role, index, host: host.name() }
}

/// `None` where this trainit sees the whole job, or no option needs the others.
pub fn membership(
    plan: &Plan,
    inputs: &PlanInputs,
    config: &cli::Config,
) -> Result<Option<Membership>> {
    let (job, host) = (&plan.job, &inputs.host);
    let Some(link) = &config.link else { return Ok(None) };
    let wanted_by = link.wanted_by;
    let refusal =
        |why: String, cure: &str| Error::new(format!("{wanted_by} can't work here: {why}"), cure);
    let lacking =
        |need| Error::new(format!("{wanted_by} needs to link the job's nodes"), job.lacks(need));
    if let Some(role) = job.role.as_ref().filter(|_| job.is_launcher()) {
        // It sees every rank's output and end through the command that it runs.
        let why = format!("this is a launcher ({}), so no other trainit would join", role.source);
        let cure = "drop it, or start one trainit on each node";
        return if link.is_explicit { Err(refusal(why, cure)) } else { Ok(None) };
    }
    if let Some(launcher) = job.started_by.as_ref().filter(|_| inputs.options.nproc.is_none()) {
        let why = format!(
            "{} starts a trainit for each rank, and may put several on a node",
            launcher.name
        );
        if !job.has_one_process_per_node() {
            return Err(refusal(why, "start one trainit on each node, with --nproc"));
        }
    }
    let keeps_store =
        host.var("TORCHELASTIC_USE_AGENT_STORE").and_then(|it| text::boolean(&it.text));
    if config.restarts.is_some() && keeps_store == Some(true) && inputs.options.nproc.is_none() {
        let why = "torchrun's store would show a restart the last attempt's keys".to_owned();
        return Err(refusal(why, "run trainit with --nproc in place of torchrun"));
    }
    let cluster = job.cluster.value();
    let (servers, evaluators) =
        cluster.map_or((0, 0), |cluster| (cluster.ps.len(), cluster.evaluator.len()));
    let trainers = job.num_nodes.get().ok_or_else(|| lacking(Need::NumNodes))?;
    let role = job.role.get().ok_or_else(|| lacking(Need::Role))?;
    if trainers + servers + evaluators == 1 && role.trains() && !link.is_explicit {
        return Ok(None);
    }
    if host.has("DMLC_ROLE") || cluster.is_some_and(|cluster| !cluster.scheduler.is_empty()) {
        let why = "a DMLC job meets at its scheduler, which is not node 0".to_owned();
        return Err(refusal(why, "drop it, or give it to trainit dmlc-mpi"));
    }
    let mut node = node(job, host, true);
    node.index = node.index.or((role == Role::Evaluator).then_some(0));
    node.index.ok_or_else(|| lacking(if role.trains() { Need::NodeRank } else { Need::Role }))?;
    let coordinator = job.coordinator_host.value().ok_or_else(|| lacking(Need::Coordinator))?;
    let port = link.port.or_else(|| job.coordinator_port.get()?.checked_add(PORT_OFFSET));
    let port = port.ok_or_else(|| {
        refusal(format!("no port is {PORT_OFFSET} above the coordinator's"), "give --link-port")
    })?;

    let name = link.name.as_ref().or(job.id.value()).map_or("", String::as_str);
    let config = Config {
        job: text::shorten(name, limits::HOST_NAME_BYTES),
        key: Key(host.var(TOKEN_VARIABLE).map(|token| token.text.into_bytes()).unwrap_or_default()),
        seed: random_bytes().map_err(|errno| {
            refusal(format!("no random numbers: {}", errno.desc()), "allow getrandom")
        })?,
        node,
        shape: Shape {
            trainers,
            servers,
            evaluators,
            workers: role.trains().then_some(plan.workers.len()),
        },
        hosts: job.hosts.value().map(Rc::clone).unwrap_or_default(),
        address: address::Address { host: coordinator.clone(), port: Some(port) }.to_string(),
        join_timeout: config.wait_peers.unwrap_or(DEFAULT_JOIN_TIMEOUT),
        recovery: super::policy::of(config, true).recovery,
        epoch: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
    };
    Ok(Some(Membership { config, endpoint: Endpoint { host: coordinator.clone(), port } }))
}

impl Membership {
    pub fn describe(&self) -> String {
        let (address, timeout) = (&self.config.address, text::duration(self.config.join_timeout));
        format!("a real run links the nodes through {address}, and waits up to {timeout} for all")
    }

    pub fn open(self) -> Result<LinkDriver> {
        let node = &self.config.node;
        let listen = || {
            Listener::bind(&self.endpoint).map_err(|error| {
                let problem = format!(
                    "node 0 cannot listen on port {} for the link: {}",
                    self.endpoint.port,
                    describe(&error)
                );
                Error::new(problem, "give all nodes another --link-port")
            })
        };
        let listener = ((node.role, node.index) == (NodeRole::Trainer, Some(0))).then(listen);
        LinkDriver::new(self.config, self.endpoint, listener)
    }
}

/// `--assign-ranks`: joins the link early, since the plan depends on the rank that it gives.
pub fn assign_rank(
    inputs: &mut PlanInputs,
    config: &cli::Config,
    signals: &mut SignalSource,
) -> Step<Option<LinkDriver>> {
    if !config.assigns_ranks() {
        return Ok(None);
    }
    if let Some(rank) = &inputs.options.detect.stated.node_rank {
        return Err(Error::new(
            format!("--assign-ranks can't go with {}", rank.source),
            "drop one of them",
        )
        .into());
    }
    // Any rank gives the job's shape.
    set_rank(inputs, 0);
    let plan = Plan::new(inputs, None)?;
    let Some(Membership { mut config, endpoint }) = membership(&plan, inputs, config)? else {
        return Ok(None);
    };
    let listener =
        is_own(&endpoint.host, &inputs.host).then(|| Listener::bind(&endpoint).ok()).flatten();
    config.node.index = listener.as_ref().map(|_| 0);
    let mut link = LinkDriver::new(config, endpoint, listener.map(Ok))?;
    set_rank(inputs, link.await_rank(signals)?);
    Ok(Some(link))
}

pub fn set_rank(inputs: &mut PlanInputs, rank: usize) {
    inputs.options.detect.stated.node_rank =
        Some(Fact::read(rank, "--assign-ranks").based_on(Basis::Stated));
}

fn is_own(name: &str, host: &Host) -> bool {
    let resolves_here = || {
        let Ok(lookups) = Lookups::start([name.to_owned()]) else { return false };
        lookups.wait(Instant::now() + DNS_TIMEOUT, None);
        let mut addresses = lookups.results().flat_map(|(_, addresses)| addresses);
        addresses.any(|address| address.is_loopback() || host.addresses().contains(address))
    };
    address::find_by_name(&[name.to_owned()], &host.name()).is_some() || resolves_here()
}
