//! While the job runs: whether it is done, hangs, lacks a node for good, or must pause.

use std::time::Instant;

use super::Hub;
use super::phases::{HeldStop, Phase, Running};
use super::slot::NodeSlot;
use crate::base::text;
use crate::link::config::CANNOT_TELL;
use crate::link::messages::NodeStage;
use crate::supervisor::verdict::{CauseKind, Notice};
use crate::supervisor::{Level, StopRequest};

/// What ends the running attempt.
pub enum Finding {
    Success,
    Stop(Notice),
    /// A node has been away for `--wait-peers`.
    NodeGone(Notice),
}

impl Hub {
    pub(super) fn watch(&mut self, now: Instant) -> Option<Finding> {
        if self.has_succeeded(now) {
            return Some(Finding::Success);
        }
        if let Some(notice) = self.own_stop(now) {
            return Some(Finding::Stop(notice));
        }
        let running = self.running()?;
        let (next_check, confirming_ping) = (running.next_check, running.confirming_ping);
        let is_confirmed = confirming_ping.is_some_and(|ping| self.have_all_answered(ping));
        if now < next_check && !is_confirmed {
            return None;
        }
        let alerts = self.judge.monitor.check(now);
        self.raise(now, alerts);
        self.running()?.next_check = now + self.judge.monitor.time_to_next_check();
        let Some(finding) = self.standstill(now) else {
            self.running()?.confirming_ping = None;
            return None;
        };
        if is_confirmed {
            self.judge.monitor.note_hang();
            return Some(finding);
        }
        // No news of a node is not the same as no progress on it.
        if confirming_ping.is_none() {
            self.running()?.confirming_ping = Some(self.ping_all());
        }
        None
    }

    fn running(&mut self) -> Option<&mut Running> {
        match &mut self.phase {
            Phase::Running(running) => Some(running),
            _ => None,
        }
    }

    fn have_all_answered(&self, ping: u64) -> bool {
        self.trainers().all(|slot| !slot.is_connected() || slot.last_pong >= ping)
    }

    /// The ranks of a job end together, so a node that stays out of reach has hardly failed.
    fn has_succeeded(&mut self, now: Instant) -> bool {
        let join_timeout = self.config.join_timeout;
        if !self.awaited().all(|slot| slot.is_lost_for(join_timeout, now)) {
            return false;
        }
        if self.awaited().next().is_some() {
            let line = format!(
                "every worker within reach has succeeded, but {} did not come back within {} \
                 (--wait-peers) to tell how it ended; see its own log",
                self.awaited_names(),
                text::duration(join_timeout)
            );
            self.log(Level::Warn, line);
        }
        true
    }

    /// The pause or the restart for memory, once no save holds it off.
    fn own_stop(&mut self, now: Instant) -> Option<Notice> {
        let is_saving = self.judge.monitor.timeline.any_within_reach(|signs| signs.is_saving);
        if self.running()?.held_stop.is_none() {
            let (request, node) = self.wanted_stop(now)?;
            let patience = self.config.policy.save_patience_before(request);
            let notice = Notice { kind: CauseKind::Stop(request), node: node.node.clone() };
            self.running()?.held_stop = Some(HeldStop { notice, until: now + patience });
            if is_saving {
                let limit = text::duration(patience);
                self.log(Level::Info, format!("letting the save finish, for at most {limit}"));
            }
        }
        let held = self.running()?.held_stop.as_ref()?;
        if is_saving && now < held.until { None } else { Some(held.notice.clone()) }
    }

    fn wanted_stop(&self, now: Instant) -> Option<(StopRequest, &NodeSlot)> {
        if self.pause_due().is_some_and(|due| now >= due) {
            return Some((StopRequest::TIME_LIMIT, self.trainers().next()?));
        }
        let is_full = |slot: &&NodeSlot| {
            slot.stage(self.attempt) == Some(&NodeStage::Running { needs_restart_for_memory: true })
        };
        Some((StopRequest::MEMORY, self.slots.values().find(is_full)?))
    }

    /// What the last check says, if the job has stood still for too long.
    fn standstill(&mut self, now: Instant) -> Option<Finding> {
        // Where all within reach have finished, silence is to be expected.
        if !self.awaited().any(NodeSlot::is_connected) {
            return None;
        }
        let (monitor, join_timeout) = (&self.judge.monitor, self.config.join_timeout);
        let is_overdue = |slot: &&NodeSlot| {
            slot.vanished(self.attempt).is_some() && slot.is_lost_for(join_timeout, now)
        };
        if let Some(slot) = self.slots.values().find(is_overdue)
            && monitor.is_lifeless(join_timeout)
        {
            let notice = Notice { kind: CauseKind::NodeLost, node: slot.node.clone() };
            return Some(Finding::NodeGone(notice));
        }
        let alarm = monitor.alarm()?;
        if monitor.timeline.is_silence_telling(alarm.after) {
            let notice = Notice { kind: CauseKind::Hang(alarm), node: self.config.node.clone() };
            return Some(Finding::Stop(notice));
        }
        if !std::mem::replace(&mut self.running()?.warned_link_down, true) {
            self.log(Level::Warn, CANNOT_TELL.to_owned());
        }
        None
    }
}
