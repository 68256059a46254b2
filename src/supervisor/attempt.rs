//! One start of all workers: while it runs, while it ends, and once it is over.

use std::time::{Duration, Instant};

use super::context::Context;
use super::judge::StopRequest;
use super::judge::verdict::{Alarm, CauseKind, Notice, Verdict, WorkerEnd};
use super::progress::{Checkpoints, Progress};
use super::worker::{Complaint, End, Worker};
use crate::base::error::Error;
use crate::base::process::Pid;
use crate::process_tree::stop::{InnerProgram, Leader};
use crate::training::suspect::{Limit, RankState};

#[derive(Debug)]
pub struct Attempt {
    pub number: u32,
    /// The budget that its workers are told of.
    pub max_restarts: u32,
    pub started: Instant,
    pub workers: Vec<Worker>,
    /// The places of the workers that have ended, in the order in which they did.
    pub ended: Vec<usize>,
    pub progress: Progress,
}

/// An attempt that something has begun to end.
#[derive(Debug)]
pub struct ClosingAttempt {
    pub attempt: Attempt,
    /// The first thing that happened. Only a lost peer gives way to what explains it.
    pub notice: Notice,
    pub noticed: Instant,
    /// Why not everything started.
    pub error: Option<Error>,
    /// The first request to stop that reached these workers, from this node or another.
    pub stop_request: Option<StopRequest>,
    /// At a hang, where each worker stood, with its place.
    pub rank_states: Vec<(usize, RankState)>,
    pub summary: StopSummary,
}

/// How the stop of an attempt's workers went.
#[derive(Debug, Default, Clone)]
pub struct StopSummary {
    /// How many workers were still running after a failure.
    pub others_stopped: usize,
    pub killed: Option<Killing>,
    /// The stop reached a launcher whose status says nothing of how its ranks ended.
    pub hides_failures: bool,
    /// The programs that handled the stop behind a wrapper.
    pub inner: Vec<InnerProgram>,
    /// The worker whose status counts here: the first that failed, or else the first.
    pub worker: Option<WorkerEnd>,
    pub has_failed: bool,
    /// How much longer trainit waited for what that worker had started.
    pub outlived_by: Duration,
}

/// Why trainit sent SIGKILL.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Killing {
    GraceRanOut(Duration),
    ThirdInterrupt,
}

/// What is kept of an attempt whose processes are gone.
#[derive(Debug)]
pub struct PastAttempt {
    pub number: u32,
    pub workers: Vec<Worker>,
    pub kind: CauseKind,
    pub stop_request: Option<StopRequest>,
    pub summary: StopSummary,
    pub checkpoints: Checkpoints,
}

/// How the job stands while no attempt runs.
#[derive(Debug, Default)]
pub struct Past {
    /// This node's last attempt.
    pub attempt: Option<PastAttempt>,
    /// The last verdict. With the link it may be on an attempt that this node had no part in.
    pub verdict: Option<Verdict>,
}

impl Attempt {
    /// The places of the workers that still run.
    pub fn running(&self) -> Vec<usize> {
        (0..self.workers.len()).filter(|place| self.workers[*place].is_running()).collect()
    }

    pub fn is_running(&self) -> bool {
        self.ended.len() < self.workers.len()
    }

    pub fn running_pids(&self) -> Vec<Pid> {
        self.running().into_iter().map(|place| self.workers[place].pid).collect()
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.workers.iter().map(|worker| worker.pid).collect()
    }

    pub fn leaders(&self) -> Vec<Leader> {
        self.workers.iter().map(Worker::as_leader).collect()
    }

    /// Of a running worker. One that has ended may have passed its number on.
    pub fn place_of(&self, pid: Pid) -> Option<usize> {
        self.workers.iter().position(|worker| worker.pid == pid && worker.is_running())
    }

    /// The workers that have ended with a bad status, in the order in which they did.
    pub fn failures<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = (usize, End)> + 'a {
        let ends = self.ended.iter().filter_map(|place| Some((*place, self.workers[*place].end?)));
        ends.filter(|(_, end)| !cx.policy.is_success(end.exit.status()))
    }
}

impl ClosingAttempt {
    pub fn new(cx: &Context, attempt: Attempt, notice: Notice) -> Self {
        Self {
            attempt,
            stop_request: match notice.kind {
                CauseKind::Stop(request) => Some(request),
                _ => None,
            },
            notice,
            noticed: cx.now,
            error: None,
            rank_states: Vec::new(),
            summary: StopSummary::default(),
        }
    }

    /// While a save holds a stop off: whether it was the job's last, and all workers have succeeded.
    pub fn has_finished_unasked(&self, cx: &Context) -> bool {
        self.stop_request.is_some_and(StopRequest::is_own)
            && !self.attempt.is_running()
            && self.attempt.failures(cx).next().is_none()
    }

    /// For a line about a stop that takes long. The cause is told in full only once all have ended.
    pub fn why(&self, cx: &Context) -> String {
        let first_failure = self.attempt.failures(cx).find(|(_, end)| !end.is_late);
        match (self.notice.kind, first_failure) {
            (CauseKind::Finished | CauseKind::Stop(_), _) => String::new(),
            (CauseKind::Hang(_), _) => " (the job hung)".to_owned(),
            (_, Some((place, _))) => format!(" ({} failed)", cx.specs[place].name),
            (_, None) => " (the job failed)".to_owned(),
        }
    }
}

/// What a worker's failure means at first sight.
pub fn kind_of_failure(cx: &Context, complaint: Complaint) -> CauseKind {
    match complaint {
        Complaint::None => CauseKind::Failure,
        // Only a job that is watched for hangs can show where the other ranks stand.
        Complaint::CollectiveTimeout if cx.policy.recovery.hangs.is_some() => {
            let after = cx.judge.monitor.timeline.still_for();
            CauseKind::Hang(Alarm { limit: Limit::Collective, after })
        }
        Complaint::CollectiveTimeout | Complaint::LostPeer => CauseKind::LostPeer,
    }
}
