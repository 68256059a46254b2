//! Time limits and early warnings, which pause a job, and restarts for memory.

use std::time::SystemTime;

use nix::libc::{SIGTERM, SIGUSR1, SIGUSR2};
use serde_json::json;

use crate::support::{Cluster, Job, Live, Place, await_that, job};

/// Long enough for the workers to start on a busy machine.
const SOON: &str = "--time-limit 3s";
const NO_HANDLER: &str = "has no handler for";
/// It has no handler, and saves until the file `enough` exists.
const SAVER: &str = "#!/bin/bash
    until [ -e enough ]; do head -c 256K /dev/zero; touch begun; sleep 0.1; done >weights
    touch finished; exec sleep 600";

fn start(arguments: &str) -> Live {
    job().env("TRAINIT_REPORT", "report").script("saver", SAVER).start(Place::Subreaper, arguments)
}

/// Returns what trainit said.
#[track_caller]
fn expect_pause(live: Live, restarts: u32) -> String {
    let job = live.job.clone();
    let said = live.finish().failed(75, &["paused"]).stderr;
    let report = job.json("report");
    assert_eq!(json!([report["outcome"], report["restarts"]]), json!(["stopped", restarts]));
    said
}

fn ending_in(seconds: i64) -> Job {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    job().env("SLURM_JOB_END_TIME", (now + seconds).to_string())
}

#[test]
fn a_time_limit_pauses_the_job_however_the_worker_exits() {
    let jobs = [0, 1, 143].map(|status| {
        let mut live = start(&format!("{SOON} --keep-alive probe serve trainer"));
        (live.trainer("trainer"), live, status)
    });
    for ((mut trainer, mut loader), live, status) in jobs {
        trainer.expect_signal(SIGTERM);
        trainer.run("await-looks");
        loader.run("ping");
        trainer.tell(&format!("exit {status}"));
        assert!(expect_pause(live, 0).contains("stopped by the time limit"));
    }
}

#[test]
fn the_platforms_limit_pauses_the_job() {
    let options = "--stop-before 1h --report report -r TERM:USR2";
    let mut live = ending_in(3604).start(Place::Subreaper, &format!("{options} probe serve it"));
    let mut worker = live.probe("it");
    worker.expect_signal(SIGUSR2);
    worker.tell("exit 0");
    expect_pause(live, 0);
}

#[test]
fn a_job_that_ends_before_its_limit_keeps_its_status() {
    ending_in(7200).run("--stop-before 1h true").succeeded();
    ending_in(7200).run("--stop-before 1h sh -c 'exit 3'").failed(3, &[]);
}

#[test]
fn a_limit_that_is_unknown_or_too_close_starts_nothing() {
    job().refused("--stop-before 5m", &["no platform gives one", "--time-limit"]);
    for seconds in [-10, 0, 299] {
        ending_in(seconds).refused("--stop-before 5m", &["SLURM_JOB_END_TIME", "nothing starts"]);
    }
    job().refused("--stop-before 5m --time-limit 5m", &["shorter --stop-before"]);
    job().vars("SLURM_JOB_END_TIME=soon").refused("--stop-before 5m", &["SLURM_JOB_END_TIME"]);
}

#[test]
fn explain_shows_the_platforms_limit() {
    let job = job().vars("SLURM_JOB_END_TIME=4102444800");
    job.explain("true").has_facts(json!({"time_limit": 4_102_444_800_u64}));
    assert!(job.run("--explain true").succeeded().contains("2100-01-01"));
}

#[test]
fn linked_nodes_pause_together_by_node_0s_clock() {
    let cluster = Cluster::of(3);
    let limits = [SOON, "--time-limit 1h", ""];
    let start = |node| cluster.start(node, &format!("--link {} probe serve it", limits[node]));
    let mut nodes = [2, 1, 0].map(start);
    let mut workers = nodes.each_mut().map(|node| node.probe("it"));
    for worker in &mut workers {
        worker.expect_signal(SIGTERM);
    }
    for (worker, status) in workers.iter_mut().zip([0, 1, 143]) {
        worker.tell(&format!("exit {status}"));
    }
    for node in nodes {
        assert!(expect_pause(node, 0).contains("stopped by the time limit on node 0"));
    }
}

#[test]
fn an_early_warning_on_one_node_pauses_all() {
    for warned in 0..2 {
        let options = "--keep-alive --stop-signal USR1 -r USR1:USR2";
        let mut nodes = Cluster::of(2).start_all(&format!("{options} probe serve it"));
        let workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("it")).collect();
        nodes[warned].signal(SIGUSR1);
        for mut worker in workers {
            worker.expect_signal(SIGUSR2);
            worker.tell("exit 0");
        }
        for node in nodes {
            expect_pause(node, 0);
        }
    }
}

