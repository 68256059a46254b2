//! One run of a linked job: who belongs to it, and how it ends when nodes come and go.

use nix::libc::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM};

use crate::support::{Cluster, Live, await_that, job};

fn await_node_state(observer: &Live, node: usize, state: &str) {
    await_that(|| observer.job.dump("--status=json")["nodes"][node]["state"] == state);
}

#[test]
fn a_trainit_for_the_next_run_does_not_take_this_ones_verdict() {
    let cluster = Cluster::of(3);
    let mut nodes = cluster.start_all("--max-restarts 1 probe victim worker");
    let mut workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
    workers[2].tell("exit 0");
    await_node_state(&nodes[0], 2, "ended");
    // Node 0 now outlasts the job, for node 2 to hear of its end.
    nodes[2].signal(SIGSTOP);
    workers[..2].iter_mut().for_each(|worker| worker.tell("exit 0"));
    nodes.remove(1).finish().succeeded();

    let next = "--max-restarts 1 echo ran";
    let early = cluster.start(1, next);
    early.await_log("waiting for node 0");
    nodes[1].signal(SIGCONT);
    for node in nodes {
        node.finish().succeeded();
    }
    for node in [cluster.start(0, next), early, cluster.start(2, next)] {
        assert_eq!(node.finish().succeeded(), "ran\n");
    }
}

#[test]
fn another_command_is_a_new_job_and_the_old_nodes_leave() {
    for replaced in [0, 1] {
        let cluster = Cluster::of(2);
        let mut nodes = cluster.start_all("--max-restarts 3 probe victim worker");
        let _workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
        nodes[replaced].signal(SIGTERM);
        nodes.remove(replaced).finish();

        let new = "--max-restarts 3 echo new";
        let first = cluster.start(replaced, new);
        assert_eq!(nodes.remove(0).finish().failed(125, &["another"]).stdout, "");
        for node in [cluster.start(1 - replaced, new), first] {
            let job = node.job.clone();
            assert_eq!(node.finish().succeeded(), "new\n");
            assert_eq!(job.json("report")["restarts"], 0);
        }
    }
}

#[test]
fn in_a_named_job_a_replacement_may_have_another_command() {
    let cluster = Cluster { variables: "TRAINIT_LINK_NAME=job".to_owned(), ..Cluster::of(2) };
    let mut nodes = cluster.start_all("--max-restarts 1 probe victim worker");
    let _workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
    nodes.remove(1).signal(SIGKILL);
    let replacement = cluster.start(1, "--max-restarts 1 true");
    nodes[0].probe("worker").tell("exit 0");
    replacement.finish().succeeded();
    nodes.remove(0).finish().said(&["node 1 (host-1) was lost", "restarting"]).succeeded();
}

#[test]
fn no_node_exits_while_a_peer_still_saves() {
    for saver in [0, 1] {
        let mut nodes = Cluster::of(2).start_all("--max-restarts 3 probe serve worker");
        let mut workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
        nodes.iter().for_each(|node| node.signal(SIGTERM));
        workers.iter_mut().for_each(|worker| worker.expect_signal(SIGTERM));
        workers[1 - saver].tell("exit 0");
        // The second notice comes long after a node without a peer would have left.
        let notice = format!("waiting for node {saver}");
        await_that(|| nodes[1 - saver].job.read("stderr").matches(&notice).count() == 2);
        assert!(nodes[1 - saver].is_running());
        workers[saver].tell("exit 0");
        for node in nodes {
            node.finish().failed(143, &["stopped by SIGTERM"]);
        }
    }
}

#[test]
fn a_slow_node_names_the_node_that_was_stopped() {
    let mut nodes = Cluster::of(2).start_all("--link probe serve worker");
    let mut workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
    nodes[0].signal(SIGTERM);
    workers.iter_mut().for_each(|worker| worker.expect_signal(SIGTERM));
    nodes.remove(0).signal(SIGKILL);
    workers[1].tell("exit 0");
    nodes.remove(0).finish().failed(143, &["stopped by SIGTERM on node 0"]);
}

