//! The work of an init: starting, forwarding, reaping, and staying small.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::libc::SIGUSR1;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Bench, await_state, medians, memory, milliseconds, pid_of, processor_time, table};

fn inits(bench: &Bench) -> [(&'static str, PathBuf); 5] {
    [
        ("tini-static", "/usr/bin/tini-static".into()),
        ("trainit", bench.trainit.clone()),
        ("dumb-init", "/usr/bin/dumb-init".into()),
        ("catatonit", "/usr/bin/catatonit".into()),
        (
            "Python wrapper",
            PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/wrapper.py")),
        ),
    ]
}

fn under(bench: &Bench, init: &Path) -> Command {
    assert!(
        init.exists(),
        "{} is missing: apt-get install tini dumb-init catatonit",
        init.display()
    );
    let mut command = bench.command(init);
    // Otherwise tini would spend its time on a warning.
    command.env("TINI_SUBREAPER", "1").arg("--");
    command
}

pub fn start(bench: &Bench) {
    let root = bench.directory.path().join("sagemaker");
    let config = root.join("opt/ml/input/config");
    std::fs::create_dir_all(&config).unwrap();
    let hosts: Vec<_> = (1..=8).map(|number| format!("algo-{number}")).collect();
    let files = [
        (
            "resourceconfig.json",
            serde_json::json!({"current_host": "algo-3", "hosts": hosts, "network_interface_name": "eth0"}),
        ),
        (
            "hyperparameters.json",
            serde_json::json!({"epochs": "10", "lr": "0.001", "optimizer": "\"adam\""}),
        ),
        ("inputdataconfig.json", serde_json::json!({"train": {"TrainingInputMode": "File"}})),
    ];
    for (name, contents) in files {
        std::fs::write(config.join(name), contents.to_string()).unwrap();
    }
    let devices =
        "core fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero";
    devices
        .split(' ')
        .for_each(|name| std::fs::create_dir_all(root.join("dev").join(name)).unwrap());

    let mut rows: Vec<_> =
        inits(bench).iter().map(|(name, init)| (*name, under(bench, init))).collect();
    let mut on_sagemaker = under(bench, &bench.trainit);
    on_sagemaker.env("TRAINIT_ROOT", root);
    rows.insert(2, ("trainit, SageMaker node 2 of 8", on_sagemaker));
    if let Some(baseline) = std::env::var_os("BASELINE") {
        rows.insert(2, ("the baseline", under(bench, Path::new(&baseline))));
    }
    let contestants = rows.len();
    rows.iter_mut().for_each(|(_, command)| _ = command.arg("/bin/true"));
    let mut run = |row: usize| {
        let started = Instant::now();
        assert!(rows[row].1.status().unwrap().success());
        milliseconds(started.elapsed())
    };
    // Twice, since whatever follows Python finds the caches cold.
    let times = medians(contestants, 1000, |row| [[run(row), run(row)][1]]);
    table(
        "Running /bin/true, median of 1000",
        "ms",
        rows.iter().zip(times).map(|((name, _), [time])| (*name, time)),
    );
}

pub fn signal(bench: &Bench) {
    let start = |(_, init): &(_, PathBuf)| {
        let mut command = under(bench, init);
        let (mut probes, directory) =
            bench.probes(command.arg(&bench.probe).args(["serve", "worker"]));
        let init = command.spawn().unwrap();
        let worker = probes.get("worker");
        await_state(pid_of(&init), 'S');
        (init, worker, directory)
    };
    let inits = inits(bench);
    let mut running: Vec<_> = inits.iter().map(start).collect();
    let times = medians(running.len(), 2000, |row| {
        let (init, worker, _) = &mut running[row];
        let sent = Instant::now();
        kill(pid_of(init), Signal::SIGUSR1).unwrap();
        worker.expect_signal(SIGUSR1);
        [milliseconds(sent.elapsed())]
    });
    table(
        "SIGUSR1 to the init until the worker answers, median of 2000",
        "ms",
        inits.iter().zip(times).map(|((name, _), [time])| (*name, time)),
    );
    for (mut init, mut worker, _) in running {
        worker.tell("exit 0");
        init.wait().unwrap();
    }
}

pub fn reap(bench: &Bench) {
    let inits = inits(bench);
    let times = medians(inits.len(), 3, |row| {
        let mut command = bench.command("/usr/bin/unshare");
        command
            .args(["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"])
            .arg(&inits[row].1);
        let (mut probes, _directory) =
            bench.probes(command.arg("--").arg(&bench.probe).args(["victim", "worker"]));
        let mut namespace = command.spawn().unwrap();
        let mut worker = probes.get("worker");
        worker.run("child parent");
        let mut parent = probes.get("parent");
        parent.tell("zombies 10000");
        assert_eq!(parent.next_line().as_deref(), Some("ok"));

        // The init is held while they arrive, so that only its own work is timed.
        let children =
            |pid: Pid| std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        let init = Pid::from_raw(children(pid_of(&namespace)).trim().parse().unwrap());
        kill(init, Signal::SIGSTOP).unwrap();
        await_state(init, 'T');
        parent.tell("exit 0");
        await_state(parent.pid, 'Z');
        let before = processor_time(init);
        kill(init, Signal::SIGCONT).unwrap();
        loop {
            // Rarely, since looking takes the lock that reaping needs.
            std::thread::sleep(Duration::from_millis(300));
            if children(init).split_whitespace().count() == 1 {
                break;
            }
        }
        let time = processor_time(init) - before;
        worker.tell("exit 0");
        namespace.wait().unwrap();
        [milliseconds(time)]
    });
    table(
        "Processor time to reap 10,000 orphans as PID 1, median of 3",
        "ms",
        inits.iter().zip(times).map(|((name, _), [time])| (*name, time)),
    );
}

pub fn size(bench: &Bench) {
    let inits = inits(bench);
    let file_size = |(name, init): &(&'static str, PathBuf)| {
        (*name, init.metadata().unwrap().len() as f64 / 1e6)
    };
    table(
        "File size (dumb-init needs the image's C library too)",
        "MB",
        inits[..4].iter().map(file_size),
    );
    let resident = medians(inits.len(), 9, |row| {
        let mut command = under(bench, &inits[row].1);
        let (mut probes, _directory) =
            bench.probes(command.arg(&bench.probe).args(["serve", "worker"]));
        let mut init = command.spawn().unwrap();
        let mut worker = probes.get("worker");
        await_state(pid_of(&init), 'S');
        let resident = memory(pid_of(&init), "VmRSS");
        worker.tell("exit 0");
        init.wait().unwrap();
        [resident]
    });
    table(
        "Resident while supervising, median of 9",
        "MB",
        inits.iter().zip(resident).map(|((name, _), [size])| (*name, size)),
    );
}
