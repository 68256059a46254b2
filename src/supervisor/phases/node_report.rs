//! This node's account of an attempt, once its processes are gone.

use std::time::{Duration, Instant};

use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::supervisor::attempt::{ClosingAttempt, PastAttempt};
use crate::supervisor::context::{Context, Coordination};
use crate::supervisor::events::Collection;
use crate::supervisor::judge::verdict::{
    CauseKind, Gains, Next, NodeReport, Notice, Verdict, WorkerEnd,
};
use crate::supervisor::judge::{Account, Case, Signs};
use crate::supervisor::worker::{Complaint, End};
use crate::training::evidence::{Evidence, WorkerOutput};
use crate::training::suspect::RankState;

/// An attempt that is over on this node, and has yet to be judged.
#[derive(Debug)]
pub struct ReportedAttempt {
    pub past: PastAttempt,
    pub notice: Notice,
    pub ran_for: Duration,
    pub report: NodeReport,
    /// Its last signs of life.
    pub signs: Signs,
}

impl ReportedAttempt {
    pub fn new(cx: &mut Context, mut closing: ClosingAttempt, collection: &Collection) -> Self {
        let witness = Witness { cx, closing: &closing, collection };
        let failure = witness.failure();
        let report = witness.report(failure.as_ref().map(|(_, end)| end));
        let subject = failure.clone().or_else(|| witness.first_worker());

        let summary = &mut closing.summary;
        summary.has_failed = failure.is_some();
        if let Some((place, worker)) = subject {
            let end = closing.attempt.workers[place].end;
            summary.outlived_by = end.map_or(Duration::ZERO, |end| cx.now - end.time);
            summary.worker = Some(worker);
        }
        let mut attempt = closing.attempt;
        if !report.gains.was_cut_short && failure.is_none() {
            attempt.progress.end_save(cx);
        }
        let Signs { output, advances, activity, heartbeat_rounds, steps, .. } =
            attempt.progress.signs;
        Self {
            past: PastAttempt {
                number: attempt.number,
                workers: attempt.workers,
                kind: closing.notice.kind,
                stop_request: closing.stop_request,
                summary: closing.summary,
                checkpoints: attempt.progress.checkpoints,
            },
            notice: closing.notice,
            ran_for: closing.noticed - attempt.started,
            report,
            signs: Signs {
                output,
                advances,
                activity,
                heartbeat_rounds,
                steps,
                ..Signs::default()
            },
        }
    }

    /// The verdict of a node that has no other to hear.
    pub fn own_verdict(&self, cx: &mut Context) -> Verdict {
        let account = Account {
            node: &cx.node,
            report: Some(&self.report),
            request: cx.request,
            has_vanished: false,
        };
        let mut verdict = cx.judge.verdict(&Case {
            attempt: self.past.number,
            notice: &self.notice,
            ran_for: self.ran_for,
            accounts: &[account],
        });
        // Nobody replaces a lone node, and a detached one can't start again.
        let is_last = cx.coordination == Coordination::Detached
            || cx.request.is_some_and(|request| !request.ends_job());
        if is_last && !matches!(verdict.next, Next::Stop(_)) {
            verdict.next = Next::End(None);
        }
        verdict
    }
}

/// Reads what the workers left.
struct Witness<'a> {
    cx: &'a Context,
    closing: &'a ClosingAttempt,
    collection: &'a Collection,
}

