//! From the nodes' accounts of an attempt to its one cause.

use super::stop_request::StopRequest;
use super::verdict::{Alarm, Cause, CauseKind, NodeReport, Notice, WorkerEnd};
use crate::base::error::Error;
use crate::base::node::{Node, NodeRole};
use crate::training::suspect::{Condition, Hang, RankState};

/// What is known of one node when an attempt is over.
#[derive(Debug, Clone, Copy)]
pub struct Account<'a> {
    pub node: &'a Node,
    /// `None` if it is out of reach.
    pub report: Option<&'a NodeReport>,
    /// What has asked this node to stop.
    pub request: Option<StopRequest>,
    /// It went away in the middle of the attempt without a word.
    pub has_vanished: bool,
}

/// `accounts` are in the order in which their nodes noticed something.
pub fn find_cause(notice: &Notice, accounts: &[Account]) -> Cause {
    let node = notice.node.clone();
    let culprit = culprit(accounts);
    match notice.kind {
        CauseKind::Finished => Cause::Success,
        CauseKind::Stop(request) => Cause::Stopped { node, request },
        CauseKind::NodeLost => Cause::Lost { node, status: culprit.map(|it| it.exit.status()) },
        CauseKind::Hang(alarm) => match culprit {
            // The collective timed out only because this rank had failed.
            Some(worker) if notice.kind.is_collective_timeout() && !worker.is_victim => {
                Cause::Failure(Box::new(worker.clone()))
            }
            _ => Cause::Hang(Box::new(hang(alarm, accounts))),
        },
        CauseKind::Failure | CauseKind::LostPeer => cause_of_failure(node, culprit, accounts),
    }
}

fn reports<'a>(accounts: &[Account<'a>]) -> impl Iterator<Item = &'a NodeReport> {
    accounts.iter().filter_map(|account| account.report)
}

fn culprit<'a>(accounts: &[Account<'a>]) -> Option<&'a WorkerEnd> {
    let failures = reports(accounts).filter_map(|report| report.failure.as_ref());
    failures.min_by_key(|failure| failure.innocence())
}

fn cause_of_failure(first: Node, culprit: Option<&WorkerEnd>, accounts: &[Account]) -> Cause {
    if let Some(error) = reports(accounts).find_map(|report| report.error.clone()) {
        return Cause::Error(error);
    }
    let as_failure = |worker: &WorkerEnd| Cause::Failure(Box::new(worker.clone()));
    if let Some(worker) = culprit
        && !worker.is_victim
        && !worker.was_late
    {
        return as_failure(worker);
    }
    // No worker is plainly to blame, so a node that went away explains more.
    for account in accounts {
        if let Some(request) = account.request
            && !request.is_own()
            && culprit.is_none_or(|worker| worker.is_victim)
        {
            return Cause::Stopped { node: account.node.clone(), request };
        }
    }
    if let Some(account) = accounts.iter().find(|account| account.has_vanished) {
        let status = culprit.map(|worker| worker.exit.status());
        return Cause::Lost { node: account.node.clone(), status };
    }
    match culprit {
        Some(worker) => as_failure(worker),
        None => Cause::Error(Error::new(
            format!("the job failed on {first}, and the link broke before it told why"),
            "see that node's log",
        )),
    }
}

fn hang(alarm: Alarm, accounts: &[Account]) -> Hang {
    let trainers = || accounts.iter().filter(|account| account.node.role == NodeRole::Trainer);
    let mut unreachable = Vec::new();
    for account in trainers().filter(|account| account.has_vanished) {
        let state = RankState::unknown(account.node.to_string(), Condition::Unreachable);
        unreachable.push((account.node, state));
    }
    let mut workers = Vec::new();
    for account in trainers() {
        let states = account.report.into_iter().flat_map(|report| &report.rank_states);
        workers.extend(states.map(|state| (account.node, state)));
    }
    // The order of notice is chance here, and every run should list the ranks alike.
    workers.sort_by_key(|(node, _)| node.index);
    workers.extend(unreachable.iter().map(|(node, state)| (*node, state)));
    let time = reports(accounts).next().map(|report| report.time).unwrap_or_default();
    Hang { limit: alarm.limit, ..Hang::of(&workers, alarm.after, time) }
}

/// Whether some ranks have exited 0, and all the others hung only in Python's shutdown.
pub fn is_training_over(accounts: &[Account]) -> bool {
    let mut stuck = reports(accounts).flat_map(|report| &report.rank_states);
    reports(accounts).any(|report| report.has_finished_worker)
        && !accounts.iter().any(|account| account.has_vanished)
        && stuck.all(RankState::is_stuck_in_shutdown)
}
