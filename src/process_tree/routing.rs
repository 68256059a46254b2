//! Who gets a signal after which the job goes on, such as SIGUSR1: only those that handle it.

use super::jobs::foreground;
use super::table::{Process, ProcessTable, Stdin};
use crate::base::process::Pid;
use crate::base::signal::Signal;

/// With no worker left, the orphans stand in for them.
pub fn recipients(table: &ProcessTable, workers: &[Pid], signal: Signal) -> Vec<Pid> {
    let mut recipients = Vec::new();
    for top in table.roots() {
        if !workers.is_empty() && !workers.contains(&top.pid) {
            continue;
        }
        let mut handlers = Vec::new();
        find_handlers(table, top, signal, true, &mut handlers);
        if handlers.is_empty() {
            // The signal then has the effect that it would have under any other init.
            handlers.push(top.pid);
        }
        recipients.extend(handlers);
    }
    recipients
}

/// Whether this worker's trainer, or a script in front of it, handles `signal`. What the trainer
/// has started doesn't count, since its data loaders have handlers of their own.
pub fn has_handler(table: &ProcessTable, worker: Pid, signal: Signal) -> bool {
    let mut waiting: Vec<_> = table.get(worker).into_iter().collect();
    while let Some(process) = waiting.pop() {
        if process.handles(signal) && !is_bystander(process, true) {
            return true;
        }
        if process.only_runs_commands() {
            waiting.extend(table.children(process));
        }
    }
    false
}

/// A Go program, such as a metrics uploader, catches signals that it has no use for.
fn is_bystander(process: &Process, is_command: bool) -> bool {
    process.catches_everything()
        && process.parent.is_some()
        && !process.is_shell()
        && (!is_command || matches!(process.stdin, Stdin::Pipe(_)))
}

/// `is_command` says that only shells and wrappers stand between `process` and the worker.
fn find_handlers(
    table: &ProcessTable,
    process: &Process,
    signal: Signal,
    is_command: bool,
    found: &mut Vec<Pid>,
) {
    let handles = process.handles(signal) && !is_bystander(process, is_command);
    if handles {
        found.push(process.pid);
    }
    let below = if !handles {
        table.children(process)
    } else if process.is_shell() {
        // The shell's trap won't run before its foreground command has ended.
        foreground(table, process)
    } else {
        Vec::new()
    };
    for child in below {
        find_handlers(table, child, signal, is_command && process.only_runs_commands(), found);
    }
}

/// The first process below `top` that dumps its stacks at SIGABRT, as Python's faulthandler does.
pub fn stack_dumper<'a>(table: &'a ProcessTable, top: &'a Process) -> Option<&'a Process> {
    let dumps =
        |process: &&Process| process.caught.contains(Signal::ABRT) && !process.catches_everything();
    let mut dumpers: Vec<_> = table.subtree(top).into_iter().filter(dumps).collect();
    let first = *dumpers.first()?;
    dumpers.retain(|process| process.parent == first.parent);
    // A logger or a monitor is more often started before the trainer, or reads from it.
    let reads_another = |process: &Process| dumpers.iter().any(|other| other.feeds(process));
    let last_writer = dumpers.iter().copied().rfind(|process| !reads_another(process));
    Some(last_writer.unwrap_or(first))
}
