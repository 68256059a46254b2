//! The status file: what a running trainit knows of its job, for `--status` and `--metrics`.
//!
//! It is a stored format. Keys are only ever added, so the schema stays 1.

mod clock;
mod rate;
mod text;

use std::collections::BTreeMap;
use std::time::Instant;

pub use clock::Clock;
pub use rate::StepRate;
use serde::{Deserialize, Serialize};

use super::Report;
use super::goodput::Goodput;
use crate::base::node::{Node, NodeRole};
use crate::link::Link;
use crate::link::messages::{Presence, Roster, RosterLine};
use crate::supervisor::{JobProgress, Supervisor, WorkerState, WorkerView};

const SCHEMA: u32 = 1;
/// With the link down, a job that has made a step this lately is still training.
const RECENT_STEP_SECONDS: f64 = 30.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub schema: u32,
    pub phase: String,
    pub restarts: u32,
    /// trainit's own.
    pub pid: u32,
    /// Where that number means something: a boot of a machine, and a PID namespace in it.
    pub pid_namespace: Option<String>,
    pub host: String,
    /// The moment from which every `seconds_since_…` counts back.
    pub as_of: Option<Clock>,
    /// This is node 0, or a node that is linked to no other.
    pub covers_job: bool,
    pub steps: Option<u64>,
    pub steps_per_second: Option<f64>,
    pub seconds_since_progress: Option<f64>,
    pub seconds_since_save: Option<f64>,
    pub is_stalled: bool,
    pub straggler: Option<Straggler>,
    pub memory: Option<Memory>,
    pub counts: Counts,
    pub goodput: Option<Goodput>,
    pub workers: Vec<WorkerStatus>,
    pub nodes: Vec<NodeStatus>,
    /// How many nodes are in each state. A large job lists only a few of them above.
    pub node_counts: BTreeMap<String, usize>,
    pub waiting_for: Option<String>,
    /// `None` without the link.
    pub link_is_up: Option<bool>,
    /// Node 0 can't be reached, and no restart is left with which a new one could join.
    pub is_cut_off: bool,
    /// The reader or disk that the workers' output waits for.
    pub held_up_by: Option<String>,
    pub exit_code: Option<u8>,
    pub cause: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub rank: Option<usize>,
    pub pid: Option<i32>,
    pub state: WorkerState,
    pub status: Option<u8>,
    pub steps: Option<u64>,
    /// In seconds since 1970. Its start counts, until there is other progress.
    pub last_progress: Option<f64>,
    pub seconds_since_progress: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub role: String,
    /// Among the nodes of its role.
    pub node_rank: Option<usize>,
    pub host: String,
    pub state: String,
    pub workers: Vec<WorkerStatus>,
}

/// The rank that the others keep waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Straggler {
    pub rank: usize,
    /// In each step.
    pub seconds: f64,
}

/// The memory of this node's cgroup that can't be reclaimed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

/// What has happened since this trainit started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub failures: u32,
    pub hangs: u32,
    pub saves: u32,
}

impl WorkerStatus {
    fn of(view: &WorkerView, now: Clock) -> Self {
        let age = view.progress_age.map(|age| to_millisecond(age.as_secs_f64()));
        Self {
            rank: view.rank,
            pid: view.pid,
            state: view.state,
            status: view.status,
            steps: view.steps,
            last_progress: age.map(|age| to_millisecond(now.time - age)),
            seconds_since_progress: age,
        }
    }
}

impl NodeStatus {
    fn new(node: &Node, state: String, workers: Vec<WorkerStatus>) -> Self {
        let role = match node.role {
            NodeRole::Trainer => "worker",
            NodeRole::Server => "ps",
            NodeRole::Evaluator => "evaluator",
        };
        Self {
            role: role.to_owned(),
            node_rank: node.index,
            host: node.host.clone(),
            state,
            workers,
        }
    }
}

impl Status {
    pub fn own_pid_namespace() -> Option<String> {
        clock::own_pid_namespace()
    }

