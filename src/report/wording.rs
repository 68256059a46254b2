//! The words for how an attempt or a job ended.

use std::time::Duration;

use super::hang::of_hang;
pub use super::style::{QUOTE, timestamp};
use crate::base::node::{Node, NodeRole};
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::base::text;
use crate::process_tree::stop::InnerProgram;
use crate::supervisor::judge::FRUITLESS_ATTEMPTS;
use crate::supervisor::verdict::{
    Allowance, Cause, Measure, Next, NoRestartReason, Verdict, WorkerEnd,
};
use crate::supervisor::{Killing, Outcome, StopOrigin, StopRequest};

const NOTICEABLE: Duration = Duration::from_millis(200);
/// Few enough that the whole account needs no scrolling.
const QUOTED_LINES: usize = 6;

/// Where Slurm signals every process of a step, SIGUSR1 kills the loaders as SIGTERM does. SIGURG
/// does nothing to a process that has no handler.
const STOP_FIRST: &str = "have trainit stop the job first, with --stop-before, or on Slurm with \
    --signal=URG@120 and --stop-signal URG -r URG:TERM";

/// No line after a success.
pub fn of_ending(outcome: &Outcome, is_detailed: bool) -> Vec<String> {
    let mut lines = match (outcome.cause(), outcome.stop_request) {
        (cause, Some(request)) if outcome.is_stop() => of_stop(outcome, request, cause),
        (Some(Cause::Failure(worker)), _) if !is_detailed => {
            let last_words = || {
                let line = worker.last_lines.last().or(worker.error_line.as_ref())?;
                Some(format!("its last words: {}", text::shorten(line, 300)))
            };
            let mut lines = vec![headline(worker, outcome)];
            lines.extend(explanation(worker).or_else(last_words));
            lines
        }
        (Some(Cause::Success) | None, _) => return Vec::new(),
        (Some(cause), _) => of_cause(cause),
    };
    if let Some(request) = outcome.stop_request
        && !outcome.is_stop()
        && (is_detailed || outcome.is_paused)
    {
        lines.push(format!("after that, {} stopped the job", stopper(request)));
    }
    if outcome.is_paused {
        let status = outcome.status;
        lines.push(format!(
            "the job is paused, and not finished: status {status} asks for a requeue"
        ));
    } else if let Some(reason) = outcome.no_restart_reason
        && is_detailed
    {
        lines.push(format!("no restart: {}", why_no_restart(reason, outcome.status)));
    }
    lines
}

fn why_no_restart(reason: NoRestartReason, status: u8) -> String {
    match reason {
        NoRestartReason::Spent(1) => "the one that --max-restarts allows is spent".to_owned(),
        NoRestartReason::Spent(count) => {
            format!("all {count} that --max-restarts allows are spent")
        }
        NoRestartReason::NoProgress(measure) => {
            let how = match measure {
                Measure::Checkpoints => "none left a new checkpoint".to_owned(),
                Measure::Steps => "each ended at a step where an earlier one had".to_owned(),
                Measure::Time(time) => {
                    format!("none was seen to take a step, or to last {}", text::duration(time))
                }
                Measure::Saves => "the stop signal killed the workers before a save".to_owned(),
            };
            format!("{FRUITLESS_ATTEMPTS} attempts in a row got no further: {how}")
        }
        NoRestartReason::FatalStatus => format!("status {status} is a --fatal-exit"),
        NoRestartReason::TrainingOver => {
            "the training was over, and only Python's shutdown hung".to_owned()
        }
        NoRestartReason::NodeGone => {
            "that node has been away for --wait-peers, or runs another job now".to_owned()
        }
        NoRestartReason::HookFailed => {
            "the --on-failure command failed, so this node may be unfit".to_owned()
        }
        NoRestartReason::Unkillable => {
            "a process outlived SIGKILL, so this node may be unfit".to_owned()
        }
    }
}

