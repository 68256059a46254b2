//! Saves under way, torn checkpoints and memory.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::support::{Cluster, Job, Live, Place, await_that, has_program, job};

const CHECKPOINTS: &str = "--checkpoints 'out/checkpoint-*' --checkpoint-marker done";

/// Rank 0 runs `script`, and rank 1 fails once the file `begun` exists.
fn with_a_failing_sibling(options: &str, script: &str) -> Live {
    let worker = format!(
        "#!/bin/bash
        if [ $RANK = 1 ]; then until [ -e begun ]; do sleep 0.02; done; exit 3; fi
        bytes() {{ head -c $1 /dev/zero; }}
        {script}
        touch finished; exec sleep 600"
    );
    let arguments = format!("--nproc 2 --hang-timeout 5m {options} ./worker");
    job().script("worker", worker).start(Place::Subreaper, &arguments)
}

#[test]
fn a_siblings_failure_waits_for_every_kind_of_save() {
    let saves = [
        ("", "for _ in {1..9}; do bytes 1M; touch begun; sleep 0.2; done >weights"),
        ("", "for shard in {1..4}; do bytes 1M >shard$shard; touch begun; sleep 0.5; done"),
        ("", "{ bytes 1M; touch begun; sleep 3; bytes 1M; } >weights"),
        ("", "{ touch begun; sleep 1; echo; } >model.pt"),
        (
            CHECKPOINTS,
            "mkdir -p out/checkpoint-1; touch begun
            for _ in {1..9}; do echo >>out/checkpoint-1/small; sleep 0.2; done",
        ),
    ];
    let jobs = saves.map(|(options, script)| (with_a_failing_sibling(options, script), script));
    for (live, script) in jobs {
        let job = live.job.clone();
        let said = live.finish().failed(3, &[]).stderr;
        assert!(job.path("finished").exists(), "{script}\n{said}");
    }
}

/// Each would hold the stop for ten minutes, and so outlast the test's patience.
#[test]
fn a_siblings_failure_waits_for_nothing_that_is_no_save() {
    let others = [
        "while :; do echo step; touch begun; sleep 0.01; done >>metrics.jsonl",
        "while :; do echo step >>metrics.jsonl; sync metrics.jsonl; touch begun; sleep 0.01; done",
        "while :; do bytes 1M; touch begun; sleep 0.1; done | cat >/dev/null",
        "exec 3>/dev/shm/trainit-test-$$; rm /dev/shm/trainit-test-$$
        while :; do bytes 1M >/dev/fd/3; touch begun; sleep 0.1; done",
        "while :; do printf '%100000s\\n'; touch begun; sleep 0.1; done >debug.log",
        "exec 3>weights; bytes 4M >&3; touch begun; sleep 600",
    ];
    for live in others.map(|script| with_a_failing_sibling("", script)) {
        live.finish().failed(3, &[]);
    }
}

#[test]
fn wherever_a_save_is_killed_the_next_attempt_sees_only_whole_checkpoints() {
    let steps = [
        "true",
        "mkdir out/checkpoint-2",
        ": >out/checkpoint-2/weights",
        "echo half >>out/checkpoint-2/weights",
        "mkdir out/checkpoint-2/shards",
        "touch out/checkpoint-2/done",
    ];
    let start = |count: usize| {
        let worker = format!(
            "#!/bin/sh\n[ $TRAINIT_JOB_RESTART_COUNT = 1 ] && exec ls -d out/checkpoint-*\n\
             {}\nkill -KILL $$",
            steps[..count].join("\n")
        );
        let job = job().file("out/checkpoint-1/done", "").script("worker", worker);
        (count, job.start(Place::Subreaper, &format!("--max-restarts 1 {CHECKPOINTS} ./worker")))
    };
    for (count, live) in (1..=steps.len()).map(start).collect::<Vec<_>>() {
        let job = live.job.clone();
        let finished = live.finish();
        let is_torn = (2..steps.len()).contains(&count);
        assert_eq!(finished.stderr.contains("/out/torn-"), is_torn, "{finished:?}");
        assert_eq!(finished.succeeded().contains("checkpoint-2"), count == steps.len());
        assert_eq!(fs::read_dir(job.path("out")).unwrap().count(), count.min(2));
    }
}

