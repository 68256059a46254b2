//! One stream of one worker, cut into lines for the console.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use memchr::{memchr2_iter, memrchr2};

use super::outlet::{Stream, Writer, outlet};

/// A longer line is passed on in pieces.
const LINE_BYTES: usize = 1 << 20;
/// A worker that has written this much of a line at once is still writing it.
const BURST_BYTES: usize = 1024;

/// Each piece with the newline or carriage return that ends it, and then the rest.
pub fn pieces(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr2_iter(b'\n', b'\r', bytes).map(|end| end + 1).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end)..end])
        .filter(|piece| !piece.is_empty())
}

pub fn is_ended(piece: &[u8]) -> bool {
    matches!(piece.last(), Some(b'\n' | b'\r'))
}

/// Without the sequences by which a terminal sets colours and moves its cursor.
pub fn without_colours(text: &str) -> Cow<'_, str> {
    const START: &str = "\u{1b}[";
    let Some((before, rest)) = text.split_once(START) else { return Cow::Borrowed(text) };
    let mut plain = before.to_owned();
    for part in rest.split(START) {
        let after_parameters = part.trim_start_matches(|c| (' '..='?').contains(&c));
        let after_command = after_parameters.strip_prefix(|c| ('@'..='~').contains(&c));
        plain += after_command.unwrap_or(after_parameters);
    }
    Cow::Owned(plain)
}

pub struct Console {
    writer: Writer,
    pub outlet: Stream,
    prefix: Vec<u8>,
    /// How long the start of a line waits for its end. A prompt or a row of dots has none.
    line_timeout: Duration,
    unfinished: Vec<u8>,
    pub deadline: Option<Instant>,
    /// The line being written began with a carriage return, as a progress bar's do.
    is_redrawing: bool,
    /// The cursor is at the start of the line, where the prefix was.
    needs_prefix: bool,
}

impl Console {
    pub fn new(writer: Writer, outlet: Stream, prefix: String, line_timeout: Duration) -> Self {
        Self {
            writer,
            outlet,
            prefix: prefix.into_bytes(),
            line_timeout,
            unfinished: Vec::new(),
            deadline: None,
            is_redrawing: false,
            needs_prefix: true,
        }
    }

    pub fn write(&mut self, now: Instant, mut fresh: &[u8]) {
        if let Some(end) = memrchr2(b'\n', b'\r', fresh) {
            self.is_redrawing = fresh[end] == b'\r';
            self.unfinished.extend_from_slice(&fresh[..=end]);
            self.pass_on();
            fresh = &fresh[end + 1..];
        }
        self.unfinished.extend_from_slice(fresh);
        if self.is_redrawing || self.line_timeout.is_zero() || self.unfinished.len() >= LINE_BYTES {
            self.pass_on();
        } else if fresh.len() >= BURST_BYTES {
            self.deadline = Some(now + self.line_timeout);
        } else if !self.unfinished.is_empty() {
            self.deadline.get_or_insert(now + self.line_timeout);
        }
    }

    /// While its worker is held up behind a slow reader, a line can't be expected to end.
    pub fn postpone(&mut self, now: Instant) {
        if self.deadline.is_some() {
            self.deadline = Some(now + self.line_timeout);
        }
    }

    pub fn pass_on(&mut self) {
        self.deadline = None;
        let mut outlet = outlet(self.outlet);
        if self.prefix.is_empty() && !self.unfinished.is_empty() {
            outlet.push(self.writer, &self.unfinished);
            self.unfinished.clear();
        }
        for piece in pieces(&self.unfinished) {
            let continues = outlet.continues_line_of(self.writer);
            // An empty line gets a prefix; a bare return, or the second half of CRLF, doesn't.
            let is_bare = piece == b"\r" || piece == b"\n" && continues;
            if piece == b"\n" && !continues && !self.needs_prefix {
                // Another writer has already ended this line.
                self.needs_prefix = true;
                continue;
            }
            if (self.needs_prefix || !continues) && !is_bare {
                outlet.push(self.writer, &self.prefix);
            }
            outlet.push(self.writer, piece);
            self.needs_prefix = is_ended(piece);
        }
        self.unfinished.clear();
        outlet.flush();
    }

    pub fn close(&mut self) {
        self.pass_on();
        let mut outlet = outlet(self.outlet);
        if outlet.continues_line_of(self.writer) && !self.prefix.is_empty() {
            outlet.push(self.writer, b"\n");
        }
    }
}
