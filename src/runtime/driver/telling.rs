//! Telling the outside how the job is doing: its status, its events and its metrics.

use std::time::Instant;

use log::warn;

use super::Driver;
use crate::report::status::Status;
use crate::runtime::journal::Notifier;
use crate::runtime::output::Output;
use crate::supervisor::Milestone;
use crate::supervisor::verdict::{Cause, Next, Verdict};

impl Driver<'_> {
    pub(super) fn on_milestone(&mut self, milestone: &Milestone) {
        let seems_hung = matches!(
            milestone,
            Milestone::Stall { .. } | Milestone::Ended(Verdict { cause: Cause::Hang(_), .. })
        );
        if seems_hung && let Some(doubt) = self.output.as_mut().and_then(Output::doubt_progress) {
            warn!("{doubt}");
        }
        let Some(journal) = &mut self.journal else { return };
        if let Milestone::Ended(Verdict { cause, next, .. }) = milestone
            && *cause != Cause::Success
            && !matches!(next, Next::Restart { .. })
            && self.link.as_ref().is_some_and(|driver| !driver.link.is_connected())
        {
            journal.timeline.take_over();
        }
        journal.record(milestone);
        if let Some(file) = &mut self.status {
            file.note_change(Instant::now(), true);
        }
    }

    /// Writes the status and runs `--on-event`, as far as either is due.
    pub(super) fn publish(&mut self) {
        let now = Instant::now();
        if let Some(mut file) = self.status.take() {
            file.write_if_due(now, || self.current_status());
            self.status = Some(file);
        }
        if let Some(notifier) = self.notifier_mut() {
            notifier.advance(now);
        }
    }

    pub(super) fn current_status(&mut self) -> Status {
        let link = self.link.as_ref().map(|driver| &driver.link);
        let mut status = Status::of(&self.supervisor, &self.node, link);
        status.held_up_by = self.output.as_ref().and_then(Output::held_up_by);
        if let Some(journal) = &mut self.journal {
            journal.complete(&mut status);
        }
        status
    }

    pub(super) fn notifier(&self) -> Option<&Notifier> {
        self.journal.as_ref()?.notifier.as_ref()
    }

    pub(super) fn notifier_mut(&mut self) -> Option<&mut Notifier> {
        self.journal.as_mut()?.notifier.as_mut()
    }
}
