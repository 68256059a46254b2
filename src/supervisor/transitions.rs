//! Every change of phase. There is a function for what each phase does with an input, and below
//! those, one for each way into a phase.

use std::time::Duration;

use super::attempt::{Attempt, ClosingAttempt, Past, kind_of_failure};
use super::context::{Context, Coordination};
use super::events::{Collection, Effect, HookCall, Level, Order, Scope};
use super::judge::verdict::{Cause, CauseKind, Next, NoRestartReason, Notice, Verdict};
use super::judge::{Milestone, StopOrigin, StopRequest};
use super::leftovers;
use super::ownership::Owner;
use super::phases::Phase;
use super::phases::diagnosis::HangDiagnosis;
use super::phases::hold::Hold;
use super::phases::hook::Hook;
use super::phases::node_report::ReportedAttempt;
use super::phases::running::Running;
use super::phases::shutdown::{self, Shutdown, Subjects};
use super::phases::starting::Starting;
use super::phases::waiting::Waiting;
use super::policy::Leftovers;
use super::signals;
use super::worker::Complaint;
use crate::base::error::Error;
use crate::base::node::NodeRole;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::process_tree::Target;
use crate::process_tree::stop::Stop;
use crate::process_tree::table::ProcessSnapshot;
use crate::training::sample::RankSample;
use crate::training::saves::{CheckpointSurvey, SaveSample};

/// An event that may change the phase, once the books are kept.
#[derive(Debug)]
pub enum Input {
    Timeout,
    /// `is_repeat` says that this node had a stop signal before.
    StopRequested {
        request: StopRequest,
        is_repeat: bool,
    },
    /// A third SIGINT has come, on this node or another.
    Kill,
    /// The terminal sent its signal straight to this worker's group, and the worker died of it.
    InterruptedAtTerminal {
        worker: Pid,
        signal: Signal,
    },
    WorkerFailed(Complaint),
    HookExited(Exit),
    /// There is no more to reap just now.
    Reaped,
    Order(Order),
    Spawned(Result<Pid, Error>),
    PortIsOpen,
    Surveyed(CheckpointSurvey),
    SetAside,
    Checked,
    Saves(SaveSample),
    Processes(ProcessSnapshot),
    Stacks(Vec<RankSample>),
    HookSpawned(Result<Pid, Error>),
    RecorderTriggered(bool),
    Collected(Collection),
    Flushed,
}

pub fn first(cx: &mut Context) -> Phase {
    Phase::Waiting(Past::default(), Waiting::begin(cx, Duration::ZERO))
}

pub fn next(cx: &mut Context, phase: Phase, input: Input) -> Phase {
    match phase {
        Phase::Waiting(past, waiting) => while_waiting(cx, past, waiting, input),
        Phase::Starting(starting) => while_starting(cx, starting, input),
        Phase::Running(running) => while_running(cx, running, input),
        Phase::Holding(closing, hold) => while_holding(cx, closing, hold, input),
        Phase::Diagnosing(closing, step) => while_diagnosing(cx, closing, step, input),
        Phase::Stopping(closing, shutdown) => while_stopping(cx, closing, shutdown, input),
        Phase::AwaitingLeftovers(closing) => while_awaiting_leftovers(cx, closing, input),
        Phase::Collecting(closing) => while_collecting(cx, closing, input),
        Phase::AwaitingVerdict(reported) => await_verdict(cx, reported),
        Phase::Checking(past, hook) => while_checking(cx, past, hook, input),
        Phase::StoppingDaemons(past, shutdown) => while_stopping_daemons(cx, past, shutdown, input),
        Phase::Flushing(past) => match input {
            // Whoever sent a signal won't wait for a slow reader either.
            Input::Flushed | Input::StopRequested { .. } | Input::Kill => Phase::Done(past),
            _ => Phase::Flushing(past),
        },
        Phase::Done(past) => Phase::Done(past),
    }
}

