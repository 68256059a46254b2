//! Following a job from milestone to milestone: its events, its account and its counts.

use std::time::{Duration, UNIX_EPOCH};

use super::{Culprit, Event, Kind, SCHEMA, Source};
use crate::base::node::{Node, NodeRole};
use crate::base::text;
use crate::report::goodput::{Account, AttemptTimes, Change, Ending, Goodput};
use crate::report::json::FirstFailure;
use crate::report::status::Counts;
use crate::report::{Report, wording};
use crate::supervisor::Milestone;
use crate::supervisor::verdict::{Cause, Next, Verdict};

/// A worker's text may be of any length, and an event must fit a chat message.
const MESSAGE_BYTES: usize = 500;

#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// Since trainit started.
    pub elapsed: Duration,
    pub since_1970: Duration,
}

pub struct Timeline {
    source: Source,
    speaker: Speaker,
    account: Account,
    pub counts: Counts,
    /// Since trainit started.
    pub last_save: Option<Duration>,
    has_told_of_stop: bool,
}

/// Which of a job's events this node tells of, so that nobody is paged twice.
#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    /// Node 0, or a node that is not linked.
    All,
    /// Node 1 tells of the job's end if node 0 is not there to.
    Deputy {
        has_taken_over: bool,
    },
    Silent,
}

impl Timeline {
    /// `linked_as` is this node, where it is one of a link.
    pub fn new(source: Source, linked_as: Option<&Node>, sees_saves: bool) -> Self {
        let speaker = match linked_as.map(|node| (node.role, node.index)) {
            None | Some((NodeRole::Trainer, Some(0))) => Speaker::All,
            Some((NodeRole::Trainer, Some(1))) => Speaker::Deputy { has_taken_over: false },
            Some(_) => Speaker::Silent,
        };
        Self {
            source,
            speaker,
            account: Account::new(sees_saves),
            counts: Counts::default(),
            last_save: None,
            has_told_of_stop: false,
        }
    }

    /// Whether this node may ever have an event to tell of.
    pub fn may_speak(&self) -> bool {
        self.speaker != Speaker::Silent
    }

    /// For when the job ends on this node with no word from node 0.
    pub fn take_over(&mut self) {
        if let Speaker::Deputy { has_taken_over } = &mut self.speaker {
            *has_taken_over = true;
        }
    }

    pub fn is_stalled(&self) -> bool {
        self.account.is_stalled()
    }

    pub fn goodput(&mut self, elapsed: Duration) -> Option<Goodput> {
        self.account.goodput(elapsed)
    }

    pub fn record(&mut self, now: Moment, milestone: &Milestone) -> Option<Event> {
        let times = match change_of(milestone) {
            Some(change) => self.account.record(now.elapsed, change),
            None => self.account.attempt(now.elapsed),
        };
        let (kind, message) = self.describe(now, milestone)?;
        self.event(now, kind, &message, times)
    }

    pub fn end(&mut self, now: Moment, report: &Report) -> Option<Event> {
        let outcome = report.kind();
        let exit_code = report.outcome.status;
        let cause = report.public_cause().into_iter().next();
        let mut message = format!("the job ended with status {exit_code}");
        if let Some(cause) = &cause {
            message += &format!(": {cause}");
        }
        let times = self.account.attempt(now.elapsed);
        let goodput = report.goodput.clone();
        self.event(now, Kind::End { outcome, exit_code, goodput }, &message, times)
    }

