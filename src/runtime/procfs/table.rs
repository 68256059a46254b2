//! Reading the process table. The files read here never wait for the process that they describe.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getpid};

use super::children::ChildLists;
use super::stat::{Field, Stat};
use super::{details, field, read};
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
    /// Where the process's code and arguments lie, which changes when it runs another program.
    pub image: [i64; 2],
    /// The page faults of the process and of its ended children. A shell's grow with each command.
    pub page_faults: [i64; 2],
}

/// A table of the workers alone, with just enough to know whether each handles a signal itself.
pub fn workers(pids: impl Iterator<Item = Pid>) -> ProcessTable {
    let mut processes = Vec::new();
    for pid in pids {
        if let Some(Entry { mut process, .. }) = entry(pid, Duration::ZERO) {
            process.program.kind = kind_by_executable(pid);
            processes.push(process);
        }
    }
    processes.into_iter().collect()
}

fn kind_by_executable(pid: Pid) -> Kind {
    let executable = details::executable(pid);
    // Only the details tell what these are, and a wrapper makes the caller ask for those.
    if executable.is_empty() || executable.ends_with("busybox") {
        return Kind::Wrapper;
    }
    programs::kind(&executable, std::slice::from_ref(&executable))
}

/// trainit's descendants, parents first, and without their details.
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
    // A process whose parent ended meanwhile belongs to trainit now.
    let processes = found.iter().map(|entry| &entry.process);
    let alive: HashSet<_> = processes.filter(|it| it.is_alive()).map(|it| it.pid).collect();
    for Entry { process, .. } in &mut found {
        if process.parent.is_some_and(|parent| !alive.contains(&parent)) {
            process.parent = None;
        }
    }
    found
}

fn entry(pid: Pid, uptime: Duration) -> Option<Entry> {
    let line = read(pid, "stat");
    let stat = Stat::parse(&line)?;
    let number_or_zero = |field| stat.number(field).unwrap_or(0);
    let has_threads = stat.number(Field::Threads)? > 1;
    let state = match stat.text(Field::State)? {
        "Z" if !has_threads => State::Ended(Exit::from_raw(number_or_zero(Field::ExitCode) as i32)),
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
    let started = stat.number(Field::StartTime)? as u64;
    let kind = if programs::is_shell_name(stat.name) { Kind::Shell } else { Kind::Other };
    let process = Process {
        pid,
        started,
        age: uptime.saturating_sub(TICK.mul_f64(started as f64)),
        parent: stat.pid(Field::Parent).filter(|parent| *parent != getpid()),
        group: stat.pid(Field::Group)?,
        leads_session: stat.pid(Field::Session)? == pid,
        has_terminal: stat.number(Field::Terminal)? != 0,
        state,
        caught: mask("SigCgt:"),
        blocked: mask("SigBlk:"),
        ignored: mask("SigIgn:"),
        program: Program { name: stat.name.to_owned(), kind, ..Program::default() },
        stdin: Stdin::Hidden,
        outputs: Vec::new(),
    };
    let image = [Field::CodeStart, Field::ArgumentsStart].map(number_or_zero);
    let page_faults = [Field::PageFaults, Field::ChildrensPageFaults].map(number_or_zero);
    Some(Entry { process, has_threads, image, page_faults })
}