fn while_waiting(cx: &mut Context, mut past: Past, mut waiting: Waiting, input: Input) -> Phase {
    match input {
        Input::Timeout => {
            if let Some(ruling) = waiting.on_timeout(cx) {
                let number = past.attempt.as_ref().map_or(0, |last| last.number + 1);
                let max_restarts = cx.judge.max_restarts(number);
                return Phase::Starting(Starting::begin(cx, &past, number, max_restarts, ruling));
            }
        }
        Input::Order(Order::Start { attempt, max_restarts, ruling }) => {
            if attempt > 0 && past.attempt.is_none() {
                cx.log(Level::Info, format!("joining the job at restart {attempt}"));
            }
            return Phase::Starting(Starting::begin(cx, &past, attempt, max_restarts, ruling));
        }
        Input::Surveyed(survey) => waiting.note_survey(survey),
        Input::Order(Order::Verdict(_)) => {
            let is_over = take_last_verdict(cx, &mut past);
            if is_over {
                return finish(cx, past);
            }
        }
        Input::StopRequested { .. } | Input::Order(Order::GoAlone) => return finish(cx, past),
        _ => {}
    }
    Phase::Waiting(past, waiting)
}

fn while_starting(cx: &mut Context, mut starting: Starting, input: Input) -> Phase {
    match input {
        Input::Timeout => starting.on_timeout(cx),
        Input::SetAside => starting.on_set_aside(cx),
        Input::PortIsOpen => starting.spawn_next(cx),
        Input::Spawned(Ok(pid)) => starting.on_spawned(cx, pid),
        Input::Spawned(Err(error)) => return fail_with(cx, starting.attempt, error),
        input => match interruption(cx, &input) {
            Some(notice) => return interrupt(cx, starting.attempt, notice, &input),
            None => return Phase::Starting(starting),
        },
    }
    if starting.is_complete() {
        Phase::Running(Running::new(cx, starting.attempt))
    } else {
        Phase::Starting(starting)
    }
}

fn while_running(cx: &mut Context, mut running: Running, input: Input) -> Phase {
    let notice = match &input {
        Input::Timeout if running.are_helpers_overdue(cx) => Some(cx.notice(CauseKind::Finished)),
        Input::Timeout => {
            running.on_timeout(cx);
            None
        }
        Input::Reaped if !running.attempt.is_running() => Some(cx.notice(CauseKind::Finished)),
        Input::Checked => match running.after_check(cx) {
            Some(alarm) => {
                cx.judge.monitor.note_hang();
                Some(cx.notice(CauseKind::Hang(alarm)))
            }
            // With the link, node 0 hears of it and stops all nodes together.
            None if running.needs_restart_for_memory() && cx.is_alone() => {
                Some(cx.notice(CauseKind::Stop(StopRequest::MEMORY)))
            }
            None => None,
        },
        Input::Processes(snapshot) => match running.on_processes(cx, snapshot) {
            Some(error) => return fail_with(cx, running.attempt, error),
            None => None,
        },
        input => interruption(cx, input),
    };
    match notice {
        Some(notice) => interrupt(cx, running.attempt, notice, &input),
        None => Phase::Running(running),
    }
}

/// What ends an attempt that is starting or running, if this input does.
fn interruption(cx: &mut Context, input: &Input) -> Option<Notice> {
    match input {
        Input::WorkerFailed(complaint) => Some(cx.notice(kind_of_failure(cx, *complaint))),
        Input::StopRequested { request, .. } => Some(cx.notice(CauseKind::Stop(*request))),
        Input::InterruptedAtTerminal { signal, .. } => {
            let request = StopRequest::from_terminal(*signal);
            cx.note_request(request);
            Some(cx.notice(CauseKind::Stop(request)))
        }
        Input::Order(Order::Stop(notice)) => Some(notice.clone()),
        // This node may have been out of reach when the others stopped.
        Input::Order(Order::Verdict(verdict)) => match &verdict.cause {
            Cause::Success if cx.node.role == NodeRole::Evaluator => {
                // An evaluator finishes its work.
                cx.coordination = Coordination::Detached;
                None
            }
            Cause::Success => Some(cx.notice(CauseKind::Finished)),
            Cause::Stopped { node, request } => {
                Some(Notice { kind: CauseKind::Stop(*request), node: node.clone() })
            }
            _ => Some(cx.notice(CauseKind::Failure)),
        },
        _ => None,
    }
}

