//! Every change of the job's phase.

use std::time::{Duration, Instant};

use super::Hub;
use super::phases::{Over, Phase, Running, Stopping};
use super::slot::{NodeSlot, SlotId};
use super::watching::Finding;
use crate::base::error::Error;
use crate::base::signal::Signal;
use crate::link::config::LOST_AFTER;
use crate::supervisor::judge::Case;
use crate::supervisor::verdict::{Cause, CauseKind, Next, NoRestartReason, Notice, Verdict};
use crate::supervisor::{Level, StopRequest};
use crate::training::saves::TornRuling;

/// How long node 0 outlasts the job, for the others to hear how it ended.
pub const LINGER: Duration = Duration::from_secs(3);

impl Hub {
    /// Takes the step, if any, that the nodes' states allow.
    pub(super) fn advance(&mut self, now: Instant) {
        match &mut self.phase {
            Phase::Gathering { not_before } => {
                let not_before = *not_before;
                self.gather(now, not_before);
            }
            Phase::Running(running) => {
                let ran_for = now - running.since;
                match self.watch(now) {
                    Some(Finding::Success) => self.succeed(now, ran_for),
                    Some(Finding::Stop(notice)) => self.stop(now, notice),
                    Some(Finding::NodeGone(notice)) => self.stop_for_good(now, notice),
                    None => {}
                }
            }
            Phase::Stopping(_) => self.await_reports(now),
            Phase::Over(over) => {
                over.until.take_if(|until| now >= *until);
            }
        }
    }

