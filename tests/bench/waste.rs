//! What trainit takes from a job: writes to its disk, traffic between nodes, and processor time.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::libc::SIGTERM;
use nix::sys::signal::{Signal, kill};

use crate::restart::{Job, probe, raise_open_files, trainit};
use crate::{Bench, medians, milliseconds, pid_of, processor_time, table, tables};

const WORKERS: usize = 8;
const LINE: &str = r"out step\n";

pub fn status_file(bench: &Bench) {
    const TIME: Duration = Duration::from_secs(10);
    let path = bench.directory.path().join("status");
    let nodes = (0..2).map(|node| {
        let mut command = trainit(bench, node, 2, 1);
        if node == 0 {
            command.env("TRAINIT_STATUS_FILE", &path);
        }
        command.args(probe(bench));
        command
    });
    let mut job = Job::start(bench, nodes, 2);
    let mut versions = Vec::new();
    let began = Instant::now();
    while began.elapsed() < TIME {
        job.workers[0].run(LINE);
        std::thread::sleep(Duration::from_millis(2));
        versions.extend(path.metadata().map(|file| (file.mtime(), file.mtime_nsec())));
    }
    job.finish();
    let lines = versions.len();
    versions.dedup();
    let rows = [("lines of output", lines as f64), ("status files", versions.len() as f64)];
    table("Written in 10 s by node 0 of two", "", rows);
}

/// All that has crossed this network's loopback, with the headers of TCP and IP.
fn loopback_bytes() -> f64 {
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let counts = devices.lines().find_map(|line| line.trim().strip_prefix("lo:")).unwrap();
    counts.split_whitespace().next().unwrap().parse().unwrap()
}

/// In kB a second, while `act` is called five times a second.
fn traffic_during(time: Duration, mut act: impl FnMut()) -> f64 {
    let (began, before) = (Instant::now(), loopback_bytes());
    while began.elapsed() < time {
        act();
        std::thread::sleep(Duration::from_millis(200));
    }
    (loopback_bytes() - before) / 1e3 / began.elapsed().as_secs_f64()
}

pub fn traffic(bench: &Bench) {
    const SIZES: [(&str, usize); 4] =
        [("16 nodes", 16), ("64 nodes", 64), ("65 nodes", 65), ("256 nodes", 256)];
    raise_open_files();
    let results = SIZES.map(|(_, nodes)| {
        let launchers = (0..nodes).map(|node| {
            let mut command = trainit(bench, node, nodes, WORKERS);
            command.args(probe(bench));
            command
        });
        let mut job = Job::start(bench, launchers, nodes * WORKERS);
        // The news of the start is still going round.
        std::thread::sleep(Duration::from_secs(10));
        let idle = traffic_during(Duration::from_secs(10), || {});
        let mut print = || job.workers.iter_mut().step_by(WORKERS).for_each(|it| it.run(LINE));
        traffic_during(Duration::from_secs(4), &mut print);
        let busy = traffic_during(Duration::from_secs(24), &mut print);
        job.finish();
        [idle / nodes as f64, busy / nodes as f64]
    });
    let measures = [
        ("The link's traffic for each node of 8 silent workers", "kB/s"),
        ("The same while a worker on every node prints five lines a second", "kB/s"),
    ];
    tables(measures, &SIZES.map(|(name, _)| name), &results);
}

pub fn stop(bench: &Bench) {
    const LOADERS: usize = 16;
    const SAVE: Duration = Duration::from_secs(5);
    const OPTIONS: [&str; 2] = ["--grace=1m", "--keep-alive"];
    let times = medians(OPTIONS.len(), 3, |row| {
        let mut command = bench.command(&bench.trainit);
        command.arg(format!("--nproc={WORKERS}")).arg(OPTIONS[row]);
        let (mut probes, _directory) =
            bench.probes(command.arg(&bench.probe).args(["serve", "{rank}"]));
        let mut trainit = command.spawn().unwrap();
        let mut workers: Vec<_> = (0..WORKERS).map(|rank| probes.get(&rank.to_string())).collect();
        let mut loaders = Vec::new();
        for place in 0..WORKERS * LOADERS {
            workers[place / LOADERS].run(&format!("child loader-{place}"));
            loaders.push(probes.get(&format!("loader-{place}")));
        }

        let before = processor_time(pid_of(&trainit));
        kill(pid_of(&trainit), Signal::SIGTERM).unwrap();
        workers.iter_mut().for_each(|worker| worker.expect_signal(SIGTERM));
        std::thread::sleep(SAVE);
        let time = processor_time(pid_of(&trainit)) - before;
        workers.iter_mut().for_each(|worker| worker.tell("exit 0"));
        trainit.wait().unwrap();
        [100.0 * milliseconds(time) / milliseconds(SAVE)]
    });
    let title = "Share of a core while 8 workers with 16 loaders each save for 5 s, median of 3";
    tables([(title, "%")], &OPTIONS, &times);
}