/// The request that this input brings for the workers, and whether it repeats an earlier one.
fn request_in(input: &Input) -> Option<(StopRequest, bool)> {
    let (request, is_repeat) = match input {
        Input::StopRequested { request, is_repeat } => (*request, *is_repeat),
        Input::Order(Order::Stop(Notice { kind: CauseKind::Stop(request), .. }))
        | Input::Order(Order::Verdict(Verdict { cause: Cause::Stopped { request, .. }, .. })) => {
            (*request, false)
        }
        _ => return None,
    };
    // Workers that are being ended anyway need no other stop of trainit's own.
    if request.is_own() { None } else { Some((request, is_repeat)) }
}

fn while_holding(
    cx: &mut Context,
    mut closing: ClosingAttempt,
    mut hold: Hold,
    input: Input,
) -> Phase {
    if let Some((request, _)) = request_in(&input) {
        return stop_on_request(cx, closing, request);
    }
    if matches!(input, Input::Reaped) && closing.has_finished_unasked(cx) {
        return interrupt(cx, closing.attempt, cx.notice(CauseKind::Finished), &input);
    }
    if matches!(input, Input::Reaped) && !cx.has_children {
        return collect(cx, closing);
    }
    let goes_on = match (&mut hold, &input) {
        (Hold::ForSave(hold), Input::Timeout) => hold.on_timeout(cx),
        (Hold::ForSave(hold), Input::Saves(sample)) => hold.on_look(cx, &closing, sample),
        (Hold::ForSave(_), _) => true,
        (Hold::ForCulprit { .. }, Input::Timeout) => false,
        (Hold::ForCulprit { .. }, Input::Reaped) => closing.attempt.is_running(),
        (Hold::ForCulprit { .. }, Input::WorkerFailed(_) | Input::Order(_)) => {
            match interruption(cx, &input) {
                Some(notice) if notice.kind != CauseKind::LostPeer => {
                    closing.notice = notice;
                    false
                }
                _ => true,
            }
        }
        (Hold::ForCulprit { .. }, _) => true,
    };
    if goes_on {
        return Phase::Holding(closing, hold);
    }
    if let Hold::ForCulprit { .. } = hold
        && let Some(hold) = Hold::for_save(cx, &closing)
    {
        return Phase::Holding(closing, hold);
    }
    end_workers(cx, closing)
}

fn while_diagnosing(
    cx: &mut Context,
    mut closing: ClosingAttempt,
    mut step: HangDiagnosis,
    input: Input,
) -> Phase {
    if let Some((request, _)) = request_in(&input) {
        if let HangDiagnosis::Hook(hook) = &step {
            hook.signal(cx, Signal::KILL);
        }
        return stop_on_request(cx, closing, request);
    }
    match (&mut step, input) {
        (_, Input::Timeout) => step.on_timeout(cx, &mut closing),
        (_, Input::Stacks(ranks)) => step.on_stacks(cx, &mut closing, &ranks),
        (_, Input::RecorderTriggered(is_dumping)) => step.on_recorder_triggered(cx, is_dumping),
        (HangDiagnosis::Hook(hook), Input::HookSpawned(result)) => hook.on_spawned(cx, result),
        (HangDiagnosis::Hook(hook), Input::HookExited(exit)) => hook.on_exit(cx, exit),
        (_, Input::Processes(snapshot)) => {
            if let Some(dumpers) = step.on_processes(cx, &mut closing, &snapshot) {
                for pid in &dumpers {
                    cx.emit(Effect::Abort(*pid));
                }
                let mut stop = shutdown::own_stop(cx);
                // A stop signal on top would end them before they have printed.
                stop.exempt = dumpers;
                let kind = closing.notice.kind;
                return stop_workers(cx, closing, kind, stop);
            }
        }
        _ => {}
    }
    step.go_on_after_hook(cx);
    Phase::Diagnosing(closing, step)
}

