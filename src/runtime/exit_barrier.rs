//! torchrun's barrier at the end: a node whose workers have succeeded stays until the others end.
//!
//! `srun --wait`, and operators that end a job with its master, kill every node once one exits.
//! The barrier uses the connections over which the nodes met, which lie idle while the workers run.
//! A node says that it has ended by closing its end, so one that is killed says so too.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use log::{info, warn};
use nix::sys::socket::{setsockopt, sockopt};

use super::SignalSource;
use crate::base::node::Node;
use crate::base::text;
use crate::sys::wait;

const TIMEOUT: Duration = Duration::from_secs(300);
/// After this long a wait is worth a line in the log.
const SILENCE: Duration = Duration::from_secs(2);
/// The last byte from a node whose workers have succeeded. No message of the link ends in it.
const SUCCESS: u8 = 0xFF;
/// Firewalls forget a connection that stays idle.
const KEEP_ALIVE_SECONDS: u32 = 60;

pub struct ExitBarrier {
    is_node_0: bool,
    /// Node 0 has every other node here, and they have node 0.
    peers: Vec<Peer>,
}

struct Peer {
    node: Node,
    stream: TcpStream,
    last_byte: Option<u8>,
}

impl ExitBarrier {
    /// The streams don't block.
    pub fn new(is_node_0: bool, connections: Vec<(Node, TcpStream)>) -> Self {
        let mut peers = Vec::new();
        for (node, stream) in connections {
            let _ = setsockopt(&stream, sockopt::KeepAlive, &true);
            let _ = setsockopt(&stream, sockopt::TcpKeepIdle, &KEEP_ALIVE_SECONDS);
            peers.push(Peer { node, stream, last_byte: None });
        }
        Self { is_node_0, peers }
    }

    /// Call it once this node's workers have succeeded. Any signal that ends a job ends the wait.
    pub fn wait(mut self, signals: &mut SignalSource) {
        if !self.is_node_0 {
            self.tell_success();
        }
        let started = Instant::now();
        let mut running: Vec<_> = self.peers.iter_mut().collect();
        let mut has_spoken = false;
        loop {
            running.retain_mut(|peer| peer.is_running());
            if running.is_empty() || !signals.take_endings().is_empty() {
                break;
            }
            let names = || {
                let names: Vec<_> = running.iter().map(|peer| peer.node.to_string()).collect();
                if self.is_node_0 { text::some_of(&names) } else { "the other nodes".to_owned() }
            };
            if started.elapsed() >= TIMEOUT {
                warn!(
                    "after {} this node no longer waits for {}",
                    text::duration(TIMEOUT),
                    names()
                );
                break;
            }
            if started.elapsed() >= SILENCE && !has_spoken {
                has_spoken = true;
                info!("waiting up to {} for {} to finish", text::duration(TIMEOUT), names());
            }
            let streams = running.iter().map(|peer| peer.stream.as_fd());
            let mut watched: Vec<_> =
                streams.chain([signals.endings_fd()]).map(wait::readable).collect();
            wait::until(Some(started + if has_spoken { TIMEOUT } else { SILENCE }), &mut watched);
        }
        if self.is_node_0 {
            self.tell_success();
        }
    }

    fn tell_success(&mut self) {
        for Peer { stream, .. } in &mut self.peers {
            let _ = stream.write(&[SUCCESS]);
            let _ = stream.shutdown(Shutdown::Write);
        }
    }
}

impl Peer {
    /// Reads what has come, and warns if the peer has left without success.
    fn is_running(&mut self) -> bool {
        let mut buffer = [0; 1024];
        match self.stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => true,
            Ok(count @ 1..) => {
                self.last_byte = Some(buffer[count - 1]);
                true
            }
            _ if self.last_byte == Some(SUCCESS) => false,
            _ => {
                warn!("this node's workers succeeded, but {} failed or was lost", self.node);
                false
            }
        }
    }
}
