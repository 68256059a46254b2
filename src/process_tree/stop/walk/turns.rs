//! Who has to wait for the signal: orphans, background jobs, readers and mounts.

use std::time::Duration;

use super::{SETTLE_TIME, Turn, Walk};
use crate::process_tree::stop::Treatment;
use crate::process_tree::table::{Kind, Process, Stdin};

/// A pipeline's later stage has this long to write what its writer left.
const DRAIN_TIME: Duration = Duration::from_secs(1);

impl<'a> Walk<'a> {
    pub(super) fn release(&mut self, turn: Turn, is_due: fn(&Self, &Process) -> bool) {
        let is_free = |process: &Process| !self.busy.contains(&self.record(process).origin);
        let due = self.waiting.iter().filter(|(_, found)| is_free(found) && is_due(self, found));
        let due: Vec<_> = due.map(|(_, process)| process.pid).collect();
        for process in self.take_waiting(turn, |process| due.contains(&process.pid)) {
            self.reach(process);
        }
    }

    pub(super) fn take_waiting(
        &mut self,
        turn: Turn,
        test: impl Fn(&Process) -> bool,
    ) -> Vec<&'a Process> {
        let taken = self.waiting.extract_if(.., |(own, process)| *own == turn && test(process));
        taken.map(|(_, process)| process).collect()
    }

    pub(super) fn consider_orphan(&mut self, orphan: &'a Process) {
        let record = self.record(orphan);
        let may_have_guardian = match record.guardian {
            Some(guardian) => self.table.find(guardian).is_some(),
            // Its parent came and went unseen. Its group tells whose it is, unless it left that.
            None if record.is_new => {
                let is_placed = record.origin.is_some_and(|it| self.stop.origins.contains(&it));
                let mut in_charge = self.stop.records.values().filter(|it| it.is_in_charge());
                in_charge.any(|other| !is_placed || other.origin == record.origin)
            }
            None => false,
        };
        let quiet_since = record.orphaned.max(self.stop.clean_up_seen).unwrap_or(self.now);
        if self.is_reached(orphan) {
            self.reach(orphan);
        } else if record.origin.is_none() {
            self.waiting.push((Turn::Daemon, orphan));
        } else if record.is_new && orphan.program.kind == Kind::Copier {
            self.treat(orphan, Treatment::Spared);
            self.wait_for(orphan);
        } else if may_have_guardian && (record.is_new || self.now < quiet_since + SETTLE_TIME) {
            // It is part of the clean-up, or may be a trainer whose files that is copying.
            self.wait_for(orphan);
        } else if may_have_guardian {
            self.consider_command(orphan);
        } else {
            self.consider_job(orphan);
        }
    }

    /// A process that nobody is waiting for.
    pub(super) fn consider_job(&mut self, job: &'a Process) {
        let is_settling =
            self.record(job).origin.is_none() && job.is_shell() && job.age < DRAIN_TIME;
        if is_settling {
            // It may be about to become the `tee` that holds a failed script's last words.
            self.wait_for(job);
        } else if self.is_reached(job) || self.has_handler_below(job) {
            self.consider_command(job);
        } else if !self.must_wait(job) {
            self.waiting.push((Turn::Helper, job));
        }
    }

    pub(super) fn consider_command(&mut self, command: &'a Process) {
        if self.is_reached(command) || !self.must_wait(command) {
            self.reach(command);
        }
    }

    /// Whether it is a mount, or a later stage of a pipeline.
    fn must_wait(&mut self, process: &'a Process) -> bool {
        if process.program.serves_files {
            self.waiting.push((Turn::Mount, process));
            return true;
        }
        if process.program.kind == Kind::Runner {
            return false;
        }
        if self.is_fed(process) {
            self.treat(process, Treatment::Fed);
            self.waiting.push((Turn::Reader, process));
            return true;
        }
        // A daemon drains whatever its masks say: a new `tee` may still show those of its shell.
        let has_lost_writer = process.parent.is_none()
            && process.input().is_some()
            && (self.record(process).origin.is_none() || !self.has_handler_below(process));
        let treatment = match self.record(process).treatment {
            Treatment::Fed if process.program.kind == Kind::Copier => Treatment::Spared,
            Treatment::Fed => Treatment::Draining(self.now + DRAIN_TIME),
            Treatment::Untouched if has_lost_writer => Treatment::Draining(self.now + DRAIN_TIME),
            Treatment::Draining(until) if self.now < until => Treatment::Draining(until),
            _ => return false,
        };
        self.treat(process, treatment);
        self.wait_for(process);
        true
    }

    fn is_fed(&self, reader: &Process) -> bool {
        if reader.stdin == Stdin::Hidden {
            // Then any earlier command that will save may be writing to it.
            let origin = self.record(reader).origin;
            let is_writer = |other: &Process| {
                self.record(other).origin == origin
                    && other.id() < reader.id()
                    && !other.is_shell()
                    && self.is_handler(other)
            };
            return !self.has_handler_below(reader) && self.table.alive().any(is_writer);
        }
        if reader.input().is_none() {
            return false;
        }
        // A writer below the reader is spared with it, and would never end.
        let own: Vec<_> = self.table.subtree(reader).iter().map(|process| process.pid).collect();
        let mut writers =
            self.table.alive().filter(|it| it.feeds(reader) && !own.contains(&it.pid));
        // A trainer that reads from a named pipe must not wait for a helper that waits for it.
        let is_trainer = matches!(reader.stdin, Stdin::Named(_)) && self.has_handler_below(reader);
        writers.any(|writer| !is_trainer || self.has_handler_below(writer))
    }
}