fn while_stopping(
    cx: &mut Context,
    mut closing: ClosingAttempt,
    mut shutdown: Shutdown,
    input: Input,
) -> Phase {
    if let Some((request, is_repeat)) = request_in(&input) {
        // Node 0's order may only echo a request that these workers have had.
        if closing.stop_request.is_none() || matches!(input, Input::StopRequested { .. }) {
            shutdown.on_request(cx, request, is_repeat);
        }
        closing.stop_request.get_or_insert(request);
    }
    let is_over = match input {
        Input::Timeout => {
            cx.emit(Effect::ReadProcesses(Scope::Descendants));
            false
        }
        Input::Kill => {
            shutdown.kill_now(cx);
            false
        }
        Input::Reaped => !closing.attempt.is_running() && !leftovers::hold_up_stop(cx, &closing),
        Input::Processes(snapshot) => {
            let subjects = Subjects {
                leaders: closing.attempt.leaders(),
                is_saving: closing.attempt.progress.signs.is_saving,
                is_requested: matches!(closing.notice.kind, CauseKind::Stop(_)),
                why: closing.why(cx),
            };
            shutdown.step(cx, snapshot, &subjects)
        }
        _ => false,
    };
    if !is_over {
        return Phase::Stopping(closing, shutdown);
    }
    shutdown.sum_up(&mut closing.summary);
    collect(cx, closing)
}

fn while_awaiting_leftovers(cx: &mut Context, mut closing: ClosingAttempt, input: Input) -> Phase {
    if let Some(notice) = interruption(cx, &input) {
        // What the workers left may have been the job's real work.
        if closing.notice.kind == CauseKind::Finished {
            closing.notice = notice.clone();
        }
        return match notice.kind {
            CauseKind::Stop(request) => stop_on_request(cx, closing, request),
            kind => stop_workers(cx, closing, kind, shutdown::own_stop(cx)),
        };
    }
    match input {
        Input::Reaped if !cx.has_children => return collect(cx, closing),
        Input::Reaped => cx.emit(Effect::ReadProcesses(Scope::Descendants)),
        Input::Processes(snapshot) if leftovers::are_gone(cx, &closing, &snapshot) => {
            return collect(cx, closing);
        }
        _ => {}
    }
    Phase::AwaitingLeftovers(closing)
}

fn while_collecting(cx: &mut Context, closing: ClosingAttempt, input: Input) -> Phase {
    let Input::Collected(collection) = input else { return Phase::Collecting(closing) };
    let reported = ReportedAttempt::new(cx, closing, &collection);
    await_verdict(cx, reported)
}

fn while_checking(cx: &mut Context, mut past: Past, mut hook: Hook, input: Input) -> Phase {
    match input {
        Input::Timeout => hook.on_timeout(cx),
        Input::HookSpawned(result) => hook.on_spawned(cx, result),
        Input::HookExited(exit) => hook.on_exit(cx, exit),
        Input::StopRequested { request, .. } if !request.is_own() => hook.signal(cx, Signal::TERM),
        Input::Kill => hook.signal(cx, Signal::KILL),
        Input::Order(Order::Verdict(_)) => {
            take_last_verdict(cx, &mut past);
        }
        _ => {}
    }
    if hook.is_over() { restart_or_finish(cx, past) } else { Phase::Checking(past, hook) }
}

