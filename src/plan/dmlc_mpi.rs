//! `trainit dmlc-mpi`: a scheduler or tracker here, and the servers and workers through one mpirun.
//!
//! mpirun starts trainit as every rank. The command and the roles travel in the environment
//! bundle, out of reach of mpirun, which would read a `:` among the arguments as its own.

use std::ffi::{OsStr, OsString};
use std::ops::Range;

use super::options::Dmlc;
use super::{host_ip, mpi_passing};
use crate::base::env::{Environment, Variables};
use crate::base::error::{Error, Result};
use crate::base::{text, words};
use crate::framework::dmlc::{parameter_server_job, role_name};
use crate::job::{Basis, Fact, HostSlots, Known, Need, Role, address};
use crate::mpi::launcher::Flavour;
use crate::mpi::{agent, bundle, hydra};
use crate::plan::placeholders::{Values, expand_all};
use crate::plan::{Plan, PlanInputs, Worker};

const ARGUMENT_ENTRY: &str = "(argument)";
/// A letter for each rank: `w` for a worker, `s` for a server.
const ROLES_ENTRY: &str = "(roles)";
const TRACKER_EXAMPLE: &str = "docker/xgboost_tracker.py in trainit's source";

pub struct DmlcPlan {
    /// Its workers are the scheduler or tracker, then mpirun.
    pub plan: Plan,
    pub helper_name: &'static str,
    pub port: u16,
    pub is_hydra: bool,
}

/// The job as a launcher sees it, with no process yet.
pub fn facts(inputs: &PlanInputs) -> Result<Plan> {
    let PlanInputs { host, options, .. } = inputs;
    let settings = &options.dmlc;
    Plan::of_facts(inputs, |job| {
        if let Some(path) = &settings.hostfile {
            job.set_host_slots(host.users_file(path)?.hostfile()?);
            job.node_rank = None;
        }
        job.role = Some(Fact::read(Role::Launcher, "dmlc-mpi"));
        job.role_index = None;
        Ok(())
    })
}