pub fn of_restart(verdict: &Verdict, outcome: &Outcome) -> Vec<String> {
    let mut lines = of_cause(&verdict.cause);
    if let Next::Restart { allowance, after } = verdict.next {
        let when = match &verdict.cause {
            // Only its replacement can have said so.
            Cause::Lost { node: Node { role: NodeRole::Trainer, index: Some(0), .. }, .. }
            | Cause::Stopped { request: StopRequest::MEMORY, .. } => String::new(),
            Cause::Stopped { node, .. } | Cause::Lost { node, .. } => {
                format!(" once {} is back", Node { host: String::new(), ..node.clone() })
            }
            _ if after.is_zero() => String::new(),
            _ => format!(" in {}", text::duration(after)),
        };
        let count = match allowance {
            Allowance::Counted { spent, of } => format!("{spent} of {of}"),
            Allowance::WhileAdvancing { fruitless: 0 } => "the job got further".to_owned(),
            Allowance::WhileAdvancing { fruitless } => {
                format!("{fruitless} of {FRUITLESS_ATTEMPTS} attempts that may get no further")
            }
        };
        lines.push(format!("restarting{when} ({count})"));
    }
    lines.extend(killing(outcome));
    lines
}

/// What asked for the stop.
fn stopper(request: StopRequest) -> String {
    match request.origin {
        StopOrigin::TimeLimit => "the time limit".to_owned(),
        StopOrigin::Memory => "--restart-at-memory".to_owned(),
        _ => request.signal.to_string(),
    }
}

/// The same on every node.
pub fn of_cause(cause: &Cause) -> Vec<String> {
    match cause {
        Cause::Success => Vec::new(),
        Cause::Error(error) => vec![error.without_values()],
        Cause::Stopped { node, request } => {
            vec![format!("stopped by {} on {node}", stopper(*request))]
        }
        Cause::Lost { node, .. } => {
            vec![format!("{node} was lost: its trainit was killed, or can't be reached")]
        }
        Cause::Hang(hang) => of_hang(hang),
        Cause::Failure(worker) => {
            let mut headline = format!(
                "{}, on {} at {}",
                how_it_ended(worker),
                worker.node,
                timestamp(worker.time)
            );
            if let Some(line) = &worker.error_line {
                headline += &format!(": {}", text::shorten(line, 300));
            }
            let last = &worker.last_lines[worker.last_lines.len().saturating_sub(QUOTED_LINES)..];
            let quoted = last.iter().map(|line| format!("{QUOTE}{}", text::shorten(line, 300)));
            [headline].into_iter().chain(explanation(worker)).chain(quoted).collect()
        }
    }
}

fn how(exit: Exit) -> String {
    match exit {
        Exit::Killed(signal) => format!("was killed by {signal}"),
        // Shells report a command's death so, but a program may choose such a status itself.
        Exit::Code(code @ 129..=192) => {
            format!("exited with status {code} (in a shell, {})", Signal(i32::from(code) - 128))
        }
        Exit::Code(code) => format!("exited with status {code}"),
    }
}

fn how_it_ended(worker: &WorkerEnd) -> String {
    format!("{} {} after {}", worker.name, how(worker.exit), text::duration(worker.ran_for))
}

fn headline(worker: &WorkerEnd, outcome: &Outcome) -> String {
    let mut line = match (outcome.has_several_workers, worker.exit) {
        (false, _) => how_it_ended(worker),
        (true, Exit::Code(0)) => {
            how_it_ended(&WorkerEnd { name: "every process".to_owned(), ..worker.clone() })
        }
        (true, _) => how_it_ended(worker) + ", the first on this node",
    };
    if let count @ 1.. = outcome.stop_summary.others_stopped {
        line += &format!("; stopped {count} more");
    }
    line
}

