//! Listing a process's children.

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;

use nix::unistd::{Pid, getpid};

use super::stat::{Field, Stat};
use super::{numbered_entries, read};

#[derive(Default)]
pub struct ChildLists {
    /// The children of every process, for kernels that have no `children` files.
    scanned: Option<HashMap<Pid, Vec<Pid>>>,
}

impl ChildLists {
    pub fn of(&mut self, parent: Pid, has_threads: bool) -> Vec<Pid> {
        if kernel_lists_children() {
            return listed_children(parent, has_threads);
        }
        let scanned = self.scanned.get_or_insert_with(scan_all_processes);
        scanned.get(&parent).cloned().unwrap_or_default()
    }
}

fn kernel_lists_children() -> bool {
    static HAS_LISTS: LazyLock<bool> = LazyLock::new(|| {
        fs::exists(format!("/proc/self/task/{}/children", getpid())).unwrap_or(false)
    });
    *HAS_LISTS
}

/// The kernel lists a child under the thread that started it.
fn listed_children(parent: Pid, has_threads: bool) -> Vec<Pid> {
    let threads: Vec<_> = if has_threads {
        numbered_entries(&format!("/proc/{parent}/task")).collect()
    } else {
        vec![parent.as_raw()]
    };
    let mut children = Vec::new();
    for thread in threads {
        let list = read(parent, &format!("task/{thread}/children"));
        let numbers = list.split_whitespace().filter_map(|number| number.parse().ok());
        children.extend(numbers.map(Pid::from_raw));
    }
    children
}

fn scan_all_processes() -> HashMap<Pid, Vec<Pid>> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for pid in numbered_entries("/proc").map(Pid::from_raw) {
        if let Some(parent) = Stat::parse(&read(pid, "stat")).and_then(|it| it.pid(Field::Parent)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}
