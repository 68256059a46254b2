//! The supervisor's phases. Each owns what only it has, and `transitions.rs` leads between them.

mod advice;
pub mod diagnosis;
pub mod hold;
pub mod hook;
pub mod node_report;
pub mod running;
pub mod shutdown;
pub mod starting;
pub mod waiting;

use std::time::Instant;

use diagnosis::HangDiagnosis;
use hold::Hold;
use hook::Hook;
use node_report::ReportedAttempt;
use running::Running;
use shutdown::Shutdown;
use starting::Starting;
use waiting::Waiting;

use super::attempt::{Attempt, ClosingAttempt, Past};
use super::context::Context;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a node has only one")]
pub enum Phase {
    /// No worker runs, and an attempt is to come.
    Waiting(Past, Waiting),
    Starting(Starting),
    Running(Running),
    /// The workers must end, but not just yet: for a culprit's own status, or a save under way.
    Holding(ClosingAttempt, Hold),
    /// The job hangs. What there is to learn must be learnt before the workers are ended.
    Diagnosing(ClosingAttempt, HangDiagnosis),
    Stopping(ClosingAttempt, Shutdown),
    /// `--leftovers wait`: the workers have ended, and what they started goes on.
    AwaitingLeftovers(ClosingAttempt),
    /// The processes are gone, and the driver takes their last output.
    Collecting(ClosingAttempt),
    AwaitingVerdict(ReportedAttempt),
    /// The `--on-failure` command runs.
    Checking(Past, Hook),
    /// The job is over, and what outlived its attempts is ended.
    StoppingDaemons(Past, Shutdown),
    Flushing(Past),
    Done(Past),
}

impl Default for Phase {
    fn default() -> Self {
        Self::Done(Past::default())
    }
}

impl Phase {
    /// The attempt, for as long as it may have processes or output.
    pub fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::Starting(Starting { attempt, .. }) | Self::Running(Running { attempt, .. }) => {
                Some(attempt)
            }
            _ => self.closing().map(|closing| &closing.attempt),
        }
    }

    pub fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        match self {
            Self::Starting(Starting { attempt, .. }) | Self::Running(Running { attempt, .. }) => {
                Some(attempt)
            }
            Self::Holding(closing, _)
            | Self::Diagnosing(closing, _)
            | Self::Stopping(closing, _)
            | Self::AwaitingLeftovers(closing)
            | Self::Collecting(closing) => Some(&mut closing.attempt),
            _ => None,
        }
    }

    pub fn closing(&self) -> Option<&ClosingAttempt> {
        match self {
            Self::Holding(closing, _)
            | Self::Diagnosing(closing, _)
            | Self::Stopping(closing, _)
            | Self::AwaitingLeftovers(closing)
            | Self::Collecting(closing) => Some(closing),
            _ => None,
        }
    }

    /// How the job stands, between attempts and after the last.
    pub fn past(&self) -> Option<&Past> {
        match self {
            Self::Waiting(past, _)
            | Self::Checking(past, _)
            | Self::StoppingDaemons(past, _)
            | Self::Flushing(past)
            | Self::Done(past) => Some(past),
            _ => None,
        }
    }

    /// Whether no attempt can follow any more.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::StoppingDaemons(..) | Self::Flushing(_) | Self::Done(_))
    }

    pub fn timeout(&self, cx: &Context) -> Option<Instant> {
        match self {
            Self::Waiting(_, waiting) => waiting.timeout(),
            Self::Starting(starting) => starting.timeout(),
            Self::Running(running) => running.timeout(cx),
            Self::Holding(_, hold) => Some(hold.timeout()),
            Self::Diagnosing(_, diagnosis) => diagnosis.timeout(),
            Self::Stopping(_, shutdown) | Self::StoppingDaemons(_, shutdown) => {
                Some(shutdown.next_step)
            }
            Self::Checking(_, hook) => Some(hook.deadline),
            _ => None,
        }
    }
}