    fn describe(&mut self, now: Moment, milestone: &Milestone) -> Option<(Kind, String)> {
        Some(match *milestone {
            Milestone::Start { attempt } => {
                self.has_told_of_stop = false;
                (Kind::Start, format!("attempt {attempt} starts"))
            }
            Milestone::FirstStep { .. } => (Kind::FirstStep, "the first step is done".to_owned()),
            Milestone::Save { ago, took, ref path } => {
                self.counts.saves += 1;
                self.last_save = Some(now.elapsed.saturating_sub(ago));
                let message = format!("saved {}", path.as_deref().unwrap_or("a checkpoint"));
                (Kind::Save { path: path.clone(), seconds: took.into() }, message)
            }
            Milestone::Stall { still_for, limit } => (
                Kind::Stall { seconds: still_for.into(), limit_seconds: limit.into() },
                format!(
                    "the job has stood still for {}, and counts as hung at {}",
                    text::duration(still_for),
                    text::duration(limit)
                ),
            ),
            Milestone::Straggler { rank, seconds } => (
                Kind::Straggler { rank, seconds },
                format!("the other ranks wait {seconds:.3}s for rank {rank} in each step"),
            ),
            Milestone::Memory { used, limit } => (
                Kind::Memory { used_bytes: used, limit_bytes: limit },
                format!("memory is at {} of {}", text::size(used), text::size(limit)),
            ),
            Milestone::StopRequested { signal, is_pause } => {
                self.has_told_of_stop = true;
                let message = if is_pause {
                    "the job pauses, to save before its time is up".to_owned()
                } else {
                    format!("{signal} asks the job to stop")
                };
                (Kind::Stop { signal: signal.to_string(), is_pause, will_restart: false }, message)
            }
            Milestone::Ended(ref verdict) => return self.describe_ending(verdict),
            Milestone::StallOver | Milestone::Stopping { .. } => return None,
        })
    }

    fn describe_ending(&mut self, verdict: &Verdict) -> Option<(Kind, String)> {
        let will_restart = matches!(verdict.next, Next::Restart { .. });
        let failure = FirstFailure::of(&verdict.cause);
        let culprit = Culprit {
            rank: failure.rank,
            failed_host: failure.host.map(str::to_owned),
            status: failure.status,
            will_restart,
        };
        let kind = match &verdict.cause {
            Cause::Success => return None,
            Cause::Stopped { .. } if self.has_told_of_stop && !will_restart => return None,
            Cause::Stopped { request, .. } => Kind::Stop {
                signal: request.signal.to_string(),
                is_pause: request.is_pause(),
                will_restart,
            },
            Cause::Hang(_) => {
                self.counts.hangs += 1;
                Kind::Hang(culprit)
            }
            Cause::Failure(_) | Cause::Lost { .. } | Cause::Error(_) => {
                self.counts.failures += 1;
                Kind::Failure(culprit)
            }
        };
        Some((kind, headline(&verdict.cause)))
    }

    fn event(&self, now: Moment, kind: Kind, message: &str, times: AttemptTimes) -> Option<Event> {
        let attempt = times.attempt;
        let account = match self.speaker {
            Speaker::All => Some(times),
            // Node 0's lines already account for this time.
            Speaker::Deputy { has_taken_over: true } => None,
            Speaker::Deputy { has_taken_over: false } | Speaker::Silent => return None,
        };
        Some(Event {
            schema: SCHEMA,
            kind,
            time: humantime::format_rfc3339_millis(UNIX_EPOCH + now.since_1970).to_string(),
            message: text::shorten(&text::printable(message), MESSAGE_BYTES),
            source: self.source.clone(),
            elapsed_seconds: now.elapsed.into(),
            attempt,
            account,
        })
    }
}

fn headline(cause: &Cause) -> String {
    let line = wording::of_cause(cause).into_iter().next().unwrap_or_default();
    text::shorten(&line, MESSAGE_BYTES)
}

fn change_of(milestone: &Milestone) -> Option<Change> {
    Some(match *milestone {
        Milestone::Start { attempt } => Change::Start { attempt },
        Milestone::FirstStep { ago } => Change::FirstStep { ago },
        Milestone::Save { ago, took, .. } => Change::Save { began_ago: ago + took },
        Milestone::Stall { still_for, .. } => Change::Stall { still_for },
        Milestone::StallOver => Change::StallOver,
        Milestone::Stopping { still_for } => Change::Stopping { still_for },
        Milestone::Ended(Verdict { ref cause, next, .. }) => Change::Ended {
            ending: Ending { is_success: *cause == Cause::Success, cause: headline(cause) },
            will_restart: matches!(next, Next::Restart { .. }),
        },
        Milestone::Straggler { .. }
        | Milestone::Memory { .. }
        | Milestone::StopRequested { .. } => {
            return None;
        }
    })
}
