//! How a job ended, as log lines, JSON and the platform's failure file; and its status meanwhile.

pub mod error_file;
pub mod events;
pub mod failure_file;
pub mod goodput;
pub mod hang;
pub mod hook;
pub mod json;
pub mod metrics;
pub mod status;
mod style;
mod wording;

use std::collections::VecDeque;

use json::AttemptRecord;
use log::{Level, log};

use crate::base::error::Error;
use crate::base::signal::Signal;
use crate::supervisor::Outcome;
use crate::supervisor::verdict::{Cause, Verdict};

/// The target of log lines about the workers' end, which are no errors of trainit's.
pub const PLAIN: &str = "trainit::outcome";
/// A crash loop must not grow trainit without bound. Only the latest keep their text.
const ATTEMPTS_KEPT: usize = 2000;
const CAUSES_KEPT: usize = 50;

#[derive(Default)]
pub struct Report {
    pub outcome: Outcome,
    attempts: VecDeque<AttemptRecord>,
    /// The last attempt that did not succeed.
    last_failure: Option<Cause>,
    /// With a recovery option, a failure is told with its host, time and last lines.
    is_detailed: bool,
    pub lost_output_bytes: u64,
    pub goodput: Option<goodput::Goodput>,
}

/// An outcome in the making.
pub struct History(Report);

impl History {
    pub fn new(is_detailed: bool) -> Self {
        Self(Report { is_detailed, ..Report::default() })
    }

    /// Tells how an attempt ended, and that another follows.
    pub fn restart(&mut self, verdict: &Verdict, outcome: &Outcome) {
        for line in wording::of_restart(verdict, outcome) {
            log!(target: PLAIN, Level::Warn, "{line}");
        }
        self.record(verdict);
    }

    pub fn finish(mut self, outcome: Outcome) -> Report {
        if let Some(verdict) = &outcome.verdict
            && outcome.has_started
        {
            self.record(verdict);
        }
        Report { outcome, ..self.0 }
    }

    fn record(&mut self, verdict: &Verdict) {
        let attempts = &mut self.0.attempts;
        let is_known = attempts.back().is_some_and(|last| last.attempt == verdict.attempt);
        // An attempt for which the nodes never gathered is none.
        if is_known || verdict.ran_for.is_zero() {
            return;
        }
        attempts.push_back(AttemptRecord::of(verdict));
        if let Some(old) = attempts.len().checked_sub(CAUSES_KEPT + 1) {
            attempts[old].cause = None;
        }
        attempts.drain(..attempts.len().saturating_sub(ATTEMPTS_KEPT));
        if matches!(verdict.cause, Cause::Failure(_) | Cause::Hang(_) | Cause::Lost { .. }) {
            self.0.last_failure = Some(verdict.cause.clone());
        }
    }
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}

impl From<Error> for Report {
    fn from(error: Error) -> Self {
        Outcome::from(error).into()
    }
}

/// A step that fails, or is stopped, ends the run with its outcome.
impl From<Error> for Box<Report> {
    fn from(error: Error) -> Self {
        Box::new(error.into())
    }
}

impl Report {
    pub fn stopped_before_start(signal: Signal) -> Self {
        Outcome::stopped_before_start(signal).into()
    }

    pub fn error(&self) -> Option<&Error> {
        match self.outcome.cause() {
            Some(Cause::Error(error)) => Some(error),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match &self.outcome {
            outcome if self.error().is_some() && !outcome.has_started => "not_started",
            outcome if outcome.is_stop() || outcome.is_paused => "stopped",
            Outcome { status: 0, .. } => "succeeded",
            _ => "failed",
        }
    }

    /// The cause, for files that others may read: a value that was refused may hold a secret.
    fn public_cause(&self) -> Vec<String> {
        match self.error() {
            Some(error) => vec![error.without_values()],
            None => wording::of_ending(&self.outcome, self.is_detailed),
        }
    }

    pub fn log(&self) {
        if let Some(error) = self.error() {
            return log::error!("{error}");
        }
        let level = if self.outcome.is_stop() { Level::Warn } else { Level::Error };
        for line in wording::of_ending(&self.outcome, self.is_detailed) {
            log!(target: PLAIN, level, "{line}");
        }
    }
}
