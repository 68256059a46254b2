//! How long a node waits for the others, and what it does then.

use std::time::{Duration, Instant};

use super::{Follower, Line};
use crate::link::events::Fault;
use crate::link::messages::JobPhase;
use crate::supervisor::StopRequest;
use crate::supervisor::judge::LONGEST_BACKOFF;
use crate::supervisor::verdict::{Cause, CauseKind, Next, Verdict};

const FIRST_NOTICE: Duration = Duration::from_secs(2);
/// Each later notice comes when the wait has grown this many times as long.
const NOTICE_GROWTH: u32 = 5;
/// How long a node waits for a verdict that would change nothing for it.
const SHORT_WAIT: Duration = Duration::from_secs(3);
/// Node 0 should give up first, so that all nodes say the same.
const HEAD_START: Duration = Duration::from_secs(1);

pub struct Wait {
    since: Instant,
    notice_after: Duration,
}

impl Wait {
    pub fn new(now: Instant) -> Self {
        Self { since: now, notice_after: FIRST_NOTICE }
    }

    pub fn next_notice(&self) -> Instant {
        self.since + self.notice_after
    }

    /// Whether it is time to say whom this node waits for.
    pub fn take_notice(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_notice();
        if is_due {
            self.notice_after = (now - self.since) * NOTICE_GROWTH;
        }
        is_due
    }
}

impl Follower {
    /// When this node stops waiting for the others. While node 0 is within reach and an attempt
    /// has yet to be judged, it never does: a peer may be saving.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let since = self.wait.as_ref()?.since;
        let join_timeout = self.config.join_timeout;
        let timeout = match &self.line {
            Line::Local | Line::Closed => return None,
            Line::Queued => join_timeout + HEAD_START,
            Line::Up if self.is_ready() => join_timeout + self.backoff()? + HEAD_START,
            Line::Up => return None,
            Line::Down(_) if self.bind_error.is_some() || self.is_stopped_for_good() => SHORT_WAIT,
            Line::Down(_) if self.is_ready() || self.may_restart() => join_timeout,
            // Node 0 may be waiting to hear that this node has finished.
            Line::Down(outage) if self.has_finished() && outage.fault != Fault::Refused => {
                join_timeout
            }
            Line::Down(_) => SHORT_WAIT,
        };
        Some(since + timeout)
    }

    /// The pause before the next attempt. `None` if the nodes aren't gathering for one.
    fn backoff(&self) -> Option<Duration> {
        let Some(job) = &self.job else { return Some(Duration::ZERO) };
        match (&job.phase, &job.verdict) {
            (JobPhase::Gathering, Some(Verdict { next: Next::Restart { after, .. }, .. })) => {
                Some(LONGEST_BACKOFF.min(*after))
            }
            (JobPhase::Gathering, _) => Some(Duration::ZERO),
            _ => None,
        }
    }

    /// Whether no attempt can follow on this node, whatever node 0 would say.
    fn is_stopped_for_good(&self) -> bool {
        let ends_job = |kind| matches!(kind, CauseKind::Stop(request) if request.ends_job());
        self.teller.state().is_some_and(|state| state.request.is_some())
            || self.cause_kind().is_some_and(ends_job)
    }

    /// Whether this node can tell how the job ended for it, without node 0.
    pub(super) fn has_own_ending(&self) -> bool {
        self.is_stopped_for_good()
            || self.has_finished()
            || self.cause_kind().is_some() && !self.may_restart()
    }

    pub(super) fn give_up(&mut self, now: Instant) {
        if self.has_own_ending() {
            return self.go_alone();
        }
        let waited = self.wait.as_ref().map_or(Duration::ZERO, |wait| now - wait.since);
        let awaited = self.awaited().unwrap_or_else(|| "the other nodes".to_owned());
        let error = self.config.never_came(&awaited, waited.min(self.config.join_timeout));
        self.fail(self.bind_error.clone().unwrap_or(error));
    }

    /// When this node pauses by its own clock, which counts only while node 0's can't.
    pub(super) fn own_pause(&self) -> Option<Instant> {
        let is_out_of_reach = matches!(self.line, Line::Down(_) | Line::Queued);
        if !is_out_of_reach || self.is_stopped_for_good() || self.has_finished() {
            return None;
        }
        Some(self.config.policy.saves.pause?.due)
    }

    pub(super) fn pause_alone(&mut self, now: Instant) {
        let (node, request) = (self.node.clone(), StopRequest::TIME_LIMIT);
        let attempt = self.job.as_ref().map_or(0, |job| job.attempt);
        let verdict = Verdict::without_attempt(attempt, Cause::Stopped { node, request });
        self.end(Verdict { ran_for: self.ran_for(now), ..verdict });
    }

    pub fn awaited(&self) -> Option<String> {
        match &self.line {
            Line::Down(outage) => {
                Some(format!("node 0 at {} ({})", self.config.address, outage.fault))
            }
            Line::Queued => Some("a rank, which node 0 gives once all nodes have come".to_owned()),
            Line::Closed => None,
            Line::Local | Line::Up => {
                let (roster, _) = self.roster.as_ref()?;
                let is_waiting = self.wait.is_some() && !roster.awaited.is_empty();
                is_waiting.then(|| roster.awaited.clone())
            }
        }
    }
}
