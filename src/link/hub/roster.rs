//! The list of nodes that `--status` shows, sent so rarely that the traffic stays linear.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Hub;
use super::slot::NodeSlot;
use crate::base::text;
use crate::link::config::SMALL_JOB;
use crate::link::messages::{Roster, RosterLine};

const LINES_OF_LARGE_JOB: usize = 8;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const SHORTEST_INTERVAL_FOR_PROGRESS: Duration = Duration::from_secs(1);
/// Node 0 sends no more than so many rosters a second, whatever the job's size.
const ROSTERS_PER_SECOND: u32 = 500;
/// A small job's roster grows with the job, so for progress alone it goes out more rarely still.
const FULL_ROSTERS_PER_SECOND: u32 = 8;

impl Hub {
    /// A node or a worker has come, gone or changed its state.
    pub(super) fn note_change(&mut self, now: Instant) {
        self.plan_roster(now + self.interval(ROSTERS_PER_SECOND).max(SHORTEST_INTERVAL));
        self.has_news = true;
    }

    pub(super) fn note_progress(&mut self, now: Instant) {
        let is_small = self.config.is_small_job();
        let rate = if is_small { FULL_ROSTERS_PER_SECOND } else { ROSTERS_PER_SECOND };
        self.plan_roster(now + self.interval(rate).max(SHORTEST_INTERVAL_FOR_PROGRESS));
    }

    fn interval(&self, rosters_per_second: u32) -> Duration {
        Duration::from_secs(self.slots.len() as u64) / rosters_per_second
    }

    fn plan_roster(&mut self, time: Instant) {
        self.roster_due = Some(self.roster_due.map_or(time, |due| due.min(time)));
    }

    pub fn roster(&self, now: Instant) -> Roster {
        let mut counts = BTreeMap::new();
        for slot in self.slots.values() {
            *counts.entry(slot.presence()).or_insert(0) += 1;
        }
        let line = |slot: &NodeSlot| {
            let mut workers = Vec::new();
            if let Some((views, told)) = &slot.workers {
                let age = now.saturating_duration_since(*told);
                workers.extend(views.iter().take(SMALL_JOB).map(|view| view.aged(age)));
            }
            RosterLine { node: slot.node.clone(), presence: slot.presence(), workers }
        };
        let lines = if self.config.is_small_job() {
            self.slots.values().take(SMALL_JOB).map(line).collect()
        } else {
            let usual = counts.iter().max_by_key(|(_, count)| **count).map(|(it, _)| *it);
            let unusual = self.slots.values().filter(|slot| Some(slot.presence()) != usual);
            unusual.take(LINES_OF_LARGE_JOB).map(line).collect()
        };
        Roster {
            lines,
            counts: counts.into_iter().collect(),
            awaited: self.awaited_names(),
            progress: self.judge.monitor.progress(),
        }
    }

    pub(super) fn awaited_names(&self) -> String {
        // The nodes in the queue have come, and it is open which slots they will get.
        if let queued @ 1.. = self.peers.queue_length()
            && let lacking @ 1.. = self.awaited().count().saturating_sub(queued)
        {
            return format!("{lacking} of its {} nodes", self.config.shape.trainers);
        }
        text::some_of(&self.awaited().map(|slot| slot.node.to_string()).collect::<Vec<_>>())
    }
}
