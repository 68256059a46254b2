//! How long a node waits for the others, and what it does then.

use std::time::{Duration, Instant};

use super::{Line, Member};
use crate::link::messages::{JobPhase, NodeStage};
use crate::link::never_came;
use crate::supervisor::Order;
use crate::supervisor::verdict::{CauseKind, LONGEST_BACKOFF, Next, Verdict};

/// How long a node that has nothing else to wait for waits for a verdict.
const SHORT_WAIT: Duration = Duration::from_secs(3);
/// Node 0 should give up first, so that all nodes say the same.
const HEAD_START: Duration = Duration::from_secs(1);

impl Member {
    /// When this node stops waiting for the others.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let (since, _) = self.idle.filter(|_| !matches!(self.line, Line::Closed))?;
        let is_leaving = self.state.as_ref().is_some_and(|state| state.leaving.is_some());
        let timeout = match self.stage() {
            _ if self.excuse.is_some() || is_leaving => SHORT_WAIT,
            _ if self.is_local => return None,
            NodeStage::Ready if self.is_joined() => {
                let is_gathering =
                    self.job.as_ref().is_none_or(|job| job.phase == JobPhase::Gathering);
                let backoff = match self.job.as_ref().and_then(|job| job.verdict.as_ref()) {
                    Some(Verdict { next: Next::Restart { after, .. }, .. }) => {
                        LONGEST_BACKOFF.min(*after)
                    }
                    _ => Duration::ZERO,
                };
                is_gathering.then_some(self.config.join_timeout + backoff + HEAD_START)?
            }
            _ if self.is_joined() => return None,
            NodeStage::Ready => self.config.join_timeout,
            _ if self.may_restart() => self.config.join_timeout,
            _ => SHORT_WAIT,
        };
        Some(since + timeout)
    }

    fn may_restart(&self) -> bool {
        let may_refill = self.config.recovery.restart_reset.is_some();
        self.job
            .as_ref()
            .is_some_and(|job| job.spent < job.max_restarts || job.max_restarts > 0 && may_refill)
    }

    pub(super) fn give_up(&mut self, now: Instant) {
        let is_leaving = self.state.as_ref().is_some_and(|state| state.leaving.is_some());
        let has_own_ending = self
            .stage()
            .reason()
            .is_some_and(|reason| reason == CauseKind::Finished || !self.may_restart());
        if is_leaving || has_own_ending {
            self.order(Order::GoAlone);
            return self.close();
        }
        let waited = self.idle.map_or(Duration::ZERO, |(since, _)| now - since);
        let awaited = self.awaited().unwrap_or_else(|| "the other nodes".to_owned());
        let error = never_came(&awaited, waited.min(self.config.join_timeout));
        self.fail(self.excuse.clone().unwrap_or(error));
    }

    pub fn awaited(&self) -> Option<String> {
        if !self.is_joined() {
            return Some(format!("node 0 at {} ({})", self.config.address, self.fault));
        }
        let awaited = self.roster.as_ref().map(|roster| roster.awaited.clone());
        awaited.filter(|names| !names.is_empty() && self.stage() == &NodeStage::Ready)
    }
}
