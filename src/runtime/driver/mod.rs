//! The loop: sleep until something happens, tell the supervisor, and do what it says.

mod collecting;
mod effects;
mod events;
mod saves;
mod telling;
mod training;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Instant;

use log::{debug, warn};
use saves::Saves;
use training::Training;

use super::adopted::AdoptedPipes;
use super::hints::Hints;
use super::journal::Journal;
use super::memory::Cgroup;
use super::output::{self, Output};
use super::saves::SaveSettings;
use super::scratch::Scratch;
use super::spawner::{KillOnParentExit, Spawner};
use super::status_file::StatusFile;
use super::terminal::Terminal;
use super::{Launch, LinkDriver, SignalSource, is_pid_1, own_readers, procfs};
use crate::base::node::Node;
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::link::Task;
use crate::process_tree::table::ProcessTable;
use crate::report::{History, Report};
use crate::supervisor::{Event, Supervisor, Surroundings};
use crate::sys::process::has_children;
use crate::sys::signals;

struct Driver<'a> {
    supervisor: Supervisor,
    link: Option<LinkDriver>,
    node: Node,
    signals: &'a mut SignalSource,
    spawner: Spawner,
    /// Whether anything may have to start after the first attempt.
    starts_again: bool,
    /// The running workers.
    workers: BTreeMap<Pid, Option<KillOnParentExit>>,
    terminal: Terminal,
    procfs: procfs::Reader,
    /// The last that the supervisor was given.
    table: Option<std::rc::Rc<ProcessTable>>,
    adopted: AdoptedPipes,
    capture: Option<OwnedFd>,
    output: Option<Output>,
    scratch: Option<Scratch>,
    training: Option<Training>,
    saves: Option<Saves>,
    /// What ran before the first attempt.
    daemons: Vec<Pid>,
    records_errors: bool,
    recorder_pipes: Option<PathBuf>,
    root: Option<PathBuf>,
    cgroup: Option<Cgroup>,
    status: Option<StatusFile>,
    journal: Option<&'a mut Journal>,
    history: History,
    hints: Hints,
    pending: Option<Pending>,
    must_reap: bool,
}

/// An effect that takes time.
#[derive(Clone, Copy)]
enum Pending {
    Collect { has_failed: bool, until: Instant },
    Flush { next_look: Instant },
}

pub fn run(launch: Launch, signals: &mut SignalSource, journal: Option<&mut Journal>) -> Report {
    // If it were ignored, as a parent may leave it, the kernel would discard every status.
    signals::restore_default(Signal::CHLD);
    if !is_pid_1() && nix::sys::prctl::set_child_subreaper(true).is_err() {
        debug!("cannot become a subreaper, so orphans go to another process");
    }
    let mut driver = match Driver::new(launch, signals) {
        Ok(driver) => Driver { journal, ..driver },
        Err(error) => return error.into(),
    };
    output::stop_waiting();
    driver.carry_out_effects();
    driver.tell(Event::Timeout);
    // This overlaps with the workers' own start-up.
    driver.signals.listen();
    loop {
        driver.settle();
        if driver.is_done() {
            return driver.finish();
        }
        driver.wait();
    }
}