/// `probe` tells which MPI a launcher is. A preview probes nothing, and notes the command for each.
pub fn plan<E: From<Error>>(
    mut plan: Plan,
    inputs: &PlanInputs,
    probe: impl FnOnce(&OsStr) -> Result<Flavour, E>,
) -> Result<DmlcPlan, E> {
    let PlanInputs { host, options, .. } = inputs;
    let settings = &options.dmlc;
    let is_real = !options.is_preview;
    let workers = settings
        .workers
        .ok_or_else(|| Error::new("dmlc-mpi needs the number of workers", "give -n WORKERS"))?;
    let command =
        if options.command.is_empty() { &options.default_command } else { &options.command };
    check(settings, command)?;

    let job = &plan.job;
    let hosts = match (job.hosts.value(), job.num_nodes.get()) {
        (Some(hosts), _) => {
            HostSlots { hosts: hosts.to_vec(), slots: job.slots.as_deref().map(<[_]>::to_vec) }
        }
        (None, Some(1)) => HostSlots::default(),
        (None, _) => {
            return Err(
                Error::new("dmlc-mpi needs -H HOSTFILE here", job.lacks(Need::Hosts)).into()
            );
        }
    };
    let address = host_ip::choose(settings.host_ip.as_ref(), &hosts.hosts, host, is_real)?
        .unwrap_or_else(|| "<this host's address>".to_owned());
    let stated_port = job.coordinator_port.as_ref().filter(|port| port.basis == Basis::Stated);
    let port = stated_port.map_or_else(host_ip::free_port, |port| Ok(port.value))?;
    let variables_for =
        |role| variables(role, (&address, port), workers, settings.servers, &host.env);

    let (placement, roles) = place(&hosts, workers, settings.servers)?;
    let mut entries = mpi_passing::entries(&plan, inputs, &["DMLC_*"]);
    let for_ranks = variables_for(Role::Worker);
    entries.retain(|(name, _)| name.to_str().is_none_or(|name| !for_ranks.contains_key(name)));
    entries.extend(for_ranks.iter().map(|(name, value)| (name.into(), value.clone())));
    entries.extend(command.iter().map(|word| (ARGUMENT_ENTRY.into(), word.clone())));
    entries.push((ROLES_ENTRY.into(), roles.into()));
    let mut for_mpirun = bundle::pack(&entries);
    for_mpirun.extend(hydra::settings(host));

    let (helper_name, helper) = if settings.servers > 0 {
        ("the scheduler", command)
    } else {
        ("the tracker", &settings.tracker)
    };
    // Each rank replaces its own placeholders. Those that only a rank has stay as they are here.
    let values = Values {
        lookup: &|name| plan.shared.get(name).cloned(),
        any_name: false,
        is_launcher: false,
        may_be_unset: &|_| true,
    };
    plan.workers.push(Worker {
        argv: expand_all(helper, &values)?,
        variables: variables_for(Role::Scheduler),
        rank: None,
        binding: None,
    });
    let mpirun =
        if settings.mpirun.is_empty() { vec!["mpirun".into()] } else { settings.mpirun.clone() };
    let flavours = if is_real { vec![probe(&mpirun[0])?] } else { Flavour::ALL.into() };
    let is_hydra = flavours == [Flavour::Hydra];
    for flavour in flavours {
        let flags =
            flavour.flags(workers + settings.servers, &placement).into_iter().map(OsString::from);
        let argv: Vec<_> = mpirun
            .iter()
            .cloned()
            .chain(flags)
            .chain([mpi_passing::own_path_for_ranks()?, agent::FLAG.into()])
            .collect();
        if !is_real {
            plan.notes.push(format!(
                "if mpirun --version says {}, this runs: {}",
                flavour.name(),
                words::for_shell(&argv)
            ));
        }
        if plan.workers.len() == 1 {
            plan.workers.push(Worker {
                argv,
                variables: for_mpirun.clone(),
                rank: None,
                binding: None,
            });
        }
    }
    if !is_real {
        let servers = workers..workers + settings.servers;
        for (role, task_ids) in [(Role::Worker, 0..workers), (Role::Ps, servers)] {
            if !task_ids.is_empty() {
                plan.notes.push(describe_ranks(task_ids, &variables_for(role), command));
            }
        }
    }
    Ok(DmlcPlan { plan, helper_name, port, is_hydra })
}

fn describe_ranks(task_ids: Range<usize>, variables: &Variables, command: &[OsString]) -> String {
    let variables: Vec<_> =
        variables.iter().map(|(name, value)| format!("{name}={}", value.display())).collect();
    format!(
        "{} of its ranks run: {} DMLC_TASK_ID={}..{} {}",
        task_ids.len(),
        variables.join(" "),
        task_ids.start,
        task_ids.end - 1,
        words::for_shell(command)
    )
}

fn check(settings: &Dmlc, command: &[OsString]) -> Result<()> {
    if command.is_empty() {
        return Err(Error::new("dmlc-mpi has no command to run", "name one after the options"));
    }
    if settings.servers == 0 && settings.tracker.is_empty() {
        return Err(Error::new(
            "with no servers (-s 0) the job is all-reduce and needs a tracker, whose protocol \
             depends on XGBoost's version",
            format!(
                "give --tracker 'python xgboost_tracker.py' (see {TRACKER_EXAMPLE}), or -s SERVERS"
            ),
        ));
    }
    if settings.servers > 0 && !settings.tracker.is_empty() {
        return Err(Error::new(
            "--tracker can't go with servers, whose scheduler is the command itself",
            "drop one of them",
        ));
    }
    Ok(())
}

