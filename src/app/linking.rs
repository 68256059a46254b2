//! Whether this trainit joins the job's others, as which node, and where.

use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use log::warn;

use super::Step;
use crate::base::error::{Error, Result, describe};
use crate::base::node::{Node, NodeRole};
use crate::base::{limits, text};
use crate::cli;
use crate::host::Host;
use crate::host::resolver::Lookups;
use crate::job::{Basis, Fact, Job, Known, Need, Role, address};
use crate::link::messages::{RecoveryOptions, Shape};
use crate::link::trust::Key;
use crate::link::{Config, TOKEN_VARIABLE};
use crate::plan::{Plan, PlanInputs};
use crate::runtime::{Endpoint, LinkDriver, Listener, SignalSource};
use crate::supervisor::{HangLimit, RestartLimit, TimedPause};
use crate::sys::runtime::random_bytes;

/// The last port of the block that is derived for a job on shared nodes.
const PORT_OFFSET: u16 = 31;
const DEFAULT_JOIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A greeting has room for little.
const OPTION_BYTES: usize = 64;
const DNS_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Membership {
    config: Config,
    endpoint: Endpoint,
}

pub fn node(job: &Job, host: &Host, is_linked: bool) -> Node {
    let role = match job.role.get() {
        Some(Role::Ps) if is_linked => NodeRole::Server,
        Some(Role::Evaluator) if is_linked => NodeRole::Evaluator,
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
    pause: Option<TimedPause>,
) -> Result<Option<Membership>> {
    let (job, host) = (&plan.job, &inputs.host);
    let Some(link) = &config.link else { return Ok(None) };
    let wanted_by = link.wanted_by;
    let refusal =
        |why: String, cure: &str| Error::new(format!("{wanted_by} can't work here: {why}"), cure);
    let lacking =
        |need| Error::new(format!("{wanted_by} needs to link the job's nodes"), job.lacks(need));
    if let Some(role) = &job.role
        && job.is_launcher()
    {
        // It sees every rank's output and end through the command that it runs.
        let why = format!("this is a launcher ({}), so no other trainit would join", role.source);
        let cure = "drop it, or start one trainit on each node";
        return if link.is_explicit { Err(refusal(why, cure)) } else { Ok(None) };
    }
    if let Some(launcher) = &job.started_by
        && inputs.options.nproc.is_none()
    {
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
        key: key(host),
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
        command_hash: command_hash(inputs),
        hosts: job.hosts.value().map(Rc::clone).unwrap_or_default(),
        address: address::Address { host: coordinator.clone(), port: Some(port) }.to_string(),
        join_timeout: config.wait_peers.unwrap_or(DEFAULT_JOIN_TIMEOUT),
        policy: super::policy::of(config, true, pause),
        options: recovery_options(config),
    };
    Ok(Some(Membership { config, endpoint: Endpoint { host: coordinator.clone(), port } }))
}

/// A token from a file often ends in a line break.
fn key(host: &Host) -> Key {
    let token = host.raw(TOKEN_VARIABLE).map(|token| token.as_bytes().trim_ascii());
    Key(token.unwrap_or_default().to_vec())
}

fn warn_of_empty_token(host: &Host) {
    if host.env.contains_key(std::ffi::OsStr::new(TOKEN_VARIABLE)) && key(host).0.is_empty() {
        warn!(
            "{TOKEN_VARIABLE} is empty, so the link has no secret; check the file that it is from"
        );
    }
}

fn command_hash(inputs: &PlanInputs) -> u64 {
    let words: Vec<_> = inputs.options.command.iter().map(|word| word.as_bytes()).collect();
    text::stable_hash(&words.join(&0))
}

/// The options of which node 0's count for the whole job.
fn recovery_options(config: &cli::Config) -> RecoveryOptions {
    let mut options = RecoveryOptions::new();
    let mut add = |name: &str, value: Option<String>| {
        options.extend(value.map(|value| (name.to_owned(), text::shorten(&value, OPTION_BYTES))));
    };
    if let Some(restarts) = &config.restarts {
        match restarts.limit {
            RestartLimit::Count(count) => add("--max-restarts", Some(count.to_string())),
            RestartLimit::WhileAdvancing => add("--keep-alive", Some(String::new())),
        }
        add("--restart-reset", restarts.reset_after.map(text::duration));
        let mut fatal = restarts.fatal_statuses.clone();
        fatal.sort_unstable();
        add("--fatal-exit", fatal.iter().map(u8::to_string).reduce(|all, one| all + "," + &one));
    }
    if let Some(hangs) = config.hangs {
        let prefix = if let HangLimit::Auto { .. } = hangs.limit { "auto:" } else { "" };
        add("--hang-timeout", Some(prefix.to_owned() + &text::duration(hangs.limit.shortest())));
        add("--start-timeout", hangs.start_timeout.map(text::duration));
    }
    if let Some(time_limit) = config.time_limit {
        add("--time-limit", time_limit.limit.map(text::duration));
        add("--stop-before", Some(text::duration(time_limit.stop_before)));
    }
    add("--checkpoint-marker", config.checkpoints.as_ref().and_then(|it| it.marker.clone()));
    options
}

impl Membership {
    pub fn describe(&self) -> String {
        let (address, timeout) = (&self.config.address, text::duration(self.config.join_timeout));
        format!("a real run links the nodes through {address}, and waits up to {timeout} for all")
    }

    pub fn open(self, host: &Host) -> Result<LinkDriver> {
        warn_of_empty_token(host);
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
    pause: Option<TimedPause>,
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
    let Some(Membership { mut config, endpoint }) = membership(&plan, inputs, config, pause)?
    else {
        return Ok(None);
    };
    warn_of_empty_token(&inputs.host);
    let is_on_coordinator = is_own(&endpoint.host, &inputs.host);
    let listener = if is_on_coordinator { Listener::bind(&endpoint).ok() } else { None };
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
