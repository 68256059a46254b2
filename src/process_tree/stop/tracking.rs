//! Bringing a stop's records up to date with a new process table.

use std::time::Instant;

use super::record::{Record, Treatment};
use super::{Leader, Stop};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::process_tree::table::{Kind, Process, ProcessId, ProcessTable, State};

impl Stop {
    pub(super) fn update_records(
        &mut self,
        now: Instant,
        table: &ProcessTable,
        workers: &[Leader],
    ) {
        for process in table.with_ended() {
            if let State::Ended(exit) = process.state {
                self.note_exit(process.pid, exit);
            }
        }
        self.records.retain(|id, _| table.find(*id).is_some());

        let running = Leader::running_pids(workers);
        // The table lists parents first, so each parent's record is there for its children.
        for process in table.alive() {
            let is_worker = running.contains(&process.pid);
            if !self.records.contains_key(&process.id()) {
                let mut record = self.new_record(table, process, is_worker);
                record.is_left_by_dead_worker =
                    record.worker.is_none() && is_left_by_dead_worker(table, process, workers);
                self.records.insert(process.id(), record);
            }
            self.update_record(now, table, process, is_worker);
        }
        if !self.has_seen_table {
            self.has_seen_table = true;
            self.first_workers = running;
        }
    }

    fn parent_and_record<'a>(
        &self,
        table: &'a ProcessTable,
        process: &Process,
    ) -> Option<(&'a Process, &Record)> {
        let parent = table.parent(process)?;
        Some((parent, self.records.get(&parent.id())?))
    }

    fn new_record(&self, table: &ProcessTable, process: &Process, is_worker: bool) -> Record {
        let mut record = Record {
            worker: None,
            is_new: self.has_seen_table,
            is_behind_wrappers_only: is_worker,
            is_left_by_dead_worker: false,
            guardian: None,
            orphaned_at: None,
            treatment: Treatment::Untouched,
        };
        if let Some((parent, parents_record)) = self.parent_and_record(table, process) {
            record.worker = parents_record.worker;
            record.is_behind_wrappers_only =
                parents_record.is_behind_wrappers_only && parent.only_runs_commands();
        } else if is_worker || record.is_new {
            // A worker leads its group, and a new orphan is most likely still in its worker's.
            record.worker = Some(process.group);
        }
        record
    }

    fn update_record(
        &mut self,
        now: Instant,
        table: &ProcessTable,
        process: &Process,
        is_worker: bool,
    ) {
        let parent = self.parent_and_record(table, process);
        let has_parent = parent.is_some();
        let guardian = parent.and_then(|(parent, record)| guardian_below(table, parent, record));
        let Some(record) = self.records.get_mut(&process.id()) else { return };
        if has_parent {
            record.guardian = guardian;
            if record.is_new && guardian.is_some() {
                self.clean_up_seen_at = Some(now);
            }
        } else if !is_worker {
            record.orphaned_at.get_or_insert(now);
        }
    }
}

/// Who is in charge of the children of `parent`: its own guardian while that lives, or else itself.
fn guardian_below(table: &ProcessTable, parent: &Process, record: &Record) -> Option<ProcessId> {
    match record.guardian {
        Some(guardian) if table.find(guardian).is_some() => Some(guardian),
        _ if record.is_in_charge() => Some(parent.id()),
        _ => None,
    }
}

/// Whether `orphan` is part of a dead rank, as its data loaders are, and no daemon. Loaders hold
/// their rank's sockets open, so the surviving ranks can't notice its death until they are gone.
fn is_left_by_dead_worker(table: &ProcessTable, orphan: &Process, workers: &[Leader]) -> bool {
    // A daemon that called setsid is in no worker's group.
    let is_in_workers_group = workers.iter().any(|worker| worker.pid == orphan.group);
    if orphan.parent.is_some() || !is_in_workers_group {
        return false;
    }
    let mut survivors: Vec<Pid> = Leader::running_pids(workers);
    survivors.retain(|pid| table.get(*pid).is_some());
    if survivors.is_empty() || survivors.contains(&orphan.group) {
        return false;
    }
    let may_carry_a_save =
        |process: &&Process| process.program.serves_files || process.program.kind == Kind::Copier;
    if table.subtree(orphan).iter().any(may_carry_a_save) {
        return false;
    }
    // A script's background job may serve all the ranks. Loaders look like one if their trainer
    // was one, but then the survivors run the same program.
    let is_background_job = orphan.ignored.contains(Signal::QUIT);
    let mut surviving_processes =
        survivors.iter().filter_map(|pid| table.get(*pid)).flat_map(|worker| table.subtree(worker));
    !is_background_job || surviving_processes.any(|other| other.program.name == orphan.program.name)
}
