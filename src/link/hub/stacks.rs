//! One request for the stacks of every node, and the wait for the answers.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Hub;
use super::slot::SlotId;
use crate::link::messages::ToMember;
use crate::training::stack_groups::StackGroups;

/// A node answers sooner than this, even for a rank that doesn't.
const TIMEOUT: Duration = Duration::from_millis(1700);

pub struct StacksRound {
    pub deadline: Instant,
    /// The nodes that were asked, and have yet to answer.
    awaited: BTreeSet<SlotId>,
    stacks: StackGroups,
    /// The nodes on which somebody waits for the result.
    askers: BTreeSet<SlotId>,
}

impl Hub {
    /// Without an `asker`, the stacks are for the monitor. A round that is under way serves all.
    pub(super) fn take_stacks(&mut self, now: Instant, asker: Option<SlotId>) {
        if self.stacks_round.is_none() {
            let mut round = StacksRound {
                deadline: now + TIMEOUT,
                awaited: BTreeSet::new(),
                stacks: StackGroups::default(),
                askers: BTreeSet::new(),
            };
            for (id, slot) in &self.slots {
                if slot.is_connected() {
                    round.awaited.insert(*id);
                } else if slot.is_listed {
                    round.stacks.note_missing(slot.node.to_string());
                }
            }
            self.stacks_round = Some(round);
            self.broadcast(ToMember::TakeStacks);
        }
        if let Some(round) = &mut self.stacks_round {
            round.askers.extend(asker);
        }
    }

    pub(super) fn note_stacks(&mut self, id: SlotId, stacks: StackGroups) {
        if let Some(round) = &mut self.stacks_round
            && round.awaited.remove(&id)
        {
            round.stacks.merge(stacks);
            self.has_news |= round.awaited.is_empty();
        }
    }

    pub(super) fn finish_stacks_round(&mut self, now: Instant) {
        let is_over = |round: &mut StacksRound| round.awaited.is_empty() || now >= round.deadline;
        let Some(mut round) = self.stacks_round.take_if(is_over) else { return };
        for id in &round.awaited {
            round.stacks.note_missing(self.slots[id].node.to_string());
        }
        let alerts = self.judge.monitor.note_stacks(&round.stacks);
        self.raise(now, alerts);
        for id in &round.askers {
            if let Some(connection) = self.slots[id].connection() {
                self.send(connection, ToMember::Stacks(round.stacks.clone()));
            }
        }
    }
}
