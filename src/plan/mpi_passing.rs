//! The launcher's side of mpirun: the variables that it carries, and trainit as its launch agent.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use wildmatch::WildMatch;

use crate::base::error::{Error, Result, describe};
use crate::detect;
use crate::detect::mpirun;
use crate::host::Host;
use crate::job::{Job, VARIABLE_PREFIX};
use crate::mpi::agent::{self, AGENT_VARIABLES, is_agent_setting};
use crate::mpi::bundle;
use crate::plan::PlanOptions;
use crate::plan::{Plan, PlanInputs, env_file, size};
use crate::sys::files;

const SETTINGS_FILES: [&str; 5] = [
    "~/.openmpi/mca-params.conf",
    "~/.prte/mca-params.conf",
    "/etc/openmpi/openmpi-mca-params.conf",
    "/usr/local/etc/openmpi-mca-params.conf",
    "/usr/local/etc/prte-mca-params.conf",
];
/// Whatever a glob matches, these describe one host or one process, or belong to MPI itself.
const NEVER_PASSED: [&str; 8] = [
    "OMPI_",
    "PMIX_",
    "PRTE_",
    "PMI_",
    "SM_CURRENT_",
    "AZ_BATCHAI_TASK_INDEX",
    "POLYAXON_TASK_INFO",
    "TF_CONFIG",
];

/// On Batch AI every host runs this image, so the binary is sure to be there.
pub fn is_wanted(job: &Job, options: &PlanOptions) -> bool {
    let is_automatic =
        job.platforms.iter().any(|platform| platform == "batchai") && job.started_by.is_none();
    (is_automatic || !options.pass_env.is_empty()) && options.nproc.is_none()
}

/// Adds the environment bundle and the agent to the plan. Returns the names that must reach mpirun.
pub fn add_bundle(
    plan: &mut Plan,
    inputs: &PlanInputs,
    command: &[OsString],
) -> Result<Vec<String>> {
    let PlanInputs { host, options, .. } = inputs;
    if !is_wanted(&plan.job, options) {
        return Ok(Vec::new());
    }
    let is_surely_needed = !options.pass_env.is_empty() || mpirun::is_mpirun(command);
    let flags = mpirun::flags(command);
    let mut entries = entries(plan, inputs, &[]);
    entries.retain(|(name, _)| {
        !flags.iter().any(|(flag, value)| {
            flag == "x" && value.split('=').next() == name.to_str() && value.contains('=')
        })
    });
    let mut variables = bundle::pack(&entries);

    match (users_agent(host, command), agent()) {
        (Some(setting), _) if is_surely_needed => plan.warnings.push(format!(
            "{setting} sets a launch agent, which stays, so Open MPI's ranks get the job only \
             through `mpirun ... trainit -- COMMAND`"
        )),
        (None, Ok(agent)) => {
            variables.extend(AGENT_VARIABLES.map(|name| (name.to_owned(), agent.clone())))
        }
        (None, Err(error)) if is_surely_needed => return Err(error),
        _ => {}
    }
    let names = variables.keys().cloned().collect();
    plan.shared.append(&mut variables);
    Ok(names)
}

/// The job's own variables, the platform's job-wide ones, and those that a glob matches.
pub fn entries(
    plan: &Plan,
    PlanInputs { host, options, .. }: &PlanInputs,
    more_globs: &[&str],
) -> bundle::Entries {
    let globs = || options.pass_env.iter().map(String::as_str).chain(more_globs.iter().copied());
    let is_job_wide =
        |name: &OsStr| name.to_str().is_some_and(|name| detect::is_job_wide(&plan.job, name));
    let is_chosen = |name: &OsStr| {
        globs().any(|glob| WildMatch::new(glob).matches(&name.to_string_lossy()))
            && !NEVER_PASSED.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
    };
    let inherited = plan.inherited(host).filter(|(name, _)| is_job_wide(name) || is_chosen(name));
    let derived = plan.node_variables().into_iter().filter(|(name, value)| {
        (name.starts_with(VARIABLE_PREFIX) && name != env_file::VARIABLE
            || is_job_wide(name.as_ref()))
            && size::can_be_set(name, value)
    });
    let own =
        derived.chain(options.for_ranks.iter().cloned()).map(|(name, value)| (name.into(), value));
    inherited.map(|(name, value)| (name.clone(), value.clone())).chain(own).collect()
}

/// The launch agent's command. It goes through `env`, because Open MPI 4 drops the ranks of a host
/// that lacks the agent, and exits 0.
fn agent() -> Result<OsString> {
    let path = own_path_for_ranks()?;
    if path
        .as_bytes()
        .iter()
        .any(|byte| !byte.is_ascii_alphanumeric() && !b"/._-+@:,".contains(byte))
    {
        let problem = format!(
            "Open MPI can't start ranks through {}, since it splits that path",
            path.display()
        );
        return Err(Error::new(problem, "install trainit at a path without spaces or quotes"));
    }
    Ok([OsStr::new("/usr/bin/env"), &path, OsStr::new(agent::FLAG)].join(OsStr::new(" ")))
}

pub fn own_path_for_ranks() -> Result<OsString> {
    let unknown = |error| {
        Error::new(
            format!("cannot find trainit's own path, which the ranks need: {}", describe(&error)),
            "start it by its full path",
        )
    };
    files::own_path().map(OsString::from).map_err(unknown)
}

/// Where the user has set an agent. The variables would override one in a file.
fn users_agent(host: &Host, command: &[OsString]) -> Option<String> {
    let is_users =
        |name: &&str| host.var(name).is_some_and(|agent| !agent.text.ends_with(agent::FLAG));
    let mut variables =
        AGENT_VARIABLES.into_iter().chain(["PRTE_MCA_prte_exec_agent", "PRTE_MCA_prte_fork_agent"]);
    if let Some(variable) = variables.find(is_users) {
        return Some(variable.to_owned());
    }
    let flags = mpirun::flags(command);
    if flags.iter().any(|(flag, value)| is_agent_setting(flag) || is_agent_setting(value)) {
        return Some("mpirun's command line".to_owned());
    }
    let home = host.var("HOME").map(|home| home.text).unwrap_or_default();
    let sets_agent = |line: &str| {
        line.split_once('=')
            .is_some_and(|(key, _)| !key.contains('#') && is_agent_setting(key.trim()))
    };
    let mut paths = SETTINGS_FILES.iter().map(|path| path.replace('~', &home));
    paths.find(|path| {
        host.file(path).ok().flatten().is_some_and(|file| file.text.lines().any(sets_agent))
    })
}
