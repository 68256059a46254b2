//! Which checks of the set-up apply to a plan, and what their findings do to it.

use super::{Plan, PlanInputs};
use crate::base::words;
use crate::framework;
use crate::host::Host;
use crate::job::Known;
use crate::setup::failure::JobSetup;
use crate::setup::gloo::{self, GlooAddress};
use crate::setup::interfaces::{GLOO_VARIABLE, Interfaces, NCCL_VARIABLE};
use crate::setup::limits::{self, OpenFiles};
use crate::setup::port::CoordinatorPort;
use crate::setup::{Check, Finding, loopback, processors, storage};
use crate::sys::files::read_generated;

/// trainit exports every framework's variables unless it is told which, so it often can't know.
#[derive(Clone, Copy, PartialEq)]
enum UsesTorch {
    No,
    Maybe,
    Yes,
}

impl Plan {
    /// Makes the checks that come before a start. Faults become warnings, and Gloo may be given an
    /// interface. A job of one process has nothing to check, and pays nothing.
    pub fn check_before_start(&mut self, inputs: &PlanInputs) {
        let PlanInputs { host, options, .. } = inputs;
        // These describe another machine, about which this one tells nothing.
        let is_elsewhere = host.is_replay() || options.is_preview && options.hostname.is_some();
        let checks = if is_elsewhere {
            Vec::from_iter(self.coordinator_check(""))
        } else if self.has_peers(inputs) {
            self.network_and_cpu_checks(inputs)
        } else {
            return;
        };
        // Under srun or mpirun, every rank of a node would say the same.
        let is_first_here = self.job.local_rank.get().is_none_or(|rank| rank == 0);
        for Check { finding, .. } in checks {
            match finding {
                Finding::Fault(fault) if is_first_here => self.warnings.push(fault),
                Finding::Note(note) if is_first_here => self.notes.push(note),
                _ => {}
            }
        }
    }

    /// `--check`: those checks, and the ones that otherwise wait for a failure.
    pub fn check_everything(&mut self, inputs: &PlanInputs) -> Vec<Check> {
        let host = &inputs.host;
        let mut checks = self.network_and_cpu_checks(inputs);
        let mut add = |subject, finding| checks.push(Check::new(subject, finding));
        if let Some(finding) = &self.binding_finding {
            add("binding", finding.clone());
        }
        if let Some(port) = self.coordinator_port(inputs) {
            add("port", port.check());
        }
        add("shared memory", storage::check_shared_memory());
        if let Some(open_files) = OpenFiles::current() {
            add("open files", open_files.check(self.job.processes().unwrap_or(1)));
        }
        add("locked memory", limits::check_locked_memory(host));
        let temporary = host.raw("TMPDIR").unwrap_or("/tmp".as_ref());
        let directories = std::env::current_dir().into_iter().chain([temporary.into()]).collect();
        for finding in storage::check_disks(directories) {
            add("disk", finding);
        }
        checks
    }

    /// What the hints after a failure will need to know.
    pub fn job_setup(&self, inputs: &PlanInputs) -> JobSetup {
        JobSetup {
            directory: std::env::current_dir().unwrap_or_default(),
            port: self.coordinator_port(inputs),
            is_one_node: self.job.num_nodes.get() == Some(1),
            command_without_rank: self.lacks_rank.then(|| self.workers[0].argv.clone()),
        }
    }

    fn has_peers(&self, inputs: &PlanInputs) -> bool {
        !self.job.is_alone() || inputs.options.nproc.is_some()
    }

