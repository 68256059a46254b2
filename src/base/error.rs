//! Why trainit started nothing.

use std::fmt::{self, Display};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The exit status for trainit's own errors, as in `env` and `docker run`.
pub const OWN_FAILURE: u8 = 125;
/// The statuses for a command that doesn't start, as in a shell.
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Error {
    message: String,
    pub status: u8,
}

impl Error {
    /// Every error says what is wrong and what to do about it.
    pub fn new(problem: impl Display, cure: impl Display) -> Self {
        Self { message: format!("{problem}; {cure}"), status: OWN_FAILURE }
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    /// For a fault in something that only an option of trainit's would run.
    pub fn within(self, option: &str) -> Self {
        Self { message: format!("{option}: {}", self.message), status: OWN_FAILURE }
    }

    /// The message with what it quotes of the input left out, since that may hold a secret.
    pub fn without_values(&self) -> String {
        // A command that can't run is no secret.
        if self.status != OWN_FAILURE {
            return self.message.clone();
        }
        // The cure comes last, and quotes only examples.
        let (problem, cure) = self.message.split_at(self.message.rfind("; ").unwrap_or(0));
        match quoted_span(problem) {
            Some(span) => {
                format!("{}(see the log){}{cure}", &problem[..span.start], &problem[span.end..])
            }
            None => self.message.clone(),
        }
    }

    /// Offers a second cure.
    pub fn or_else_try(self, other_cure: &str) -> Self {
        Self { message: format!("{}, or {other_cure}", self.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// From the first quote that opens a value to the last that closes one. An apostrophe does neither.
fn quoted_span(text: &str) -> Option<Range<usize>> {
    let opens = |at: &usize| text[..*at].chars().next_back().is_none_or(|c| " =(".contains(c));
    let closes = |at: &usize| text[at + 1..].chars().next().is_none_or(|c| " :,;)".contains(c));
    let quotes = || text.match_indices(['\'', '"']).map(|(at, _)| at);
    let first = quotes().find(opens)?;
    let last = quotes().rfind(closes)?;
    if first < last { Some(first..last + 1) } else { None }
}

/// An I/O error's text without the "(os error 2)" that Rust appends.
pub fn describe(error: &std::io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => nix::errno::Errno::from_raw(code).desc().to_lowercase(),
        None => error.to_string(),
    }
}