    pub fn starting(host: &str) -> Self {
        Self {
            schema: SCHEMA,
            phase: "starting".to_owned(),
            pid: std::process::id(),
            pid_namespace: Self::own_pid_namespace(),
            host: host.to_owned(),
            as_of: Some(Clock::now()),
            ..Self::default()
        }
    }

    pub fn of(supervisor: &Supervisor, node: &Node, link: Option<&Link>) -> Self {
        let now = Clock::now();
        let instant = Instant::now();
        let workers: Vec<_> =
            supervisor.workers(instant).map(|view| WorkerStatus::of(&view, now)).collect();
        let phase = supervisor.phase_name().to_owned();
        let ages = workers.iter().filter_map(|worker| worker.seconds_since_progress);
        let mut status = Self {
            restarts: supervisor.attempt_number(),
            as_of: Some(now),
            covers_job: link.is_none() || is_node_0(node),
            seconds_since_progress: ages.min_by(f64::total_cmp),
            nodes: vec![NodeStatus::new(node, phase.clone(), workers.clone())],
            node_counts: [(phase.clone(), 1)].into(),
            link_is_up: link.map(Link::is_connected),
            is_cut_off: link.is_some_and(Link::is_cut_off),
            memory: supervisor
                .memory()
                .map(|it| Memory { used_bytes: it.used, limit_bytes: it.limit }),
            workers,
            phase,
            ..Self::starting(&node.host)
        };
        status.show_progress(&supervisor.progress());
        let Some(link) = link else { return status };
        if status.phase == "waiting" {
            status.waiting_for = link.awaited();
        }
        match link.roster(instant) {
            Some(roster) if link.is_connected() => status.show_roster(&roster, now),
            Some(roster) => status.show_last_roster(&roster, node),
            None => {}
        }
        status
    }

    fn show_progress(&mut self, progress: &JobProgress) {
        self.steps = self.steps.max(progress.steps);
        self.straggler =
            progress.straggler.map(|it| Straggler { rank: it.rank, seconds: it.seconds });
        if self.phase == "running" {
            let age = to_millisecond(progress.still_for.as_secs_f64());
            self.seconds_since_progress =
                Some(self.seconds_since_progress.map_or(age, |own| own.min(age)));
        }
    }

    fn show_roster(&mut self, roster: &Roster, now: Clock) {
        self.show_progress(&roster.progress);
        let word = |presence: Presence| format!("{presence:?}").to_lowercase();
        let of_line = |line: &RosterLine| {
            let workers = line.workers.iter().map(|view| WorkerStatus::of(view, now));
            NodeStatus::new(&line.node, word(line.presence), workers.collect())
        };
        self.nodes = roster.lines.iter().map(of_line).collect();
        self.node_counts = roster.counts.iter().map(|(it, count)| (word(*it), *count)).collect();
    }

    /// With the link down, what node 0 last said of the other nodes may no longer be true.
    fn show_last_roster(&mut self, roster: &Roster, own: &Node) {
        let others = roster.lines.iter().map(|line| &line.node);
        for node in others.filter(|node| (node.role, node.index) != (own.role, own.index)) {
            let state = if is_node_0(node) { "lost" } else { "unknown" };
            self.nodes.push(NodeStatus::new(node, state.to_owned(), Vec::new()));
        }
        self.nodes.sort_by_key(|node| (node.role != "worker", node.node_rank));
        self.node_counts.insert("lost".to_owned(), 1);
        let total = roster.counts.iter().fold(0, |sum, (_, count)| count.saturating_add(sum));
        if total > 2 {
            self.node_counts.insert("unknown".to_owned(), total - 2);
        }
    }

    pub fn with_end(self, report: &Report) -> Self {
        Self {
            exit_code: Some(report.outcome.status),
            cause: report.public_cause().into_iter().next(),
            goodput: report.goodput.clone(),
            link_is_up: None,
            is_cut_off: false,
            ..self
        }
    }

