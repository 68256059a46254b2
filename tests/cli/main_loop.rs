//! trainit's one loop: under floods of orphans and signals, with a log that nobody reads, and idle.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{SIGTERM, SIGUSR1};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Live, Place, await_that, job};

fn kibibytes(live: &Live) -> usize {
    live.status("RssAnon").trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn a_hundred_thousand_orphans_in_a_storm_of_signals_leave_nothing_behind() {
    let place = if Place::Pid1.is_possible() { Place::Pid1 } else { Place::Subreaper };
    let mut live = job().start(place, "--env-file none probe serve worker");
    let (mut worker, trainit, is_over) = (live.probe("worker"), live.pid(), AtomicBool::new(false));
    worker.run("child breeder");
    let mut breeder = live.probe("breeder");
    let mut memory = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                kill(trainit, Signal::SIGUSR1).unwrap();
                worker.expect_signal(SIGUSR1);
            }
        });
        for _ in 0..200 {
            breeder.tell("orphans 500");
            memory.push(breeder.next_line().map(|_| kibibytes(&live)));
        }
        is_over.store(true, Ordering::Relaxed);
    });
    assert!(memory[199].unwrap() <= memory[9].unwrap() + 32, "{memory:?}");
    let children =
        || std::fs::read_to_string(format!("/proc/{trainit}/task/{trainit}/children")).unwrap();
    await_that(|| children().trim() == worker.pid.to_string());
    worker.tell("exit 42");
    live.finish().failed(42, &[]);
}

#[test]
fn a_signal_at_any_instant_of_start_up_is_never_lost() {
    use std::os::unix::process::ExitStatusExt;
    let job = job();
    let mut commands = [
        "trainit -q sleep 1000",
        "trainit -q sh -c 'sleep 1000; exit'",
        "trainit -q --nproc 2 sleep 1000",
        "trainit -q --exec sleep 1000",
    ]
    .map(|line| job.command(line));
    for start in 0..1000 {
        let mut trainit = commands[start % 4].spawn().unwrap();
        // Work in place of a pause, spread from none to past the worker's start.
        (0..start * 8).for_each(|_| _ = nix::unistd::getppid());
        kill(Pid::from_raw(trainit.id() as i32), Signal::SIGTERM).unwrap();
        await_that(|| trainit.try_wait().unwrap().is_some());
        let status = trainit.wait().unwrap();
        assert!(
            status.code() == Some(143) || status.signal() == Some(SIGTERM),
            "start {start}: {status}"
        );
    }
}

#[test]
fn a_closed_or_full_stderr_neither_kills_nor_delays() {
    for is_closed in [true, false] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let capacity = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
        writer.write_all(&vec![b'x'; capacity as usize]).unwrap();
        let _reader = (!is_closed).then_some(reader);
        let mut live = job()
            .start_with("trainit -vv --hosts a,b --node-rank 0 probe serve worker", |command| {
                _ = command.stderr(writer)
            });
        let mut worker = live.probe("worker");
        for signal in [SIGUSR1, SIGUSR1, SIGTERM] {
            live.signal(signal);
            worker.expect_signal(signal);
        }
        worker.run("ping");
        worker.tell("exit 7");
        live.finish().failed(7, &[]);
    }
}

#[test]
fn an_idle_trainit_has_one_thread_and_waits_without_a_timeout() {
    for options in ["", "--label --grace 1s --wait-peers 1s"] {
        let mut live = job().start(Place::Subreaper, &format!("{options} probe serve worker"));
        let mut worker = live.probe("worker");
        live.signal(SIGUSR1);
        worker.expect_signal(SIGUSR1);
        let mut call = String::new();
        await_that(|| {
            call = std::fs::read_to_string(format!("/proc/{}/syscall", live.pid())).unwrap();
            call.starts_with(&format!("{} ", nix::libc::SYS_ppoll))
        });
        assert_eq!((call.split(' ').nth(3), live.status("Threads").as_str()), (Some("0x0"), "1"));
    }
}
