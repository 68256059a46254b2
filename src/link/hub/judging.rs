//! What the nodes' states add up to: whether the job hangs, and what ended an attempt.

use std::time::Instant;

use super::{Hub, Seat, Trigger};
use crate::base::node::Node;
use crate::link::messages::NodeStage;
use crate::supervisor::verdict::{Cause, CauseKind};
use crate::training::suspect::{Condition, Hang, RankState};

impl Hub {
    pub(super) fn is_silent_within_reach(&self) -> bool {
        let within_reach = || self.trainers().filter(|seat| seat.lost.is_none());
        let is_running =
            |seat: &Seat| matches!(seat.stage(self.attempt), Some(NodeStage::Running { .. }));
        within_reach().all(|seat| seat.is_silent(self.attempt)) && within_reach().any(is_running)
    }

    /// Losing the link to the one node that prints must not end healthy workers.
    pub(super) fn is_surely_hung(&self, now: Instant) -> bool {
        let has_fallen_silent = |seat: &Seat| seat.lost.is_none() && seat.was_talking_at_loss;
        let has_nothing_to_say = |seat: &Seat| {
            seat.is_silent(self.attempt)
                || seat.is_lost_for(self.config.join_timeout, now) && !seat.is_talking(self.attempt)
        };
        // A dead host is missed only after the others have fallen silent.
        let printers = || self.trainers().filter(|seat| seat.has_reported_progress(self.attempt));
        let are_printers_within_reach =
            printers().count() > 0 && printers().all(|seat| seat.lost.is_none());
        self.trainers().all(has_nothing_to_say)
            || self.trainers().any(has_fallen_silent)
            || are_printers_within_reach
    }

    pub(super) fn stop_by_platform(&self) -> Option<Cause> {
        self.seats.values().find_map(|seat| {
            Some(Cause::Stopped { signal: seat.state.as_ref()?.leaving?, node: seat.node.clone() })
        })
    }

    pub(super) fn cause(&self, now: Instant, trigger: &Trigger) -> Cause {
        let mut by_notice: Vec<_> = self.seats.values().collect();
        by_notice.sort_by_key(|seat| seat.noticed.unwrap_or(u64::MAX));
        let failure =
            Cause::of_failure(by_notice.iter().filter_map(|seat| seat.report(self.attempt)));
        let status = failure.as_ref().and_then(Cause::status);
        let is_explained = match &failure {
            Some(Cause::Failure(worker)) => !worker.is_victim,
            other => other.is_some(),
        };
        let lost = || by_notice.iter().find_map(|seat| seat.vanished(self.attempt)).cloned();
        match trigger.clone() {
            Trigger::Noticed(node, CauseKind::Signal(signal)) => Cause::Stopped { node, signal },
            Trigger::Noticed(_, CauseKind::Hang) => Cause::Hang(Box::new(self.hang(now))),
            Trigger::Replaced(node) => Cause::Lost { node, status },
            Trigger::Noticed(node, _) => {
                let unexplained = || {
                    self.stop_by_platform().or_else(|| Some(Cause::Lost { node: lost()?, status }))
                };
                let better = if is_explained { None } else { unexplained() };
                better.or(failure).unwrap_or(Cause::Lost { node, status })
            }
        }
    }

    fn hang(&self, now: Instant) -> Hang {
        let unreachable = |node: &Node| {
            (node.clone(), RankState::unknown(node.to_string(), Condition::Unreachable))
        };
        let lost: Vec<_> = self
            .trainers()
            .filter_map(|seat| seat.vanished(self.attempt))
            .map(unreachable)
            .collect();
        let reported = self.trainers().flat_map(|seat| {
            let rank_states =
                seat.report(self.attempt).into_iter().flat_map(|report| &report.rank_states);
            rank_states.map(|standing| (&seat.node, standing))
        });
        let workers: Vec<_> = reported.chain(lost.iter().map(|(node, it)| (node, it))).collect();
        let (timeout, epoch) = (self.config.recovery.hang_timeout, self.config.epoch);
        Hang::of(&workers, timeout.unwrap_or_default(), epoch.1 + (now - epoch.0))
    }
}
