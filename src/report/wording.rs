//! The words for how an attempt or a job ended.

use std::time::Duration;

use super::hang::of_hang;
pub use super::style::{QUOTE, timestamp};
use crate::base::node::{Node, NodeRole};
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::base::text;
use crate::process_tree::stop::Inner;
use crate::supervisor::Outcome;
use crate::supervisor::verdict::{Cause, Next, NoRestartReason, Verdict, WorkerEnd};

const NOTICEABLE: Duration = Duration::from_millis(200);
/// Few enough that the whole account needs no scrolling.
const QUOTED_LINES: usize = 6;

/// No line after a success.
pub fn of_ending(outcome: &Outcome, is_detailed: bool) -> Vec<String> {
    let mut lines = match (outcome.cause(), outcome.stop_signal) {
        (cause, Some(signal)) if outcome.is_stop() => of_stop(outcome, signal, cause),
        (Some(Cause::Failure(worker)), _) if !is_detailed => {
            let last_words = || {
                let line = worker.last_lines.last().or(worker.error_line.as_ref())?;
                Some(format!("its last words: {}", text::shorten(line, 300)))
            };
            [headline(worker, outcome)]
                .into_iter()
                .chain(explanation(worker).or_else(last_words))
                .collect()
        }
        (Some(Cause::Success) | None, _) => return Vec::new(),
        (Some(cause), _) => of_cause(cause),
    };
    let late_stop = outcome.stop_signal.filter(|_| is_detailed && !outcome.is_stop());
    lines.extend(late_stop.map(|signal| format!("after that, {signal} stopped the job")));
    lines.extend(outcome.no_restart_reason.filter(|_| is_detailed).map(|no_restart_reason| {
        format!(
            "no restart: {}",
            match no_restart_reason {
                NoRestartReason::Spent(1) =>
                    "the one that --max-restarts allows is spent".to_owned(),
                NoRestartReason::Spent(count) =>
                    format!("all {count} that --max-restarts allows are spent"),
                NoRestartReason::FatalStatus =>
                    format!("status {} is a --fatal-exit", outcome.status),
                NoRestartReason::HookFailed =>
                    "the --on-failure command failed, so this node may be unfit".to_owned(),
                NoRestartReason::Unkillable =>
                    "a process outlived SIGKILL, so this node may be unfit".to_owned(),
            }
        )
    }));
    lines
}

pub fn of_restart(verdict: &Verdict, outcome: &Outcome) -> Vec<String> {
    let mut lines = of_cause(&verdict.cause);
    if let Next::Restart { spent, of, after } = verdict.next {
        let when = match &verdict.cause {
            // Only its replacement can have said so.
            Cause::Lost { node: Node { role: NodeRole::Trainer, index: Some(0), .. }, .. } => {
                String::new()
            }
            Cause::Stopped { node, .. } | Cause::Lost { node, .. } => {
                format!(" once {} is back", Node { host: String::new(), ..node.clone() })
            }
            _ if after.is_zero() => String::new(),
            _ => format!(" in {}", text::duration(after)),
        };
        lines.push(format!("restarting{when} ({spent} of {of})"));
    }
    lines.extend(out_of_time(outcome));
    lines
}

/// The same on every node.
pub fn of_cause(cause: &Cause) -> Vec<String> {
    match cause {
        Cause::Success => Vec::new(),
        Cause::Error(error) => vec![error.without_values()],
        Cause::Stopped { node, signal } => vec![format!("stopped by {signal} on {node}")],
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

fn out_of_time(outcome: &Outcome) -> Option<String> {
    let grace = text::duration(outcome.stop_summary.killed_after.filter(|_| outcome.is_stop())?);
    Some(format!(
        "the grace of {grace} ran out, so trainit sent SIGKILL; a longer --grace leaves more time to save"
    ))
}

fn of_stop(outcome: &Outcome, signal: Signal, cause: Option<&Cause>) -> Vec<String> {
    let stop_summary = &outcome.stop_summary;
    let place = match cause {
        Some(Cause::Stopped { node, .. }) if outcome.is_linked => format!(" on {node}"),
        _ => String::new(),
    };
    let Some(worker) = &stop_summary.worker else {
        return vec![format!("stopped by {signal}{place} before the worker started")];
    };
    let is_wrapper = worker.exit != Exit::Code(0) && matches!(worker.exit.status(), 130 | 143);
    let mut line = match inner_ends(&stop_summary.inner).filter(|_| is_wrapper) {
        // The usual end of a wrapper script, which must not read as a lost checkpoint.
        Some(ends) => {
            let time = text::duration(worker.ran_for + stop_summary.outlived_by);
            format!(
                "{ends} after {time}; the signal ended the wrapper in front of it, so the status is {}",
                outcome.status
            )
        }
        None => headline(worker, outcome),
    };
    if outcome.status == 0 {
        line += ", which the platform may read as finished";
    }
    let is_outlived = !outcome.has_several_workers
        && stop_summary.outlived_by >= NOTICEABLE
        && !line.contains("wrapper");
    let outlived = is_outlived.then(|| {
        format!(
            "what it had started ran for {} more, and trainit waited for that",
            text::duration(stop_summary.outlived_by)
        )
    });
    let out_of_memory = worker.out_of_memory.and_then(|_| explanation(worker));
    let detail =
        out_of_memory.or(out_of_time(outcome)).or_else(|| explanation(worker)).or(outlived);
    [format!("stopped by {signal}{place}: {line}")].into_iter().chain(detail).collect()
}

/// How the programs behind the wrappers ended, with any that failed first.
fn inner_ends(inner: &[Inner]) -> Option<String> {
    let mut ends: Vec<_> = inner.iter().filter_map(|it| Some((it.exit?, &it.name))).collect();
    ends.sort_by_key(|(exit, name)| (*exit == Exit::Code(0), *name));
    ends.dedup();
    let ends: Vec<_> =
        ends.iter().take(3).map(|(exit, name)| format!("{name} {}", how(*exit))).collect();
    (!ends.is_empty()).then(|| ends.join(", "))
}
