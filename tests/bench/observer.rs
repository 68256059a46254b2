//! What the observer costs a rank, and how promptly it shows a deadlock and the ranks' stacks.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use crate::torchrun::installed;
use crate::{Bench, medians, milliseconds, table};

const CONTESTANTS: [&str; 2] = ["--observe=off", "--observe=on"];
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/observed.py");
const DEADLOCKED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/deadlocked.py");
/// PyTorch's default for NCCL, which is when a job without trainit learns of a deadlock.
const NCCL_TIMEOUT_SECONDS: f64 = 600.0;

pub fn cost(bench: &Bench) {
    let python = installed("python");
    let start = medians(CONTESTANTS.len(), 41, |row| {
        let mut command = bench.command(&bench.trainit);
        command.arg(CONTESTANTS[row]).arg(&python).args(["-c", "pass"]);
        let started = Instant::now();
        assert!(command.status().unwrap().success());
        [milliseconds(started.elapsed())]
    });
    let rows = CONTESTANTS.into_iter().zip(start.iter().map(|row| row[0]));
    table("A Python that does nothing, from start to end, median of 41", "ms", rows);

    // Runs differ by more than the observer costs, so the script measures the observer's own time.
    let mut command = bench.command(&bench.trainit);
    command.env("GLOO_SOCKET_IFNAME", "lo").env("OMP_NUM_THREADS", "1");
    command.arg("--observe=on").arg(&python).arg(SCRIPT);
    let output = command.stdout(Stdio::piped()).output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    let [step, thread, hook] = *printed.lines().map(|it| it.parse().unwrap()).collect::<Vec<f64>>()
    else {
        panic!("{SCRIPT} printed {printed:?}");
    };
    let rows = [("the step", step), ("the observer's thread", thread), ("its hook", hook)];
    table("Time in each of 1,000 DDP steps of about 10 ms", "us", rows);
}

pub fn deadlock(bench: &Bench) {
    let mut command = bench.command(&bench.trainit);
    command.env("GLOO_SOCKET_IFNAME", "lo").args(["--nproc=2", "--hang-timeout=auto"]);
    command.arg(installed("python")).arg(DEADLOCKED).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut trainit = command.spawn().unwrap();
    let mut printed = BufReader::new(trainit.stdout.take().unwrap()).lines();
    assert!(printed.any(|line| line.unwrap() == "deadlock"));
    let deadlocked = Instant::now();
    let mut log = BufReader::new(trainit.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("the suspect is rank 1")));
    let seconds = deadlocked.elapsed().as_secs_f64();
    assert_eq!(trainit.wait().unwrap().code(), Some(124));
    let rows = [("NCCL's timeout, not measured", NCCL_TIMEOUT_SECONDS), ("trainit", seconds)];
    table("From a deadlock in DDP until its rank is named, with no number given", "s", rows);
}

pub fn stacks(bench: &Bench) {
    let rows = [("2 nodes", 2), ("100 nodes", 100)];
    let rows = rows.map(|(name, nodes)| (name, time_stacks(bench, nodes)));
    table("--stacks on the last node, with a Python on each, median of 9", "ms", rows);
}

fn time_stacks(bench: &Bench, nodes: usize) -> f64 {
    let status_file =
        |node| format!("--status-file={}/status-{node}", bench.directory.path().display());
    let start = |node| {
        let mut command = bench.command(&bench.trainit);
        command.env("TRAINIT_LINK_TOKEN", "benchmark");
        command.args(["--keep-alive", "--coordinator-host=127.0.0.1", "--nproc=1"]);
        command.args([format!("--num-nodes={nodes}"), format!("--node-rank={node}")]);
        command.arg(status_file(node)).arg(installed("python"));
        command.args(["-c", "import os; os.write(1, b'up\\n'); os.read(0, 1)"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut job: Vec<_> = (0..nodes).map(start).collect();
    for node in &mut job {
        let mut printed = BufReader::new(node.stdout.as_mut().unwrap()).lines();
        assert_eq!(printed.next().unwrap().unwrap(), "up");
    }
    let time = medians(1, 9, |_| {
        let mut command = bench.command(&bench.trainit);
        command.arg("--stacks").arg(status_file(nodes - 1)).stdout(Stdio::piped());
        let asked = Instant::now();
        let page = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let time = milliseconds(asked.elapsed());
        assert_eq!(page, format!("ranks 0-{}:\n    <string>:1 in <module>\n", nodes - 1));
        [time]
    });
    for node in &mut job {
        node.stdin = None;
    }
    for node in &mut job {
        assert!(node.wait().unwrap().success());
    }
    time[0][0]
}