fn while_stopping_daemons(
    cx: &mut Context,
    past: Past,
    mut shutdown: Shutdown,
    input: Input,
) -> Phase {
    let mut is_over = false;
    match input {
        Input::Timeout => cx.emit(Effect::ReadProcesses(Scope::Descendants)),
        Input::StopRequested { request, is_repeat } => shutdown.on_request(cx, request, is_repeat),
        Input::Kill => shutdown.kill_now(cx),
        Input::Reaped => is_over = !cx.has_children,
        Input::Processes(snapshot) => is_over = shutdown.step(cx, snapshot, &Subjects::default()),
        _ => {}
    }
    if is_over { flush(cx, past) } else { Phase::StoppingDaemons(past, shutdown) }
}

fn fail_with(cx: &mut Context, attempt: Attempt, error: Error) -> Phase {
    let mut closing = close(cx, attempt, cx.notice(CauseKind::Failure));
    closing.error = Some(error);
    end_workers(cx, closing)
}

fn close(cx: &mut Context, attempt: Attempt, notice: Notice) -> ClosingAttempt {
    let still_for = match notice.kind {
        CauseKind::Hang(alarm) => alarm.after,
        CauseKind::NodeLost => cx.judge.monitor.timeline.unproductive_for(),
        _ => Duration::ZERO,
    };
    cx.milestone(Milestone::Stopping { still_for });
    ClosingAttempt::new(cx, attempt, notice)
}

/// The attempt's first cause has come.
fn interrupt(cx: &mut Context, attempt: Attempt, notice: Notice, input: &Input) -> Phase {
    let kind = notice.kind;
    let closing = close(cx, attempt, notice);
    if let Input::InterruptedAtTerminal { worker, signal } = *input {
        // The wrapper that the signal killed may leave a trainer saving.
        let stop = Stop::after_interrupt(worker, signal, cx.policy.stops.target);
        return stop_workers(cx, closing, kind, stop);
    }
    let is_hang = matches!(kind, CauseKind::Hang(_));
    if !closing.attempt.is_running() && !is_hang && closing.stop_request.is_none() {
        match leftovers::policy(cx, kind, closing.attempt.max_restarts > 0) {
            _ if !cx.has_children => return collect(cx, closing),
            Leftovers::Leave => {
                if cx.policy.stops.target == Target::Group {
                    signals::send_to_workers(cx, &closing.attempt, Signal::TERM, |_| true);
                }
                return collect(cx, closing);
            }
            Leftovers::Wait => {
                cx.emit(Effect::ReadProcesses(Scope::Descendants));
                return Phase::AwaitingLeftovers(closing);
            }
            Leftovers::Stop => {}
        }
    }
    match Hold::begin(cx, &closing) {
        Some(hold) => Phase::Holding(closing, hold),
        None => end_workers(cx, closing),
    }
}

/// Nothing holds the stop off any more.
fn end_workers(cx: &mut Context, closing: ClosingAttempt) -> Phase {
    match closing.notice.kind {
        CauseKind::Hang(alarm) => Phase::Diagnosing(closing, HangDiagnosis::begin(cx, alarm)),
        CauseKind::Stop(request) => stop_on_request(cx, closing, request),
        kind => stop_workers(cx, closing, kind, shutdown::own_stop(cx)),
    }
}

fn stop_on_request(cx: &mut Context, mut closing: ClosingAttempt, request: StopRequest) -> Phase {
    closing.stop_request.get_or_insert(request);
    // A signal from outside outranks a restart for memory that was still being held off.
    if matches!(closing.notice.kind, CauseKind::Stop(first) if first.origin == StopOrigin::Memory) {
        closing.notice.kind = CauseKind::Stop(request);
    }
    stop_workers(cx, closing, CauseKind::Stop(request), shutdown::requested_stop(cx, request))
}

fn stop_workers(
    cx: &mut Context,
    mut closing: ClosingAttempt,
    kind: CauseKind,
    stop: Stop,
) -> Phase {
    if matches!(kind, CauseKind::Failure | CauseKind::LostPeer | CauseKind::NodeLost) {
        closing.summary.others_stopped = closing.attempt.running().len();
    }
    if !closing.attempt.is_running() && !cx.has_children {
        return collect(cx, closing);
    }
    Phase::Stopping(closing, Shutdown::begin(cx, &[Owner::Attempt], kind, stop))
}

