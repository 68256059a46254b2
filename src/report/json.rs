//! `--report`. Keys are only ever added, so the schema stays 1.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use super::goodput::Goodput;
use super::{Report, wording};
use crate::base::node::{Node, NodeRole};
use crate::base::process::Exit;
use crate::supervisor::verdict::{Cause, Verdict, WorkerEnd};

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct ReportJson<'a> {
    schema: u32,
    outcome: &'static str,
    exit_code: u8,
    signal: Option<String>,
    stop_signal: Option<String>,
    cause: Option<String>,
    duration_seconds: Option<f64>,
    out_of_memory: bool,
    memory_limit_bytes: Option<u64>,
    worker: Option<Worker<'a>>,
    restarts: u32,
    attempts: &'a VecDeque<AttemptRecord>,
    hang: bool,
    first_failure: Option<FirstFailure<'a>>,
    lost_output_bytes: u64,
    goodput: Option<&'a Goodput>,
}

#[derive(Serialize)]
struct Worker<'a> {
    name: &'a str,
    rank: Option<usize>,
    status: u8,
    stderr_tail: &'a [String],
}

#[derive(Serialize)]
pub struct AttemptRecord {
    pub attempt: u32,
    outcome: &'static str,
    status: Option<u8>,
    rank: Option<usize>,
    duration_seconds: f64,
    pub cause: Option<String>,
}

#[derive(Serialize, Default)]
pub(super) struct FirstFailure<'a> {
    pub rank: Option<usize>,
    node_rank: Option<usize>,
    pub host: Option<&'a str>,
    time: Option<String>,
    pub status: Option<u8>,
    stderr_tail: &'a [String],
    exception: Option<&'a str>,
    traceback: Option<&'a str>,
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1e3
}

pub(super) fn kind_of(cause: &Cause) -> &'static str {
    match cause {
        Cause::Success => "succeeded",
        Cause::Failure(_) | Cause::Error(_) => "failed",
        Cause::Hang(_) => "hung",
        Cause::Stopped { .. } => "stopped",
        Cause::Lost { .. } => "lost",
    }
}

impl AttemptRecord {
    pub fn of(Verdict { attempt, cause, ran_for, .. }: &Verdict) -> Self {
        Self {
            attempt: *attempt,
            outcome: kind_of(cause),
            status: cause.status(),
            rank: FirstFailure::of(cause).rank,
            duration_seconds: seconds(*ran_for),
            cause: wording::of_cause(cause).into_iter().next(),
        }
    }
}

impl<'a> FirstFailure<'a> {
    pub fn of(cause: &'a Cause) -> Self {
        let on = |node: Option<&'a Node>| Self {
            node_rank: node
                .filter(|node| node.role == NodeRole::Trainer)
                .and_then(|node| node.index),
            host: node.map(|node| node.host.as_str()).filter(|host| !host.is_empty()),
            status: cause.status(),
            ..Self::default()
        };
        match cause {
            Cause::Failure(worker) => Self {
                rank: worker.rank,
                time: Some(wording::timestamp(worker.time)),
                stderr_tail: &worker.last_lines,
                exception: worker
                    .exception
                    .as_ref()
                    .map(|it| it.message.as_str())
                    .or(worker.error_line.as_deref()),
                traceback: worker.exception.as_ref().and_then(|it| it.traceback.as_deref()),
                ..on(Some(&worker.node))
            },
            Cause::Hang(hang) => Self {
                rank: hang.suspect.as_ref().and_then(|suspect| suspect.standing.rank),
                time: Some(wording::timestamp(hang.time)),
                stderr_tail: hang.suspect.as_ref().map_or(&[], |suspect| &suspect.standing.stack),
                ..on(hang.suspect.as_ref().map(|suspect| &suspect.node))
            },
            Cause::Lost { node, .. } => on(Some(node)),
            _ => on(None),
        }
    }
}

pub fn render(report: &Report) -> String {
    let outcome = &report.outcome;
    let worker: Option<&WorkerEnd> = outcome.subject();
    let cause = report.public_cause();
    let out_of_memory = worker.and_then(|worker| worker.out_of_memory);
    let json = ReportJson {
        schema: SCHEMA,
        outcome: report.kind(),
        exit_code: outcome.status,
        signal: worker.and_then(|worker| match worker.exit {
            Exit::Killed(signal) => Some(signal.to_string()),
            Exit::Code(_) => None,
        }),
        stop_signal: outcome.stop_signal().map(|signal| signal.to_string()),
        cause: (!cause.is_empty()).then(|| cause.join("\n")),
        duration_seconds: worker.map(|worker| seconds(worker.ran_for)),
        out_of_memory: out_of_memory.is_some(),
        memory_limit_bytes: out_of_memory.and_then(|found| found.limit),
        worker: worker.map(|worker| Worker {
            name: &worker.name,
            rank: worker.rank,
            status: worker.exit.status(),
            stderr_tail: &worker.last_lines,
        }),
        restarts: outcome.restarts,
        attempts: &report.attempts,
        hang: matches!(report.last_failure, Some(Cause::Hang(_))),
        first_failure: report.last_failure.as_ref().map(FirstFailure::of),
        lost_output_bytes: report.lost_output_bytes,
        goodput: report.goodput.as_ref(),
    };
    serde_json::to_string_pretty(&json).unwrap_or_default() + "\n"
}
