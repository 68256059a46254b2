//! Reading the process table. The files read here never wait for the process that they describe.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getpid};

use super::details::{self, Details};
use super::{field, numbered_entries, read};
use crate::base::process::Exit;
use crate::base::signal::SignalSet;
use crate::process_tree::programs;
use crate::process_tree::table::{Kind, Process, ProcessId, ProcessTable, Program, State, Stdin};
use crate::sys::threads::each_within;

/// `/proc` counts time in hundredths of a second on every architecture that trainit runs on.
const TICK: Duration = Duration::from_millis(10);
/// A process whose details take longer is stuck in the kernel, or its script on a dead mount.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Reader {
    knows_launchers: bool,
    /// Each has cost a thread and a wait, so none is asked twice.
    stuck: HashSet<ProcessId>,
}

impl Reader {
    pub fn new(knows_launchers: bool) -> Self {
        Self { knows_launchers, stuck: HashSet::new() }
    }

    pub fn table(&mut self) -> ProcessTable {
        let mut processes = descendants();
        let mut asked: Vec<_> = processes.iter_mut().filter(|process| process.is_alive()).collect();
        asked.retain(|process| !self.stuck.contains(&process.id()));
        let pids = asked.iter().map(|process| process.pid).collect();
        let knows_launchers = self.knows_launchers;
        let answers =
            each_within(DETAILS_TIMEOUT, pids, move |pid| details::of(pid, knows_launchers));
        for (process, answer) in asked.into_iter().zip(answers) {
            match answer {
                Some(Details { mut program, stdin, outputs }) => {
                    if program.name.is_empty() {
                        program.name = std::mem::take(&mut process.program.name);
                    }
                    (process.program, process.stdin, process.outputs) = (program, stdin, outputs);
                }
                None => _ = self.stuck.insert(process.id()),
            }
        }
        processes.into_iter().collect()
    }
}

/// Only enough to know whether each handles a signal itself.
pub fn workers(pids: impl Iterator<Item = Pid>) -> ProcessTable {
    let with_kind = |mut process: Process| {
        let executable = details::executable(process.pid);
        process.program.kind = match executable.as_str() {
            // Whatever these are takes a closer look.
            "" => Kind::Wrapper,
            path if path.ends_with("busybox") => Kind::Wrapper,
            path => programs::kind(path, std::slice::from_ref(&executable)),
        };
        process
    };
    pids.filter_map(|pid| process(pid, Duration::ZERO))
        .map(|(process, _)| with_kind(process))
        .collect()
}

/// Parents first, and without the details.
pub fn descendants() -> Vec<Process> {
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
    let mut lists = ChildLists::default();
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    // A process that ends during the walk hands its children to trainit, so look there again.
    for _ in 0..4 {
        let mut waiting: std::collections::VecDeque<_> = lists.of(getpid(), true).into();
        let count = found.len();
        while let Some(pid) = waiting.pop_front() {
            if let Some((process, has_threads)) =
                seen.insert(pid).then(|| process(pid, uptime)).flatten()
            {
                waiting.extend(lists.of(pid, has_threads));
                found.push(process);
            }
        }
        if found.len() == count {
            break;
        }
    }
    // One whose parent ended meanwhile belongs to trainit now.
    let alive: HashSet<_> = found.iter().filter(|it| it.is_alive()).map(|it| it.pid).collect();
    for process in &mut found {
        process.parent = process.parent.filter(|parent| alive.contains(parent));
    }
    found
}

/// Also tells whether it has several threads.
fn process(pid: Pid, uptime: Duration) -> Option<(Process, bool)> {
    let stat = read(pid, "stat");
    // The name, which ends at the last parenthesis, may hold anything.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_whitespace().collect();
    let number = |place: usize| fields.get(place)?.parse::<i64>().ok();
    let pid_in = |place| Some(Pid::from_raw(number(place)? as i32));
    let has_threads = number(17)? > 1;
    let state = match *fields.first()? {
        "Z" if !has_threads => State::Ended(Exit::from_raw(number(49).unwrap_or(0) as i32)),
        "X" => return None,
        "T" => State::Suspended,
        "D" => State::Uninterruptible,
        _ => State::Running,
    };
    let status = read(pid, "status");
    let mask = |name| {
        SignalSet(
            field(&status, name).and_then(|bits| u64::from_str_radix(bits, 16).ok()).unwrap_or(0),
        )
    };
    let started = number(19)? as u64;
    let kind = if programs::is_shell_name(name) { Kind::Shell } else { Kind::Other };
    let process = Process {
        pid,
        started,
        age: uptime.saturating_sub(TICK.mul_f64(started as f64)),
        parent: pid_in(1).filter(|parent| *parent != getpid()),
        group: pid_in(2)?,
        leads_session: pid_in(3)? == pid,
        has_terminal: number(4)? != 0,
        state,
        caught: mask("SigCgt:"),
        blocked: mask("SigBlk:"),
        ignored: mask("SigIgn:"),
        program: Program { name: name.to_owned(), kind, ..Program::default() },
        stdin: Stdin::Hidden,
        outputs: Vec::new(),
    };
    (!status.is_empty()).then_some((process, has_threads))
}

#[derive(Default)]
struct ChildLists {
    /// For kernels that don't list a process's children.
    everything: Option<HashMap<Pid, Vec<Pid>>>,
}

impl ChildLists {
    fn of(&mut self, parent: Pid, has_threads: bool) -> Vec<Pid> {
        static HAS_LISTS: LazyLock<bool> = LazyLock::new(|| {
            fs::exists(format!("/proc/self/task/{}/children", getpid())).unwrap_or(false)
        });
        if !*HAS_LISTS {
            return self
                .everything
                .get_or_insert_with(scan)
                .get(&parent)
                .cloned()
                .unwrap_or_default();
        }
        let threads: Vec<_> = if has_threads {
            numbered_entries(&format!("/proc/{parent}/task")).collect()
        } else {
            vec![parent.as_raw()]
        };
        let lists: Vec<_> =
            threads.iter().map(|thread| read(parent, &format!("task/{thread}/children"))).collect();
        let pids = lists.iter().flat_map(|list| list.split_whitespace());
        pids.filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect()
    }
}

fn scan() -> HashMap<Pid, Vec<Pid>> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for pid in numbered_entries("/proc").map(Pid::from_raw) {
        let stat = read(pid, "stat");
        let parent =
            stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1)?.parse().ok());
        children.entry(Pid::from_raw(parent.unwrap_or(0))).or_default().push(pid);
    }
    children
}
