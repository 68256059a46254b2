//! Looking inside the workers: the observer that runs in each Python, and what `/proc` adds to it.
//!
//! The driver calls `reset` before an attempt, `variables` and `note_start` for each worker, and
//! `handle` when `fd` is readable or `poll_timeout` has passed.

mod absence;
mod channel;
mod folder;
mod round;
mod stacks_server;
mod survey;
mod traffic;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use absence::Absence;
use channel::{Channel, ConnectionId, Received};
use folder::Folder;
use nix::errno::Errno;
use nix::sys::signal::kill;
use round::Round;
pub use stacks_server::StacksServer;
use survey::{Request, Survey};

use crate::base::error::{Error, Result, describe};
use crate::base::process::Pid;
use crate::training::evidence::ScriptEnd;
use crate::training::roles::{self, Role};
use crate::training::sample::RankSample;
use crate::training::script_ends::ScriptEnds;
use crate::training::straggler::NodeWaits;
use crate::training::tracker::{Periods, Tracker};

// `sitecustomize.py` has these three too.
const SETTINGS: &str = "TRAINIT_JOB_OBSERVER";
const STACK_REQUEST: u8 = b's';
const RECOUNT_REQUEST: u8 = b'r';
/// Enough to read what a worker sent before it ended.
const LAST_READS: usize = 16;

pub struct Observers {
    periods: Periods,
    folder: Folder,
    channel: Channel,
    survey: Survey,
    absence: Absence,
    attempt: Attempt,
}

#[derive(Default)]
struct Attempt {
    /// Each worker from outside, by its place. It stands in while no observer runs in it.
    workers: BTreeMap<usize, Tracker>,
    observed: BTreeMap<ConnectionId, Tracker>,
    script_ends: ScriptEnds,
    /// The furthest of the ranks that have gone.
    last_steps: Option<RangeInclusive<u64>>,
    last_survey: Option<Instant>,
    round: Option<Round>,
}

impl Observers {
    /// The observer's file goes into the first of `places` that takes it. `shortest_limit` is the
    /// least time after which the job may count as hung.
    pub fn new(places: &[PathBuf], shortest_limit: Duration) -> Result<Self> {
        let channel = Channel::open().map_err(|error| {
            Error::new(
                format!("cannot open a socket for the observer: {}", describe(&error)),
                "allow Unix sockets in this container, or give --observe=off",
            )
        })?;
        Ok(Self {
            periods: Periods::within(shortest_limit),
            folder: Folder::new(places),
            channel,
            survey: Survey::default(),
            absence: Absence::new(shortest_limit),
            attempt: Attempt::default(),
        })
    }

    pub fn reset(&mut self) {
        self.channel.reset();
        self.absence.begin_attempt();
        self.attempt = Attempt::default();
    }

    /// What makes a worker's Python load the observer. `pythonpath` is the one it would have had.
    pub fn variables(
        &mut self,
        worker: usize,
        pythonpath: Option<&OsStr>,
    ) -> Vec<(&'static str, OsString)> {
        let Some(folder) = self.folder.install() else { return Vec::new() };
        let mut path = OsString::from(folder);
        // An empty entry would put the working directory on `sys.path`.
        if let Some(rest) = pythonpath.filter(|rest| !rest.is_empty()) {
            path.push(":");
            path.push(rest);
        }
        let Channel { name, key, .. } = &self.channel;
        let settings = format!("{name},{key},{worker},{}", self.periods.report.as_millis());
        vec![("PYTHONPATH", path), (SETTINGS, settings.into())]
    }

    pub fn note_start(&mut self, worker: usize, pid: Pid) {
        let tracker = Tracker::unobserved(Instant::now(), self.periods, worker, pid);
        self.attempt.workers.insert(worker, tracker);
        self.attempt.script_ends.note_start(worker, pid);
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.channel.fd()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.attempt.round.as_ref().map(Round::deadline)
    }

    /// Returns whether anything came.
    pub fn handle(&mut self, now: Instant) -> bool {
        let received = self.channel.receive(now);
        let has_news = !received.is_empty();
        for (id, message) in received {
            self.note(now, id, message);
        }
        self.signal_the_silent(now);
        has_news
    }