    pub(super) fn phase_timeout(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Gathering { not_before } => {
                let is_complete = self.awaited().next().is_none();
                let wait = if is_complete { Duration::ZERO } else { self.config.join_timeout };
                [Some(*not_before + wait), self.pause_due()].into_iter().flatten().min()
            }
            Phase::Running(running) => {
                let stop = running.held_stop.as_ref().map(|held| held.until).or(self.pause_due());
                stop.into_iter().chain([running.next_check]).min()
            }
            Phase::Stopping(_) => None,
            Phase::Over(over) => over.until,
        }
    }

    pub(super) fn pause_due(&self) -> Option<Instant> {
        Some(self.config.policy.saves.pause?.due)
    }

    /// The nodes that the job's next step waits for.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &NodeSlot> {
        self.slots.values().filter(|slot| match self.phase {
            Phase::Gathering { .. } => slot.is_needed() && slot.survey(self.attempt).is_none(),
            Phase::Running(_) => slot.is_trainer() && slot.report(self.attempt).is_none(),
            Phase::Stopping(_) => slot.is_connected() && slot.report(self.attempt).is_none(),
            Phase::Over(_) => false,
        })
    }

    fn gather(&mut self, now: Instant, not_before: Instant) {
        let join_timeout = self.config.join_timeout;
        if let Some(stopped) = self.stop_between_attempts(now) {
            self.end(now, Verdict::without_attempt(self.attempt, stopped), false);
        } else if self.awaited().next().is_some() {
            if now >= not_before + join_timeout {
                self.abandon(now, self.config.never_came(&self.awaited_names(), join_timeout));
            }
        } else if now >= not_before {
            self.start(now);
        }
    }

    /// A node that the platform has stopped is waited for, if the job has restarts.
    fn stop_between_attempts(&self, now: Instant) -> Option<Cause> {
        let has_restarts = self.config.policy.recovery.restarts.is_some();
        for slot in self.slots.values() {
            if let Some(request) = slot.request()
                && (request.ends_job() || !has_restarts)
            {
                let request = request.as_first_made();
                return Some(Cause::Stopped { node: slot.node.clone(), request });
            }
        }
        if self.pause_due().is_some_and(|due| now >= due) {
            let node = self.config.node.clone();
            return Some(Cause::Stopped { node, request: StopRequest::TIME_LIMIT });
        }
        None
    }

    fn start(&mut self, now: Instant) {
        let mut ruling = TornRuling::default();
        if let Some(marker) = &self.config.policy.saves.checkpoint_marker {
            let surveys = self.slots.values().filter_map(|slot| slot.survey(self.attempt));
            ruling = TornRuling::of(&surveys.cloned().collect::<Vec<_>>(), marker);
        }
        if let Some(warning) = ruling.warning.take() {
            self.log(Level::Warn, warning);
        }
        for slot in self.slots.values_mut() {
            slot.begin_attempt();
        }
        self.run = Some(self.run.unwrap_or_else(|| self.own_run()));
        self.has_started = true;
        self.judge.monitor.begin_attempt(now);
        self.phase = Phase::Running(Running::new(now, ruling));
        self.announce(now);
    }

    /// A node has told of a new state, which may end the attempt.
    pub(super) fn on_state(&mut self, now: Instant, id: SlotId) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let (node, request) = (slot.node.clone(), slot.request());
        let own_kind = slot.stage(self.attempt).and_then(|stage| stage.cause_kind());
        let kind = match own_kind {
            None | Some(CauseKind::Finished) => {
                request.map(|it| CauseKind::Stop(it.as_first_made()))
            }
            kind => kind,
        };
        let Some(kind) = kind else { return };
        self.serial += 1;
        slot.noticed.get_or_insert(self.serial);
        self.stop(now, Notice { kind, node: node.clone() });

        let Phase::Stopping(stopping) = &mut self.phase else { return };
        let order_before = stopping.order.clone();
        if stopping.order.kind == CauseKind::LostPeer && kind != CauseKind::LostPeer {
            *stopping = Stopping::new(Notice { kind, node: node.clone() }, stopping.ran_for);
        }
        if let Some(request) = request
            && outranks(request, stopping.order.kind)
        {
            stopping.order = Notice { kind: CauseKind::Stop(request), node };
        }
        if stopping.order != order_before {
            self.announce(now);
        }
    }

    /// Does nothing unless the job is running.
    pub(super) fn stop(&mut self, now: Instant, notice: Notice) {
        if let Phase::Running(running) = &self.phase {
            self.phase = Phase::Stopping(Stopping::new(notice, now - running.since));
            self.announce(now);
        }
    }

    /// For a node that won't come back to this run.
    pub(super) fn stop_for_good(&mut self, now: Instant, notice: Notice) {
        self.stop(now, notice.clone());
        match &mut self.phase {
            Phase::Stopping(stopping) => stopping.is_node_gone = true,
            Phase::Gathering { .. } => {
                let cause = Cause::Lost { node: notice.node, status: None };
                let next = Next::End(Some(NoRestartReason::NodeGone));
                self.end(
                    now,
                    Verdict { next, ..Verdict::without_attempt(self.attempt, cause) },
                    false,
                );
            }
            Phase::Running(_) | Phase::Over(_) => {}
        }
    }

    fn await_reports(&mut self, now: Instant) {
        if self.awaited().next().is_none() {
            return self.conclude(now);
        }
        let vanished = self.slots.values().find_map(|slot| slot.vanished(self.attempt));
        // The peer that the workers have lost is known, so no culprit need be waited for.
        if let (Phase::Stopping(stopping), Some(node)) = (&mut self.phase, vanished)
            && stopping.order.kind == CauseKind::LostPeer
        {
            stopping.order = Notice { kind: CauseKind::NodeLost, node: node.clone() };
            self.announce(now);
        }
    }

    fn conclude(&mut self, now: Instant) {
        let Phase::Stopping(Stopping { notice, ran_for, is_node_gone, .. }) = &self.phase else {
            return;
        };
        // The order to pause may have crossed the last node's news of its success.
        if matches!(notice.kind, CauseKind::Stop(request) if request.is_own())
            && self.trainers().all(|slot| slot.has_finished(self.attempt))
        {
            return self.succeed(now, *ran_for);
        }
        let mut by_notice: Vec<_> = self.slots.values().collect();
        by_notice.sort_by_key(|slot| slot.noticed.unwrap_or(u64::MAX));
        let accounts: Vec<_> = by_notice.iter().map(|slot| slot.account(self.attempt)).collect();
        let case = Case { attempt: self.attempt, notice, ran_for: *ran_for, accounts: &accounts };
        let mut verdict = self.judge.verdict(&case);
        let Next::Restart { after, .. } = verdict.next else {
            return self.end(now, verdict, !self.has_started);
        };
        if self.pause_due().is_some_and(|due| now >= due) {
            verdict.next = Next::Stop(StopRequest::TIME_LIMIT);
            return self.end(now, verdict, false);
        }
        if *is_node_gone {
            verdict.next = Next::End(Some(NoRestartReason::NodeGone));
            return self.end(now, verdict, false);
        }
        self.verdict = Some(verdict);
        self.attempt = self.attempt.saturating_add(1);
        self.phase = Phase::Gathering { not_before: now + after };
        self.announce(now);
    }

    fn succeed(&mut self, now: Instant, ran_for: Duration) {
        let verdict = Verdict::without_attempt(self.attempt, Cause::Success);
        self.end(now, Verdict { ran_for, ..verdict }, true);
    }

    /// Ends a job that can't start.
    pub fn abandon(&mut self, now: Instant, error: Error) {
        self.end(now, Verdict::without_attempt(self.attempt, Cause::Error(error)), false);
    }

    /// Before the first start a disagreement ends the job. Later it is only the newcomer's.
    pub(super) fn on_conflict(&mut self, now: Instant, error: &Error) {
        if matches!(self.phase, Phase::Gathering { .. }) && self.attempt == 0 {
            self.end(now, Verdict::without_attempt(0, Cause::Error(error.clone())), true);
        }
    }

    fn end(&mut self, now: Instant, verdict: Verdict, awaits_latecomers: bool) {
        // A node that misses a success would take the script's next job for a replaced node 0.
        let linger = if verdict.cause == Cause::Success { LOST_AFTER } else { LINGER };
        self.verdict = Some(verdict);
        self.phase = Phase::Over(Over { until: Some(now + linger), awaits_latecomers });
        self.announce(now);
    }
}

/// Whether the workers must hear of this request, although they are being stopped already.
fn outranks(request: StopRequest, order: CauseKind) -> bool {
    let CauseKind::Stop(ordered) = order else { return true };
    let weight = |it: StopRequest| (it.signal == Signal::KILL, it.ends_job(), !it.is_own());
    weight(request) > weight(ordered)
}
