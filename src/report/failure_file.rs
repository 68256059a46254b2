//! Leaving the cause where a platform looks for it.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use log::warn;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use super::Report;
use super::wording::QUOTE;
use crate::base::error::describe;
use crate::base::text;
use crate::job::FailureFile;

pub fn write(file: &FailureFile, report: &Report) {
    if let Err(error) = try_write(file, report)
        && error.kind() != io::ErrorKind::NotFound
    {
        warn!("cannot write {}: {}", file.path.display(), describe(&error));
    }
}

fn try_write(file: &FailureFile, report: &Report) -> io::Result<()> {
    let mut cause = report.public_cause();
    if cause.is_empty() || report.outcome.status == 0 && !file.takes_stops {
        return Ok(());
    }
    // In place, since it may be a mount.
    let mut opened = OpenOptions::new()
        .append(true)
        .create(file.may_create)
        .custom_flags(O_NOFOLLOW | O_NONBLOCK)
        .open(&file.path)?;
    if opened.metadata()?.len() > 0 {
        return Ok(());
    }
    let last_lines = report.outcome.subject().map_or(&[][..], |worker| &worker.last_lines);
    // They follow, as many as fit.
    cause.retain(|line| last_lines.is_empty() || !line.starts_with(QUOTE));
    let cause: Vec<_> = cause.iter().map(|line| text::printable(line)).collect();
    let message = text::shorten(&cause.join("\n"), file.limit - 1) + "\n";
    let mut quoted = String::new();
    for line in last_lines.iter().rev() {
        let line = format!("{QUOTE}{}\n", text::printable(line));
        if message.len() + quoted.len() + line.len() > file.limit {
            break;
        }
        quoted.insert_str(0, &line);
    }
    opened.write_all((message + &quoted).as_bytes())
}