/// The hook outlasts the limit, and so stands between the failure and the restart.
#[test]
fn no_attempt_starts_once_the_pause_is_due() {
    let arguments = format!(
        "{SOON} --max-restarts 5 --on-failure 'sleep 4' sh -c 'echo started; sleep 0.5; exit 3'"
    );
    let mut nodes = Cluster::of(2).start_all(&arguments);
    nodes.push(start(&arguments));
    for node in nodes {
        let job = node.job.clone();
        expect_pause(node, 0);
        assert_eq!(job.read("stdout"), "started\n");
    }
}

#[test]
fn a_node_that_still_waits_for_its_peers_pauses_too() {
    let node = Cluster::of(2).start(0, "--keep-alive --time-limit 1s touch started");
    let job = node.job.clone();
    expect_pause(node, 0);
    assert!(!job.path("started").exists());
}

#[test]
fn a_failure_that_ends_the_job_is_no_pause() {
    let mut live = start(&format!("{SOON} --nproc 2 --grace 5s probe serve rank-{{rank}}"));
    let [mut first, mut second] = ["rank-0", "rank-1"].map(|name| live.probe(name));
    first.tell("exit 3");
    // This one outlasts the limit.
    second.expect_signal(SIGTERM);
    second.expect_end();
    live.finish().failed(3, &[]);
}

#[test]
fn a_watched_job_that_is_stopped_never_exits_0() {
    for options in ["--max-restarts 1", "--hang-timeout 1h", "--keep-alive"] {
        let mut live = start(&format!("{options} probe serve it"));
        let mut worker = live.probe("it");
        live.signal(SIGTERM);
        worker.expect_signal(SIGTERM);
        worker.tell("exit 0");
        live.finish().failed(143, &[]);
    }
}

#[test]
fn workers_without_a_handler_are_warned_of_once_they_train() {
    let cases = [
        ("--time-limit 1h", "true", Some("SIGTERM")),
        ("--time-limit 1h", "trap : TERM", None),
        ("--time-limit 1h -r TERM:USR1", "trap : TERM", Some("SIGUSR1")),
        ("--stop-signal USR1", "trap : TERM", Some("SIGUSR1")),
        ("--stop-signal USR1 -r USR1:TERM", "trap : TERM", None),
        ("", "true", None),
    ];
    let jobs = cases.map(|(options, set_up, missing)| {
        // As in a real trainer, the handler comes well after the start.
        let script = format!(
            "sleep 1; {set_up}; for _ in 1 2 3; do touch $TRAINIT_JOB_HEARTBEAT_FILE; sleep 1; done"
        );
        (start(&format!("--keep-alive {options} sh -c '{script}'")), missing)
    });
    for (live, missing) in jobs {
        let said = live.finish().failed(0, &[]).stderr;
        assert_eq!(said.matches(NO_HANDLER).count(), usize::from(missing.is_some()), "{said}");
        assert!(missing.is_none_or(|name| said.contains(&format!("{NO_HANDLER} {name}"))));
    }
}

#[test]
fn where_no_step_is_seen_the_warning_still_comes_before_the_pause() {
    let deaf = start(&format!("{SOON} sleep 600"));
    let wrapped = start(&format!("{SOON} sh -c 'sh -c \"trap exit TERM; sleep 600 & wait\"; :'"));
    assert!(expect_pause(deaf, 0).contains(NO_HANDLER));
    assert!(!expect_pause(wrapped, 0).contains(NO_HANDLER));
}

#[test]
fn a_save_under_way_holds_off_the_pause() {
    let live = start(&format!("{SOON} ./saver"));
    live.await_log("letting the save");
    let job = live.job.clone().file("enough", "");
    expect_pause(live, 0);
    assert!(job.path("finished").exists());
}

#[test]
fn a_save_on_one_node_holds_off_the_pause_on_all() {
    let script = "[ $RANK = 0 ] && exec $PROBE serve it; exec ./saver";
    let arguments = format!("--link {SOON} sh -c '{script}'");
    let cluster = Cluster::of(2);
    let saving = cluster.start(1, &arguments);
    let job = saving.job.clone().script("saver", SAVER);
    let mut first = cluster.start(0, &arguments);
    let mut worker = first.probe("it");
    first.await_log("letting the save");
    worker.run("ping");
    let job = job.file("enough", "");
    worker.expect_signal(SIGTERM);
    worker.tell("exit 0");
    expect_pause(first, 0);
    expect_pause(saving, 0);
    assert!(job.path("finished").exists());
}

