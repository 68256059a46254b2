//! Whether a rank is at work, and which processes are ranks.

use std::time::{Duration, Instant};

use crate::base::process::Pid;
use crate::training::messages::{Hello, Report};
use crate::training::roles::{self, Role};
use crate::training::tracker::{Periods, Tracker};
use crate::training::usage::{ProcessUsage, ThreadUsage, Usage};

const MAIN: i32 = 100;
const OTHER: i32 = 101;

/// What a rank does in each half second.
#[derive(Default, Clone, Copy)]
struct Doing {
    place: i64,
    backlog: u32,
    /// A thread, its milliseconds of CPU, and in how many turns.
    cpu: (i32, u64, u64),
    file_bytes: u64,
    network_bytes: u64,
    /// How many other ranks poll its store, each over a socket of its own.
    pollers: u32,
    holds_gil: bool,
}

fn tracker(now: Instant, pid: i32, hello: Hello) -> Tracker {
    Tracker::observed(now, Periods::within(Duration::from_secs(60)), hello, Pid::from_raw(pid))
}

/// The share of a minute's second half in which the rank counts as at work.
fn share_at_work(doing: impl Fn(i64) -> Doing) -> f64 {
    let start = Instant::now();
    let mut tracker = tracker(start, MAIN, Hello::default());
    let mut usage = Usage::default();
    let mut at_work = 0.0;
    for tick in 0..120 {
        let now = start + Duration::from_millis(500) * tick;
        let it = doing(tick.into());
        if !it.holds_gil {
            let report = Report { place: it.place, backlog: it.backlog, ..Report::default() };
            tracker.note_report(now, report);
        }
        let cpu = Duration::from_millis(it.cpu.1);
        let thread: &mut ThreadUsage = usage.threads.entry(it.cpu.0).or_default();
        thread.cpu += cpu;
        thread.turns += it.cpu.2;
        let process: &mut ProcessUsage = usage.processes.entry(MAIN).or_default();
        process.cpu += cpu;
        process.bytes += it.file_bytes;
        *usage.sockets.entry(1).or_default() += it.network_bytes;
        for poller in 0..it.pollers {
            *usage.sockets.entry(2 + poller).or_default() += 30;
            process.bytes += 30;
        }
        if tick % 4 == 0 {
            tracker.note_usage(now, usage.clone());
        }
        if tick >= 60 && tracker.sample(now).is_at_work {
            at_work += 1.0;
        }
    }
    at_work / 60.0
}

fn idle() -> Doing {
    Doing::default()
}

#[test]
fn computing_moving_and_transferring_are_work() {
    let spinning_once_in_a_collective =
        |tick| Doing { backlog: 1, holds_gil: tick > 0, cpu: (MAIN, 500, 1), ..idle() };
    let cases: [&dyn Fn(i64) -> Doing; 8] = [
        &|_| Doing { cpu: (MAIN, 500, 1), ..idle() },
        // On a crowded machine.
        &|_| Doing { cpu: (OTHER, 40, 10), ..idle() },
        &|_| Doing { file_bytes: 50_000, ..idle() },
        &|_| Doing { network_bytes: 50_000, ..idle() },
        &|tick| Doing { place: tick / 2 % 2, ..idle() },
        &spinning_once_in_a_collective,
        // A collective that is merely large, and work that overlaps with a collective.
        &|_| Doing { backlog: 1, network_bytes: 50_000, ..idle() },
        &|tick| Doing { backlog: 1, place: tick, ..idle() },
    ];
    for (case, doing) in cases.iter().enumerate() {
        assert_eq!(share_at_work(doing), 1.0, "case {case}");
    }
}

#[test]
fn polling_spinning_for_a_collective_and_a_loggers_bursts_are_not() {
    let cases: [&dyn Fn(i64) -> Doing; 8] = [
        &|_| idle(),
        &|_| Doing { pollers: 2000, ..idle() },
        &|_| Doing { pollers: 2000, backlog: 1, ..idle() },
        &|tick| Doing { cpu: (MAIN, 40, 500), place: (tick % 7 == 0).into(), ..idle() },
        &|tick| Doing { backlog: 1, cpu: (MAIN, 500, 1), place: tick % 3, ..idle() },
        &|_| Doing { file_bytes: 2_000, network_bytes: 2_000, ..idle() },
        &|tick| Doing { network_bytes: if tick % 30 == 0 { 1 << 20 } else { 0 }, ..idle() },
        &|tick| Doing { cpu: (OTHER, if tick % 30 == 0 { 400 } else { 0 }, 1), ..idle() },
    ];
    for (case, doing) in cases.iter().enumerate() {
        assert_eq!(share_at_work(doing), 0.0, "case {case}");
    }
}

/// Each process's parent, whether it was launched as a rank, its rank and its steps.
fn roles_of(processes: &[(Option<i32>, bool, usize, u64)]) -> Vec<Role> {
    let now = Instant::now();
    let mut trackers = Vec::new();
    for (pid, &(parent, is_launched, rank, steps)) in (0..).zip(processes) {
        let mut tracker = tracker(now, pid, Hello { parent, is_launched, ..Hello::default() });
        tracker.note_report(now, Report { rank: Some(rank), steps, ..Report::default() });
        trackers.push(tracker);
    }
    roles::of(&trackers.iter().collect::<Vec<_>>())
}

#[test]
fn ranks_are_told_from_their_launchers_and_helpers() {
    use Role::{Helper, Launcher, Rank};
    let torchrun = [(None, true, 0, 0), (Some(0), true, 0, 0), (Some(0), true, 1, 0)];
    assert_eq!(roles_of(&torchrun), [Launcher, Rank, Rank]);
    let lightning = [(None, true, 0, 5), (Some(0), true, 1, 5), (Some(1), false, 1, 9)];
    assert_eq!(roles_of(&lightning), [Rank, Rank, Helper]);
    let spawn = [(None, true, 0, 0), (Some(0), false, 0, 5), (Some(0), false, 1, 5)];
    assert_eq!(roles_of(&spawn), [Launcher, Rank, Rank]);
    let in_a_circle = [(Some(1), false, 0, 0), (Some(0), false, 0, 0)];
    assert_eq!(roles_of(&in_a_circle), [Rank, Rank]);
}
