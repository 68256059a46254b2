//! From a crash until every worker runs again, on one node and on many.

use std::ffi::OsString;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::remote::{Probe, Probes};
use crate::torchrun::{installed, pause_at_random};
use crate::{Bench, medians, memory, milliseconds, pid_of, tables};

const WORKERS: usize = 8;
const NAMES: [&str; 2] = ["trainit", "torchrun"];

/// Launchers whose workers all report to one socket.
pub struct Job {
    launchers: Vec<Child>,
    pub workers: Vec<Probe>,
    probes: Probes,
    _directory: TempDir,
}

impl Job {
    /// Returns once all the workers run.
    pub fn start(bench: &Bench, launchers: impl Iterator<Item = Command>, workers: usize) -> Self {
        let directory = tempfile::tempdir_in(&bench.directory).unwrap();
        let mut probes = Probes::listen(directory.path());
        let spawn = |mut node: Command| node.env("PROBE_SOCKET", &probes.socket).spawn().unwrap();
        let launchers = launchers.map(spawn).collect();
        let workers = all_ranks(&mut probes, workers);
        Self { launchers, workers, probes, _directory: directory }
    }

    /// The last rank fails, which is never on node 0 of several.
    fn time_a_restart(&mut self) -> Duration {
        let crashed = Instant::now();
        self.workers.last_mut().unwrap().tell("exit 1");
        self.workers = all_ranks(&mut self.probes, self.workers.len());
        crashed.elapsed()
    }

    pub fn finish(mut self) {
        for worker in &mut self.workers {
            worker.tell("exit 0");
        }
        for node in &mut self.launchers {
            assert!(node.wait().unwrap().success());
        }
    }
}

fn all_ranks(probes: &mut Probes, count: usize) -> Vec<Probe> {
    (0..count).map(|rank| probes.get(&rank.to_string())).collect()
}

pub fn probe(bench: &Bench) -> Vec<OsString> {
    vec![bench.probe.clone().into(), "victim".into(), "{rank}".into()]
}

fn python(argument: &str) -> Vec<OsString> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/worker.py");
    vec![installed("python").into(), script.into(), argument.into()]
}

pub fn trainit(bench: &Bench, node: usize, nodes: usize, nproc: usize) -> Command {
    // Each gets the usual limit on open files, whatever this process has.
    let mut command = bench.command("/usr/bin/prlimit");
    command.arg("--nofile=1024:").arg(&bench.trainit);
    // Real attempts don't die young, so these must not back off.
    command.args(["--max-restarts=1", "--restart-reset=1ms"]);
    command.arg("--coordinator-host=127.0.0.1").args([
        format!("--nproc={nproc}"),
        format!("--num-nodes={nodes}"),
        format!("--node-rank={node}"),
    ]);
    command.env("TRAINIT_LINK_TOKEN", "benchmark");
    command
}

fn torchrun(bench: &Bench, node: usize, nodes: usize, nproc: usize) -> Command {
    let mut command = bench.command(installed("torchrun"));
    command.args(["--max-restarts=100", "--no-python"]);
    command.args([format!("--nproc-per-node={nproc}"), format!("--nnodes={nodes}")]);
    if nodes > 1 {
        // With the default rendezvous, the other nodes would never restart.
        command.args(["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29632"]);
        command.args(["--local-addr=127.0.0.1", &format!("--rdzv-conf=is_host={}", node == 0)]);
    }
    command
}

fn compare(bench: &Bench, title: &str, nodes: usize, worker: &[OsString], rounds: usize) {
    let mut jobs = [trainit, torchrun].map(|launcher| {
        let launchers = (0..nodes).map(|node| {
            let mut command = launcher(bench, node, nodes, WORKERS / nodes);
            command.args(worker);
            command
        });
        Job::start(bench, launchers, WORKERS)
    });
    let results = medians(jobs.len(), rounds, |row| {
        pause_at_random();
        [milliseconds(jobs[row].time_a_restart())]
    });
    for job in jobs {
        job.finish();
    }
    let title = format!("From a crash until all 8 run again: {title}, median of {rounds}");
    tables([(&title, "ms")], &NAMES, &results);
}

pub fn one_node(bench: &Bench) {
    compare(bench, "the probe", 1, &probe(bench), 15);
    compare(bench, "bare Python", 1, &python("bare"), 15);
}

pub fn with_pytorch(bench: &Bench) {
    compare(bench, "Python that imports PyTorch", 1, &python("torch"), 3);
}

pub fn four_nodes(bench: &Bench) {
    compare(bench, "the probe on 4 nodes", 4, &probe(bench), 5);
}

/// This process has a socket for each worker.
pub fn raise_open_files() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
}

pub fn many_nodes(bench: &Bench) {
    const SIZES: [(&str, usize); 2] = [("100 nodes", 100), ("1,000 nodes", 1000)];
    raise_open_files();
    let results = medians(SIZES.len(), 3, |row| {
        let nodes = SIZES[row].1;
        let launchers = (0..nodes).map(|node| {
            let mut command = trainit(bench, node, nodes, 1);
            command.args(probe(bench));
            command
        });
        let started = Instant::now();
        let mut job = Job::start(bench, launchers, nodes);
        let join = milliseconds(started.elapsed());
        let restart = milliseconds(job.time_a_restart());
        let peak = memory(pid_of(&job.launchers[0]), "VmHWM");
        job.finish();
        [join + restart, join, restart, peak]
    });
    let measures = [
        ("Real trainits on loopback join, fail and restart, median of 3", "ms"),
        ("Of that, until all workers first run", "ms"),
        ("Of that, from the crash until all run again", "ms"),
        ("Node 0's peak memory", "MB"),
    ];
    tables(measures, &SIZES.map(|(name, _)| name), &results);
}
