//! Chosen histories, played to the millisecond. The referee judges each of them too.

mod blame;
mod hangs;
mod keep_alive;
mod losses;
mod restarts;
mod runs;
mod saves;
mod stops;

use std::time::Duration;

use super::history::{Blame, Ending, FaultKind, History, Launch};
use super::scenario::{Incident, OnStop, Program, Scenario, Time, ms, seconds};
use super::{heed_fail_fast, referee, world};
use crate::base::node::NodeRole;
use crate::base::signal::Signal;

const TERM: Incident = Incident::Signal(Signal::TERM);

/// Panics with the trace if trainit broke a rule. Any other failure prints the trace too.
#[track_caller]
fn play(scenario: &Scenario) -> History {
    heed_fail_fast();
    let history = world::play(scenario);
    println!("{history}");
    assert_eq!(referee::judge(scenario, &history).violations, []);
    history
}

fn crash_after(time: Duration) -> Program {
    Program::default().exiting(time, 3)
}

/// It would train for 100 s, and saves for 1 s when it is stopped.
fn trainer() -> Program {
    Program::that(OnStop::Saves(seconds(1))).exiting(seconds(100), 0)
}

/// One node for each program, with one restart.
fn linked(programs: &[Program]) -> Scenario {
    let mut scenario = Scenario::on_one_node(programs);
    scenario.trainers = programs.len();
    scenario.workers_per_node = 1;
    scenario.latency = ms(1);
    scenario.options.max_restarts = 1;
    scenario
}

/// Three trainers of which only rank 0 prints, with a hang timeout of 10 s.
fn watched_trio() -> Scenario {
    let mut scenario = linked(&[trainer().printing(), trainer(), trainer()]);
    scenario.options.hang_timeout = Some(seconds(10));
    scenario
}

/// The same two ranks under `--keep-alive` with a floor of 10 s, on one node and on two.
fn kept_alive(programs: &[Program; 2]) -> [Scenario; 2] {
    [Scenario::on_one_node(programs), linked(programs)].map(|mut scenario| {
        scenario.is_observed = true;
        scenario.options.keeps_alive = true;
        scenario.options.max_restarts = 2;
        scenario.options.learns_limit = true;
        scenario.options.hang_timeout = Some(seconds(10));
        scenario
    })
}

fn kill(replaced_after: Option<Duration>) -> Incident {
    Incident::Kill { closes_sockets: true, replaced_after }
}

fn partition(lasts: Duration) -> Incident {
    Incident::Partition { lasts, replaced_after: None }
}

fn node(index: usize) -> (NodeRole, usize) {
    (NodeRole::Trainer, index)
}

#[track_caller]
fn assert_about(time: Time, expected: Time) {
    assert_within(time, expected, expected + ms(150));
}

#[track_caller]
fn assert_within(time: Time, earliest: Time, latest: Time) {
    assert!((earliest..=latest).contains(&time), "{time:?}, not {earliest:?} to {latest:?}");
}

impl Scenario {
    fn with(mut self, time: Time, machine: usize, incident: Incident) -> Self {
        self.incidents.push((time, machine, incident));
        self
    }
}

impl History {
    /// The last launch on this machine.
    fn on(&self, machine: usize) -> &Launch {
        self.launches.iter().rfind(|launch| launch.machine == machine).unwrap()
    }

    /// Of each launch that exited, in the order in which they booted.
    fn statuses(&self) -> Vec<u8> {
        self.launches.iter().filter_map(|launch| Some(launch.ending.as_ref()?.status)).collect()
    }

    /// When trainit first called this attempt hung.
    fn declared(&self, attempt: usize) -> Time {
        let mut faults = self.attempts[attempt].faults.iter();
        faults.find(|fault| fault.kind == FaultKind::Hang).unwrap().time
    }

    /// When the first worker of the first attempt was told to stop.
    fn told(&self) -> Time {
        self.attempts[0].worker(0, 0).unwrap().told.unwrap()
    }

    fn starts(&self) -> Vec<Time> {
        self.attempts.iter().map(|attempt| attempt.started).collect()
    }
}

impl Launch {
    fn end(&self) -> &Ending {
        self.ending.as_ref().unwrap()
    }

    fn exit_time(&self) -> Time {
        self.gone.unwrap()
    }

    fn blame(&self) -> Blame {
        self.end().verdict.as_ref().unwrap().blame
    }

    /// How many lines of its log have these words.
    fn says(&self, words: &str) -> usize {
        self.log().filter(|line| line.contains(words)).count()
    }
}