    fn note(&mut self, now: Instant, id: ConnectionId, message: Received) {
        let attempt = &mut self.attempt;
        match message {
            Received::Hello(hello, pid) if attempt.script_ends.has_worker(hello.worker) => {
                self.absence.note_greeting(pid);
                attempt.observed.insert(id, Tracker::observed(now, self.periods, hello, pid));
            }
            Received::Hello(..) => self.channel.close(id),
            Received::Report(report) => {
                let Some(tracker) = attempt.observed.get_mut(&id) else { return };
                if report.is_answer
                    && let Some(round) = &mut attempt.round
                {
                    round.awaited.remove(&id);
                }
                tracker.note_report(now, *report);
                if tracker.take_doubt_about_backlog(now) {
                    self.channel.send(id, RECOUNT_REQUEST);
                }
                if tracker.script_end().is_some() {
                    attempt.note_script_end(id);
                }
            }
            Received::Text(line) => {
                if let Some(round) = &mut attempt.round {
                    round.note_dump_line(id, &line);
                }
            }
            Received::Closed => attempt.forget(id),
        }
    }

    /// One for each rank, and one for each running worker in which no rank is observed.
    pub fn samples(&mut self, now: Instant) -> Vec<RankSample> {
        self.attempt.workers.retain(|_, worker| kill(worker.pid(), None) != Err(Errno::ESRCH));
        self.take_readings();
        let is_due = self.attempt.last_survey.is_none_or(|last| now >= last + self.periods.usage);
        if is_due {
            self.start_survey(now, &|tracker| tracker.has_paused(now));
        }
        let attempt = &self.attempt;
        let launchers = attempt.in_role(Role::Launcher);
        let mut samples = Vec::new();
        for rank in attempt.ranks() {
            let mut sample = rank.sample(now);
            // A script that has started its ranks may itself prepare what they wait for.
            sample.is_at_work |= !rank.is_training()
                && launchers.iter().any(|it| it.worker() == rank.worker() && it.uses_resources());
            samples.push(sample);
        }
        samples.sort_unstable_by_key(|sample| (sample.worker, sample.rank, sample.pid));
        samples
    }

    fn start_survey(&mut self, now: Instant, is_wanted: &dyn Fn(&Tracker) -> bool) {
        let attempt = &self.attempt;
        let counted = [attempt.ranks(), attempt.in_role(Role::Launcher)].concat();
        let roots: Vec<_> = counted.iter().filter(|it| is_wanted(it)).map(|it| it.pid()).collect();
        if roots.is_empty() {
            return;
        }
        let hellos = attempt.observed.values().filter_map(|tracker| tracker.hello.as_ref());
        self.survey.start(Request {
            roots,
            boundaries: counted.iter().map(|tracker| tracker.pid()).collect(),
            observer_threads: hellos.map(|hello| hello.thread).collect(),
        });
        self.attempt.last_survey = Some(now);
    }

    fn take_readings(&mut self) {
        let Attempt { observed, workers, .. } = &mut self.attempt;
        for reading in self.survey.take_readings() {
            let mut trackers = observed.values_mut().chain(workers.values_mut());
            if let Some(tracker) = trackers.find(|tracker| tracker.pid() == reading.root) {
                tracker.note_condition(reading.condition);
                tracker.note_usage(reading.time, reading.usage);
                if let Some(python) = reading.python
                    && tracker.hello.is_none()
                    && self.folder.is_installed()
                {
                    self.absence.note_python(reading.time, tracker.worker(), python);
                }
            }
        }
    }

    /// Asks each observer for its stack and fresh counters. A round that is under way goes on.
    pub fn request_stacks(&mut self, now: Instant) {
        if self.attempt.round.is_some() {
            return;
        }
        let roles = self.attempt.roles();
        let ranks = roles.iter().filter(|(_, role)| **role == Role::Rank);
        let asked: Vec<_> = ranks.map(|(id, _)| *id).collect();
        for id in &asked {
            self.channel.send(*id, STACK_REQUEST);
        }
        self.attempt.round = Some(Round::new(now, &asked));
    }

