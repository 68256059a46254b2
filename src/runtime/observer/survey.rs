//! Reading the CPU and I/O of ranks and their children from `/proc`.
//!
//! That takes milliseconds on a large node, and may wait for a stuck process, so a thread does it.

use std::collections::BTreeMap;
use std::fs;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::thread::Builder;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::traffic;
use crate::process_tree::table::{Process, State};
use crate::runtime::procfs::{self, Descriptor};
use crate::sys::files::read_generated;
use crate::sys::threads::STACK_BYTES;
use crate::training::sample::Condition;
use crate::training::usage::{ProcessUsage, ThreadUsage, Usage};

/// `/proc` counts time in hundredths of a second on every architecture that trainit runs on.
const TICK: Duration = Duration::from_millis(10);

/// Which processes to read.
pub struct Request {
    /// Each is read with its descendants, ...
    pub roots: Vec<Pid>,
    /// ... but for these and theirs, which count for themselves.
    pub boundaries: Vec<Pid>,
    pub observer_threads: Vec<i32>,
}

pub struct Reading {
    pub root: Pid,
    pub time: Instant,
    pub condition: Condition,
    pub usage: Usage,
    /// The topmost Python among the root and its descendants.
    pub python: Option<Pid>,
}

/// At most one is under way, so a read that never returns costs one thread.
#[derive(Default)]
pub struct Survey(Option<Receiver<Vec<Reading>>>);

impl Survey {
    pub fn is_under_way(&self) -> bool {
        self.0.is_some()
    }

    pub fn start(&mut self, request: Request) {
        if self.is_under_way() || !procfs::is_available() {
            return;
        }
        let (sender, receiver) = channel();
        let work = move || drop(sender.send(request.read()));
        if Builder::new().stack_size(STACK_BYTES).spawn(work).is_ok() {
            self.0 = Some(receiver);
        }
    }

    pub fn take_readings(&mut self) -> Vec<Reading> {
        match self.0.as_ref().map(Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => Vec::new(),
            Some(result) => {
                self.0 = None;
                result.unwrap_or_default()
            }
        }
    }
}

impl Request {
    fn read(&self) -> Vec<Reading> {
        let processes = procfs::descendants();
        let traffic = traffic::bytes_by_socket();
        let read = |root: &Pid| {
            let top = processes.iter().find(|process| process.pid == *root)?;
            let mut usage = Usage::default();
            let family = self.family_of(*root, &processes);
            for pid in &family {
                procfs::as_owner_of(*pid, || self.add_process(*pid, &traffic, &mut usage));
            }
            let python = family.into_iter().find(|pid| is_python(*pid));
            let (time, condition) = (Instant::now(), condition(top));
            Some(Reading { root: *root, time, condition, usage, python })
        };
        self.roots.iter().filter_map(read).collect()
    }

    /// `processes` has the parents first.
    fn family_of(&self, root: Pid, processes: &[Process]) -> Vec<Pid> {
        let mut family = vec![root];
        for process in processes {
            let is_child = process.parent.is_some_and(|parent| family.contains(&parent));
            if is_child && !self.boundaries.contains(&process.pid) {
                family.push(process.pid);
            }
        }
        family
    }

    fn add_process(&self, pid: Pid, traffic: &BTreeMap<u32, u64>, usage: &mut Usage) {
        let process = ProcessUsage { cpu: cpu_time(pid), bytes: file_bytes(pid) };
        usage.processes.insert(pid.as_raw(), process);
        for entry in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            if let Ok(thread) = entry.file_name().to_string_lossy().parse()
                && !self.observer_threads.contains(&thread)
                && let Some(found) = thread_usage(pid, thread)
            {
                usage.threads.insert(thread, found);
            }
        }
        let inodes = Descriptor::all_of(pid).filter_map(|descriptor| socket_inode(&descriptor));
        usage.sockets.extend(inodes.filter_map(|inode| Some((inode, *traffic.get(&inode)?))));
    }
}

fn condition(process: &Process) -> Condition {
    match process.state {
        State::Suspended => Condition::Suspended,
        State::Uninterruptible => Condition::Uninterruptible,
        State::Running | State::Ended(_) => Condition::Running,
    }
}

fn is_python(pid: Pid) -> bool {
    let program = procfs::as_owner_of(pid, || fs::read_link(format!("/proc/{pid}/exe")));
    let program = program.unwrap_or_default();
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}

fn read(pid: Pid, file: &str) -> String {
    read_generated(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

/// User and system time, its own and that of the children it has waited for.
fn cpu_time(pid: Pid) -> Duration {
    let stat = read(pid, "stat");
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: u64 = fields.skip(11).take(4).filter_map(|field| field.parse::<u64>().ok()).sum();
    TICK.mul_f64(ticks as f64)
}

fn file_bytes(pid: Pid) -> u64 {
    let count = |line: &str| {
        line.strip_prefix("rchar: ").or(line.strip_prefix("wchar: "))?.parse::<u64>().ok()
    };
    read(pid, "io").lines().filter_map(count).sum()
}

fn thread_usage(pid: Pid, thread: i32) -> Option<ThreadUsage> {
    let line = read(pid, &format!("task/{thread}/schedstat"));
    let mut numbers = line.split_whitespace().map(|field| field.parse::<u64>().ok());
    let cpu = Duration::from_nanos(numbers.next()??);
    Some(ThreadUsage { cpu, turns: numbers.nth(1)?? })
}

fn socket_inode(descriptor: &Descriptor) -> Option<u32> {
    descriptor.target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
