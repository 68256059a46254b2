//! Reading the process table. The files read here never wait for the process that they describe.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getpid};

use super::{details, field, numbered_entries, read};
use crate::base::process::Exit;
use crate::base::signal::SignalSet;
use crate::process_tree::programs;
use crate::process_tree::table::{Kind, Process, ProcessTable, Program, State, Stdin};

/// `/proc` counts time in hundredths of a second on every architecture that trainit runs on.
const TICK: Duration = Duration::from_millis(10);

/// A process as `stat` and `status` show it.
pub struct Entry {
    pub process: Process,
    has_threads: bool,
    /// Where its code and its arguments lie, which changes when it runs another program.
    pub image: [i64; 2],
    /// Its own page faults and those of its ended children, which grow with each command of a shell.
    pub page_faults: [i64; 2],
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
    pids.filter_map(|pid| entry(pid, Duration::ZERO)).map(|it| with_kind(it.process)).collect()
}

/// Parents first, and without the details.
pub fn descendants() -> Vec<Process> {
    entries().into_iter().map(|entry| entry.process).collect()
}

pub fn entries() -> Vec<Entry> {
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
    let mut lists = ChildLists::default();
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    // A process that ends during the walk hands its children to trainit, so look there again.
    for _ in 0..4 {
        let mut waiting: VecDeque<_> = lists.of(getpid(), true).into();
        let count = found.len();
        while let Some(pid) = waiting.pop_front() {
            if seen.insert(pid)
                && let Some(entry) = entry(pid, uptime)
            {
                waiting.extend(lists.of(pid, entry.has_threads));
                found.push(entry);
            }
        }
        if found.len() == count {
            break;
        }
    }
    // One whose parent ended meanwhile belongs to trainit now.
    let processes = found.iter().map(|entry| &entry.process);
    let alive: HashSet<_> = processes.filter(|it| it.is_alive()).map(|it| it.pid).collect();
    for Entry { process, .. } in &mut found {
        process.parent = process.parent.filter(|parent| alive.contains(parent));
    }
    found
}

/// The places in `stat` count from the state, which proc(5) calls field 3.
fn entry(pid: Pid, uptime: Duration) -> Option<Entry> {
    let stat = read(pid, "stat");
    // The name, which ends at the last parenthesis, may hold anything.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_ascii_whitespace().collect();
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
    if status.is_empty() {
        return None;
    }
    let masks = status.find("SigBlk:").map_or("", |start| &status[start..]);
    let mask = |name| {
        let bits = field(masks, name).and_then(|bits| u64::from_str_radix(bits, 16).ok());
        SignalSet(bits.unwrap_or(0))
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
    let numbers = |places: [usize; 2]| places.map(|place| number(place).unwrap_or(0));
    Some(Entry { process, has_threads, image: numbers([23, 45]), page_faults: numbers([7, 8]) })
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
