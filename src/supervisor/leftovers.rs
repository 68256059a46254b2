//! `--leftovers`: what happens to the processes that outlive the workers.

use super::attempt::ClosingAttempt;
use super::context::Context;
use super::judge::verdict::CauseKind;
use super::ownership::Owner;
use super::phases::shutdown;
use super::policy::Leftovers;
use crate::process_tree::Target;
use crate::process_tree::table::ProcessSnapshot;

/// For what an attempt leaves. `has_restarts` says that the job was given some.
pub fn policy(cx: &Context, kind: CauseKind, has_restarts: bool) -> Leftovers {
    let has_restarts = has_restarts || cx.policy.saves.restart_at_memory.is_some();
    // Two attempts must never overlap, and a linked node can't know that its success is the job's.
    if has_restarts && kind != CauseKind::Finished {
        return Leftovers::Stop;
    }
    match of_job(cx, kind) {
        Leftovers::Leave if has_restarts && cx.policy.is_linked => Leftovers::Stop,
        chosen => chosen,
    }
}

/// For what is left when the job is over. `kind` is what ended its last attempt.
pub fn of_job(cx: &Context, kind: CauseKind) -> Leftovers {
    let is_init = cx.is_pid_1 && !cx.policy.is_preparation;
    match cx.policy.stops.leftovers {
        Some(chosen) => chosen,
        None if is_init || kind != CauseKind::Finished => Leftovers::Stop,
        None => Leftovers::Leave,
    }
}

/// Whether a stop goes on, now that its workers have ended.
pub fn hold_up_stop(cx: &Context, closing: &ClosingAttempt) -> bool {
    // After a stop signal, a leftover may be the trainer itself, saving behind a dead wrapper.
    let may_be_saving =
        closing.stop_request.is_some() && cx.policy.stops.target == Target::Programs;
    let has_restarts = closing.attempt.max_restarts > 0;
    let are_left_alone = cx.policy.stops.leftovers == Some(Leftovers::Leave)
        && policy(cx, closing.notice.kind, has_restarts) == Leftovers::Leave;
    cx.has_children && (may_be_saving || !are_left_alone)
}

/// For `--leftovers wait`. Where another attempt may follow, the daemons stay for that.
pub fn are_gone(cx: &mut Context, closing: &ClosingAttempt, snapshot: &ProcessSnapshot) -> bool {
    let owners: &[Owner] = if cx.policy.may_restart() {
        &[Owner::Attempt]
    } else {
        &[Owner::Attempt, Owner::SetUp, Owner::Hook]
    };
    let ProcessSnapshot::Table(table) = snapshot else { return false };
    let snapshot = ProcessSnapshot::Table(table.clone());
    shutdown::is_empty(&cx.ownership.select(snapshot, owners, &closing.attempt.pids()))
}
