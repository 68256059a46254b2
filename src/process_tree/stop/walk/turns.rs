//! Who has to wait for the signal: orphans, background jobs, readers and mounts.

use std::time::Duration;

use super::{SETTLE_TIME, Turn, Walk, contains};
use crate::process_tree::stop::record::{Record, Treatment};
use crate::process_tree::table::{Kind, Process, Stdin};

/// A pipeline's later stage has this long to write what its writer left.
const DRAIN_TIME: Duration = Duration::from_secs(1);

impl<'a> Walk<'a> {
    /// Reaches the queued processes whose turn has come.
    pub(super) fn serve_queues(&mut self) {
        self.serve_helpers();
        let is_any_worker_busy = self.busy_workers.iter().any(Option::is_some);
        if !is_any_worker_busy && !self.is_holding_a_shell {
            for daemon in self.take_queued(Turn::Daemon) {
                self.consider_job(daemon);
            }
            self.serve_helpers();
        }
        if self.busy_workers.is_empty() {
            for reader in self.take_queued(Turn::Reader) {
                self.reach(reader);
            }
        }
        if self.busy_workers.is_empty() && !self.is_holding_a_shell {
            for mount in self.take_queued(Turn::Mount) {
                self.reach(mount);
            }
        }
    }

    /// A helper's turn comes when nothing else of its own worker is still ending.
    fn serve_helpers(&mut self) {
        let mut due = Vec::new();
        for helper in self.take_queued(Turn::Helper) {
            if self.busy_workers.contains(&self.record(helper).worker) {
                self.queued.push((Turn::Helper, helper));
            } else {
                due.push(helper);
            }
        }
        for helper in due {
            self.reach(helper);
        }
    }

    fn take_queued(&mut self, turn: Turn) -> Vec<&'a Process> {
        let taken = self.queued.extract_if(.., |(own_turn, _)| *own_turn == turn);
        taken.map(|(_, process)| process).collect()
    }

    /// For a child of trainit that is no worker.
    pub(super) fn consider_orphan(&mut self, orphan: &'a Process) {
        let record = self.record(orphan);
        if record.is_reached() {
            self.reach(orphan);
        } else if record.is_left_by_dead_worker {
            self.consider_job(orphan);
        } else if record.worker.is_none() {
            self.queued.push((Turn::Daemon, orphan));
        } else if record.is_new && orphan.program.kind == Kind::Copier {
            self.set_treatment(orphan, Treatment::Spared);
            self.wait_for(orphan);
        } else if !self.may_have_guardian(record) {
            self.consider_job(orphan);
        } else if record.is_new || !self.has_clean_up_settled(record) {
            // The orphan is part of the clean-up, or may be a trainer whose files that is copying.
            self.wait_for(orphan);
        } else {
            self.consider_command(orphan);
        }
    }

    /// Whether a process that is in charge of this orphan may still be alive.
    fn may_have_guardian(&self, orphan: &Record) -> bool {
        if let Some(guardian) = orphan.guardian {
            return self.table.find(guardian).is_some();
        }
        if !orphan.is_new {
            return false;
        }
        // The orphan's parent came and went unseen. Its group tells whose it is, unless it left that.
        let is_worker_known =
            orphan.worker.is_some_and(|pid| self.stop.first_workers.contains(&pid));
        let mut in_charge = self.stop.records.values().filter(|other| other.is_in_charge());
        in_charge.any(|other| !is_worker_known || other.worker == orphan.worker)
    }

    /// Whether no clean-up has run for a while since this process became an orphan.
    fn has_clean_up_settled(&self, orphan: &Record) -> bool {
        let quiet_since = orphan.orphaned_at.max(self.stop.clean_up_seen_at).unwrap_or(self.now);
        self.now >= quiet_since + SETTLE_TIME
    }

    /// For a process that nobody is waiting for. Without a handler, it is a helper.
    pub(super) fn consider_job(&mut self, job: &'a Process) {
        let record = self.record(job);
        if record.worker.is_none() && job.is_shell() && job.age < DRAIN_TIME {
            // This young shell may be about to become the `tee` with a failed script's last words.
            self.wait_for(job);
        } else if record.is_reached() || self.subtree_has_handler(job) {
            self.consider_command(job);
        } else if !self.defer(job) {
            self.queued.push((Turn::Helper, job));
        }
    }

    /// For a process that gets the signal now, unless it is a mount or still has input to read.
    pub(super) fn consider_command(&mut self, command: &'a Process) {
        if self.record(command).is_reached() || !self.defer(command) {
            self.reach(command);
        }
    }

    /// Puts off the signal for a mount, or for a later stage of a pipeline. Returns whether it did.
    fn defer(&mut self, process: &'a Process) -> bool {
        if process.program.serves_files {
            self.queued.push((Turn::Mount, process));
            return true;
        }
        if process.program.kind == Kind::Runner {
            return false;
        }
        if self.has_writer(process) {
            self.set_treatment(process, Treatment::AwaitingWriter);
            self.queued.push((Turn::Reader, process));
            return true;
        }
        let draining = Treatment::DrainingUntil(self.now + DRAIN_TIME);
        let treatment = match self.record(process).treatment {
            Treatment::AwaitingWriter if process.program.kind == Kind::Copier => Treatment::Spared,
            Treatment::AwaitingWriter => draining,
            Treatment::Untouched if self.has_lost_writer_unseen(process) => draining,
            Treatment::DrainingUntil(until) if self.now < until => Treatment::DrainingUntil(until),
            _ => return false,
        };
        self.set_treatment(process, treatment);
        self.wait_for(process);
        true
    }

    /// Whether this is an orphaned reader whose writer ended before the stop could see it.
    fn has_lost_writer_unseen(&self, reader: &Process) -> bool {
        if reader.parent.is_some() || reader.input().is_none() {
            return false;
        }
        // A daemon drains whatever its masks say: a new `tee` may still show those of its shell.
        self.record(reader).worker.is_none() || !self.subtree_has_handler(reader)
    }

    /// Whether a process that `reader` should outlive writes to its stdin.
    fn has_writer(&self, reader: &Process) -> bool {
        match reader.stdin {
            Stdin::Null | Stdin::Other => false,
            Stdin::Hidden => self.may_have_hidden_writer(reader),
            // A trainer that reads from a named pipe must not wait for a helper that waits for it.
            Stdin::Named(_) if self.subtree_has_handler(reader) => {
                self.writers_to(reader).iter().any(|writer| self.subtree_has_handler(writer))
            }
            Stdin::Named(_) | Stdin::Pipe(_) => !self.writers_to(reader).is_empty(),
        }
    }

    /// A writer below the reader doesn't count: it is spared with the reader, and would never end.
    fn writers_to(&self, reader: &Process) -> Vec<&'a Process> {
        let own = self.table.subtree(reader);
        self.table.alive().filter(|other| other.feeds(reader) && !contains(&own, other)).collect()
    }

    /// Where trainit may not see a stdin, any earlier command that will save may be writing to it.
    fn may_have_hidden_writer(&self, reader: &Process) -> bool {
        let worker = self.record(reader).worker;
        let may_write = |other: &Process| {
            self.record(other).worker == worker
                && other.id() < reader.id()
                && !other.is_shell()
                && self.is_handler(other)
        };
        !self.subtree_has_handler(reader) && self.table.alive().any(may_write)
    }
}
