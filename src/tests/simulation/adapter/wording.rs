//! trainit's verdicts in the history's terms, and the world's deaths in a worker's words.

use crate::base::node::Node;
use crate::supervisor::verdict::{self, Cause};
use crate::supervisor::{Outcome, StopRequest};
use crate::tests::simulation::history::{Blame, Ending, NodeId, Verdict};
use crate::tests::simulation::kernel::Why;

fn node_id(node: &Node) -> NodeId {
    (node.role, node.index.unwrap_or(usize::MAX))
}

pub fn translate(verdict: &verdict::Verdict) -> Verdict {
    let blame = match &verdict.cause {
        Cause::Success => Blame::Success,
        Cause::Failure(worker) => Blame::Failure {
            node: node_id(&worker.node),
            rank: worker.rank,
            status: worker.exit.status(),
        },
        Cause::Hang(hang) => {
            let suspect = hang.suspect.as_ref();
            Blame::Hang { suspect: suspect.map(|it| (node_id(&it.node), it.standing.rank)) }
        }
        Cause::Stopped { request: StopRequest::TIME_LIMIT, .. } => Blame::TimeLimit,
        Cause::Stopped { node, request: StopRequest::MEMORY } => {
            Blame::FullMemory { node: node_id(node) }
        }
        Cause::Stopped { node, request } => {
            Blame::Stopped { node: node_id(node), signal: request.signal }
        }
        Cause::Lost { node, .. } => Blame::Lost { node: node_id(node) },
        Cause::Error(_) => Blame::Error,
    };
    Verdict { attempt: verdict.attempt, blame }
}

pub fn ending_of(outcome: &Outcome) -> Ending {
    Ending {
        status: outcome.status,
        restarts: outcome.restarts,
        verdict: outcome.verdict.as_ref().map(translate),
        stop_signal: outcome.stop_signal(),
        is_paused: outcome.is_paused,
    }
}

pub fn stderr_of(why: Option<&Why>) -> String {
    let error = match why {
        Some(Why::LostPeer) => {
            "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"
        }
        Some(Why::RaisedWhileSaving) => "OSError: [Errno 28] No space left on device",
        _ => return String::new(),
    };
    format!("Traceback (most recent call last):\n  File \"train.py\", line 9, in step\n{error}\n")
}