impl<'a> Driver<'a> {
    fn new(launch: Launch, signals: &'a mut SignalSource) -> crate::base::error::Result<Self> {
        let Launch { workers, policy, node, .. } = launch;
        let (now, count) = (Instant::now(), workers.len());
        let specs = workers.iter().map(|worker| worker.spec.clone()).collect();
        let mut spawner =
            Spawner::new(workers, launch.environment, &launch.hook, policy.is_preparation)?;
        spawner.keeps_terminal = launch.keeps_terminal;
        let starts_again = policy.may_restart() || !launch.hook.is_empty();
        let mut surroundings =
            Surroundings { is_pid_1: is_pid_1(), node: node.clone(), ..Surroundings::default() };
        if has_children() && procfs::is_available() {
            let daemons = procfs::descendants();
            surroundings.daemons = daemons.iter().map(|it| (it.id(), it.group)).collect();
            surroundings.own_outputs = own_readers::outputs();
        }
        let daemons: Vec<_> = surroundings.daemons.iter().map(|((pid, _), _)| *pid).collect();
        let mut training = None;
        let mut saves = None;
        if policy.checks_training {
            training = Some(Training::new(&launch.training, &policy, &launch.scratch_places)?);
            saves = Some(Saves::start(SaveSettings {
                checkpoints: launch.training.checkpoints,
                daemons: daemons.clone(),
                ignored_directories: launch.training.log_directories,
            })?);
        }
        let scratch = Scratch::create(&launch.scratch_places, count, launch.kept_files);
        if scratch.is_none() && !launch.scratch_places.is_empty() {
            warn!(
                "the workers get no heartbeat or error file, since no directory is writable; set TMPDIR"
            );
        }
        Ok(Self {
            supervisor: Supervisor::new(now, policy, surroundings, specs),
            link: launch.link,
            node,
            signals,
            spawner,
            starts_again,
            workers: BTreeMap::new(),
            terminal: Terminal::default(),
            procfs: procfs::Reader::new(launch.knows_launchers),
            table: None,
            adopted: AdoptedPipes::default(),
            capture: launch.capture,
            hints: Hints::new(launch.setup, launch.watching.is_some()),
            history: History::new(
                launch.watching.as_ref().is_some_and(|watching| watching.keeps_order),
            ),
            output: launch.watching.map(|watching| Output::new(watching, count)),
            scratch,
            training,
            saves,
            daemons,
            records_errors: launch.records_errors,
            recorder_pipes: launch.recorder_pipes,
            root: launch.root,
            cgroup: None,
            status: StatusFile::new(now, launch.status_file, launch.metrics),
            journal: None,
            pending: None,
            must_reap: false,
        })
    }

    /// Hands in an event, and carries out all that follows from it on this node.
    fn tell(&mut self, event: Event) {
        self.handle(event);
        self.carry_out_effects();
    }

    fn carry_out_effects(&mut self) {
        while let Some(effect) = self.supervisor.poll_effect() {
            if let Some(answer) = self.carry_out(effect) {
                self.handle(answer);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let (now, phase) = (Instant::now(), self.supervisor.phase_name());
        let is_routine = matches!(
            event,
            Event::Timeout
                | Event::Progress(_)
                | Event::Checked(_)
                | Event::Saves { .. }
                | Event::OutputBlocked(_)
        );
        self.supervisor.handle(now, event);
        if let Some(status) = &mut self.status {
            status.note_change(now, !is_routine || phase != self.supervisor.phase_name());
        }
    }

    /// Lets the link and the supervisor answer each other until neither has more to say.
    fn settle(&mut self) {
        while let Some(driver) = &mut self.link {
            let now = Instant::now();
            let task = driver.next_task(now).or_else(|| {
                driver.link.observe(now, &self.supervisor);
                driver.next_task(now)
            });
            match task {
                Some(Task::Order(order)) => self.tell(Event::Order(order)),
                Some(Task::Alert(alert)) => self.on_alert(alert),
                Some(Task::Stacks(stacks)) => self.answer_stacks_clients(&stacks),
                None => break,
            }
        }
        if let Some(output) = &mut self.output {
            output.is_stopping = self.supervisor.is_saving();
        }
        self.publish();
    }

    fn is_done(&self) -> bool {
        self.supervisor.is_done()
            && self.link.as_ref().is_none_or(|driver| driver.link.may_exit(Instant::now()))
    }

    fn finish(mut self) -> Report {
        self.terminal.take_back();
        let status = self.status.take().map(|file| (file, self.current_status()));
        let mut report = self.history.finish(self.supervisor.outcome());
        report.lost_output_bytes = self.output.map_or(0, Output::finish);
        report.goodput = self.journal.and_then(Journal::final_goodput);
        if let Some((file, status)) = status {
            file.finish(status.with_end(&report));
        }
        report
    }
}
