//! A real run, step by step: set up, plan, wait for peers, write the env file, supervise, report.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use log::{info, warn};

use super::meeting::{self, Met};
use super::mpi_rank::MpiRank;
use super::publish::{self, ReportFile};
use super::{Step, linking, mpi_probe, peers, policy, recovery, source, status, telling};
use crate::base::env::Environment;
use crate::base::error::{Error, describe};
use crate::base::signal::{Signal, SignalSet};
use crate::base::words;
use crate::cli::{self, Config, Resolved};
use crate::host::Host;
use crate::plan::env_file::{self, Destination};
use crate::plan::{Plan, PlanInputs, dmlc_mpi, explain, mpi_passing};
use crate::report::Report;
use crate::report::status::Status;
use crate::runtime::journal::Journal;
use crate::runtime::{
    self, ExitBarrier, Launch, SignalSource, WorkerCommand, output, own_readers, program,
};
use crate::supervisor::{Leftovers, TimedPause, WorkerSpec};
use crate::sys::files::{self, Temporary};
use crate::sys::signals;

const ENV_FILE_MODE: u32 = 0o600;
const STATUS_FILE_MODE: u32 = 0o666;

pub struct Run {
    inputs: PlanInputs,
    config: Config,
    mpi_rank: Option<MpiRank>,
    report_file: Option<ReportFile>,
    error_file: Option<PathBuf>,
    began: Instant,
    pause: Option<TimedPause>,
    journal: Option<Journal>,
    barrier: Option<ExitBarrier>,
    /// The status file while the nodes meet. The run's own may get another path.
    early_status: Option<Temporary>,
    /// Files that go when trainit does.
    temporaries: Vec<Temporary>,
}

pub fn run(
    inputs: PlanInputs,
    config: Config,
    mpi_rank: Option<MpiRank>,
    arguments: &[OsString],
) -> u8 {
    let report_file = config.report.clone().map(ReportFile::new);
    let mut run = Run {
        inputs,
        config,
        mpi_rank,
        report_file,
        error_file: None,
        began: Instant::now(),
        pause: None,
        journal: None,
        barrier: None,
        early_status: None,
        temporaries: Vec::new(),
    };
    let report = run.execute(arguments).unwrap_or_else(|report| *report);
    run.temporaries.clear();
    run.early_status = None;
    publish::failure(&report, &run.inputs.host, run.error_file.as_deref());
    if let Some(file) = run.report_file {
        file.write(&report);
    }
    if let Some(journal) = run.journal {
        journal.finish(&report);
    }
    let outcome = &report.outcome;
    if outcome.stop_signal() == Some(Signal::INT) && outcome.status == Signal::INT.exit_status() {
        output::drain();
        own_readers::await_their_end();
        runtime::die_of_interrupt();
    }
    leave(&report, run.mpi_rank.as_ref())
}

/// For an error in the options themselves.
pub fn refuse(
    error: Error,
    arguments: &[OsString],
    env: Environment,
    mpi_rank: Option<&MpiRank>,
) -> u8 {
    let report = Report::from(error);
    let report_path = cli::salvage::report_path(arguments, &env);
    // Anywhere else this may be a typo at a prompt, which is no cause for the job's end.
    if runtime::is_pid_1() {
        publish::failure(&report, &Host::new(env, None, None), None);
    } else {
        report.log();
    }
    if let Some(path) = report_path {
        ReportFile::new(path).write(&report);
    }
    leave(&report, mpi_rank)
}

fn leave(report: &Report, mpi_rank: Option<&MpiRank>) -> u8 {
    // The cause must be out before mpirun hears of a failure, and ends everything.
    output::drain();
    own_readers::await_their_end();
    mpi_rank.map_or(report.outcome.status, |rank| rank.leave(&report.outcome))
}