fn explanation(worker: &WorkerEnd) -> Option<String> {
    let out_of_memory = worker.out_of_memory.map(|found| {
        let limit = match found.limit {
            Some(limit) if found.is_below_limit => format!(
                "which was below its limit of {}, so the host or a cgroup above ran out; reserve \
                 the memory that the job needs, or run less beside it",
                text::size(limit)
            ),
            Some(limit) => format!("whose limit is {}; raise it, or use less", text::size(limit)),
            None => "which has no limit of its own; use less".to_owned(),
        };
        format!("out of memory: the kernel killed a process in this cgroup, {limit}")
    });
    out_of_memory.or_else(|| worker.hint.clone())
}

/// For a requested stop that ended in SIGKILL.
fn killing(outcome: &Outcome) -> Option<String> {
    match outcome.stop_summary.killed? {
        Killing::GraceRanOut(grace) if outcome.is_stop() => Some(format!(
            "the grace of {} ran out, so trainit sent SIGKILL; a longer --grace leaves more time to save",
            text::duration(grace)
        )),
        Killing::GraceRanOut(_) => None,
        Killing::ThirdInterrupt => Some("trainit sent SIGKILL at the third Ctrl-C".to_owned()),
    }
}

fn of_stop(outcome: &Outcome, request: StopRequest, cause: Option<&Cause>) -> Vec<String> {
    let summary = &outcome.stop_summary;
    let stopped = match cause {
        Some(Cause::Stopped { node, request }) if outcome.is_linked => {
            format!("stopped by {} on {node}", stopper(*request))
        }
        _ => format!("stopped by {}", stopper(request)),
    };
    let Some(worker) = &summary.worker else {
        return vec![format!("{stopped} before the worker started")];
    };
    // The usual end of a wrapper script, which must not read as a lost checkpoint.
    let has_died_of_stop = matches!(worker.exit.status(), 130 | 143);
    let behind_wrapper = if has_died_of_stop { inner_ends(&summary.inner) } else { None };
    let mut line = match &behind_wrapper {
        Some(ends) => {
            let time = text::duration(worker.ran_for + summary.outlived_by);
            let mut line =
                format!("{ends} after {time}; the signal ended the wrapper in front of it");
            if !outcome.is_paused {
                line += &format!(", so the status is {}", outcome.status);
            }
            line
        }
        None => headline(worker, outcome),
    };
    if outcome.status == 0 {
        line += ", which the platform may read as finished";
    }
    let is_outlived = !outcome.has_several_workers
        && summary.outlived_by >= NOTICEABLE
        && behind_wrapper.is_none();
    let detail = if worker.out_of_memory.is_some() {
        explanation(worker)
    } else if summary.killed.is_some() {
        killing(outcome)
    } else if worker.has_lost_loader && !request.is_own() && request.origin != StopOrigin::Terminal
    {
        Some(format!(
            "the platform's signal reached the data loaders too, so the save was lost; {STOP_FIRST}"
        ))
    } else if request.origin == StopOrigin::EarlyWarning
        && worker.exit == Exit::Killed(request.signal)
    {
        Some(format!("the early warning killed the worker before it could save; {STOP_FIRST}"))
    } else if worker.hint.is_none() && is_outlived {
        let time = text::duration(summary.outlived_by);
        Some(format!("what it had started ran for {time} more, and trainit waited for that"))
    } else {
        explanation(worker)
    };
    [format!("{stopped}: {line}")].into_iter().chain(detail).collect()
}

/// How the programs behind the wrappers ended, with any that failed first.
fn inner_ends(inner: &[InnerProgram]) -> Option<String> {
    let mut ends: Vec<_> = inner.iter().filter_map(|it| Some((it.exit?, &it.name))).collect();
    ends.sort_by_key(|(exit, name)| (*exit == Exit::Code(0), *name));
    ends.dedup();
    let ends: Vec<_> =
        ends.iter().take(3).map(|(exit, name)| format!("{name} {}", how(*exit))).collect();
    (!ends.is_empty()).then(|| ends.join(", "))
}