fn collect(cx: &mut Context, closing: ClosingAttempt) -> Phase {
    cx.emit(Effect::Collect { has_failed: closing.notice.kind != CauseKind::Finished });
    Phase::Collecting(closing)
}

fn await_verdict(cx: &mut Context, reported: ReportedAttempt) -> Phase {
    let verdict = match cx.coordination.clone() {
        Coordination::Linked => return Phase::AwaitingVerdict(reported),
        Coordination::Decided(verdict) => {
            cx.coordination = Coordination::Linked;
            *verdict
        }
        Coordination::Alone | Coordination::Detached => reported.own_verdict(cx),
    };
    cx.milestone(Milestone::Ended(verdict.clone()));
    if let Cause::Failure(worker) = &verdict.cause
        && let Some(rank) = worker.rank
    {
        cx.emit(Effect::Reveal { rank });
    }
    // At a hang the hook has run already, while the workers still stood.
    let calls_hook = matches!(verdict.cause, Cause::Failure(_) | Cause::Lost { .. })
        && !matches!(reported.notice.kind, CauseKind::Hang(_));
    let workers = reported.past.workers.iter().map(|worker| worker.pid).collect();
    let call = HookCall { verdict: Some(verdict.clone()), workers };
    let past = Past { attempt: Some(reported.past), verdict: Some(verdict) };
    if calls_hook && let Some(hook) = Hook::call(cx, call) {
        return Phase::Checking(past, hook);
    }
    restart_or_finish(cx, past)
}

/// Takes a verdict that came while no attempt ran here. Returns whether it ends the job.
fn take_last_verdict(cx: &mut Context, past: &mut Past) -> bool {
    let Coordination::Decided(verdict) = cx.coordination.clone() else { return false };
    cx.coordination = Coordination::Linked;
    let mut verdict = *verdict;
    if verdict.restarts() {
        return false;
    }
    let has_run = past.attempt.as_ref().is_some_and(|last| last.number == verdict.attempt);
    if verdict.cause == Cause::Success && !has_run {
        let problem = "the job ended while this node was out of reach, so its workers never ran";
        verdict.cause = Cause::Error(Error::new(problem, "check its network"));
    }
    past.verdict = Some(verdict);
    true
}

fn restart_or_finish(cx: &mut Context, past: Past) -> Phase {
    let may_go_on =
        cx.request.is_none() && cx.unfit.is_none() && cx.coordination != Coordination::Detached;
    match &past.verdict {
        Some(verdict @ Verdict { next: Next::Restart { after, .. }, .. }) if may_go_on => {
            cx.emit(Effect::Restarting(verdict.clone()));
            let waiting = Waiting::begin(cx, *after);
            Phase::Waiting(past, waiting)
        }
        _ => finish(cx, past),
    }
}

/// No attempt follows.
fn finish(cx: &mut Context, past: Past) -> Phase {
    let kind = past.attempt.as_ref().map_or(CauseKind::Finished, |last| last.kind);
    let stops_daemons = cx.has_children
        && cx.ownership.has_other_owners()
        && cx.unfit != Some(NoRestartReason::Unkillable)
        && leftovers::of_job(cx, kind) != Leftovers::Leave;
    if !stops_daemons {
        return flush(cx, past);
    }
    let owners = &[Owner::SetUp, Owner::Hook, Owner::Attempt];
    let stop = shutdown::own_stop(cx);
    Phase::StoppingDaemons(past, Shutdown::begin(cx, owners, CauseKind::Finished, stop))
}

fn flush(cx: &mut Context, past: Past) -> Phase {
    cx.emit(Effect::Flush);
    Phase::Flushing(past)
}
