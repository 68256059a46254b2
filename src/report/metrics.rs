//! `--metrics`: a job's status in Prometheus' text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::goodput::Part;
use super::status::Status;

/// Beyond this many ranks, only the job's own count of steps covers them all.
const RANKS_SHOWN: usize = 512;
const PHASES: [&str; 6] = ["waiting", "starting", "running", "stopping", "flushing", "done"];

/// A metric that is unknown is left out, and not shown as zero.
pub fn render(status: &Status) -> String {
    let mut page = Page::default();
    page.about_the_job(status);
    page.about_progress(status);
    page.about_time(status);
    page.0
}

#[derive(Default)]
struct Page(String);

/// Labels as they stand between the braces, and a value.
type Sample = (String, f64);

impl Page {
    fn about_the_job(&mut self, status: &Status) {
        let version = label("version", env!("CARGO_PKG_VERSION"));
        let identity = format!("{version},{}", label("host", &status.host));
        self.several("info", "This trainit's version and host.", vec![(identity, 1.0)]);
        self.flag(
            "covers_job",
            "1 on node 0 and on a lone node, whose pages speak for the job.",
            status.covers_job,
        );
        let phases = PHASES.map(|it| (label("phase", it), f64::from(it == status.phase)));
        self.several("phase", "1 for the phase that this node is in.", phases.into());
        let nodes = status.node_counts.iter();
        let nodes = nodes.map(|(state, count)| (label("state", state), *count as f64));
        self.several("nodes", "The job's nodes in each state.", nodes.collect());
        self.one("link_up", "1 while the link to node 0 is up.", status.link_is_up.map(f64::from));
        let counts = &status.counts;
        self.one("restarts_total", "Restarts of the job.", Some(status.restarts.into()));
        self.one("failures_total", "Attempts that failed.", Some(counts.failures.into()));
        self.one("hangs_total", "Attempts that hung.", Some(counts.hangs.into()));
        self.one("saves_total", "Saves that trainit saw.", Some(counts.saves.into()));
        let memory = status.memory;
        self.one(
            "memory_bytes",
            "This node's memory that cannot be reclaimed.",
            memory.map(|memory| memory.used_bytes as f64),
        );
        self.one(
            "memory_limit_bytes",
            "This node's limit on memory.",
            memory.map(|memory| memory.limit_bytes as f64),
        );
    }

    fn about_progress(&mut self, status: &Status) {
        let mut steps = BTreeMap::new();
        for worker in status.all_workers() {
            if let Some(count) = worker.steps {
                // A lone worker may have no rank. This node's own come first, and are the freshest.
                steps.entry(worker.rank.unwrap_or(0)).or_insert(count);
            }
        }
        let of_rank =
            |(rank, count): (usize, u64)| (label("rank", &rank.to_string()), count as f64);
        let steps = steps.into_iter().take(RANKS_SHOWN).map(of_rank).collect();
        self.several("steps_total", "Each rank's optimizer steps in this attempt.", steps);
        let job_steps = status.steps.map(|count| count as f64);
        self.one("job_steps_total", "The job's optimizer steps in this attempt.", job_steps);
        self.one("steps_per_second", "The recent rate of steps.", status.steps_per_second);
        self.one(
            "seconds_since_progress",
            "The time since the last step, or since any progress where no step is seen.",
            status.seconds_since_progress,
        );
        self.one("seconds_since_save", "The time since the last save.", status.seconds_since_save);
        self.flag(
            "stalled",
            "1 once the job is halfway to its limit for a hang.",
            status.is_stalled,
        );
        self.flag(
            "output_held_up",
            "1 while the workers wait for a slow reader or disk.",
            status.held_up_by.is_some(),
        );
        let straggler =
            status.straggler.map(|it| (label("rank", &it.rank.to_string()), it.seconds));
        self.several(
            "straggler_seconds",
            "How long the others wait for this rank in each step.",
            straggler.into_iter().collect(),
        );
    }

    fn about_time(&mut self, status: &Status) {
        let Some(goodput) = &status.goodput else { return };
        let ratio = Some(goodput.ratio);
        self.one(
            "goodput_ratio",
            "The training that was kept, as a share of the wall time.",
            ratio,
        );
        self.flag(
            "goodput_is_upper_bound",
            "1 while no save has been seen, so that lost training counts as kept.",
            goodput.is_upper_bound,
        );
        let parts = Part::ALL.map(|it| (label("part", it.name()), goodput.seconds[it].seconds()));
        // No counter, since a restart moves time from one part to another.
        self.several("time_seconds", "The wall time, by what it went to.", parts.into());
    }

    fn flag(&mut self, name: &str, help: &str, is_set: bool) {
        self.one(name, help, Some(is_set.into()));
    }

    fn one(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.several(name, help, value.map(|value| (String::new(), value)).into_iter().collect());
    }

    fn several(&mut self, name: &str, help: &str, samples: Vec<Sample>) {
        if samples.is_empty() {
            return;
        }
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP trainit_{name} {help}\n# TYPE trainit_{name} {kind}");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(self.0, "trainit_{name}{labels} {value}");
        }
    }
}

pub fn label(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}
