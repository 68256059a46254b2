//! What the observer costs a rank, at its start and in each step.

use std::process::Stdio;
use std::time::Instant;

use crate::{Bench, medians, milliseconds, table};

const CONTESTANTS: [&str; 2] = ["--observe=off", "--observe=on"];
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/observed.py");

pub fn cost(bench: &Bench) {
    let home = std::env::var("TRAINIT_E2E_HOME").unwrap_or("/var/tmp/trainit-e2e".to_owned());
    let python = format!("{home}/torch/bin/python");
    let start = medians(CONTESTANTS.len(), 41, |row| {
        let mut command = bench.command(&bench.trainit);
        command.args([CONTESTANTS[row], &python, "-c", "pass"]);
        let started = Instant::now();
        assert!(command.status().unwrap().success());
        [milliseconds(started.elapsed())]
    });
    let rows = CONTESTANTS.into_iter().zip(start.iter().map(|row| row[0]));
    table("A Python that does nothing, from start to end, median of 41", "ms", rows);

    // Runs differ by more than the observer costs, so the script measures the observer's own time.
    let mut command = bench.command(&bench.trainit);
    command.env("GLOO_SOCKET_IFNAME", "lo").env("OMP_NUM_THREADS", "1");
    let output = command.args(["--observe=on", &python, SCRIPT]).stdout(Stdio::piped()).output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    let [step, thread, hook] = *printed.lines().map(|it| it.parse().unwrap()).collect::<Vec<f64>>()
    else {
        panic!("{SCRIPT} printed {printed:?}");
    };
    let rows = [("the step", step), ("the observer's thread", thread), ("its hook", hook)];
    table("Time in each of 1,000 DDP steps of about 10 ms", "us", rows);
}