/// With no servers, the scheduler's role is the tracker's.
fn variables(
    role: Role,
    (host, port): (&str, u16),
    workers: usize,
    servers: usize,
    env: &Environment,
) -> Variables {
    let mut pairs = parameter_server_job(role, (host, port), workers, servers);
    if servers == 0 {
        pairs.retain(|(name, _)| {
            name.starts_with("DMLC_NUM_") || *name == "DMLC_ROLE" && role == Role::Worker
        });
        pairs.extend([
            ("DMLC_TRACKER_URI", host.to_owned()),
            ("DMLC_TRACKER_PORT", port.to_string()),
        ]);
    } else if address::is_loopback(host) && !env.contains_key(OsStr::new("DMLC_INTERFACE")) {
        // By itself MXNet looks for any interface but that one.
        pairs.push(("DMLC_INTERFACE", "lo".to_owned()));
    }
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}

/// Deals the workers, then the servers, round the hosts. A host whose slots are full is passed
/// over until all are. Returns the ranks on each host, and their roles in that order.
fn place(
    list: &HostSlots,
    workers: usize,
    servers: usize,
) -> Result<(Vec<(String, usize)>, String)> {
    let roles = std::iter::repeat_n('w', workers).chain(std::iter::repeat_n('s', servers));
    if list.hosts.is_empty() {
        return Ok((Vec::new(), roles.collect()));
    }
    let slots = |host: usize| list.slots.as_ref().map_or(1, |slots| slots[host]);
    let rounds = (0..)
        .map(|round| (0..list.hosts.len()).filter(|host| slots(*host) > round).collect::<Vec<_>>());
    let slot_hosts: Vec<_> =
        rounds.take_while(|round| !round.is_empty()).flatten().take(workers + servers).collect();
    if slot_hosts.is_empty() {
        return Err(Error::new(
            format!("none of {} has a slot", text::some_of(&list.hosts)),
            "give them slots",
        ));
    }
    let mut on_host = vec![String::new(); list.hosts.len()];
    for (role, host) in roles.zip(slot_hosts.iter().cycle()) {
        on_host[*host].push(role);
    }
    let used = list.hosts.iter().zip(&on_host).filter(|(_, roles)| !roles.is_empty());
    Ok((used.map(|(host, roles)| (host.clone(), roles.len())).collect(), on_host.concat()))
}

/// In a rank: sets its role's variables, and returns its trainit's arguments. `None` in other jobs.
pub fn take_role(
    entries: &mut bundle::Entries,
    env: &mut Environment,
) -> Result<Option<Vec<OsString>>> {
    let mut take = |wanted: &str| {
        entries
            .extract_if(.., |(name, _)| name == wanted)
            .map(|(_, value)| value)
            .collect::<Vec<_>>()
    };
    let Some(roles) = take(ROLES_ENTRY).pop() else { return Ok(None) };
    let (roles, command) = (roles.into_encoded_bytes(), take(ARGUMENT_ENTRY));
    let rank = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID"]
        .iter()
        .find_map(|name| env.get(OsStr::new(name))?.to_str()?.parse().ok());
    let rank: usize = rank.filter(|rank| *rank < roles.len()).ok_or_else(|| {
        Error::new("mpirun gave this process no rank of the job", "use Open MPI or MPICH")
    })?;

    let index = roles[..rank].iter().filter(|role| **role == roles[rank]).count();
    let workers = roles.iter().filter(|role| **role == b'w').count();
    let (role, task_id) =
        if roles[rank] == b'w' { (Role::Worker, index) } else { (Role::Ps, workers + index) };
    // These beat whatever Hydra has copied from the launcher.
    env.extend(entries.extract_if(.., |(name, _)| name.as_encoded_bytes().starts_with(b"DMLC_")));
    env.insert("DMLC_ROLE".into(), role_name(role).into());
    env.insert("DMLC_TASK_ID".into(), task_id.to_string().into());
    let options = [
        "--export",
        "none",
        "--env-file",
        "none",
        "--role",
        role.name(),
        "--role-index",
        &index.to_string(),
        "--",
    ]
    .map(OsString::from);
    Ok(Some(options.into_iter().chain(command).collect()))
}
