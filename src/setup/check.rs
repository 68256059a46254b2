//! What one check of the set-up finds.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    /// What was seen, for `--check` to show.
    Sound(String),
    /// What trainit did about a fault, or what only some jobs need to know.
    Note(String),
    /// A fault and its cure.
    Fault(String),
    /// Why the check could not be made.
    Unknown(String),
}

impl Finding {
    pub fn fault(problem: impl Display, cure: impl Display) -> Self {
        Self::Fault(format!("{problem}; {cure}"))
    }
}

#[derive(Debug, Clone)]
pub struct Check {
    pub subject: String,
    pub finding: Finding,
}

impl Check {
    pub fn new(subject: &str, finding: Finding) -> Self {
        Self { subject: subject.to_owned(), finding }
    }
}