    fn signal_the_silent(&mut self, now: Instant) {
        let Some(round) = &mut self.attempt.round else { return };
        if !round.take_time_to_signal(now) {
            return;
        }
        let mut silent = Vec::new();
        for tracker in round.awaited.keys().filter_map(|id| self.attempt.observed.get(id)) {
            if let Some(hello) = &tracker.hello {
                round::signal_for_dump(tracker.pid(), hello.thread);
                silent.push(tracker.pid());
            }
        }
        // They may be silent because a signal has stopped them.
        self.take_readings();
        self.start_survey(now, &|tracker| silent.contains(&tracker.pid()));
    }

    /// The samples, once each observer has answered or has had its time.
    pub fn take_stacks(&mut self, now: Instant) -> Option<Vec<RankSample>> {
        self.signal_the_silent(now);
        let round = self.attempt.round.take_if(|round| round.is_over(now))?;
        for (id, stack) in round.dumped_stacks() {
            if let Some(tracker) = self.attempt.observed.get_mut(&id) {
                tracker.note_stack(stack);
            }
        }
        Some(self.samples(now))
    }

    /// How this worker's script ended, as far as its observers have told.
    pub fn script_end(&mut self, worker: usize) -> Option<ScriptEnd> {
        self.read_the_rest();
        self.attempt.script_ends.of(worker)
    }

    /// How many steps this attempt's furthest rank has taken. `None` if none was seen.
    pub fn last_steps(&mut self) -> Option<RangeInclusive<u64>> {
        self.read_the_rest();
        let running = self.attempt.ranks().into_iter().map(Tracker::steps);
        furthest(running.chain(self.attempt.last_steps.clone()))
    }

    pub fn waits(&self) -> NodeWaits {
        let ranks = self.attempt.ranks().into_iter();
        NodeWaits::of(ranks.filter_map(|rank| rank.waits.summary(rank.rank()?)).collect())
    }

    fn read_the_rest(&mut self) {
        for _ in 0..LAST_READS {
            if !self.handle(Instant::now()) {
                break;
            }
        }
    }
}

impl Attempt {
    fn roles(&self) -> BTreeMap<ConnectionId, Role> {
        let trackers: Vec<_> = self.observed.values().collect();
        self.observed.keys().copied().zip(roles::of(&trackers)).collect()
    }

    fn in_role(&self, wanted: Role) -> Vec<&Tracker> {
        let roles = self.roles().into_iter();
        roles.filter(|(_, role)| *role == wanted).map(|(id, _)| &self.observed[&id]).collect()
    }

    fn ranks(&self) -> Vec<&Tracker> {
        let observed = self.in_role(Role::Rank);
        let has_no_rank =
            |worker: &&Tracker| observed.iter().all(|it| it.worker() != worker.worker());
        let unobserved: Vec<_> = self.workers.values().filter(has_no_rank).collect();
        [observed, unobserved].concat()
    }

    fn note_script_end(&mut self, id: ConnectionId) {
        if self.roles().get(&id) == Some(&Role::Rank) {
            self.script_ends.note(&self.observed[&id]);
        }
    }

    fn forget(&mut self, id: ConnectionId) {
        let was_rank = self.roles().get(&id) == Some(&Role::Rank);
        let Some(tracker) = self.observed.remove(&id) else { return };
        if let Some(round) = &mut self.round {
            round.awaited.remove(&id);
        }
        if was_rank {
            self.last_steps = furthest(self.last_steps.take().into_iter().chain([tracker.steps()]));
        }
        // Late in its shutdown, a process that is stuck may already have closed its socket.
        if tracker.script_end().is_some()
            && let Some(worker) = self.workers.get_mut(&tracker.worker())
            && worker.pid() == tracker.pid()
        {
            *worker = tracker;
        }
    }
}

fn furthest(steps: impl Iterator<Item = RangeInclusive<u64>>) -> Option<RangeInclusive<u64>> {
    steps.filter(|steps| *steps.start() > 0).max_by_key(|steps| *steps.start())
}
