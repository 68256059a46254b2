//! `--progress`: which of the workers' lines show that the job moves.

use wildmatch::WildMatch;

use super::lines::{is_ended, pieces, without_colours};
use crate::base::text;

/// `--progress` looks at no more of a line.
const MATCHED_BYTES: usize = 4096;

pub struct ProgressFilter {
    globs: Vec<WildMatch>,
    matches: Matches,
    /// The doubt is told once in an attempt.
    has_doubted: bool,
}

/// What the filter has seen in this attempt.
enum Matches {
    NoLines,
    /// Lines came, and none matched. This is the latest.
    None(String),
    Some,
}

/// The start of the line that a worker is writing.
#[derive(Default)]
pub struct CurrentLine(Vec<u8>);

impl ProgressFilter {
    pub fn new(globs: &[String]) -> Self {
        Self {
            globs: globs.iter().map(|glob| WildMatch::new(glob)).collect(),
            matches: Matches::NoLines,
            has_doubted: false,
        }
    }

    pub fn begin_attempt(&mut self) {
        self.matches = Matches::NoLines;
        self.has_doubted = false;
    }

    /// Whether `fresh` adds to a line that matches. A progress bar's line has no end yet.
    pub fn is_progress(&mut self, CurrentLine(line): &mut CurrentLine, fresh: &[u8]) -> bool {
        if self.globs.is_empty() {
            return true;
        }
        let mut is_match = false;
        for piece in pieces(fresh) {
            let text = &piece[..piece.len() - usize::from(is_ended(piece))];
            line.extend_from_slice(&text[..text.len().min(MATCHED_BYTES - line.len())]);
            if !is_match && !text.is_empty() {
                is_match = self.check(&String::from_utf8_lossy(line));
            }
            if is_ended(piece) {
                line.clear();
            }
        }
        is_match
    }

    /// A pattern is written for what the screen shows, or else for the bytes in a log.
    fn check(&mut self, line: &str) -> bool {
        let shown = without_colours(line);
        let is_match =
            |glob: &WildMatch| glob.matches(&shown) || shown != line && glob.matches(line);
        if self.globs.iter().any(is_match) {
            self.matches = Matches::Some;
            return true;
        }
        if !matches!(self.matches, Matches::Some) && !shown.trim().is_empty() {
            self.matches = Matches::None(shown.into_owned());
        }
        false
    }

    /// For a job that seems to hang, when the pattern may be at fault instead.
    pub fn doubt(&mut self) -> Option<String> {
        let Matches::None(line) = &self.matches else { return None };
        if std::mem::replace(&mut self.has_doubted, true) {
            return None;
        }
        Some(format!(
            "--progress matched none of the lines that this node's workers wrote, such as {}; a \
             pattern must match a whole line, so put * before and after it",
            text::quoted(line)
        ))
    }
}
