//! Several nodes under torchrun's command line, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::libc::{SIGKILL, SIGTERM, SIGUSR1};

use super::installed;
use crate::support::{Live, await_that, free_port, probe};

const SHOW: &str = "sh -c 'echo $GROUP_RANK/$GROUP_WORLD_SIZE:$RANK/$WORLD_SIZE'";

/// The options that all nodes of a job share.
struct Nodes(String);

impl Nodes {
    fn with_ranks(count: usize, port: u16) -> Self {
        Self(format!("--nnodes {count} --master-port {port}"))
    }

    fn c10d(size: &str, port: u16) -> Self {
        Self(format!(
            "--nnodes {size} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:7 --link-port {port}"
        ))
    }

    fn start(&self, host: &str, options: &str, command: &str) -> Live {
        let launcher = format!("env --default-signal bin/torchrun --root . --hostname {host}");
        let line = format!("{launcher} {} {options} --no-python {command}", self.0);
        installed().start_with(&line, |_| {})
    }

    fn head(&self, settings: &str, options: &str, command: &str) -> Live {
        self.start("head", &format!("--rdzv-conf is_host=1,{settings} {options}"), command)
    }

    fn other(&self, host: &str, options: &str, command: &str) -> Live {
        self.start(host, &format!("--rdzv-conf is_host=0 {options}"), command)
    }
}

fn steered() -> String {
    format!("{} serve worker", probe())
}

fn printed(node: Live) -> String {
    let output = node.finish().succeeded();
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort();
    lines.join(" ")
}

#[test]
fn workers_are_summed_over_the_nodes_and_within_each_role() {
    for recovery in [String::new(), format!("--max-restarts 1 --link-port {}", free_port())] {
        let nodes = Nodes::with_ranks(3, free_port());
        let show = "sh -c 'echo $RANK/$WORLD_SIZE:$ROLE_RANK/$ROLE_WORLD_SIZE'";
        let started = [(2, 2, "a"), (0, 1, "a"), (1, 3, "b")].map(|(rank, workers, role)| {
            let options = format!("--node-rank {rank} --nproc {workers} --role {role} {recovery}");
            nodes.start("here", &options, show)
        });
        assert_eq!(started.map(printed), ["4/6:1/3 5/6:2/3", "0/6:0/3", "1/6:0/3 2/6:1/3 3/6:2/3"]);
    }
}

#[test]
fn no_worker_starts_until_every_node_has_come() {
    let nodes = Nodes::with_ranks(3, free_port());
    let start =
        |rank| nodes.start("here", &format!("--node-rank {rank} --rdzv-conf timeout=1"), SHOW);
    for node in [0, 1].map(start) {
        assert_eq!(node.finish().failed(125, &["lacks node"]).stdout, "");
    }
}

#[test]
fn a_finished_node_stays_until_the_others_end_and_the_port_is_the_workers_own() {
    for (first, last) in [(0, 1), (1, 0)] {
        let port = free_port();
        let nodes = Nodes::with_ranks(2, port);
        let mut started =
            [0, 1].map(|rank| nodes.start("here", &format!("--node-rank {rank}"), &steered()));
        let mut workers = started.each_mut().map(|node| node.probe("worker"));
        TcpListener::bind(("0.0.0.0", port)).unwrap();
        workers[first].tell("exit 0");
        started[first].await_log("waiting up to 5m");
        assert!(started[first].is_running());
        workers[last].tell("exit 0");
        for node in started {
            assert!(!node.finish().stderr.contains("warning"));
        }
    }
}

#[test]
fn without_a_recovery_option_a_node_that_fails_ends_no_other() {
    let nodes = Nodes::with_ranks(2, free_port());
    let mut first = nodes.start("first", "--node-rank 0", &steered());
    nodes.start("second", "--node-rank 1", "sh -c 'exit 3'").finish().failed(3, &[]);
    let mut saver = first.probe("worker");
    saver.run("err saved");
    saver.tell("exit 0");
    first.finish().said(&["node 1 (second) failed or was lost"]).succeeded();
}

#[test]
fn a_signal_ends_the_wait_at_the_end() {
    let nodes = Nodes::with_ranks(2, free_port());
    let _running = nodes.start("first", "--node-rank 0", &steered());
    let finished = nodes.start("second", "--node-rank 1", "true");
    finished.await_log("waiting up to");
    finished.signal(SIGTERM);
    finished.finish().succeeded();
}

#[test]
fn a_signal_that_it_is_told_to_handle_is_a_stop_and_no_success() {
    let options = "--signals-to-handle SIGTERM,SIGUSR1 --max-restarts 3";
    let mut node = Nodes(String::new()).start("here", options, &steered());
    let mut worker = node.probe("worker");
    node.signal(SIGUSR1);
    worker.expect_signal(SIGUSR1);
    worker.tell("exit 0");
    node.finish().failed(128 + SIGUSR1, &[]);
}

