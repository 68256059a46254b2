//! Warnings about a running job that come while there is still time to act on them.

use std::time::{Duration, Instant};

use crate::base::signal::Signal;
use crate::base::text;
use crate::process_tree::routing;
use crate::process_tree::table::ProcessTable;
use crate::supervisor::attempt::Attempt;
use crate::supervisor::context::Context;
use crate::supervisor::events::Level;
use crate::training::memory::MemorySample;

/// Where no step is seen, the workers are taken to be training after this long.
const START_UP: Duration = Duration::from_secs(5 * 60);
pub const MEMORY_WARNING_PERCENT: f64 = 90.0;

/// Each signal that the workers will get so that they save, with the option that sends it.
fn save_signals(cx: &Context) -> Vec<(Signal, &'static str)> {
    let (stops, saves) = (&cx.policy.stops, &cx.policy.saves);
    let mut signals: Vec<_> = stops.pause_signals.iter().map(|it| (*it, "--stop-signal")).collect();
    if saves.pause.is_some() {
        signals.push((Signal::TERM, "the stop before the time limit"));
    } else if saves.restart_at_memory.is_some() {
        signals.push((Signal::TERM, "--restart-at-memory"));
    }
    let rewritten = |(signal, why)| Some((cx.policy.rewritten(signal)?, why));
    signals.into_iter().filter_map(rewritten).collect()
}

/// When to look at the workers' handlers, if no step comes sooner. A script sets them up late.
pub fn time_to_check_handlers(cx: &Context, attempt: &Attempt) -> Option<Instant> {
    if attempt.number > 0 || save_signals(cx).is_empty() {
        return None;
    }
    let until_pause = cx.policy.saves.pause.map(|it| it.due.saturating_duration_since(cx.now));
    Some(cx.now + until_pause.map_or(START_UP, |time| START_UP.min(time / 2)))
}

pub fn check_handlers(cx: &mut Context, attempt: &Attempt, table: &ProcessTable) {
    for (signal, sender) in save_signals(cx) {
        let is_deaf = |place: &usize| {
            let pid = attempt.workers[*place].pid;
            table.get(pid).is_some() && !routing::has_handler(table, pid, signal)
        };
        let Some(place) = attempt.running().into_iter().find(is_deaf) else { continue };
        let name = &cx.specs[place].name;
        let line = format!(
            "{name} has no handler for {signal}, so {sender} will end it without a save; make the \
             trainer save on {signal}, or send another signal with -r"
        );
        cx.log(Level::Warn, line);
    }
}

/// `is_restarting` says that the level of `--restart-at-memory` is reached.
pub fn warn_of_memory(
    cx: &mut Context,
    attempt: &Attempt,
    memory: &MemorySample,
    is_restarting: bool,
) {
    let mut line = format!(
        "{} of memory can't be reclaimed, {:.0}% of the limit of {}",
        text::size(memory.used),
        memory.percent(),
        text::size(memory.limit)
    );
    if let Some(grower) = &memory.grower {
        let owner = match attempt.place_of(grower.worker) {
            Some(place) => format!(" of {}", cx.specs[place].name),
            None => String::new(),
        };
        line += &format!(
            "; {} (process {}{owner}) grew by {}, to {}",
            grower.name,
            grower.pid,
            text::size(grower.grown_bytes),
            text::size(grower.bytes)
        );
    }
    if is_restarting {
        line += "; stopping the job so that it saves (--restart-at-memory)";
    } else if cx.policy.saves.restart_at_memory.is_none() {
        line += "; --restart-at-memory saves and restarts the job before the kernel kills it";
    }
    cx.log(Level::Warn, line);
}
