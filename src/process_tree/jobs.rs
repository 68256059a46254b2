//! Telling a shell's foreground command from its background jobs, from the outside.

use crate::base::signal::Signal;
use crate::process_tree::table::{Kind, Process, ProcessTable, Stdin};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Foreground,
    Background,
    Unknown,
}

/// The stages of the shell's foreground pipeline. Empty if it runs nothing in the foreground.
pub fn foreground<'a>(table: &'a ProcessTable, shell: &Process) -> Vec<&'a Process> {
    let pipeline = last_pipeline(table, shell);
    if is_in_foreground(shell, &pipeline) { pipeline } else { Vec::new() }
}

/// While a command runs in the foreground, the shell starts no other, so only the last can be it.
fn last_pipeline<'a>(table: &'a ProcessTable, shell: &Process) -> Vec<&'a Process> {
    // What reads the shell's own output, as in `exec > >(tee log)`, is no command at all.
    let mut commands = table.children(shell);
    commands.retain(|child| !shell.feeds(child));
    let Some(last) = commands.pop() else { return Vec::new() };
    let mut pipeline = vec![last];
    while let Some(earlier) = commands.pop() {
        let first_stage = pipeline[0];
        let is_joined = match first_stage.stdin {
            // After `exec > >(tee log)`, a script writes through its child.
            Stdin::Pipe(_) => table.subtree(earlier).iter().any(|writer| writer.feeds(first_stage)),
            Stdin::Hidden => place(shell, earlier) == Place::Foreground,
            _ => false,
        };
        if is_joined {
            pipeline.insert(0, earlier);
        }
    }
    pipeline
}

fn is_in_foreground(shell: &Process, pipeline: &[&Process]) -> bool {
    let Some(last) = pipeline.last() else { return false };
    if place(shell, last) == Place::Foreground {
        return true;
    }
    if pipeline.iter().any(|stage| place(shell, stage) == Place::Background) {
        return false;
    }
    // Left in doubt, a script that can `wait` is taken to look after its jobs.
    last.program.kind == Kind::Idler || shell.program.script.is_some_and(|script| !script.waits)
}

pub fn is_surely_background(shell: &Process, child: &Process) -> bool {
    shell.feeds(child) || place(shell, child) == Place::Background
}

/// A script starts a background job with SIGINT and SIGQUIT ignored, and stdin on `/dev/null`.
fn place(shell: &Process, child: &Process) -> Place {
    // Bash always ignores SIGQUIT, and other programs often catch SIGINT.
    let mark = if child.is_shell() { Signal::INT } else { Signal::QUIT };
    let has_null = child.stdin == Stdin::Null && shell.stdin != Stdin::Null;
    if shell.controls_jobs() && child.group != shell.group {
        // Under `set -m` no job is marked.
        Place::Unknown
    } else if shell.ignored.contains(Signal::INT) {
        // The shell is in the background itself, so all its children inherit the marks.
        if has_null { Place::Background } else { Place::Unknown }
    } else if child.ignored.contains(mark) {
        Place::Background
    } else if child.caught.contains(Signal::QUIT) || (child.is_shell() && has_null) {
        // torchrun and `timeout` catch SIGQUIT, which hides how they started.
        match child.stdin {
            _ if has_null => Place::Background,
            Stdin::Other => Place::Foreground,
            _ => Place::Unknown,
        }
    } else if has_null || child.ignored.contains(Signal::INT) {
        // `gosu` and Node reset SIGQUIT, but a script may also say `</dev/null`.
        Place::Unknown
    } else if child.group != shell.group && !child.leads_session {
        // `set -m` may stand where trainit can't read it.
        Place::Unknown
    } else {
        Place::Foreground
    }
}
