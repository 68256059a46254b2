//! Who gets a signal after which the job goes on, such as SIGUSR1: only those that handle it.

use super::jobs::foreground;
use super::table::{Kind, Process, ProcessTable, Stdin};
use crate::base::process::Pid;
use crate::base::signal::Signal;

/// With no worker left, the orphans stand in for them.
pub fn recipients(table: &ProcessTable, workers: &[Pid], signal: Signal) -> Vec<Pid> {
    let mut tops = table.roots();
    tops.retain(|root| workers.is_empty() || workers.contains(&root.pid));
    let for_top = |top| {
        let mut found = Vec::new();
        find_handlers(table, top, signal, true, &mut found);
        // Then it has the effect that it would have under any other init.
        if found.is_empty() { vec![top.pid] } else { found }
    };
    tops.into_iter().flat_map(for_top).collect()
}

/// `is_command` says that only shells and wrappers stand between it and the worker.
fn find_handlers(
    table: &ProcessTable,
    process: &Process,
    signal: Signal,
    is_command: bool,
    found: &mut Vec<Pid>,
) {
    // A Go program, such as a metrics uploader, catches signals that it has no use for.
    let is_bystander = process.catches_everything()
        && process.parent.is_some()
        && !process.is_shell()
        && (!is_command || matches!(process.stdin, Stdin::Pipe(_)));
    let handles = process.handles(signal) && !is_bystander;
    found.extend(handles.then_some(process.pid));
    let below = match (handles, process.is_shell()) {
        (false, _) => table.children(process),
        // Its trap won't run before that command has ended.
        (true, true) => foreground(table, process),
        (true, false) => Vec::new(),
    };
    let passes_on = matches!(process.program.kind, Kind::Shell | Kind::Wrapper | Kind::Runner);
    for child in below {
        find_handlers(table, child, signal, is_command && passes_on, found);
    }
}

/// The first process below `top` that dumps its stacks at SIGABRT, as Python's faulthandler does.
pub fn stack_dumper<'a>(table: &'a ProcessTable, top: &'a Process) -> Option<&'a Process> {
    let dumps =
        |process: &&Process| process.caught.contains(Signal::ABRT) && !process.catches_everything();
    // A logger or a monitor is more often started before the trainer, or reads from it.
    let mut dumpers: Vec<_> = table.subtree(top).into_iter().filter(dumps).collect();
    let depth_of_first = dumpers.first()?.parent;
    dumpers.retain(|process| process.parent == depth_of_first);
    let is_fed = |process: &&Process| dumpers.iter().any(|other| other.feeds(process));
    dumpers.iter().rfind(|process| !is_fed(process)).or(dumpers.first()).copied()
}