/// It was torn long ago, so trainit doesn't wait to see whether it still changes.
fn with_a_torn_checkpoint() -> Job {
    let job = job().file("out/checkpoint-1/done", "").file("out/checkpoint-2/weights", "half");
    for name in ["out/checkpoint-2/weights", "out/checkpoint-2"] {
        let long_ago = SystemTime::now() - Duration::from_secs(3600);
        File::open(job.path(name)).unwrap().set_modified(long_ago).unwrap();
    }
    job
}

#[test]
fn wherever_trainit_is_killed_nothing_is_lost_and_the_next_run_sets_the_entry_aside() {
    if !has_program("strace") {
        return;
    }
    let run = format!("$TRAINIT {CHECKPOINTS} sh -c 'ls -d out/checkpoint-*'");
    let paths = "-P out -P out/checkpoint-2 -P out/checkpoint-2/done";
    let mut kills = 0;
    // strace counts each call apart.
    for call in ["/^open", "/stat", "getdents64", "close", "/^rename"] {
        for nth in 1.. {
            let job = with_a_torn_checkpoint();
            let kill = format!("-e inject={call}:signal=KILL:when={nth}");
            let first =
                job.shell(&format!("strace -f -b execve -o /dev/null {paths} {kill} {run}"));
            assert_eq!(job.shell(&run).succeeded(), "out/checkpoint-1\n", "{call} {nth}");
            assert_eq!(job.shell("cat out/torn-*/weights; ls out | wc -l").succeeded(), "half2\n");
            if first.status == Some(0) {
                break;
            }
            kills += 1;
        }
    }
    assert!(kills > 20, "{kills}");
}

#[test]
fn a_node_without_markers_sets_aside_what_node_0_finds_torn() {
    let cluster = Cluster::of(2);
    let script = "[ $TRAINIT_JOB_RESTART_COUNT = 1 ] && exec ls -d out/checkpoint-*; \
        mkdir -p out/checkpoint-1 out/checkpoint-2; touch saved; \
        [ $RANK = 1 ] && exec sleep 600; \
        touch out/checkpoint-1/done; until [ -e fail ]; do sleep 0.02; done; exit 3";
    let nodes = cluster.start_all(&format!("--max-restarts 1 {CHECKPOINTS} sh -c '{script}'"));
    await_that(|| nodes[1].job.path("saved").exists());
    nodes[0].job.clone().file("fail", "");
    for node in nodes {
        assert_eq!(node.finish().succeeded(), "out/checkpoint-1\n");
    }
}

#[test]
fn near_the_memory_limit_the_process_that_grew_is_named() {
    let stat = "/sys/fs/cgroup/memory.stat";
    let job = job()
        .file("/proc/self/cgroup", "0::/")
        .file("/sys/fs/cgroup/memory.events", "oom 0\noom_kill 0\n")
        .file("/sys/fs/cgroup/memory.max", "1073741824\n")
        .file(stat, "anon 1000000\nfile 1000000000\n");
    // sort keeps all that it reads.
    let leak = "{ seq 2000000; touch grown; sleep 600; } | sort -S 1G";
    let live = job.start(Place::Subreaper, &format!("--keep-alive sh -c '{leak}'"));
    await_that(|| job.path("grown").exists());
    assert!(!job.read("stderr").contains("memory"));
    job.file(stat, "anon 1050000000\nfile 1000000\n");
    live.await_log("sort");
    live.signal(nix::libc::SIGTERM);
    live.finish().failed(143, &["memory", "1 GiB"]);
}
