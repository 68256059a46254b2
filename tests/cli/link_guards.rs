//! What doesn't belong to a job changes nothing, whatever it sends to the link's port.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::libc::SIGUSR1;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::support::{Cluster, Live};

const TOKEN: &str = "correct-horse-battery";

fn with_token(nodes: usize, token: &str) -> Cluster {
    Cluster { variables: format!("TRAINIT_LINK_TOKEN={token}"), ..Cluster::of(nodes) }
}

fn kibibytes(live: &Live) -> usize {
    live.status("VmHWM").trim_end_matches(" kB").parse().unwrap()
}

fn frame(json: &str) -> Vec<u8> {
    [&(json.len() as u32).to_be_bytes()[..], json.as_bytes()].concat()
}

#[test]
fn strangers_disturb_nothing_and_delay_no_signal() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(8192), hard).unwrap();
    let (cluster, arguments) =
        (with_token(2, TOKEN), "--export torch --max-restarts 1 probe serve worker");
    let mut hub = cluster.start(0, arguments);
    crate::support::await_that(|| hub.tcp_sockets() > 0);
    let connect = || TcpStream::connect(("127.0.0.1", cluster.port)).unwrap();
    let before = kibibytes(&hub);
    let silent: Vec<_> = (0..1000).map(|_| connect()).collect();
    let mut member = cluster.start(1, arguments);
    let mut workers = [hub.probe("worker"), member.probe("worker")];

    let unproved = frame(
        r#"{"State":{"attempt":0,"stage":{"Stopping":"Failure"},"leaving":15,"workers":[]}}"#,
    );
    let oversized = [&[0, 0x10, 0, 0], &[b'['; 1 << 20][..]].concat();
    for bytes in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        frame("{"),
        frame(&"[".repeat(4000)),
        unproved,
        oversized,
    ] {
        let mut stream = connect();
        // trainit may hang up before it has read all. That it does hang up is what this waits for.
        let _ = stream.write_all(&bytes);
        let _ = stream.read_to_end(&mut Vec::new());
    }
    for (token, options, word) in
        [("wrong", "", "TRAINIT_LINK_TOKEN"), (TOKEN, "--link-name other", "another job")]
    {
        let stranger = Cluster { port: cluster.port, ..with_token(2, token) };
        stranger.start(1, &format!("--link {options} true")).finish().failed(125, &[word]);
    }

    hub.signal(SIGUSR1);
    workers[0].expect_signal(SIGUSR1);
    assert!(hub.tcp_sockets() < 300 && kibibytes(&hub) < before + 4096);
    drop(silent);
    for worker in &mut workers {
        worker.run("ping");
        worker.tell("exit 0");
    }
    for node in [hub, member] {
        let finished = node.finish();
        assert!(!finished.stderr.contains("warning"), "{finished:?}");
        finished.succeeded();
    }
}

#[test]
fn the_token_is_never_logged_written_or_passed_on() {
    let nodes =
        with_token(2, TOKEN).start_all("-vv --link --env-file env --status-file status probe dump");
    for node in nodes {
        let job = node.job.clone();
        assert!(node.finish().succeeded().contains("TRAINIT_JOB_RANK"));
        for name in ["stdout", "stderr", "env", "status", "report"] {
            assert!(!job.read(name).contains(TOKEN), "{name}");
        }
    }
    let job = crate::support::job().env("TRAINIT_LINK_TOKEN", TOKEN);
    for action in ["--explain", "--explain=json", "--print-env"] {
        assert!(!job.run(&format!("{action} --link true")).succeeded().contains(TOKEN));
    }
}

#[test]
fn a_node_neither_sends_the_token_nor_obeys_a_listener_that_lacks_it() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = Cluster { port: listener.local_addr().unwrap().port(), ..with_token(2, TOKEN) };
    let node = cluster.start(1, "--link touch started");
    let (mut stream, _) = listener.accept().unwrap();
    let start = serde_json::json!({"State": {"run": {"id": 1, "command_hash": 1}, "attempt": 0,
        "phase": "Running", "max_restarts": 0, "has_restart_left": false, "ruling": {"torn": []},
        "budget": {"spent": 0, "fruitless": 0, "died_young": 0, "last_steps": []},
        "check_interval": {"secs": 1, "nanos": 0}}})
    .to_string();
    for message in [
        r#"{"Challenge":{"version":2,"nonce":"n"}}"#,
        r#"{"Welcome":{"proof":"guess","index":1,"options":{}}}"#,
        &start,
    ] {
        let _ = stream.write_all(&frame(message));
    }
    let job = node.job.clone();
    node.finish().failed(125, &["TRAINIT_LINK_TOKEN"]);
    let mut heard = Vec::new();
    let _ = stream.read_to_end(&mut heard);
    let heard = String::from_utf8_lossy(&heard);
    assert!(heard.contains("Hello") && !heard.contains(TOKEN) && !job.path("started").exists());
}

#[test]
fn a_node_0_of_another_version_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = Cluster { port: listener.local_addr().unwrap().port(), ..Cluster::of(2) };
    let node = cluster.start(1, "--link true");
    let (mut stream, _) = listener.accept().unwrap();
    stream.write_all(&frame(r#"{"Challenge":{"version":1,"nonce":"n"}}"#)).unwrap();
    node.finish().failed(125, &["speaks version 1 of the link", "the same trainit"]);
}

#[test]
fn tokens_are_compared_as_bytes_and_an_empty_one_is_pointed_out() {
    use std::os::unix::ffi::OsStrExt;
    let port = crate::support::free_port();
    let start = |node: usize, token: &[u8]| {
        let job =
            crate::support::job().env("TRAINIT_LINK_TOKEN", std::ffi::OsStr::from_bytes(token));
        let facts = format!("--num-nodes 2 --node-rank {node} --coordinator-host 127.0.0.1");
        job.start_with(&format!("trainit {facts} --link --link-port {port} true"), |_| {})
    };
    let first = start(0, b"secret\xff");
    start(1, b"secret\xfe").finish().failed(125, &["another TRAINIT_LINK_TOKEN"]);
    start(1, b" \n").finish().failed(125, &["TRAINIT_LINK_TOKEN is empty"]);
    start(1, b"secret\xff\r\n").finish().succeeded();
    first.finish().succeeded();
}