    fn network_and_cpu_checks(&mut self, inputs: &PlanInputs) -> Vec<Check> {
        let PlanInputs { host, options, .. } = inputs;
        let has_other_nodes = self.job.num_nodes.get() != Some(1);
        let mut hosts_file = String::new();
        if has_other_nodes {
            hosts_file = read_generated("/etc/hosts").unwrap_or_default();
        }
        let mut checks = Vec::from_iter(self.coordinator_check(&hosts_file));
        let mut add = |subject, finding| checks.push(Check::new(subject, finding));
        if let Some(nproc) = &options.nproc
            && self.workers.len() > 1
        {
            add("CPUs", processors::check(host, self.workers.len(), &nproc.source));
        }
        // A launcher or a parameter server joins no collective.
        if self.job.role.get().is_some_and(|role| !role.trains()) {
            return checks;
        }
        if let Some(value) = interface_setting(host, NCCL_VARIABLE) {
            add("interface", Interfaces::read().check_nccl(&value));
        }
        if let Some(value) = interface_setting(host, GLOO_VARIABLE) {
            add("interface", Interfaces::read().check_gloo(&value));
        } else if has_other_nodes && let Some(finding) = self.help_gloo(inputs, &hosts_file) {
            add("host name", finding);
        }
        checks
    }

    fn coordinator_check(&self, hosts_file: &str) -> Option<Check> {
        Some(Check::new("coordinator", loopback::check(&self.job, hosts_file)?))
    }

    /// Gives Gloo an interface, if its own choice can't work.
    fn help_gloo(&mut self, inputs: &PlanInputs, hosts_file: &str) -> Option<Finding> {
        let uses_torch = self.uses_torch(inputs);
        if uses_torch == UsesTorch::No {
            return None;
        }
        Some(match gloo::examine(&self.job, self.job.coordinator_host.value()?, hosts_file) {
            GlooAddress::Left(finding) => finding,
            GlooAddress::Replaced { problem, interface } => {
                let note = format!("{problem}; setting {GLOO_VARIABLE}={interface} to cure that");
                self.recorded.insert(GLOO_VARIABLE.to_owned(), interface.clone().into());
                self.shared.insert(GLOO_VARIABLE.to_owned(), interface.into());
                Finding::Note(note)
            }
            GlooAddress::Unusable { problem, cure } if uses_torch == UsesTorch::Yes => {
                Finding::fault(problem, cure)
            }
            GlooAddress::Unusable { problem, cure } => {
                Finding::Note(format!("{problem}; if the job uses Gloo, {cure}"))
            }
        })
    }

    fn uses_torch(&self, PlanInputs { host, options, .. }: &PlanInputs) -> UsesTorch {
        let is_exported = self.sets_for_workers("MASTER_ADDR");
        let is_asked_for = options.nproc.is_some() || options.export.named.contains(&"torch");
        let runs_launcher =
            self.workers.first().is_some_and(|worker| words::mentions_launcher(&worker.argv));
        let is_for_another = host.has("TF_CONFIG") || host.has("JAX_COORDINATOR_ADDRESS");
        if host.has("MASTER_ADDR") || runs_launcher {
            UsesTorch::Yes
        } else if !is_exported || is_for_another && !is_asked_for {
            UsesTorch::No
        } else if is_asked_for {
            UsesTorch::Yes
        } else {
            UsesTorch::Maybe
        }
    }

    /// The coordinator's port, if a worker of this trainit is to listen on it.
    fn coordinator_port(&self, inputs: &PlanInputs) -> Option<CoordinatorPort> {
        let PlanInputs { host, options, .. } = inputs;
        let has_rank_0 = self.workers.first()?.rank == Some(0);
        let is_told = ["MASTER_PORT", "JAX_COORDINATOR_ADDRESS"]
            .iter()
            .any(|name| self.sets_for_workers(name) || host.has(name));
        let is_served_by_torchrun = framework::torchruns_port(&self.job, host, &[]).is_some();
        if !has_rank_0 || !is_told || is_served_by_torchrun {
            return None;
        }
        Some(CoordinatorPort::new(self.job.coordinator_port.as_ref()?, options.is_torchrun()))
    }
}

/// The value as the library reads it, with any quotes or spaces. Both ignore a single character.
fn interface_setting(host: &Host, variable: &str) -> Option<String> {
    let value = host.raw(variable).filter(|value| value.len() > 1)?;
    Some(value.to_string_lossy().into_owned())
}