#[test]
fn a_job_that_finishes_while_its_last_save_holds_off_the_pause_has_succeeded() {
    let job = job().script("saver", SAVER.replace("exec sleep 600", ""));
    let live = job.start(Place::Subreaper, &format!("{SOON} ./saver"));
    live.await_log("letting the save");
    job.file("enough", "");
    live.finish().succeeded();
}

#[test]
fn a_save_holds_off_the_pause_for_no_longer_than_the_grace() {
    let said = expect_pause(start(&format!("{SOON} --grace 2s ./saver")), 0);
    assert!(said.contains("is cut short"), "{said}");
}

/// The save would hold a stop of trainit's own for ten minutes, beyond the test's patience.
#[test]
fn a_save_never_delays_the_platforms_signal() {
    let running = start("--keep-alive ./saver");
    let warned = start("--keep-alive --stop-signal USR1 ./saver");
    let holding = start(&format!("{SOON} ./saver"));
    holding.await_log("letting the save");
    for (live, signal, status) in
        [(running, SIGTERM, 143), (warned, SIGUSR1, 75), (holding, SIGTERM, 75)]
    {
        await_that(|| live.job.path("begun").exists());
        live.signal(signal);
        live.finish().failed(status, &[]);
    }
}

/// Gives the job a cgroup with a limit of 1 GiB, and this share of it in use.
fn using_memory(job: &Job, percent: u64) -> Job {
    let stat = format!("anon {}\nfile 0\n", (percent << 30) / 100);
    let job = job
        .clone()
        .file("/proc/self/cgroup", "0::/")
        .file("/sys/fs/cgroup/memory.events", "oom 0\noom_kill 0\n")
        .file("/sys/fs/cgroup/memory.max", "1073741824\n")
        .file("next.stat", stat);
    std::fs::rename(job.path("next.stat"), job.path("/sys/fs/cgroup/memory.stat")).unwrap();
    job
}

#[test]
fn a_job_saves_and_restarts_each_time_its_memory_fills() {
    let job = using_memory(&job(), 10);
    let options = "--restart-at-memory 80 --max-restarts 1 --report report";
    let mut live = job.start(Place::Subreaper, &format!("{options} probe serve it"));
    for _ in 0..4 {
        let (mut trainer, mut loader) = live.trainer("it");
        using_memory(&job, 81);
        trainer.expect_signal(SIGTERM);
        trainer.run("await-looks");
        loader.run("ping");
        using_memory(&job, 10);
        trainer.tell("exit 0");
    }
    live.probe("it").tell("exit 0");
    live.finish().failed(0, &["81% of the limit", "stopped by --restart-at-memory"]);
    assert_eq!(job.json("report")["restarts"], 4);
}

#[test]
fn one_nodes_memory_restarts_all() {
    let cluster = Cluster::of(2);
    let arguments = "--restart-at-memory 80 probe serve it";
    let second = cluster.start(1, arguments);
    let leaking = using_memory(&second.job, 10);
    let mut nodes = [cluster.start(0, arguments), second];
    let workers = nodes.each_mut().map(|node| node.probe("it"));
    using_memory(&leaking, 81);
    for mut worker in workers {
        worker.expect_signal(SIGTERM);
        using_memory(&leaking, 10);
        worker.tell("exit 0");
    }
    for node in &mut nodes {
        node.probe("it").tell("exit 0");
    }
    for node in nodes {
        node.finish().failed(0, &["stopped by --restart-at-memory on node 1"]);
    }
}

#[test]
fn restarts_for_memory_end_if_the_workers_never_save() {
    let finished = using_memory(&job(), 81).run("--restart-at-memory 80 sleep 600");
    finished.failed(143, &["3 attempts in a row got no further"]);
}

#[test]
fn the_platforms_signal_during_a_stop_for_memory_ends_the_job() {
    let job = using_memory(&job(), 10);
    let mut live = job.start(Place::Subreaper, "--restart-at-memory 80 -v probe serve it");
    let mut worker = live.probe("it");
    using_memory(&job, 81);
    worker.expect_signal(SIGTERM);
    live.signal(SIGTERM);
    live.await_log("received SIGTERM");
    worker.tell("exit 0");
    assert!(!live.finish().failed(143, &[]).stderr.contains("restarting"));
}

#[test]
fn the_status_shows_the_memory() {
    let job = using_memory(&job(), 50).env("TRAINIT_STATUS_FILE", "status");
    let _live = job.start(Place::Subreaper, "--keep-alive probe serve it");
    await_that(|| job.run("--status").stdout.contains("memory: 512 MiB of 1 GiB"));
}
