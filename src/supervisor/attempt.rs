//! One start of all workers, and what became of it.

use std::time::{Duration, Instant};

use super::verdict::{CauseKind, NodeReport, Verdict, WorkerEnd};
use super::watchdog::Watchdog;
use super::{Supervisor, Worker};
use crate::base::error::Error;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::process_tree::stop::Inner;
use crate::training::evidence::{Evidence, WorkerOutput};
use crate::training::suspect::RankState;

#[derive(Debug)]
pub struct Attempt {
    pub number: u32,
    pub started: Instant,
    pub workers: Vec<Worker>,
    pub watch: Option<Watchdog>,
    /// The first thing that happened. It is never replaced.
    pub cause: Option<CauseKind>,
    pub first_failure: Option<usize>,
    /// Workers that were dead, though not yet reaped, when the stop began.
    pub ended_unasked: Vec<Pid>,
    pub error: Option<Error>,
    /// The platform's signal, to this node or another.
    pub stop_signal: Option<Signal>,
    /// At a hang, for each worker that still ran.
    pub rank_states: Vec<(usize, RankState)>,
    pub stop_summary: StopSummary,
    /// Set once all its processes are gone.
    pub report: Option<NodeReport>,
    pub verdict: Option<Verdict>,
}

/// How the stop went.
#[derive(Debug, Default, Clone)]
pub struct StopSummary {
    pub others_stopped: usize,
    /// The grace that ran out.
    pub killed_after: Option<Duration>,
    pub hides_failures: bool,
    /// The programs that handled the stop behind a wrapper.
    pub inner: Vec<Inner>,
    /// The worker whose status counts here: the first that failed, or else the first.
    pub worker: Option<WorkerEnd>,
    pub has_failed: bool,
    /// How much longer trainit waited for what that worker had started.
    pub outlived_by: Duration,
}

impl Attempt {
    pub fn new(number: u32, started: Instant) -> Self {
        Self {
            number,
            started,
            workers: Vec::new(),
            watch: None,
            cause: None,
            first_failure: None,
            ended_unasked: Vec::new(),
            error: None,
            stop_signal: None,
            rank_states: Vec::new(),
            stop_summary: StopSummary::default(),
            report: None,
            verdict: None,
        }
    }

    pub fn has_begun(&self) -> bool {
        !self.workers.is_empty() || self.error.is_some()
    }

    /// The places of the workers that still run.
    pub fn running(&self) -> Vec<usize> {
        (0..self.workers.len()).filter(|place| self.workers[*place].is_running()).collect()
    }

    pub fn running_pids(&self) -> Vec<Pid> {
        self.running().into_iter().map(|place| self.workers[place].pid).collect()
    }

    pub fn place_of(&self, pid: Pid) -> Option<usize> {
        self.workers.iter().position(|worker| worker.pid == pid && worker.is_running())
    }

    pub fn set_suspended(&mut self, pid: Pid, is_suspended: bool) {
        if let Some(place) = self.place_of(pid) {
            self.workers[place].is_suspended = is_suspended;
        }
    }

    pub fn is_stopped_by_platform(&self) -> bool {
        matches!(self.cause, Some(CauseKind::Signal(_)))
    }
}

impl Supervisor {
    /// This node's account of the attempt, once its processes are gone.
    pub(super) fn make_report(&mut self, now: Instant, evidence: &Evidence) -> NodeReport {
        let attempt = &self.attempt;
        let is_stopped = attempt.is_stopped_by_platform();
        let stuck = attempt.running().first().copied().filter(|_| is_stopped);
        let first =
            attempt.first_failure.or(stuck).map(|place| (place, self.end_of(place, now, evidence)));
        let others = (0..attempt.workers.len())
            .filter(|_| attempt.cause == Some(CauseKind::Failure))
            .filter_map(|place| Some((place, self.late_failure(place, now, evidence)?)));
        let failure = first.into_iter().chain(others).min_by_key(|(_, end)| end.is_victim);

        let subject = failure.clone().or_else(|| {
            let place = (0..attempt.workers.len()).find(|place| !self.specs[*place].is_helper)?;
            Some((place, self.end_of(place, now, &Evidence::default())))
        });
        let ended = subject.as_ref().and_then(|(place, _)| attempt.workers[*place].end);
        let stop_summary = &mut self.attempt.stop_summary;
        stop_summary.outlived_by = ended.map_or(Duration::ZERO, |(_, time)| now - time);
        (stop_summary.worker, stop_summary.has_failed) =
            (subject.map(|(_, end)| end), failure.is_some());

        let with_stack = |(place, standing): (usize, RankState)| match evidence.workers.get(place) {
            Some(remains) => standing.with_output(remains),
            None => standing,
        };
        NodeReport {
            failure: failure.map(|(_, end)| end).filter(|_| !is_stopped),
            error: self.attempt.error.clone(),
            rank_states: self.attempt.rank_states.drain(..).map(with_stack).collect(),
        }
    }

    /// A worker that ended while the others were being stopped may still be where it all began.
    fn late_failure(&self, place: usize, now: Instant, evidence: &Evidence) -> Option<WorkerEnd> {
        let mut end = self.end_of(place, now, evidence);
        let is_our_doing = match end.exit {
            _ if self.attempt.ended_unasked.contains(&self.attempt.workers[place].pid) => false,
            Exit::Killed(Signal::KILL) => self.attempt.stop_summary.killed_after.is_some(),
            Exit::Killed(signal) => Some(signal) == self.policy.rewritten(Signal::TERM),
            Exit::Code(_) => true,
        };
        let has_raised = end.exception.is_some()
            || end.error_line.as_ref().is_some_and(|line| {
                end.last_lines.iter().rev().take(3).any(|last| last.ends_with(line))
            });
        if has_raised && is_our_doing && matches!(end.exit, Exit::Killed(_)) {
            // Python was on its way out, with this status.
            end.exit = Exit::Code(1);
        }
        (!self.policy.is_success(end.exit.status()) && (has_raised || !is_our_doing)).then_some(end)
    }

    fn end_of(&self, place: usize, now: Instant, evidence: &Evidence) -> WorkerEnd {
        let (spec, worker) = (&self.specs[place], &self.attempt.workers[place]);
        // One that never ended has had SIGKILL, and is stuck in the kernel.
        let (exit, time) = worker.end.unwrap_or((Exit::Killed(Signal::KILL), now));
        let nothing = WorkerOutput::default();
        let remains = evidence.workers.get(place).unwrap_or(&nothing);
        let last_lines = remains.last_lines();
        // PyTorch's watchdog ends a rank that waited in vain with SIGABRT.
        let may_be_victim =
            matches!(exit, Exit::Code(_) | Exit::Killed(Signal::ABRT | Signal::TERM));
        WorkerEnd {
            name: spec.name.clone(),
            rank: spec.rank,
            node: self.surroundings.node.clone(),
            exit,
            time: self.surroundings.unix_time(time),
            ran_for: time - worker.started,
            last_lines,
            error_line: remains.error_line().filter(|_| may_be_victim),
            exception: remains.exception.clone(),
            is_victim: may_be_victim && remains.blames_a_peer(),
            out_of_memory: evidence.out_of_memory,
            hint: remains.hint.clone(),
        }
    }
}
