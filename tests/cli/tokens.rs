//! `TRAINIT_LINK_TOKEN` as files and secrets deliver it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{Live, Place, free_port, job};

fn start(port: u16, node: usize, token: &[u8]) -> Live {
    let facts = format!("--num-nodes 2 --node-rank {node} --coordinator-host 127.0.0.1 --nproc 1");
    let job = job().env("TRAINIT_LINK_TOKEN", OsStr::from_bytes(token));
    job.start(Place::Subreaper, &format!("{facts} --link --link-port {port} true"))
}

#[test]
fn tokens_that_are_not_utf_8_match_only_if_their_bytes_do() {
    let port = free_port();
    let node_0 = start(port, 0, b"secret\xff");
    start(port, 1, b"secret\xfe").finish().failed(125, &["TRAINIT_LINK_TOKEN"]);
    start(port, 1, b"secret\xff\n").finish().succeeded();
    node_0.finish().succeeded();
}

#[test]
fn an_empty_token_gives_a_warning() {
    let port = free_port();
    for node in [start(port, 0, b""), start(port, 1, b"\n")] {
        node.finish().said(&["TRAINIT_LINK_TOKEN is empty"]).succeeded();
    }
}
