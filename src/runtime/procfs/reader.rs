//! The process table with each process's details. A stop asks for it again and again while the
//! workers save, so details are read only when they may have changed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::details::{self, Details};
use super::table::{self, Entry};
use crate::process_tree::table::{Process, ProcessId, ProcessTable};
use crate::sys::threads::{each_within, lock};

/// A process whose details take longer is stuck in the kernel, or its script on a dead mount.
const DETAILS_TIMEOUT: Duration = Duration::from_millis(500);
/// Details are trusted for a quarter of the age that the process had when they were read, since a
/// young one is still opening its files, and at most for this long.
const LONGEST_TRUST: Duration = Duration::from_secs(10);

pub struct Reader {
    knows_launchers: bool,
    /// Shared with the threads, so that an answer that comes late still counts for the next table.
    records: Arc<Mutex<HashMap<ProcessId, Record>>>,
}

#[derive(Default)]
struct Record {
    details: Option<Details>,
    /// What the process looked like, and how old it was, when the details were asked for.
    fingerprint: Fingerprint,
    age: Duration,
    /// A thread is still reading the details, so no second one is started.
    is_being_read: bool,
}

/// What `stat` shows of a process. When this changes, its details may have too.
#[derive(Default, PartialEq)]
struct Fingerprint {
    name: String,
    image: [i64; 2],
    /// Only for a shell, whose pipes change with each command.
    page_faults: Option<[i64; 2]>,
}

impl Reader {
    pub fn new(knows_launchers: bool) -> Self {
        Self { knows_launchers, records: Arc::default() }
    }

    pub fn table(&mut self) -> ProcessTable {
        let entries = table::entries();
        let outdated = self.find_outdated(&entries);
        let records = Arc::clone(&self.records);
        let knows_launchers = self.knows_launchers;
        each_within(DETAILS_TIMEOUT, outdated, move |id: ProcessId| {
            let details = details::of(id.0, knows_launchers);
            if let Some(record) = lock(&records).get_mut(&id) {
                record.details = Some(details);
                record.is_being_read = false;
            }
        });
        let records = lock(&self.records);
        let complete = |Entry { process, .. }| match records.get(&process.id()) {
            Some(Record { details: Some(details), .. }) => with_details(process, details.clone()),
            _ => process,
        };
        entries.into_iter().map(complete).collect()
    }

    /// Forgets the processes that have ended, and returns those whose details must be read.
    fn find_outdated(&self, entries: &[Entry]) -> Vec<ProcessId> {
        let mut records = lock(&self.records);
        let mut before = std::mem::take(&mut *records);
        let mut outdated = Vec::new();
        for entry in entries.iter().filter(|entry| entry.process.is_alive()) {
            let process = &entry.process;
            let mut record = before.remove(&process.id()).unwrap_or_default();
            let is_shell =
                process.is_shell() || record.details.as_ref().is_some_and(Details::is_shell);
            let fingerprint = Fingerprint {
                name: process.program.name.clone(),
                image: entry.image,
                page_faults: if is_shell { Some(entry.page_faults) } else { None },
            };
            let trusted_for = LONGEST_TRUST.min(record.age / 4);
            let is_current =
                record.fingerprint == fingerprint && process.age < record.age + trusted_for;
            if !is_current && !record.is_being_read {
                record = Record { fingerprint, age: process.age, is_being_read: true, ..record };
                outdated.push(process.id());
            }
            records.insert(process.id(), record);
        }
        outdated
    }
}

fn with_details(process: Process, Details { mut program, stdin, outputs }: Details) -> Process {
    if program.name.is_empty() {
        program.name = process.program.name;
    }
    Process { program, stdin, outputs, ..process }
}