impl Witness<'_> {
    fn report(&self, failure: Option<&WorkerEnd>) -> NodeReport {
        let (closing, attempt) = (self.closing, &self.closing.attempt);
        let is_stop = matches!(closing.notice.kind, CauseKind::Stop(_));
        let ends = || attempt.workers.iter().filter_map(|worker| worker.end);
        // A wrapper dies of the signal, while the program behind it saves.
        let was_cut_short = ends().any(|end| matches!(end.exit, Exit::Killed(_)))
            && (closing.summary.inner.is_empty() || closing.summary.killed.is_some());
        NodeReport {
            failure: if is_stop { None } else { failure.cloned() },
            error: closing.error.clone(),
            rank_states: self.rank_states(),
            time: self.unix_time(closing.noticed),
            has_finished_worker: ends()
                .any(|end| !end.is_late && self.cx.policy.is_success(end.exit.status())),
            gains: Gains {
                steps: self.collection.steps.clone(),
                knows_checkpoints: attempt.progress.checkpoints.is_any_whole,
                has_new_checkpoint: attempt.progress.checkpoints.has_new_one(),
                was_cut_short,
            },
        }
    }

    fn rank_states(&self) -> Vec<RankState> {
        let mut states = Vec::new();
        for (place, state) in self.closing.rank_states.iter().cloned() {
            states.push(match self.collection.evidence.workers.get(place) {
                Some(output) => state.with_output(output),
                None => state,
            });
        }
        // Ranks that gave up waiting stood in the collective, as far as anybody can tell.
        for (place, end) in self.closing.attempt.failures(self.cx) {
            let was_seen = self.closing.rank_states.iter().any(|(seen, _)| *seen == place);
            if end.complaint != Complaint::None && !end.is_late && !was_seen {
                let spec = &self.cx.specs[place];
                states.push(RankState::timed_out(spec.name.clone(), spec.rank));
            }
        }
        states
    }

    /// The worker that is most to blame here, with its place.
    fn failure(&self) -> Option<(usize, WorkerEnd)> {
        let (attempt, kind) = (&self.closing.attempt, self.closing.notice.kind);
        let evidence = &self.collection.evidence;
        let stuck = attempt.running();
        if let CauseKind::Stop(_) = kind {
            let failed = attempt.failures(self.cx).map(|(place, _)| place);
            return failed.chain(stuck).next().map(|place| (place, self.end_of(place, evidence)));
        }
        let weighs_late_ends = !matches!(kind, CauseKind::Finished | CauseKind::Hang(_));
        let mut candidates = Vec::new();
        for place in attempt.failures(self.cx).map(|(place, _)| place).chain(stuck) {
            let end = self.end_of(place, evidence);
            if !end.was_late {
                candidates.push((place, end));
            } else if weighs_late_ends && let Some(end) = self.as_own_failure(place, end) {
                candidates.push((place, end));
            }
        }
        candidates.into_iter().min_by_key(|(_, end)| end.innocence())
    }

    /// A worker that ended while it was being stopped may still be where it all began.
    fn as_own_failure(&self, place: usize, mut end: WorkerEnd) -> Option<WorkerEnd> {
        let policy = &self.cx.policy;
        let stop_signal = policy.rewritten(Signal::TERM);
        let output = self.collection.evidence.workers.get(place);
        let own_status = if output.is_some_and(WorkerOutput::has_raised) {
            Some(1)
        } else {
            output.and_then(WorkerOutput::exit_status)
        };
        match end.exit {
            Exit::Killed(Signal::KILL) if self.closing.summary.killed.is_none() => {}
            Exit::Killed(signal) if signal != Signal::KILL && Some(signal) != stop_signal => {}
            // Python was on its way out, with this status.
            Exit::Killed(_) => end.exit = Exit::Code(own_status?),
            Exit::Code(_) if output.is_some_and(WorkerOutput::has_raised) => {}
            // A handler may choose any status, so this one counts only if nothing explains more.
            Exit::Code(code) => {
                let is_usual = code == 1 || Some(code) == stop_signal.map(Signal::exit_status);
                if is_usual || self.closing.notice.kind != CauseKind::LostPeer {
                    return None;
                }
            }
        }
        if policy.is_success(end.exit.status()) { None } else { Some(end) }
    }

    /// The worker that speaks for an attempt in which none failed.
    fn first_worker(&self) -> Option<(usize, WorkerEnd)> {
        let mut places = 0..self.closing.attempt.workers.len();
        let place = places.find(|place| !self.cx.specs[*place].is_helper)?;
        Some((place, self.end_of(place, &Evidence::default())))
    }

    fn end_of(&self, place: usize, evidence: &Evidence) -> WorkerEnd {
        let (spec, worker) = (&self.cx.specs[place], &self.closing.attempt.workers[place]);
        // A worker that never ended has had SIGKILL, and is stuck in the kernel.
        let End { exit, time, is_late, .. } = worker.end.unwrap_or(End {
            exit: Exit::Killed(Signal::KILL),
            time: self.cx.now,
            complaint: Complaint::None,
            is_late: true,
        });
        let nothing = WorkerOutput::default();
        let output = evidence.workers.get(place).unwrap_or(&nothing);
        let last_lines = output.last_lines();
        let may_have_raised = Complaint::may_explain(exit);
        WorkerEnd {
            name: spec.name.clone(),
            rank: spec.rank,
            node: self.cx.node.clone(),
            exit,
            time: self.unix_time(time),
            ran_for: time - worker.started,
            last_lines,
            error_line: if may_have_raised { output.error_line() } else { None },
            exception: output.exception.clone(),
            is_victim: may_have_raised && output.blames_a_peer(),
            has_lost_loader: output.has_lost_loader(),
            was_late: is_late,
            out_of_memory: evidence.out_of_memory,
            hint: output.hint.clone(),
        }
    }

    fn unix_time(&self, moment: Instant) -> Duration {
        self.collection.unix_time.saturating_sub(self.cx.now - moment)
    }
}
