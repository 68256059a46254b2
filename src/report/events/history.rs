//! `--status --events FILE`: the account of a job over all of its allocations, read from its events.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::SCHEMA;
use crate::base::text;
use crate::report::goodput::{AttemptTimes, Ending, Goodput, Ledger, Millis, Part};

/// What the account needs of a line.
#[derive(Deserialize)]
struct Line {
    schema: u32,
    time: String,
    message: String,
    allocation: String,
    node_rank: Option<usize>,
    elapsed_seconds: Millis,
    account: Option<AttemptTimes>,
    exit_code: Option<u8>,
}

/// One start of trainit.
struct Allocation {
    name: String,
    node_rank: Option<usize>,
    /// Since 1970.
    began: Millis,
    last_event: Millis,
    attempts: Vec<AttemptTimes>,
    has_ended: bool,
}

#[derive(Default)]
pub struct HistoryReader {
    allocations: Vec<Allocation>,
    history: History,
}

#[derive(Debug, Default, Serialize)]
pub struct History {
    schema: u32,
    allocations: usize,
    /// Those before the last that have no `end`, because trainit was killed or its node died.
    allocations_cut_short: usize,
    unreadable_lines: usize,
    lines_of_a_newer_schema: usize,
    last_event: String,
    /// `None` unless the last event is an `end`.
    pub exit_code: Option<u8>,
    pub goodput: Option<Goodput>,
}

impl HistoryReader {
    pub fn read_line(&mut self, bytes: &[u8]) {
        #[derive(Deserialize)]
        struct Versioned {
            schema: u32,
        }
        // After a crash, a network disk may show zeros where a line was to be.
        let bytes = bytes.rsplit(|byte| *byte == 0).next().unwrap_or(bytes);
        let line = String::from_utf8_lossy(bytes);
        let line = text::trim(&line);
        if line.is_empty() {
            return;
        }
        if serde_json::from_str::<Versioned>(line).is_ok_and(|line| line.schema > SCHEMA) {
            self.history.lines_of_a_newer_schema += 1;
        } else if serde_json::from_str(line).ok().and_then(|line| self.add(line)).is_none() {
            self.history.unreadable_lines += 1;
        }
    }

    fn add(&mut self, line: Line) -> Option<()> {
        let time = humantime::parse_rfc3339(&line.time).ok()?.duration_since(UNIX_EPOCH);
        let began = Millis::from(time.unwrap_or(Duration::ZERO)).minus(line.elapsed_seconds);
        self.history.schema = line.schema;
        self.history.last_event = format!("{}: {}", line.time, line.message);
        self.history.exit_code = line.exit_code;
        let Some(times) = line.account else { return Some(()) };
        let known = self.allocations.iter().rposition(|known| known.name == line.allocation);
        let place = known.unwrap_or_else(|| {
            self.allocations.push(Allocation {
                name: line.allocation,
                node_rank: line.node_rank,
                began,
                last_event: began,
                attempts: Vec::new(),
                has_ended: false,
            });
            self.allocations.len() - 1
        });
        let allocation = &mut self.allocations[place];
        allocation.last_event = allocation.began.plus(line.elapsed_seconds);
        allocation.has_ended = line.exit_code.is_some();
        allocation.attempts.pop_if(|last| last.attempt == times.attempt || !last.has_started);
        allocation.attempts.push(times);
        Some(())
    }

    /// Fails, with what the lines were instead, if there was no event.
    pub fn finish(mut self) -> Result<History, &'static str> {
        if self.history.schema == 0 {
            return Err(match self.history.lines_of_a_newer_schema {
                0 => "it holds no event",
                _ => "a newer trainit wrote it",
            });
        }
        let allocations = one_after_another(self.allocations);
        self.history.allocations = allocations.len();
        let mut ledger = Ledger::default();
        // The end of an allocation whose work the next takes up.
        let mut interrupted_at = None;
        for (place, mut allocation) in allocations.into_iter().enumerate() {
            let is_cut_short = !allocation.has_ended && place + 1 < self.history.allocations;
            self.history.allocations_cut_short += usize::from(is_cut_short);
            if let (Some(first), Some(time)) = (allocation.attempts.first_mut(), interrupted_at) {
                first.seconds[Part::Waiting] += allocation.began.minus(time);
            }
            interrupted_at = Some(allocation.last_event);
            let count = allocation.attempts.len();
            for (place, mut attempt) in allocation.attempts.into_iter().enumerate() {
                if is_cut_short || place + 1 < count {
                    let cause = "its end was not recorded".to_owned();
                    attempt.ending.get_or_insert(Ending { is_success: false, cause });
                }
                if attempt.ending.as_ref().is_some_and(|ending| ending.is_success) {
                    interrupted_at = None;
                }
                ledger.push(attempt);
            }
        }
        self.history.goodput = ledger.goodput();
        Ok(self.history)
    }
}

/// Nodes that are not linked each tell of the same time, which must count once.
fn one_after_another(mut allocations: Vec<Allocation>) -> Vec<Allocation> {
    let first_node = allocations.iter().map(|allocation| allocation.node_rank.unwrap_or(0)).min();
    let mut covered_until = Millis(0);
    allocations.retain(|allocation| {
        // Two machines' clocks may differ a little, so a small overlap is none.
        let middle = Millis(allocation.began.0.midpoint(allocation.last_event.0));
        if Some(allocation.node_rank.unwrap_or(0)) != first_node || middle < covered_until {
            return false;
        }
        covered_until = allocation.last_event;
        true
    });
    allocations
}

impl History {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    pub fn to_text(&self) -> String {
        let plural = if self.allocations == 1 { "" } else { "s" };
        let mut lines = vec![
            format!("{} allocation{plural}", self.allocations),
            format!("the last event was at {}", self.last_event),
        ];
        match &self.goodput {
            Some(goodput) => lines.extend(goodput.lines()),
            None => lines.push(
                "no goodput, since no step was seen; --keep-alive or --observe=on shows steps"
                    .to_owned(),
            ),
        }
        let doubts = [
            (
                self.allocations_cut_short,
                "allocations with no end, whose time after their last event counts as waiting",
            ),
            (self.unreadable_lines, "lines left out because they are no events"),
            (self.lines_of_a_newer_schema, "lines left out because a newer trainit wrote them"),
        ];
        for (count, what) in doubts {
            if count > 0 {
                lines.push(format!("{what}: {count}"));
            }
        }
        lines.iter().map(|line| text::printable(line) + "\n").collect()
    }
}
