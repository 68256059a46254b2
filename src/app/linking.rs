//! Whether this trainit joins the job's others, as which node, and where.

use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use log::warn;

use super::{Step, agenda};
use crate::base::error::{Error, Result, describe};
use crate::base::node::{Node, NodeRole};
use crate::base::{limits, text};
use crate::cli::{self, config::Rendezvous};
use crate::host::Host;
use crate::host::resolver::Lookups;
use crate::job::{Job, Known, Need, Role, address};
use crate::link::messages::{Inventory, RecoveryOptions, Shape};
use crate::link::trust::Key;
use crate::link::{Config, Link, TOKEN_VARIABLE};
use crate::plan::{Plan, PlanInputs};
use crate::runtime::{Endpoint, LinkDriver, Listener, MeetingEnd, SignalSource};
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
    /// torchrun's `is_host`.
    is_host: Option<bool>,
}

/// Which node this is, of which job, and where node 0 listens.
struct Place<'a> {
    node: Node,
    shape: Shape,
    host: &'a str,
    port: u16,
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

    let shape = Shape {
        trainers,
        servers,
        evaluators,
        workers: role.trains().then_some(plan.workers.len()),
    };
    let place = Place { node, shape, host: coordinator, port };
    let mut membership = Membership::new(place, plan, inputs, config, pause)?;
    let name = link.name.as_ref().or(job.id.value()).map_or("", String::as_str);
    membership.config.job = text::shorten(name, limits::HOST_NAME_BYTES);
    membership.config.options = recovery_options(config);
    Ok(Some(membership))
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
    fn new(
        Place { mut node, shape, host, port }: Place,
        plan: &Plan,
        inputs: &PlanInputs,
        config: &cli::Config,
        pause: Option<TimedPause>,
    ) -> Result<Self> {
        let seed = random_bytes().map_err(|errno| {
            let problem = format!("the nodes need random numbers to meet: {}", errno.desc());
            Error::new(problem, "allow getrandom")
        })?;
        if config.assigns_ranks() {
            node.index = None;
        }
        let link = Config {
            job: String::new(),
            key: key(&inputs.host),
            seed,
            node,
            shape,
            command_hash: command_hash(inputs),
            hosts: plan.job.hosts.value().map(Rc::clone).unwrap_or_default(),
            address: address::Address { host: host.to_owned(), port: Some(port) }.to_string(),
            join_timeout: config.wait_peers.unwrap_or(DEFAULT_JOIN_TIMEOUT),
            policy: super::policy::of(config, true, pause),
            options: RecoveryOptions::new(),
            agenda: agenda::of(inputs, config, host),
        };
        let endpoint = Endpoint {
            host: host.to_owned(),
            port,
            is_borrowed: false,
            listens_everywhere: config.sums_workers(),
        };
        let is_host = match config.rendezvous() {
            Rendezvous::Dynamic(dynamic) => dynamic.is_host,
            _ => None,
        };
        Ok(Self { config: link, endpoint, is_host })
    }

    /// For training nodes that only meet, and then give the coordinator's port to the workers.
    pub fn for_meeting(
        plan: &Plan,
        inputs: &PlanInputs,
        config: &cli::Config,
        pause: Option<TimedPause>,
    ) -> Result<Self> {
        let job = &plan.job;
        let lacking = |need| Error::new("the nodes can't meet", job.lacks(need));
        let trainers = job.num_nodes.get().ok_or_else(|| lacking(Need::NumNodes))?;
        job.node_rank.get().ok_or_else(|| lacking(Need::NodeRank))?;
        let place = Place {
            node: node(job, &inputs.host, false),
            shape: Shape { trainers, workers: Some(plan.workers.len()), ..Shape::default() },
            host: job.coordinator_host.value().ok_or_else(|| lacking(Need::Coordinator))?,
            port: job.coordinator_port.get().ok_or_else(|| lacking(Need::Coordinator))?,
        };
        let mut membership = Self::new(place, plan, inputs, config, pause)?;
        membership.endpoint.is_borrowed = true;
        let cures = &mut membership.config.agenda.cures;
        cures.port_in_use = if config.sums_workers() {
            "end the program that has it (ss -ltnp names it), or give all nodes another --master-port"
        } else {
            "end the program that has it (ss -ltnp names it), or give all nodes another \
             --coordinator-port"
        };
        Ok(membership)
    }

    /// The same meeting, for `--check`. Only the training nodes come, and they compare their
    /// numbers of workers along with the rest.
    pub fn for_check(mut self, inventory: Inventory) -> Self {
        self.config.shape = Shape { trainers: self.config.shape.trainers, ..Shape::default() };
        self.config.agenda.inventory = Some(inventory);
        self
    }

    pub fn address(&self) -> &str {
        &self.config.address
    }

    pub fn describe(&self) -> String {
        let (address, timeout) = (&self.config.address, text::duration(self.config.join_timeout));
        let how = if self.endpoint.is_borrowed {
            "meets the nodes at"
        } else {
            "links the nodes through"
        };
        format!("a real run {how} {address}, and waits up to {timeout} for all")
    }

    /// For a node that knows its rank.
    pub fn open(self, host: &Host) -> Result<LinkDriver> {
        warn_of_empty_token(host);
        let node = &self.config.node;
        let is_node_0 = (node.role, node.index) == (NodeRole::Trainer, Some(0));
        let listener = if is_node_0 { Some(self.listen()) } else { None };
        LinkDriver::new(self.config, self.endpoint, listener)
    }

    /// Runs the link until `has_met`. Returns `None` if PyTorch has the coordinator's port already,
    /// or asks for it.
    pub fn meet(
        self,
        host: &Host,
        has_met: fn(&Link) -> bool,
        signals: &mut SignalSource,
    ) -> Step<Option<LinkDriver>> {
        let mut driver = if self.config.node.index.is_some() {
            self.open(host)?
        } else {
            self.open_without_rank(host, signals)?
        };
        match driver.meet(has_met, None, signals)? {
            MeetingEnd::FoundPyTorch => Ok(None),
            _ => Ok(Some(driver)),
        }
    }

    /// Node 0 is the first to listen at the coordinator's address.
    fn open_without_rank(mut self, host: &Host, signals: &mut SignalSource) -> Step<LinkDriver> {
        warn_of_empty_token(host);
        let is_here = self.is_host != Some(false) && is_own(&self.endpoint.host, host);
        if !is_here && self.is_host != Some(true) {
            return Ok(LinkDriver::new(self.config, self.endpoint, None)?);
        }
        let listener = self.listen();
        // Scripts give every node is_host=1, and under torchrun all then meet where the endpoint leads.
        if !is_here && let Ok(listener) = &listener {
            let mut member = LinkDriver::new(self.config.clone(), self.endpoint.clone(), None)?;
            if member.meet(|link| link.index().is_some(), Some(listener), signals)?
                == MeetingEnd::Met
            {
                return Ok(member);
            }
        }
        if listener.is_ok() {
            self.config.node.index = Some(0);
        }
        Ok(LinkDriver::new(self.config, self.endpoint, Some(listener))?)
    }

    fn listen(&self) -> Result<Listener> {
        Listener::bind(&self.endpoint).map_err(|error| {
            let purpose = if self.endpoint.is_borrowed { "the other nodes" } else { "the link" };
            let problem = format!(
                "node 0 cannot listen on port {} for {purpose}: {}",
                self.endpoint.port,
                describe(&error)
            );
            Error::new(problem, self.config.agenda.cures.port_in_use)
        })
    }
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