    /// What a probe is told. A restart or a wait for other nodes is healthy, so that no probe
    /// interrupts a recovery.
    pub fn is_healthy(&self) -> bool {
        if let Some(code) = self.exit_code {
            return code == 0;
        }
        let is_training = self.steps.is_some()
            && self.seconds_since_progress.is_some_and(|age| age < RECENT_STEP_SECONDS);
        self.phase != "gone" && (!self.is_cut_off || is_training)
    }

    /// For a file whose trainit was killed. Its account ends where the file does.
    pub fn mark_as_gone(&mut self) {
        self.phase = "gone".to_owned();
        self.steps_per_second = None;
        if let Some(goodput) = &mut self.goodput {
            goodput.now = None;
        }
    }

    /// This node's own come first, and may come again among their node's.
    pub fn all_workers(&self) -> impl Iterator<Item = &WorkerStatus> {
        self.workers.iter().chain(self.nodes.iter().flat_map(|node| &node.workers))
    }

    fn all_workers_mut(&mut self) -> impl Iterator<Item = &mut WorkerStatus> {
        self.workers.iter_mut().chain(self.nodes.iter_mut().flat_map(|node| &mut node.workers))
    }

    /// Adds the time that has passed since the status was made.
    pub fn bring_up_to(&mut self, now: Clock) {
        let is_same_boot = clock::is_this_boot(self.pid_namespace.as_deref());
        let passed = self.as_of.map(|then| now.seconds_since(then, is_same_boot));
        let older = |age: Option<f64>| Some(to_millisecond(age? + passed?));
        self.as_of = Some(now);
        self.seconds_since_progress = older(self.seconds_since_progress);
        self.seconds_since_save = older(self.seconds_since_save);
        let age = self.seconds_since_progress.unwrap_or(0.0);
        self.steps_per_second = self.steps_per_second.map(|it| rate::after_silence(it, age));
        for worker in self.all_workers_mut() {
            // A file from an earlier release has only the time of day.
            let by_time_of_day = worker.last_progress.map(|it| to_millisecond(now.time - it));
            let age = older(worker.seconds_since_progress).or(by_time_of_day);
            worker.seconds_since_progress = age.map(|age| age.max(0.0));
            worker.last_progress = age.map(|age| to_millisecond(now.time - age));
        }
        if let Some(goodput) = &mut self.goodput {
            goodput.extend(passed.unwrap_or(0.0).into());
        }
    }

    /// The status without all that changes while a job simply runs.
    pub fn outline(&self) -> Self {
        let mut outline = Self {
            as_of: None,
            steps: self.steps.map(|_| 0),
            steps_per_second: None,
            seconds_since_progress: None,
            seconds_since_save: None,
            straggler: self.straggler.map(|straggler| Straggler { seconds: 0.0, ..straggler }),
            memory: None,
            goodput: self.goodput.as_ref().map(|it| Goodput { now: it.now, ..Goodput::default() }),
            ..self.clone()
        };
        for worker in outline.all_workers_mut() {
            worker.steps = None;
            worker.last_progress = None;
            worker.seconds_since_progress = None;
        }
        outline
    }

    /// Whether more has changed than the passing of time, which a reader adds for itself.
    pub fn has_progressed_since(&self, earlier: &Self) -> bool {
        /// Ages that came over the link differ by its delay.
        const TOLERANCE: f64 = 0.05;
        let passed = self.as_of.zip(earlier.as_of).map(|(now, then)| now.seconds_since(then, true));
        let is_fresher = |age: Option<f64>, before: Option<f64>| match (age, before, passed) {
            (Some(age), Some(before), Some(passed)) => age < before + passed - TOLERANCE,
            _ => age != before,
        };
        let has_moved = |(worker, before): (&WorkerStatus, &WorkerStatus)| {
            worker.steps != before.steps
                || is_fresher(worker.seconds_since_progress, before.seconds_since_progress)
        };
        self.steps != earlier.steps
            || self.memory != earlier.memory
            || is_fresher(self.seconds_since_progress, earlier.seconds_since_progress)
            || self.all_workers().zip(earlier.all_workers()).any(has_moved)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }
}

fn is_node_0(node: &Node) -> bool {
    node.role == NodeRole::Trainer && node.index == Some(0)
}

pub fn to_millisecond(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}
