//! `--status` and its file.

use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::{Cluster, Place, await_that, job};

#[test]
fn a_second_shell_sees_the_phase_the_attempt_and_each_worker() {
    let job = job();
    job.run("--status").failed(1, &["no job here", "--status-file"]);
    let mut live = job.start(Place::Subreaper, "--nproc 2 --max-restarts 1 probe victim {rank}");
    let [mut first, _second] = ["0", "1"].map(|rank| live.probe(rank));
    first.tell("exit 3");
    let [mut first, mut second] = ["0", "1"].map(|rank| live.probe(rank));
    first.tell("exit 0");
    let mut status = Value::Null;
    await_that(|| {
        status = job.dump("--status=json");
        status["restarts"] == 1 && status["workers"][0]["status"] == 0
    });
    let worker = &status["workers"][1];
    assert_eq!(
        json!([status["schema"], status["phase"], worker["rank"], worker["pid"], worker["state"]]),
        json!([1, "running", 1, second.pid.as_raw(), "running"])
    );
    let page = job.run("--status").succeeded();
    assert!(page.starts_with("running, attempt 1"), "{page}");
    assert!(
        page.contains(&format!("rank 1  running  pid {}  last progress", second.pid)),
        "{page}"
    );

    second.run(r"out step\n");
    let last_progress = |status: &Value| status["workers"][1]["last_progress"].as_f64();
    await_that(|| last_progress(&job.dump("--status=json")) > last_progress(&status));
    second.tell("exit 0");
    live.finish().succeeded();
    job.run("--status").failed(1, &["no job here"]);
}

#[test]
fn the_exit_status_suits_a_probe() {
    let job = job().vars("TRAINIT_STATUS_FILE=status.json");
    job.run("true").succeeded();
    assert!(job.run("--status").succeeded().starts_with("done"));
    job.run("false").failed(1, &[]);
    assert!(job.run("--status").failed(1, &[]).stdout.contains("exited with status 1"));

    let mut live = job.start(Place::Subreaper, "probe serve worker");
    let _worker = live.probe("worker");
    job.run("--status").succeeded();
    drop(live);
    assert!(job.run("--status").failed(1, &[]).stdout.starts_with("gone"));
    job.file("status.json", "{").run("--status").failed(1, &["status.json"]);
}

#[test]
fn without_a_recovery_option_there_is_no_file_pipe_or_socket() {
    let job = job();
    let mut live =
        job.start(Place::Subreaper, "--env-file none --hosts a,b --node-rank 0 probe serve worker");
    let worker = live.probe("worker");
    let output = std::fs::read_link(format!("/proc/{}/fd/1", worker.pid)).unwrap();
    assert_eq!(output, job.path("stdout"));
    let mut names: Vec<_> =
        job.path("").read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["probes", "stderr", "stdout"]);
    assert_eq!(live.tcp_sockets(), 0);
}

#[test]
fn a_status_file_from_the_first_release_still_opens() {
    let job = job().file("status", include_str!("stored/status-1.json"));
    let page = job.run("--status --status-file status").succeeded();
    assert!(
        page.starts_with("running, attempt 1 (1 restarts so far)\n2 nodes: 2 running\n"),
        "{page}"
    );
    assert!(page.contains("node 1 (gpu2): running\n  rank 1  running  pid "), "{page}");
    let status = job.dump("--status=json --status-file status");
    assert!(status["nodes"][1]["workers"][0]["seconds_since_progress"].is_f64());
    assert_eq!(json!([status["goodput"], status["straggler"]]), json!([null, null]));
}

#[test]
fn ages_are_right_after_a_step_of_the_clock() {
    let job = job().vars("TRAINIT_STATUS_FILE=status");
    let began = Instant::now();
    let mut live = job.start(Place::Subreaper, "probe serve worker");
    let _worker = live.probe("worker");
    await_that(|| job.json("status")["phase"] == "running");
    for step in [-86_400.0, 86_400.0] {
        // The file as it would be, had the clock been a day off when it was written.
        let mut status = job.json("status");
        for pointer in ["/as_of/time", "/workers/0/last_progress"] {
            let time = status.pointer_mut(pointer).unwrap();
            *time = json!(time.as_f64().unwrap() + step);
        }
        let job = job.clone().file("stepped", status.to_string());
        let status = job.dump("--status=json --status-file stepped");
        let age = status["workers"][0]["seconds_since_progress"].as_f64().unwrap();
        assert!(age > 0.0 && age <= began.elapsed().as_secs_f64(), "{age}");
    }
}

#[test]
fn a_linked_nodes_file_is_not_replaced_at_each_line() {
    let mut nodes = Cluster::of(2).start_all("--link --status-file status probe serve worker");
    let mut workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
    let job = &nodes[0].job;
    await_that(|| job.json("status")["node_counts"]["running"] == 2);
    let began = Instant::now();
    let mut versions = Vec::new();
    for line in 1..=300 {
        workers[0].run(r"out step\n");
        await_that(|| job.read("stdout").lines().count() == line);
        let file = job.path("status").metadata().unwrap();
        versions.push((file.mtime(), file.mtime_nsec()));
    }
    versions.dedup();
    assert!(versions.len() as u64 <= began.elapsed().as_secs() + 4, "{}", versions.len());
}

#[test]
fn without_node_0_a_job_is_healthy_only_if_a_restart_is_left() {
    for (options, status) in [("--link", 1), ("--max-restarts 1", 0)] {
        let mut nodes = Cluster::of(3).start_all(&format!("{options} probe serve worker"));
        let _workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
        let job = nodes[1].job.clone();
        await_that(|| job.run("--status").succeeded().contains("node 0 (host-0): running"));
        drop(nodes.remove(0));
        await_that(|| job.run("--status").stdout.contains("node 0 (host-0): lost"));
        let page = job.run("--status").failed(status, &[]).stdout;
        assert!(page.contains("node 2 (host-2): unknown"), "{page}");
    }
}
