//! Which run a trainit belongs to, and how a new node 0 takes up the run of the one before it.

use std::time::{Duration, Instant};

use super::Hub;
use super::phases::{Phase, Stopping};
use super::slot::{NODE_0, SlotId};
use crate::base::node::Node;
use crate::link::messages::{Hello, JobPhase, Memory, Run};
use crate::supervisor::Level;
use crate::supervisor::verdict::{Cause, CauseKind, Next, Notice, Verdict};

impl Hub {
    /// The run that begins if no node tells of an earlier one.
    pub(super) fn own_run(&self) -> Run {
        Run { id: self.config.incarnation(), command_hash: self.config.command_hash }
    }

    /// Whether this trainit had no part in a run that is over, and must not take its verdict.
    pub(super) fn comes_for_next_run(&self, hello: &Hello) -> bool {
        if !matches!(self.phase, Phase::Over(_)) || hello.memory.is_some() {
            return false;
        }
        let node = &hello.node;
        let slot = node.index.and_then(|index| self.slots.get(&(node.role, index)));
        match slot {
            Some(slot) if slot.is_held_by(hello.incarnation) => false,
            Some(slot) if slot.holder.is_some() || slot.knows_the_end => true,
            // A node that is late for a job that could not start should hear why.
            _ => self.run.is_some(),
        }
    }

    /// Whether this trainit is left over from a run that this hub does not go on with.
    pub(super) fn is_of_earlier_run(&self, hello: &Hello) -> bool {
        let Some(memory) = &hello.memory else { return false };
        // Nodes that have only gathered belong to no run yet.
        if memory.attempt == 0 && memory.phase == JobPhase::Gathering {
            return false;
        }
        if let Some(run) = self.run {
            return run.id != memory.run.id;
        }
        // Two commands in one script may share the platform's name for the job.
        let is_told_by_command = self.config.job.is_empty() || memory.has_finished;
        is_told_by_command && memory.run.command_hash != self.config.command_hash
    }

    /// Whether a trainit that comes for this slot is of the next run, and no replacement. If so, it
    /// waits for this run to end, and this run no longer waits for that node.
    pub(super) fn makes_way_for(&mut self, now: Instant, hello: &Hello, id: SlotId) -> bool {
        let Some(slot) = self.slots.get(&id) else { return false };
        if self.run.is_none() {
            return false;
        }
        // The node's part is done, so a restart for its sake would only throw work away.
        if matches!(self.phase, Phase::Running(_)) && slot.has_finished(self.attempt) {
            return true;
        }
        let is_same_command = slot.holder.is_some_and(|it| it.command_hash == hello.command_hash);
        if is_same_command || !self.config.job.is_empty() {
            return matches!(self.phase, Phase::Over(_));
        }
        let is_news = match &self.phase {
            Phase::Stopping(stopping) => !stopping.is_node_gone,
            phase => !matches!(phase, Phase::Over(_)),
        };
        if is_news {
            let node = slot.node.clone();
            let line = format!(
                "a trainit with another command has come as {}, so this job ends and makes way; \
                 give all nodes one --link-name if it is a replacement",
                hello.node
            );
            self.log(Level::Warn, line);
            self.stop_for_good(now, Notice { kind: CauseKind::NodeLost, node });
        }
        true
    }

    /// A node 0 that the platform has replaced learns from the others where the job stood.
    pub(super) fn recall(&mut self, now: Instant, memory: Memory) {
        let is_gathering = matches!(self.phase, Phase::Gathering { .. });
        let is_news = memory.attempt > self.attempt
            || memory.attempt == self.attempt
                && is_gathering
                && memory.phase != JobPhase::Gathering;
        if self.has_begun() || !is_news {
            return;
        }
        self.run = Some(Run { id: memory.run.id, command_hash: self.config.command_hash });
        self.attempt = memory.attempt;
        self.judge.budget = memory.budget;
        let predecessor = Node { host: String::new(), ..self.config.node.clone() };
        let notice = match memory.phase {
            JobPhase::Gathering => {
                // A node that was out of reach may still lack a verdict on the attempt before.
                let cause = Cause::Lost { node: predecessor, status: None };
                self.verdict = memory.last_next.map(|next| Verdict {
                    next: without_backoff(next),
                    ..Verdict::without_attempt(memory.attempt - 1, cause)
                });
                self.phase = Phase::Gathering { not_before: now };
                return self.announce(now);
            }
            JobPhase::Stopping(notice) => notice,
            _ => Notice { kind: CauseKind::NodeLost, node: predecessor.clone() },
        };
        self.slots.entry(NODE_0).or_default().replaced = Some(predecessor);
        self.phase = Phase::Stopping(Stopping::new(notice, memory.ran_for));
        self.announce(now);
    }
}

fn without_backoff(next: Next) -> Next {
    match next {
        Next::Restart { allowance, .. } => Next::Restart { allowance, after: Duration::ZERO },
        other => other,
    }
}
