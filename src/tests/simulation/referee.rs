//! What must hold on each node, whatever happens. It judges by events and effects alone.

use std::time::Instant;

use super::kernel::{Kernel, Origin};
use super::scenario::{Scenario, USR2, seconds};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::supervisor::verdict::Cause;
use crate::supervisor::{Effect, Event, Outcome, Policy, Recipient, Target};

/// The first thing that trainit was told of in an attempt.
#[derive(Debug, Clone, Copy, PartialEq)]
enum FirstCause {
    Failure { status: u8 },
    NoStart,
    Signal,
    Hang,
}

#[derive(Default)]
pub struct Referee {
    policy: Policy,
    /// From the platform, to this node.
    stop_signals: usize,
    /// Whether the workers were being killed by the time of the first.
    was_killing: bool,
    has_killed: bool,
    running: Vec<Pid>,
    first_cause: Option<FirstCause>,
    has_begun: bool,
    reports: usize,
}

impl Referee {
    pub fn new(scenario: &Scenario) -> Self {
        Self { policy: scenario.policy.clone(), ..Self::default() }
    }

    pub fn note_event(&mut self, event: &Event, is_done: bool) {
        let cause = match event {
            Event::Signal { signal: Signal::TERM, .. } if !is_done => {
                self.was_killing |= self.stop_signals == 0 && self.has_killed;
                self.stop_signals += 1;
                (!self.running.is_empty()).then_some(FirstCause::Signal)
            }
            Event::Spawned(Ok(pid)) => return self.running.push(*pid),
            Event::Spawned(Err(_)) => Some(FirstCause::NoStart),
            Event::Exited { pid, exit, .. } if self.running.contains(pid) => {
                self.running.retain(|other| other != pid);
                (exit.status() != 0).then_some(FirstCause::Failure { status: exit.status() })
            }
            _ => None,
        };
        self.first_cause = self.first_cause.or(cause);
    }

    pub fn check_effect(&mut self, now: Instant, effect: &Effect, kernel: &Kernel) {
        match effect {
            Effect::Spawn { worker, attempt, .. } => {
                assert_eq!(self.stop_signals, 0, "a worker started after the platform's stop");
                if *worker == 0 {
                    let mut others = kernel.alive().filter(|(_, it)| it.origin != Origin::Daemon);
                    assert!(others.next().is_none(), "two attempts overlap");
                    (self.first_cause, self.has_killed, self.has_begun) = (None, false, true);
                }
                let recovery = &self.policy.recovery;
                let is_allowed =
                    *attempt <= recovery.max_restarts || recovery.restart_reset.is_some();
                assert!(is_allowed, "a restart beyond the budget");
            }
            Effect::SpawnHook(_) => {
                assert_eq!(self.stop_signals, 0, "the hook started after the platform's stop");
            }
            Effect::Signal(recipient, signal) => self.check_signal(*recipient, *signal, kernel),
            Effect::Abort(pid) => self.check_signal(Recipient::Process(*pid), Signal::ABRT, kernel),
            Effect::Log(_, line) if line.starts_with("no progress") => {
                self.first_cause.get_or_insert(FirstCause::Hang);
            }
            Effect::Log(_, line) if line.starts_with("SIGKILL did not end") => {
                let named = line.split([' ', ',', ';']).filter_map(|word| word.parse().ok());
                for process in named.filter_map(|pid| kernel.processes.get(&Pid::from_raw(pid))) {
                    let had_time = |(signal, time): &(_, Instant)| {
                        *signal == Signal::KILL && now - *time >= seconds(5)
                    };
                    assert!(process.received.iter().any(had_time), "SIGKILL was given no time");
                }
            }
            Effect::Flush => self.reports += 1,
            _ => {}
        }
    }

    fn check_signal(&mut self, recipient: Recipient, signal: Signal, kernel: &Kernel) {
        if let Recipient::Process(pid) | Recipient::WorkerAndGroup(pid) = recipient {
            assert!(kernel.processes.contains_key(&pid), "a signal for a number that is free");
        }
        for process in kernel.recipients(recipient).iter().map(|pid| &kernel.processes[pid]) {
            if [Signal::TERM, USR2].contains(&signal) {
                let earlier = process.received.iter().filter(|(other, _)| *other == signal).count();
                assert!(earlier < self.stop_signals.max(1), "one stop was sent twice");
                let is_spared = process.is_upload && process.parent.is_some();
                assert!(
                    !is_spared || self.policy.target == Target::Group,
                    "clean-up was signalled"
                );
            }
            if signal == Signal::KILL && process.origin != Origin::Hook {
                let may_kill =
                    self.stop_signals == 0 || self.was_killing || self.policy.grace.is_some();
                assert!(may_kill, "SIGKILL cut short a save that the platform asked for");
                self.has_killed = true;
            }
        }
    }

    pub fn check_ending(&self, outcome: &Outcome) {
        assert_eq!(self.reports, 1, "there must be exactly one report");
        assert!(self.stop_signals == 0 || outcome.stop_signal.is_some(), "the stop was forgotten");
        if self.policy.recovery.is_linked || !self.has_begun {
            return;
        }
        let is_right = match (self.first_cause, outcome.cause().unwrap()) {
            (Some(FirstCause::Failure { status }), Cause::Failure(worker)) => {
                // The first to be seen may only have lost the one that is named.
                worker.exit.status() == status || status == 1 && !worker.is_victim
            }
            (Some(FirstCause::NoStart), Cause::Error(_))
            | (Some(FirstCause::Signal), Cause::Stopped { .. })
            | (Some(FirstCause::Hang), Cause::Hang(_))
            | (None, Cause::Success) => true,
            // It came while trainit waited for what the workers had left.
            (None, Cause::Stopped { .. }) => self.stop_signals > 0,
            _ => false,
        };
        assert!(is_right, "the first cause was {:?}, not {:?}", self.first_cause, outcome.cause());
    }
}
