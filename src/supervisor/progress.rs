//! What an attempt's workers show of their work, gathered into this node's signs of life.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::context::Context;
use super::events::TrainingCheck;
use super::judge::{Milestone, Signs};
use super::worker::{Heartbeat, Worker};
use crate::base::process::Pid;
use crate::training::memory::MemorySample;
use crate::training::sample::RankSample;
use crate::training::saves::SaveSample;
use crate::training::straggler::NodeWaits;

/// A leak can be quick, so memory is looked at this often where a restart hangs on it.
const MEMORY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Progress {
    pub signs: Signs,
    pub waits: NodeWaits,
    pub memory: Option<MemorySample>,
    pub next_check: Option<Instant>,
    /// Each rank's steps and collectives at the last check.
    counters: BTreeMap<Pid, (u64, u64)>,
    is_in_debugger: bool,
    save: Option<SaveUnderWay>,
    pub checkpoints: Checkpoints,
}

#[derive(Debug)]
struct SaveUnderWay {
    since: Instant,
    path: Option<String>,
}

/// What is known of the entries of `--checkpoints`.
#[derive(Debug, Default, Clone, Copy)]
pub struct Checkpoints {
    pub is_any_whole: bool,
    /// How many had become whole when the attempt began, and how many have now.
    whole_at_start: u64,
    pub whole: u64,
}

impl Checkpoints {
    pub fn has_new_one(self) -> bool {
        self.whole > self.whole_at_start
    }
}

impl Progress {
    /// `earlier` is what the last attempt left.
    pub fn new(cx: &Context, earlier: Checkpoints) -> Self {
        Self {
            signs: Signs::default(),
            waits: NodeWaits::default(),
            memory: None,
            next_check: cx.policy.checks_training.then(|| cx.now + check_interval(cx)),
            counters: BTreeMap::new(),
            is_in_debugger: false,
            save: None,
            checkpoints: Checkpoints { whole_at_start: earlier.whole, ..earlier },
        }
    }

    /// A worker wrote something that counts.
    pub fn note_output(&mut self, cx: &mut Context, worker: &mut Worker) {
        // A better witness than output says when this worker last got further.
        if worker.heartbeat == Heartbeat::Never && worker.steps.is_none() {
            worker.note_progress(cx.now);
        }
        self.signs.output += 1;
        self.publish(cx);
    }

    pub fn note_exit(&mut self, cx: &mut Context) {
        self.signs.output += 1;
        self.publish(cx);
    }

    pub fn note_check(&mut self, cx: &mut Context, workers: &mut [Worker], check: TrainingCheck) {
        self.note_heartbeats(cx, workers, &check.heartbeats);
        self.note_ranks(cx, workers, &check.ranks);
        cx.judge.monitor.note_waits(0, check.waits.clone());
        self.waits = check.waits;
        self.memory = check.memory;
        self.publish(cx);
    }

    pub fn plan_next_check(&mut self, cx: &Context) {
        self.next_check = Some(cx.now + check_interval(cx));
    }

    pub fn note_saves(&mut self, cx: &mut Context, sample: &SaveSample) {
        let took = self.save.as_ref().map_or(Duration::ZERO, |save| cx.now - save.since);
        let is_new_checkpoint = sample.new_whole_count > self.checkpoints.whole;
        self.checkpoints.whole = sample.new_whole_count;
        self.checkpoints.is_any_whole |= sample.newest_whole.is_some();
        if is_new_checkpoint {
            let ago = sample.newest_whole_age;
            let path = sample.newest_whole.clone();
            cx.milestone(Milestone::Save { ago, took: took.saturating_sub(ago), path });
            self.save = None;
        }
        match &sample.under_way {
            Some(seen) => {
                let save = self.save.get_or_insert(SaveUnderWay { since: cx.now, path: None });
                save.path = seen.path.clone().or(save.path.take());
            }
            None => self.end_save(cx),
        }
        let patience = cx.policy.save_patience();
        self.signs.is_saving = self.save.as_ref().is_some_and(|it| cx.now < it.since + patience);
        self.publish(cx);
    }

    /// The save under way is whole, as far as trainit can tell.
    pub fn end_save(&mut self, cx: &mut Context) {
        // Where checkpoints are known, only a new one shows a save.
        if let Some(SaveUnderWay { since, path }) = self.save.take()
            && !self.checkpoints.is_any_whole
        {
            cx.milestone(Milestone::Save { ago: Duration::ZERO, took: cx.now - since, path });
        }
    }

    /// Tells this node's own monitor of the signs. The link takes them to node 0's.
    pub fn publish(&mut self, cx: &mut Context) {
        self.signs.is_paused = cx.is_suspended || cx.is_output_blocked || self.is_in_debugger;
        cx.judge.monitor.timeline.note_signs(cx.now, 0, self.signs);
    }

    fn note_heartbeats(&mut self, cx: &Context, workers: &mut [Worker], fresh: &[usize]) {
        for place in fresh {
            if let Some(worker) = workers.get_mut(*place) {
                worker.heartbeat = Heartbeat::InThisRound;
                worker.note_progress(cx.now);
                self.signs.advances += 1;
            }
        }
        let is_beating = |it: &&mut Worker| it.is_running() && it.heartbeat != Heartbeat::Never;
        let mut beating: Vec<_> = workers.iter_mut().filter(is_beating).collect();
        self.signs.has_heartbeats = !beating.is_empty();
        if self.signs.has_heartbeats
            && beating.iter().all(|worker| worker.heartbeat == Heartbeat::InThisRound)
        {
            self.signs.heartbeat_rounds += 1;
            for worker in &mut beating {
                worker.heartbeat = Heartbeat::InEarlierRound;
            }
        }
    }

    fn note_ranks(&mut self, cx: &mut Context, workers: &mut [Worker], ranks: &[RankSample]) {
        let had_steps = self.signs.steps > 0;
        let before = std::mem::take(&mut self.counters);
        for rank in ranks {
            let (steps, collectives) = before.get(&rank.pid).copied().unwrap_or_default();
            self.counters.insert(rank.pid, (rank.steps, rank.collectives));
            if rank.is_at_work || rank.collectives != collectives {
                self.signs.activity += 1;
            }
            if rank.steps > steps
                && let Some(worker) = workers.get_mut(rank.worker)
            {
                self.signs.advances += 1;
                self.signs.steps = self.signs.steps.max(rank.steps);
                worker.steps = worker.steps.max(Some(rank.steps));
                worker.note_progress(cx.now);
            }
        }
        self.signs.waits_in_collective = ranks.iter().any(|rank| rank.waits_in_collective);
        self.signs.has_raised = ranks.iter().any(RankSample::has_raised);
        self.is_in_debugger = ranks.iter().any(|rank| rank.is_in_debugger);
        if !had_steps && self.signs.steps > 0 {
            let time = ranks.iter().filter_map(|rank| rank.first_step).min().unwrap_or(cx.now);
            cx.milestone(Milestone::FirstStep { ago: cx.now.saturating_duration_since(time) });
        }
    }
}

fn check_interval(cx: &Context) -> Duration {
    let interval = cx.judge.monitor.time_to_next_check();
    match cx.policy.saves.restart_at_memory {
        Some(_) => interval.min(MEMORY_INTERVAL),
        None => interval,
    }
}
