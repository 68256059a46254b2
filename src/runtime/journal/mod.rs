//! Keeping the account of a watched job, and passing its events on.

mod event_file;
mod notifier;

use std::time::{Instant, SystemTime};

pub use event_file::EventFile;
pub use notifier::Notifier;

use crate::report::Report;
use crate::report::events::{Event, Moment, Timeline};
use crate::report::goodput::{Goodput, Millis};
use crate::report::status::{Status, StepRate, to_millisecond};
use crate::supervisor::Milestone;

pub struct Journal {
    /// When trainit started.
    began: Instant,
    pub timeline: Timeline,
    rate: StepRate,
    file: Option<EventFile>,
    pub notifier: Option<Notifier>,
}

impl Journal {
    pub fn new(
        began: Instant,
        timeline: Timeline,
        file: Option<EventFile>,
        notifier: Option<Notifier>,
    ) -> Self {
        Self { began, timeline, rate: StepRate::default(), file, notifier }
    }

    pub fn record(&mut self, milestone: &Milestone) {
        if matches!(milestone, Milestone::Start { .. } | Milestone::Stopping { .. }) {
            self.rate = StepRate::default();
        }
        let event = self.timeline.record(self.now(), milestone);
        self.publish(event);
    }

    /// Adds what only the job's past can tell.
    pub fn complete(&mut self, status: &mut Status) {
        let elapsed = self.began.elapsed();
        status.goodput = self.timeline.goodput(elapsed);
        status.counts = self.timeline.counts;
        status.is_stalled = self.timeline.is_stalled();
        status.seconds_since_save =
            self.timeline.last_save.map(|time| to_millisecond((elapsed - time).as_secs_f64()));
        if let Some(steps) = status.steps
            && status.phase == "running"
        {
            let age = Millis::from(status.seconds_since_progress.unwrap_or(0.0));
            self.rate.note(elapsed.saturating_sub(age.duration()), steps);
            status.steps_per_second =
                if status.is_stalled { Some(0.0) } else { self.rate.per_second() };
        }
    }

    /// The account for the report.
    pub fn final_goodput(&mut self) -> Option<Goodput> {
        let goodput = self.timeline.goodput(self.began.elapsed())?;
        Some(Goodput { now: None, ..goodput })
    }

    /// Tells of the job's end. That may take a few seconds, so it comes after the report.
    pub fn finish(mut self, report: &Report) {
        let event = self.timeline.end(self.now(), report);
        self.publish(event);
        if let Some(notifier) = self.notifier {
            notifier.finish();
        }
        if let Some(file) = self.file {
            file.finish();
        }
    }

    fn now(&self) -> Moment {
        Moment {
            elapsed: self.began.elapsed(),
            since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    fn publish(&mut self, event: Option<Event>) {
        let Some(line) = event.as_ref().map(Event::to_line) else { return };
        if let Some(file) = &self.file {
            file.append(&line);
        }
        if let Some(notifier) = &mut self.notifier {
            notifier.push(line);
        }
    }
}
