//! What the observer, `/proc` and the disk would tell one launch of trainit about its workers.

use std::collections::BTreeMap;

use super::kernel::{Kernel, Owner};
use super::scenario::Time;
use crate::training::memory::MemorySample;
use crate::training::sample::{Condition, RankSample};
use crate::training::saves::{Save, SaveSample, SaveStage};

/// The world writes here, and the adapter reads.
#[derive(Debug, Default)]
pub struct Sensors {
    /// The places of the workers that have touched their heartbeat files since trainit looked.
    pub touched: Vec<usize>,
    pub steps: u64,
    /// The ranks wait in a collective until then.
    pub waiting_until: Time,
    /// The places of the ranks that compute instead, each until that time.
    pub working: BTreeMap<usize, Time>,
    /// The place of the rank that writes a checkpoint.
    pub saver: Option<usize>,
    /// It counts over all attempts.
    pub whole_checkpoints: u64,
    pub is_memory_full: bool,
}

impl Sensors {
    pub fn begin_attempt(&mut self) {
        *self = Self { whole_checkpoints: self.whole_checkpoints, ..Self::default() };
    }

    pub fn ranks(&self, now: Time, kernel: &Kernel, attempt: u32) -> Vec<RankSample> {
        let mut ranks = Vec::new();
        for process in kernel.alive().filter(|it| it.is_main_of(attempt)) {
            let Owner::Worker { place, .. } = process.owner else { continue };
            let is_frozen = !process.is_training_in(attempt);
            let is_at_work = self.working.get(&place).is_some_and(|until| now < *until);
            ranks.push(RankSample {
                is_observed: true,
                steps: self.steps,
                collectives: self.steps,
                is_at_work: is_at_work && !is_frozen,
                waits_in_collective: now < self.waiting_until && !is_at_work && !is_frozen,
                condition: if is_frozen { Condition::Suspended } else { Condition::Running },
                ..RankSample::unobserved(place, process.pid)
            });
        }
        ranks
    }

    pub fn saves(&self, knows_checkpoints: bool) -> SaveSample {
        let under_way = self.saver.map(|_| Save { stage: SaveStage::Growing, path: None });
        let count = if knows_checkpoints { self.whole_checkpoints } else { 0 };
        let newest_whole = if count > 0 { Some(format!("checkpoint-{count}")) } else { None };
        SaveSample { under_way, newest_whole, new_whole_count: count, ..SaveSample::default() }
    }

    pub fn memory(&self) -> MemorySample {
        MemorySample { used: if self.is_memory_full { 95 } else { 50 }, limit: 100, grower: None }
    }
}
