//! Reading a cgroup's memory, v1 and v2.

use std::time::Instant;

use super::disk::Disk;
use crate::runtime::memory::{Cgroup, MemoryWatch};

fn cgroup(membership: &str, files: &[(&str, &str)]) -> Disk {
    let root = Disk::with(&[]);
    root.write("proc/self/cgroup", membership);
    for (name, text) in files {
        root.write(&format!("sys/fs/cgroup/{name}"), text);
    }
    root
}

#[test]
fn memory_in_use_leaves_out_the_page_cache_and_is_that_of_the_tightest_cgroup() {
    let v2 = cgroup(
        "0::/job/task",
        &[
            ("job/task/memory.events", "oom 0\noom_kill 0\n"),
            ("job/task/memory.max", "max\n"),
            ("job/task/memory.stat", "anon 1\n"),
            ("job/memory.max", "1000\n"),
            ("job/memory.stat", "anon_thp 7\nanon 500\nfile 400\nshmem 100\npagetables 20\n"),
            ("memory.max", "5000\n"),
        ],
    );
    let v1 = cgroup(
        "4:memory:/elsewhere",
        &[
            ("memory/memory.oom_control", "oom_kill_disable 0\noom_kill 0\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.stat", "rss 1\ntotal_cache 400\ntotal_rss 520\ntotal_shmem 100\n"),
        ],
    );
    for root in [v2, v1] {
        let mut watch = MemoryWatch::start(Some(root.root()), 100.0).unwrap();
        let sample = watch.sample(Instant::now()).unwrap();
        assert_eq!((sample.used, sample.limit), (620, 1000));
    }
    let unlimited = cgroup("0::/", &[("memory.events", "oom_kill 0\n"), ("memory.max", "max\n")]);
    assert!(MemoryWatch::start(Some(unlimited.root()), 100.0).is_none());
}

#[test]
fn a_kill_by_the_host_is_not_blamed_on_the_cgroups_limit() {
    for (events, is_below_limit) in [("oom 3\noom_kill 1", true), ("oom 4\noom_kill 1", false)] {
        let root = cgroup("0::/", &[("memory.events", "oom 3\noom_kill 0"), ("memory.max", "99")]);
        let found = Cgroup::find(Some(root.root())).unwrap();
        root.write("sys/fs/cgroup/memory.events", events);
        assert_eq!(found.out_of_memory().unwrap().is_below_limit, is_below_limit);
    }
    for (peak, is_below_limit) in [("500", true), ("1000", false)] {
        let files = [
            ("memory/memory.oom_control", "oom_kill 0"),
            ("memory/memory.limit_in_bytes", "1000"),
            ("memory/memory.max_usage_in_bytes", peak),
        ];
        let root = cgroup("4:memory:/", &files);
        let found = Cgroup::find(Some(root.root())).unwrap();
        root.write("sys/fs/cgroup/memory/memory.oom_control", "oom_kill 1");
        assert_eq!(found.out_of_memory().unwrap().is_below_limit, is_below_limit);
    }
}
