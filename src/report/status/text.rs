//! The page that `--status` prints.

use std::time::Duration;

use super::{NodeStatus, Status, WorkerStatus};
use crate::base::text;
use crate::supervisor::WorkerState;

impl Status {
    pub fn to_text(&self) -> String {
        let restarts = self.restarts;
        let mut lines =
            vec![format!("{}, attempt {restarts} ({restarts} restarts so far)", self.phase)];
        lines.extend(self.exit_code.map(|code| format!("exit status {code}")));
        lines.extend(self.cause.clone());
        lines.extend(self.obstacles());
        lines.extend(self.progress());
        lines.extend(self.goodput.iter().flat_map(|goodput| goodput.lines()));
        lines.extend(self.nodes_and_workers());
        lines.iter().map(|line| text::printable(line) + "\n").collect()
    }

    fn obstacles(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(names) = &self.waiting_for {
            lines.push(format!("waiting for {names}"));
        } else if self.is_cut_off {
            lines.push("node 0 is lost, and no restart is left to replace it".to_owned());
        } else if self.link_is_up == Some(false) {
            lines.push(
                "the link to node 0 is down, so the other nodes may have moved on".to_owned(),
            );
        }
        lines.extend(self.held_up_by.as_ref().map(|name| format!("held up by {name}")));
        if self.is_stalled {
            lines.push(format!("stalled for {}", age(self.seconds_since_progress.unwrap_or(0.0))));
        }
        lines
    }

    fn progress(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(steps) = self.steps {
            let mut line = format!("{steps} steps in this attempt");
            match self.steps_per_second {
                Some(rate @ 1.0..) => line += &format!(", {rate:.1} a second"),
                Some(rate) if rate > 0.0 => line += &format!(", one every {}", age(1.0 / rate)),
                _ => {}
            }
            if let Some(seconds) = self.seconds_since_save {
                line += &format!("; last save {} ago", age(seconds));
            }
            lines.push(line);
        }
        if let Some(straggler) = self.straggler {
            let (rank, wait) = (straggler.rank, age(straggler.seconds));
            lines.push(format!("straggler: the others wait {wait} for rank {rank} in each step"));
        }
        if let Some(memory) = self.memory {
            let [used, limit] = [memory.used_bytes, memory.limit_bytes].map(text::size);
            lines.push(format!("memory: {used} of {limit}"));
        }
        lines
    }

    fn nodes_and_workers(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let total = self.node_counts.values().fold(0, |sum, count| count.saturating_add(sum));
        if total > 1 {
            let counts: Vec<_> =
                self.node_counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
            lines.push(format!("{total} nodes: {}", counts.join(", ")));
        }
        for node in &self.nodes {
            let role = if node.role == "worker" { "node" } else { &node.role };
            let number = node.node_rank.map(|rank| format!(" {rank}")).unwrap_or_default();
            lines.push(format!("{role}{number} ({}): {}", node.host, node.state));
            // This node knows more of its own workers than node 0 has told it.
            let workers = if self.is_own(node) { &self.workers } else { &node.workers };
            lines.extend(workers.iter().map(WorkerStatus::to_text));
        }
        if !self.nodes.iter().any(|node| self.is_own(node)) && !self.workers.is_empty() {
            lines.push(format!("this node ({}):", self.host));
            lines.extend(self.workers.iter().map(WorkerStatus::to_text));
        }
        lines
    }

    fn is_own(&self, node: &NodeStatus) -> bool {
        let identity = |worker: &WorkerStatus| (worker.rank, worker.pid);
        node.host == self.host
            && node.workers.iter().map(identity).eq(self.workers.iter().map(identity))
    }
}

impl WorkerStatus {
    fn to_text(&self) -> String {
        let mut words = vec![
            self.rank.map_or("worker".to_owned(), |rank| format!("rank {rank}")),
            format!("{:?}", self.state).to_lowercase(),
        ];
        words.extend(self.pid.map(|pid| format!("pid {pid}")));
        match (self.state, self.status, self.seconds_since_progress) {
            (WorkerState::Exited, Some(status), _) => words.push(format!("status {status}")),
            (_, _, Some(seconds)) => words.push(format!("last progress {} ago", age(seconds))),
            _ => {}
        }
        words.extend(self.steps.map(|steps| format!("{steps} steps")));
        format!("  {}", words.join("  "))
    }
}

/// The file may hold any number.
fn age(seconds: f64) -> String {
    text::duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}