impl Run {
    fn execute(&mut self, arguments: &[OsString]) -> Step<Report> {
        if let Some(signal) = self.config.parent_death {
            follow_parent(signal);
        }
        let mut signals = SignalSource::new()?;
        if !self.inputs.options.sources.is_empty() {
            let (env, unset) = source::run(&self.inputs, &mut signals)?;
            let Resolved { config, plan } = cli::parse(arguments, &env)?;
            self.inputs.continue_with(plan, env, unset);
            self.config = config.with_paths_of(&self.config);
            if self.report_file.is_none() {
                self.report_file = self.config.report.clone().map(ReportFile::new);
            }
        }
        self.pause = policy::pause(&self.config, &self.inputs.host, self.began)?;
        let (mut launch, plan) = if self.inputs.options.is_dmlc {
            self.dmlc_launch(&mut signals)?
        } else {
            self.worker_launch(&mut signals)?
        };
        if let Some(rank) = &self.mpi_rank {
            rank.adjust(&mut launch.policy);
        }
        if self.inputs.options.exec {
            return Err(become_worker(launch, signals));
        }
        self.early_status = None;
        let files = recovery::prepare_files(&mut launch, &plan, &self.inputs, &self.config)?;
        self.journal = telling::prepare(&mut launch, &plan, &self.config, self.began)?;
        self.temporaries.extend(files.temporary_status);
        self.error_file = files.own_error_file;
        drop(plan);
        let report = runtime::run(launch, &mut signals, self.journal.as_mut());
        if let Some(barrier) = self.barrier.take()
            && report.outcome.status == 0
        {
            barrier.wait(&mut signals);
        }
        Ok(report)
    }

    fn meet(&mut self, env_file: Option<&Path>, signals: &mut SignalSource) -> Step<Met> {
        if !meeting::is_needed(&self.config) {
            return Ok(Met::default());
        }
        // A probe must find a node healthy while it waits. A later write reports any error.
        if self.config.watch.is_some() {
            let (path, is_temporary) = match self.config.status_file() {
                Some(path) => (path.clone(), false),
                None => status::default_path(env_file, &self.inputs),
            };
            let status = Status::starting(&self.inputs.host.name()).to_json();
            if files::replace(&path, status.as_bytes(), STATUS_FILE_MODE).is_ok() && is_temporary {
                self.early_status = Some(Temporary(path));
            }
        }
        meeting::hold(&mut self.inputs, &self.config, self.pause, signals)
    }

    fn worker_launch(&mut self, signals: &mut SignalSource) -> Step<(Launch, Plan)> {
        let mut destinations =
            env_file::destinations(&self.inputs.host, &self.inputs.options).into_iter().peekable();
        let met = self.meet(destinations.peek().map(Destination::path), signals)?;
        self.barrier = met.barrier;
        let inputs = &self.inputs;
        let mut plan = Plan::new(inputs, destinations.peek().map(Destination::path))?;
        plan.check_before_start(inputs);
        let membership = linking::membership(&plan, inputs, &self.config, self.pause)?;
        plan.warnings.retain(|warning| !met.warnings.contains(warning));
        self.announce(&plan, membership.is_some() || self.config.sums_workers(), signals)?;
        while let Some(destination) = destinations.next() {
            let (path, text) = (destination.path(), env_file::render(&plan.recorded));
            let written = match destination {
                Destination::Temporary(_) => Temporary::create(path, &text, ENV_FILE_MODE)
                    .map(|(file, _)| self.temporaries.push(file)),
                _ => files::replace(path, &text, ENV_FILE_MODE),
            };
            let Err(error) = written else { break };
            let problem =
                format!("cannot write the env file {}: {}", path.display(), describe(&error));
            let error = Error::new(
                problem,
                "set TRAINIT_ENV_FILE (--env-file) to a writable path, or to none",
            );
            match (&destination, destinations.peek()) {
                (Destination::Chosen(_), _) => return Err(error.into()),
                (_, None) => warn!("{error}"),
                _ => {}
            }
            plan = Plan::new(inputs, destinations.peek().map(Destination::path))?;
            plan.check_before_start(inputs);
        }
        let mut launch = self.launch(&mut plan, membership.is_some());
        if let Some(membership) = membership {
            launch.link = Some(met.link.map_or_else(|| membership.open(&inputs.host), Ok)?);
        }
        Ok((launch, plan))
    }

    fn dmlc_launch(&self, signals: &mut SignalSource) -> Step<(Launch, Plan)> {
        let inputs = &self.inputs;
        let facts = dmlc_mpi::facts(inputs)?;
        linking::membership(&facts, inputs, &self.config, self.pause)?;
        self.announce(&facts, false, signals)?;
        let dmlc_mpi::DmlcPlan { mut plan, helper_name, port, is_hydra } =
            dmlc_mpi::plan(facts, inputs, |mpirun| mpi_probe::probe(mpirun, inputs, signals))?;
        let mut launch = self.launch(&mut plan, false);
        for (worker, name) in launch.workers.iter_mut().zip([helper_name, "mpirun"]) {
            worker.spec.name = name.to_owned();
            worker.spec.is_helper = name == helper_name;
        }
        // MXNet's roles wait for their scheduler, but XGBoost's workers soon give up on a tracker.
        launch.policy.first_listens_on = (inputs.options.dmlc.servers == 0).then_some(port);
        // MPICH's mpirun exits 0 when a signal has killed its ranks.
        launch.policy.stop_is_failure = true;
        launch.policy.watches_launcher = is_hydra;
        launch.policy.stops.leftovers.get_or_insert(Leftovers::Stop);
        Ok((launch, plan))
    }