#[test]
fn a_sigint_from_the_platform_stops_only_that_node() {
    let (cluster, arguments) = (Cluster::of(2), "--max-restarts 1 probe victim worker");
    let mut nodes = cluster.start_all(arguments);
    let _workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
    nodes[1].signal(SIGINT);
    nodes.remove(1).finish().failed(130, &["stopped by SIGINT"]);
    nodes.push(cluster.start(1, arguments));
    nodes.iter_mut().for_each(|node| node.probe("worker").tell("exit 0"));
    for node in nodes {
        node.finish().succeeded();
    }
}

#[test]
fn a_node_that_stays_lost_ends_a_job_that_makes_no_progress() {
    for lost in [0, 1] {
        for options in ["--hang-timeout 1s --start-timeout 2s", "--link"] {
            let arguments = format!("{options} --wait-peers 2s probe victim worker");
            let mut nodes = Cluster::of(2).start_all(&arguments);
            let _workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
            nodes.remove(lost).signal(SIGKILL);
            nodes.remove(0).finish().failed(125, &[&format!("node {lost}"), "was lost"]);
        }
    }
}

#[test]
fn a_node_that_stays_lost_ends_no_worker_that_makes_progress() {
    let work = "sh -c 'touch up; for step in $(seq 50); do echo $step; sleep .1; done'";
    for lost in [0, 1] {
        let mut nodes = Cluster::of(2).start_all(&format!("--link --wait-peers 2s {work}"));
        await_that(|| nodes.iter().all(|node| node.job.path("up").exists()));
        nodes.remove(lost).signal(SIGKILL);
        assert!(nodes.remove(0).finish().succeeded().ends_with("\n50\n"));
    }
}

#[test]
fn two_replacements_do_not_evict_a_node_that_is_slow_to_find_them() {
    let port = crate::support::free_port();
    let start = |host: &str| {
        let facts = format!("--num-nodes 3 --coordinator-host 127.0.0.1 --link-port {port}");
        let options = "--assign-ranks --nproc 1 --max-restarts 1 --report report";
        let line = format!("trainit {facts} {options} probe victim {{rank}}");
        job().on(host).start_with(&line, |_| {})
    };
    let first = start("a");
    first.await_log("node 0");
    let (last, mut healthy) = (start("c"), start("b"));
    let _worker = healthy.probe("1");
    healthy.signal(SIGSTOP);
    drop((first, last));

    let mut first = start("a");
    first.await_log("node 0");
    let mut last = start("another");
    last.await_log("waiting for a rank");
    healthy.signal(SIGCONT);
    for (node, rank) in [(&mut first, "0"), (&mut healthy, "1"), (&mut last, "2")] {
        node.probe(rank).tell("exit 0");
    }
    for node in [first, healthy, last] {
        node.finish().succeeded();
    }
}

#[test]
fn a_slow_reader_on_one_node_stops_the_hang_clock_for_all() {
    let cluster = Cluster::of(2);
    let options = "--hang-timeout 1s --start-timeout 2s";
    let mut first = cluster.start(0, &format!("{options} probe victim worker"));
    let facts = "--num-nodes 2 --node-rank 1 --coordinator-host 127.0.0.1 --nproc 1";
    let line = format!("trainit {facts} --link-port {} {options} seq 200000", cluster.port);
    let mut second = job().start_with(&line, |command| {
        command.stdout(std::process::Stdio::piped());
    });
    let mut worker = first.probe("worker");
    // This warning comes only after several times the limit.
    second.await_log("reader");
    worker.tell("exit 0");
    std::io::copy(&mut second.child.stdout.take().unwrap(), &mut std::io::sink()).unwrap();
    first.finish().succeeded();
}

#[test]
fn nodes_whose_recovery_options_differ_are_named() {
    let cluster = Cluster::of(2);
    let nodes = [
        cluster.start(0, "--max-restarts 2 --hang-timeout 1h true"),
        cluster.start(1, "--max-restarts 5 true"),
    ];
    for node in nodes {
        let words = [
            "node 1 (host-1) has no --hang-timeout and --max-restarts 5",
            "node 0 has --hang-timeout 1h00m and --max-restarts 2",
        ];
        node.finish().said(&words).succeeded();
    }
    for node in Cluster::of(2).start_all("--keep-alive --fatal-exit 3 true") {
        assert!(!node.finish().stderr.contains("but node 0 has"));
    }
}
