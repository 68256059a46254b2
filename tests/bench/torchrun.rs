//! `--nproc` beside torchrun, with workers that do nothing.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::libc::SIGTERM;

use crate::{Bench, await_state, medians, memory, milliseconds, pid_of, tables};

const WORKERS: usize = 8;

/// A program of the PyTorch environment that the end-to-end tests use.
pub fn installed(name: &str) -> PathBuf {
    let program = e2e_home().join("torch/bin").join(name);
    assert!(program.exists(), "{} is missing: run tests/e2e/install.sh", program.display());
    program
}

pub fn e2e_home() -> PathBuf {
    std::env::var_os("TRAINIT_E2E_HOME")
        .map_or_else(|| "/var/tmp/trainit-e2e".into(), PathBuf::from)
}

/// torchrun looks every 100 ms, so a crash must come at any moment of that cycle.
pub fn pause_at_random() {
    let random = RandomState::new().hash_one(());
    std::thread::sleep(Duration::from_micros(100_000 + random % 100_000));
}

pub fn compare(bench: &Bench) {
    let torchrun = installed("torchrun");
    let count = WORKERS.to_string();
    let launchers = [
        ("trainit --nproc", &bench.trainit, vec!["--nproc", &count]),
        (
            "torchrun",
            &torchrun,
            vec![
                "--master-addr=127.0.0.1",
                "--master-port=29631",
                "--no-python",
                "--nproc-per-node",
                &count,
            ],
        ),
    ];
    let results = medians(launchers.len(), 9, |row| {
        let (_, program, flags) = &launchers[row];
        let mut command = bench.command(program);
        let (mut probes, _directory) =
            bench.probes(command.args(flags).arg(&bench.probe).args(["serve", "{rank}"]));
        let started = Instant::now();
        let mut launcher = command.spawn().unwrap();
        let mut workers: Vec<_> = (0..WORKERS).map(|rank| probes.get(&rank.to_string())).collect();
        let start = milliseconds(started.elapsed());
        await_state(pid_of(&launcher), 'S');
        let resident = memory(pid_of(&launcher), "VmRSS");

        pause_at_random();
        let crashed = Instant::now();
        workers[0].tell("exit 1");
        workers[1..].iter_mut().for_each(|worker| worker.expect_signal(SIGTERM));
        let news = milliseconds(crashed.elapsed());
        workers[1..].iter_mut().for_each(|worker| worker.tell("exit 0"));
        launcher.wait().unwrap();
        [start, resident, news]
    });
    let measures = [
        ("Until all 8 workers run, median of 9", "ms"),
        ("The launcher's resident memory", "MB"),
        ("From a crash until all siblings have SIGTERM", "ms"),
    ];
    tables(measures, &launchers.map(|(name, ..)| name), &results);
}
