//! The status file, and what `--status` makes of it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Report;
use crate::base::node::{Node, NodeRole};
use crate::base::text;
use crate::link::Link;
use crate::link::messages::{Presence, RosterLine};
use crate::supervisor::{Supervisor, WorkerState, WorkerView};
use crate::sys::files::read_generated;

const SCHEMA: u32 = 1;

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
    workers: Vec<WorkerStatus>,
    nodes: Vec<NodeStatus>,
    /// How many nodes are in each state. A large job lists only a few of them above.
    node_counts: BTreeMap<String, usize>,
    waiting_for: Option<String>,
    /// `None` without the link.
    link_is_up: Option<bool>,
    /// The reader or disk that the workers' output waits for.
    pub held_up_by: Option<String>,
    pub exit_code: Option<u8>,
    cause: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct WorkerStatus {
    #[serde(flatten)]
    view: WorkerView,
    /// Only in what `--status` prints, since the file is not rewritten as time passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seconds_since_progress: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct NodeStatus {
    role: String,
    /// Among the nodes of its role.
    node_rank: Option<usize>,
    host: String,
    state: String,
    workers: Vec<WorkerStatus>,
}

fn word(presence: Presence) -> String {
    format!("{presence:?}").to_lowercase()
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
        static OWN: LazyLock<Option<String>> = LazyLock::new(|| {
            let boot = read_generated("/proc/sys/kernel/random/boot_id")?;
            let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
            Some(format!("{} {}", boot.trim(), namespace.display()))
        });
        OWN.clone()
    }

    pub fn starting(host: &str) -> Self {
        let (phase, host) = ("starting".to_owned(), host.to_owned());
        Self {
            schema: SCHEMA,
            phase,
            pid: std::process::id(),
            pid_namespace: Self::own_pid_namespace(),
            host,
            ..Self::default()
        }
    }

    pub fn of(supervisor: &Supervisor, node: &Node, link: Option<&Link>) -> Self {
        let of_view = |view| WorkerStatus { view, seconds_since_progress: None };
        let workers: Vec<_> = supervisor.workers().map(of_view).collect();
        let phase = supervisor.phase_name().to_owned();
        let of_line = |line: &RosterLine| {
            NodeStatus::new(
                &line.node,
                word(line.presence),
                line.workers.iter().cloned().map(of_view).collect(),
            )
        };
        let roster = link.and_then(Link::roster);
        let (nodes, node_counts) = match roster {
            Some(roster) => (
                roster.lines.iter().map(of_line).collect(),
                roster.counts.iter().map(|(presence, count)| (word(*presence), *count)).collect(),
            ),
            None => (
                vec![NodeStatus::new(node, phase.clone(), workers.clone())],
                [(phase.clone(), 1)].into(),
            ),
        };
        Self {
            waiting_for: link.and_then(Link::awaited).filter(|_| phase == "waiting"),
            phase,
            restarts: supervisor.attempt_number(),
            workers,
            nodes,
            node_counts,
            link_is_up: link.map(Link::is_connected),
            ..Self::starting(&node.host)
        }
    }

    pub fn with_end(self, report: &Report) -> Self {
        let cause = report.public_cause().into_iter().next();
        Self { exit_code: Some(report.outcome.status), cause, link_is_up: None, ..self }
    }

    /// Without all that changes while a job simply runs.
    pub fn outline(&self) -> Self {
        let mut outline = self.clone();
        let remote = outline.nodes.iter_mut().flat_map(|node| &mut node.workers);
        for worker in outline.workers.iter_mut().chain(remote) {
            worker.view.last_progress = None;
        }
        outline
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// `now` is the time since 1970.
    pub fn set_time(&mut self, now: Duration) {
        let remote = self.nodes.iter_mut().flat_map(|node| &mut node.workers);
        for worker in self.workers.iter_mut().chain(remote) {
            let since = |time: f64| ((now.as_secs_f64() - time).max(0.0) * 1e3).round() / 1e3;
            worker.seconds_since_progress = worker.view.last_progress.map(since);
        }
    }

    pub fn to_text(&self) -> String {
        let mut lines = vec![format!(
            "{}, attempt {} ({} restarts so far)",
            self.phase, self.restarts, self.restarts
        )];
        lines.extend(self.exit_code.map(|code| format!("exit status {code}")));
        lines.extend(self.cause.clone());
        lines.extend(self.waiting_for.as_ref().map(|names| format!("waiting for {names}")));
        lines.extend(self.held_up_by.as_ref().map(|name| format!("held up by {name}")));
        if self.link_is_up == Some(false) && self.waiting_for.is_none() {
            lines.push(
                "the link to node 0 is down, so the other nodes may have moved on".to_owned(),
            );
        }
        let total = self.node_counts.values().fold(0, |sum, count| count.saturating_add(sum));
        if total > 1 {
            let counts: Vec<_> =
                self.node_counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
            lines.push(format!("{total} nodes: {}", counts.join(", ")));
        }
        let own_pids = || self.workers.iter().map(|worker| (worker.view.rank, worker.view.pid));
        let is_own = |node: &NodeStatus| {
            node.host == self.host
                && node.workers.iter().map(|it| (it.view.rank, it.view.pid)).eq(own_pids())
        };
        for node in &self.nodes {
            let role = if node.role == "worker" { "node" } else { &node.role };
            let number = node.node_rank.map(|rank| format!(" {rank}")).unwrap_or_default();
            lines.push(format!("{role}{number} ({}): {}", node.host, node.state));
            lines.extend(
                if is_own(node) { &self.workers } else { &node.workers }
                    .iter()
                    .map(WorkerStatus::to_text),
            );
        }
        if !self.nodes.iter().any(is_own) && !self.workers.is_empty() {
            lines.push(format!("this node ({}):", self.host));
            lines.extend(self.workers.iter().map(WorkerStatus::to_text));
        }
        lines.iter().map(|line| text::printable(line) + "\n").collect()
    }
}

impl WorkerStatus {
    fn to_text(&self) -> String {
        let view = &self.view;
        let mut line = view.rank.map_or("  worker".to_owned(), |rank| format!("  rank {rank}"));
        let _ = write!(line, "  {}", format!("{:?}", view.state).to_lowercase());
        if let Some(pid) = view.pid {
            let _ = write!(line, "  pid {pid}");
        }
        let since = self
            .seconds_since_progress
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let _ = match (view.state, view.status, since) {
            (WorkerState::Exited, Some(status), _) => write!(line, "  status {status}"),
            (_, _, Some(since)) => write!(line, "  last progress {} ago", text::duration(since)),
            _ => Ok(()),
        };
        line
    }
}
