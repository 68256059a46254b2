//! Which of a node's Python processes are ranks, which launch them, and which only help one.

use super::tracker::Tracker;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Rank,
    /// Such as torchrun, `accelerate launch`, or a script that calls `mp.spawn`.
    Launcher,
    /// Such as a compiler or an evaluation that a rank has started.
    Helper,
}

/// The role of each of `processes`, which are all observed.
pub fn of(processes: &[&Tracker]) -> Vec<Role> {
    let mut roles = vec![Role::Rank; processes.len()];
    for (place, process) in processes.iter().enumerate() {
        let ancestors = ancestors(processes, place);
        if ancestors.iter().any(|ancestor| helps(process, processes[*ancestor])) {
            roles[place] = Role::Helper;
        } else if process.is_training() || is_launched(process) {
            for ancestor in ancestors {
                if !processes[ancestor].is_training() {
                    roles[ancestor] = Role::Launcher;
                }
            }
        }
    }
    roles
}

fn is_launched(process: &Tracker) -> bool {
    process.hello.as_ref().is_some_and(|hello| hello.is_launched)
}

/// Lightning's rank 0 starts the other ranks, so a rank's child may well be one.
fn helps(process: &Tracker, ancestor: &Tracker) -> bool {
    let is_another_rank = is_launched(process) || process.rank() != ancestor.rank();
    ancestor.is_training() && !is_another_rank
}

/// The places of the processes above the one at `place`, nearest first.
fn ancestors(processes: &[&Tracker], place: usize) -> Vec<usize> {
    let mut found = Vec::new();
    let mut child = processes[place];
    while let Some(parent) = child.hello.as_ref().and_then(|hello| hello.parent)
        && let Some(next) = processes.iter().position(|it| it.pid().as_raw() == parent)
        && next != place
        && !found.contains(&next)
    {
        found.push(next);
        child = processes[next];
    }
    found
}