#[test]
fn nodes_that_disagree_start_nothing_and_are_told_in_torchruns_words() {
    for (options, cure) in [("", "--node-rank"), ("--node-rank 1 --nnodes 3", "same --nnodes")] {
        let nodes = Nodes::with_ranks(2, free_port());
        for node in [nodes.start("a", "", SHOW), nodes.start("b", options, SHOW)] {
            let finished = node.finish().failed(125, &[cure]);
            assert!(finished.stdout.is_empty() && !finished.stderr.contains("TRAINIT_"));
        }
    }
}

#[test]
fn a_port_scan_is_not_taken_for_a_node_with_another_launcher() {
    let port = free_port();
    let nodes = Nodes::with_ranks(2, port);
    let first = nodes.start("a", "--nproc 2", SHOW);
    await_that(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut scanner = TcpStream::connect(("127.0.0.1", port)).unwrap();
    scanner.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(scanner.read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(printed(nodes.start("b", "--node-rank 1", SHOW)), "1/2:2/3");
    assert_eq!(printed(first), "0/2:0/3 0/2:1/3");
}

#[test]
fn c10d_numbers_nodes_by_name_after_the_head() {
    let nodes = Nodes::c10d("4", free_port());
    let head = nodes.head("", "", SHOW);
    let others = [("gpu9", "--nproc 2"), ("gpu10", ""), ("zebra", "--local-addr 10.0.0.1")];
    let others = others.map(|(host, options)| nodes.other(host, options, SHOW));
    assert_eq!(others.map(printed), ["3/4:3/5 3/4:4/5", "2/4:2/5", "1/4:1/5"]);
    assert_eq!(printed(head), "0/4:0/5");
}

#[test]
fn a_range_is_settled_when_it_is_full_or_after_the_last_call() {
    let nodes = Nodes::c10d("1:2", free_port());
    let started = [nodes.head("last_call_timeout=3600", "", SHOW), nodes.other("b", "", SHOW)];
    assert_eq!(started.map(printed), ["0/2:0/2", "1/2:1/2"]);

    let nodes = Nodes::c10d("2:9", free_port());
    let started = [nodes.head("last_call_timeout=0.1", "", SHOW), nodes.other("b", "", SHOW)];
    assert_eq!(started.map(printed), ["0/2:0/2", "1/2:1/2"]);

    let alone = Nodes::c10d("1:9", free_port()).head("last_call_timeout=0.1", "", SHOW);
    assert_eq!(alone.finish().said(&["the size won't change"]).succeeded(), "0/1:0/1\n");
}

#[test]
fn a_spare_or_a_new_head_takes_a_lost_nodes_place_and_the_size_stays() {
    let nodes = Nodes::c10d("2:9", free_port());
    let worker = format!("sh -c 'echo $RANK/$WORLD_SIZE; exec {}'", steered());
    let head = || nodes.head("last_call_timeout=0.1", "--max-restarts 2", &worker);
    let other = |host| nodes.other(host, "--max-restarts 2 --nproc 1", &worker);
    let (mut first, mut second) = (head(), other("b"));
    let [mut survivor, mut lost] = [first.probe("worker"), second.probe("worker")];
    let mut spare = other("a");
    spare.await_log("as a spare");
    second.signal(SIGKILL);
    lost.dismiss();
    survivor.expect_signal(SIGTERM);
    survivor.tell("exit 0");

    let [mut lost, mut survivor] = [first.probe("worker"), spare.probe("worker")];
    first.signal(SIGKILL);
    lost.dismiss();
    first.finish();
    let mut new_head = head();
    survivor.expect_signal(SIGTERM);
    survivor.tell("exit 0");
    for node in [&mut new_head, &mut spare] {
        node.probe("worker").tell("exit 0");
    }
    assert_eq!([new_head, spare].map(printed), ["0/2", "1/2 1/2"]);
}

#[test]
fn a_head_that_cannot_listen_says_so() {
    let port = free_port();
    let _other_program = TcpListener::bind(("0.0.0.0", port)).unwrap();
    let nodes = Nodes::c10d("2", port);
    for node in [nodes.head("", "", SHOW), nodes.start("guessed", "", SHOW)] {
        node.finish().failed(125, &["cannot listen", "in use"]);
    }
}

#[test]
fn a_loopback_address_is_named_when_no_other_node_comes() {
    let c10d = Nodes::c10d("2", free_port()).head("join_timeout=0.1", "", SHOW);
    c10d.finish().failed(125, &["loopback", "--rdzv-endpoint"]);
    let fixed = Nodes::with_ranks(2, free_port());
    let second = fixed.start("b", "--node-rank 1 --rdzv-conf timeout=0.1", SHOW);
    second.finish().failed(125, &["loopback", "--master-addr"]);
}