    /// Says who this node is, and then waits for the others' names if asked to. The link waits for
    /// the nodes themselves.
    fn announce(&self, plan: &Plan, is_linked: bool, signals: &mut SignalSource) -> Step<()> {
        for line in explain::identity(&plan.job).iter().chain(&plan.notes) {
            info!("{line}");
        }
        for warning in &plan.warnings {
            warn!("{warning}");
        }
        match self.config.wait_peers {
            Some(timeout) if !is_linked => {
                peers::wait(peers::needed_names(&plan.job), timeout, signals)
            }
            _ => Ok(()),
        }
    }

    /// Whether the command is a training job, which a third Ctrl-C must be able to end. Any other
    /// may be interactive, and gets the terminal from the start.
    fn keeps_terminal(&self) -> bool {
        let options = &self.inputs.options;
        let is_training = self.config.watch.is_some()
            || options.nproc.is_some()
            || words::runs_python_script(&options.command);
        is_training && self.config.stops.kills_at_third_interrupt
    }

    fn launch(&self, plan: &mut Plan, is_linked: bool) -> Launch {
        let PlanInputs { host, options, .. } = &self.inputs;
        let mut environment = program::environment(plan.inherited(host));
        environment.extend(program::environment(&plan.shared));
        let has_ranks = plan.job.started_by.is_some() || is_linked;
        let command = |worker: &mut crate::plan::Worker| {
            // The ranks beneath a launcher are its own to name.
            let launcher = if is_linked { words::launcher(&worker.argv) } else { None };
            let rank = if launcher.is_none() { worker.rank } else { None };
            let name = match rank {
                Some(rank) if has_ranks => format!("rank {rank}"),
                _ => launcher.unwrap_or("the worker").to_owned(),
            };
            WorkerCommand {
                spec: WorkerSpec { name, rank, is_helper: false },
                environment: program::environment(&worker.variables),
                argv: std::mem::take(&mut worker.argv),
                cpus: worker.binding.take().map(|binding| binding.cpus),
            }
        };
        Launch {
            setup: plan.job_setup(&self.inputs),
            workers: plan.workers.iter_mut().map(command).collect(),
            environment,
            policy: policy::of(&self.config, is_linked, self.pause),
            keeps_terminal: self.keeps_terminal(),
            node: linking::node(&plan.job, host, is_linked),
            root: options.root.clone(),
            knows_launchers: options.is_dmlc || mpi_passing::is_wanted(&plan.job, options),
            ..Launch::default()
        }
    }
}

fn follow_parent(signal: Signal) {
    let parent = nix::unistd::getppid();
    if let Err(error) = signals::receive_when_parent_dies(signal) {
        warn!("cannot ask for {signal} when the parent dies: {}", error.desc());
    } else if nix::unistd::getppid() != parent {
        let _ = signals::send(nix::unistd::getpid(), signal);
    }
}

/// Returns only if the worker can't, or shouldn't, start.
fn become_worker(
    Launch { mut workers, mut environment, .. }: Launch,
    mut source: SignalSource,
) -> Box<Report> {
    // As PID 1 the worker would ignore a stop signal that came before its handler.
    source.listen();
    signals::set_mask(SignalSet::ALL);
    if let Some(signal) = source.take_endings().pop() {
        return Report::stopped_before_start(signal).into();
    }
    let _ = nix::sys::prctl::set_child_subreaper(false);
    let worker = workers.swap_remove(0);
    if let Some(cpus) = &worker.cpus
        && let Err(error) = nix::sched::sched_setaffinity(nix::unistd::getpid(), &cpus.to_mask())
    {
        warn!("cannot bind the worker to its CPUs: {}", error.desc());
    }
    output::drain();
    environment.extend(worker.environment);
    let Err(error) = program::exec(&worker.argv, &environment);
    error.into()
}
