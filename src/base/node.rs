//! A node of the job, as messages and reports name it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NodeRole {
    #[default]
    Trainer,
    /// A parameter server, which never ends by itself.
    Server,
    Evaluator,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub role: NodeRole,
    /// The node's number among those with its role.
    pub index: Option<usize>,
    pub host: String,
}

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.role {
            NodeRole::Trainer => "node",
            NodeRole::Server => "parameter server",
            NodeRole::Evaluator => "evaluator",
        })?;
        if let Some(index) = self.index {
            write!(f, " {index}")?;
        }
        if self.host.is_empty() { Ok(()) } else { write!(f, " ({})", self.host) }
    }
}
