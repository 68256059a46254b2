//! What the driver tells the link, and what the link asks of it.

use std::fmt::{self, Display};

use super::wire::Frame;
use crate::supervisor::{Alert, Level, Order};
use crate::training::stack_groups::StackGroups;

/// Names a connection. The driver numbers those that it accepts from `FIRST_ACCEPTED` on.
pub type Connection = u64;
/// This node's own way to the hub. On node 0 it is no socket.
pub const OWN: Connection = 0;
pub const PROBE: Connection = 1;
pub const FIRST_ACCEPTED: Connection = 2;

#[derive(Debug)]
pub enum Event<'a> {
    Timeout,
    Accepted(Connection),
    Received(Connection, &'a [u8]),
    /// Also where dialling failed.
    Closed(Connection, Fault),
}

/// Why a connection is gone.
#[derive(Debug, Clone, PartialEq)]
pub enum Fault {
    /// The host is there, and no trainit listens on it.
    Refused,
    NoAnswer,
    Other(String),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Connect to node 0.
    Dial(Connection),
    Send(Connection, Frame),
    /// After what has been sent. No `Closed` follows.
    Close(Connection),
    Log(Level, String),
    Task(Task),
}

/// What the link wants of the rest of this node.
#[derive(Debug, PartialEq)]
pub enum Task {
    Order(Order),
    /// `TakeStacks` is answered by `Link::note_stacks`.
    Alert(Alert),
    /// The whole job's, as `Link::request_stacks` asked.
    Stacks(StackGroups),
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "connection refused",
            Self::NoAnswer => "no answer",
            Self::Other(text) => text,
        })
    }
}

impl From<&str> for Fault {
    fn from(text: &str) -> Self {
        Self::Other(text.to_owned())
    }
}
