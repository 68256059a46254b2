//! Judging trainit by what really happened. Each file beside this one applies a group of rules.

mod blame;
mod hangs;
mod processes;
mod restarts;
mod runs;
mod saves;
mod waits;

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{Attempt, Fact, Fault, FaultKind, History, Launch, Sender, Worker};
use super::kernel::Owner;
use super::scenario::{Scenario, Time, WAIT_PEERS, ms};
use super::world::REAP_DELAY;
use crate::base::node::NodeRole;
use crate::base::signal::Signal;
use crate::supervisor::Leftovers;

macro_rules! rules {
    ($($name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule { $($name,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

rules! {
    // processes.rs
    OnlyLiveProcessesAreSignalled,
    NoStopIsSentTwice,
    CleanUpIsSpared,
    SigkillWaitsForTheGrace,
    SigkillSparesThePlatformsSave,
    SigkillIsGivenTime,
    NothingStartsAfterAStop,
    ThereIsOneReport,
    AStopIsReported,
    // runs.rs
    ZeroMeansThatTheWorkersRan,
    SuccessEndsWithZero,
    RunsDoNotMix,
    EachRankRunsOnce,
    APersonEndsTheWholeJob,
    NoNodeLeavesWhileAPeerSaves,
    // restarts.rs
    AttemptsDoNotOverlap,
    TheCountOfRestartsRises,
    RestartsWithoutProgressAreBounded,
    AFatalStatusEndsTheJob,
    AnUnfitNodeDoesNotRestart,
    TheBudgetIsUsed,
    TheHookRunsOnceForEachFailure,
    // hangs.rs
    NoHealthyJobIsCalledHung,
    APauseIsNoHang,
    NoWorkerIsStoppedWithoutCause,
    AHangIsNoticed,
    AFrozenRankIsTheSuspect,
    // saves.rs
    ASaveFinishes,
    NoAttemptStartsAfterTheLimit,
    EveryNodePauses,
    FullMemoryRestartsTheJob,
    // blame.rs
    TheNamedCauseHappened,
    TheFirstCauseIsNamed,
    NodesNameTheSameCause,
    TheStatusFitsTheCause,
    // waits.rs
    EveryLaunchEnds,
    NoLaunchSpins,
    AFaultStopsEveryWorkerAtOnce,
    ADeadJobEnds,
    NoNodeGivesUpWithoutCause,
}

#[derive(Debug, Default)]
pub struct Ruling {
    /// How often each rule had a case to judge.
    pub cases: BTreeMap<Rule, usize>,
    pub violations: Vec<(Rule, String)>,
}

impl Ruling {
    fn require(&mut self, rule: Rule, holds: bool, details: impl FnOnce() -> String) {
        *self.cases.entry(rule).or_default() += 1;
        if !holds {
            self.violations.push((rule, details()));
        }
    }
}

/// The scenario and its history, with the questions that several rules ask of them.
#[derive(Clone, Copy)]
struct Truth<'a> {
    scenario: &'a Scenario,
    history: &'a History,
}

pub fn judge(scenario: &Scenario, history: &History) -> Ruling {
    let mut ruling = Ruling::default();
    let groups = [
        processes::judge,
        runs::judge,
        restarts::judge,
        hangs::judge,
        saves::judge,
        blame::judge,
        waits::judge,
    ];
    for judge in groups {
        judge(Truth { scenario, history }, &mut ruling);
    }
    ruling
}

impl<'a> Truth<'a> {
    fn launch(self, id: usize) -> &'a Launch {
        &self.history.launches[id]
    }

    /// The longest that news takes from one node, through node 0, to another.
    fn news_time(self) -> Duration {
        2 * self.scenario.latency + REAP_DELAY + ms(20)
    }

    /// Every node took part in the attempt, and until then every message arrived in good time.
    fn is_connected(self, attempt: &Attempt, until: Time) -> bool {
        let is_in_touch =
            |launch: &Launch| !launch.has_twin && !launch.has_outage_in(&(attempt.started..until));
        attempt.members.len() == self.scenario.machines()
            && self.history.members(attempt).all(is_in_touch)
    }

    /// Besides, no node had vanished by then.
    fn is_intact(self, attempt: &Attempt, until: Time) -> bool {
        let had_vanished = |launch: &Launch| launch.has_vanished() && launch.is_gone_by(until);
        self.is_connected(attempt, until) && !self.history.members(attempt).any(had_vanished)
    }

    fn trainers(self, attempt: &'a Attempt) -> impl Iterator<Item = &'a Worker> {
        attempt.workers.iter().filter(move |it| self.launch(it.launch).role == NodeRole::Trainer)
    }

    /// When the last rank exited, if all of them ran to their end.
    fn success(self, attempt: &'a Attempt) -> Option<Time> {
        let ranks = self.scenario.trainers * self.scenario.workers_per_node;
        if self.trainers(attempt).filter(|worker| worker.has_succeeded()).count() < ranks {
            return None;
        }
        self.trainers(attempt).filter_map(|worker| Some(worker.end?.time)).max()
    }

    /// When the fault's own node could first know of it.
    fn shows_at(self, attempt: &Attempt, fault: &Fault) -> Option<Time> {
        match fault.kind {
            FaultKind::Failure { place, .. } => {
                Some(attempt.worker(fault.launch, place)?.end?.time)
            }
            FaultKind::Stop(request) if request.sender == Sender::Stray => None,
            FaultKind::Vanished => None,
            // A save may hold these two off, and then anything can come first.
            FaultKind::TimeLimit | FaultKind::FullMemory if !attempt.saves.is_empty() => None,
            FaultKind::TimeLimit => Some(fault.time),
            FaultKind::FullMemory => Some(fault.time + ms(100) + self.scenario.latency),
            FaultKind::Stop(_) | FaultKind::NoStart | FaultKind::Hang => Some(fault.time),
        }
    }

    /// Whether a node of the attempt had by then been out of reach for `--wait-peers`.
    fn has_long_outage(self, attempt: &Attempt, time: Time) -> bool {
        let since = time.saturating_sub(WAIT_PEERS - self.news_time());
        let mut launches = self.history.launches_of(self.history.run_of(attempt));
        launches.any(|launch| launch.was_out_of_reach(since..time.saturating_sub(self.news_time())))
    }

    /// Then trainit waits for no program that has outlived its wrapper.
    fn leaves_leftovers(self) -> bool {
        self.scenario.options.leftovers == Some(Leftovers::Leave)
    }

    fn is_past_time_limit(self, time: Time) -> bool {
        self.scenario.options.time_limit.is_some_and(|limit| time >= limit)
    }

    /// When its `--on-failure` command failed, or it gave up on a process that outlived SIGKILL.
    fn unfit_since(self, launch: &Launch) -> Option<Time> {
        launch.when(|fact| match fact {
            Fact::Ended(Owner::Hook, end) => end.exit.status() != 0,
            Fact::Signalled(it) => it.owner == Owner::Hook && it.signal == Signal::KILL,
            Fact::Abandoned(_) => true,
            _ => false,
        })
    }

    /// When the worker ended, or trainit began to end it.
    fn dealt_with(self, attempt: &Attempt, worker: &Worker) -> Option<Time> {
        let launch = self.launch(worker.launch);
        let declared = launch.when(|fact| *fact == Fact::DeclaredHang { attempt: attempt.number });
        let ends = [worker.left, worker.end].map(|end| end.map(|end| end.time));
        [worker.told, declared, launch.gone].into_iter().chain(ends).flatten().min()
    }
}
