//! Readers and disks that stall: none may hold trainit up or fail a job.

use std::io::Read;
use std::process::Stdio;

use nix::libc::{SIGTERM, SIGUSR1};

use crate::support::{Place, await_that, job, skip, unshared};

#[test]
fn an_unread_terminal_delays_no_signal_and_no_restart() {
    let script = r#"[ $RANK = 0 ] && exec seq 1000000; exec "$PROBE" serve worker"#;
    let pty = nix::pty::openpty(None, None).unwrap();
    let line = "trainit -c --nproc 2 --max-restarts 1 sh script";
    let mut live = job().file("script", script).start_with(line, |command| {
        command.stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave.try_clone().unwrap());
    });
    let mut worker = live.probe("worker");
    await_that(|| live.job.run("--status").stdout.contains("held up by the reader of stdout"));
    worker.tell("exit 3");
    let mut worker = live.probe("worker");
    live.signal(SIGUSR1);
    worker.expect_signal(SIGUSR1);
}

#[test]
fn a_stopped_terminal_does_not_keep_a_plain_trainit_from_killing() {
    let pty = nix::pty::openpty(None, None).unwrap();
    nix::sys::termios::tcflow(&pty.slave, nix::sys::termios::FlowArg::TCOOFF).unwrap();
    let mut live = job().start_with("trainit -v --grace 100ms probe serve worker", |command| {
        command.stderr(pty.slave.try_clone().unwrap());
    });
    let _worker = live.probe("worker");
    live.signal(SIGTERM);
    live.finish().failed(137, &[]);
}

#[test]
fn a_log_file_that_takes_nothing_delays_no_signal() {
    let mpirun = r#"#!/bin/sh
        [ $1 = --version ] && exec echo "mpirun (Open MPI) 4.1.4"; exec "$PROBE" serve mpirun"#;
    let job = job().script("mpirun", mpirun);
    job.shell("mkfifo log").succeeded();
    let mut log = std::fs::File::options().read(true).write(true).open(job.path("log")).unwrap();
    let size = nix::fcntl::fcntl(&log, nix::fcntl::FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
    let options =
        "-n 1 -s 1 --host-ip 127.0.0.1 --mpirun ./mpirun --log-level DEBUG --log-file log";
    let mut live = job.start(Place::Subreaper, &format!("dmlc-mpi {options} probe serve worker"));
    let [mut worker, _mpirun] = ["worker", "mpirun"].map(|name| live.probe(name));
    let line = "trainit: received SIGUSR1\n";
    let signals = 2 * size as usize / line.len();
    for _ in 0..signals {
        live.signal(SIGUSR1);
        worker.expect_signal(SIGUSR1);
    }
    let mut text = String::new();
    while text.matches(line).count() < signals {
        let mut buffer = [0; 4096];
        let count = log.read(&mut buffer).unwrap();
        text += str::from_utf8(&buffer[..count]).unwrap();
    }
}

#[test]
fn a_reader_that_holds_the_job_up_is_named() {
    let job = job();
    let mut live = job.start_with("trainit --max-restarts 1 seq 300000", |command| {
        command.stdout(Stdio::piped());
    });
    live.await_log("warning: the reader of stdout has held the job up for");
    assert_eq!(job.dump("--status=json")["held_up_by"], "the reader of stdout");
    let mut output = String::new();
    live.child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert_eq!(output.lines().count(), 300_000);
    live.finish().succeeded();
}

#[test]
fn long_lines_stay_whole_after_a_reader_has_paused() {
    const LENGTH: usize = 170_000;
    let mut job = job();
    for rank in ["0", "1", "2"] {
        job = job.file(rank, (rank.repeat(LENGTH) + "\n").repeat(8));
    }
    let line = "trainit --nproc 3 --max-restarts 1 sh -c 'exec cat $RANK'";
    let mut live = job.start_with(line, |command| _ = command.stdout(Stdio::piped()));
    await_that(|| job.run("--status").stdout.contains("held up by"));
    let mut output = String::new();
    live.child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert_eq!(output.lines().map(str::len).collect::<Vec<_>>(), [LENGTH; 24]);
}

#[test]
fn a_dead_mount_under_the_heartbeat_files_delays_no_signal_and_no_restart() {
    let Some(unshare) = unshared("--mount") else { return };
    // Nobody serves this filesystem, so every call on it waits.
    let mount = "mount -i -c -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 dead scratch";
    let script = format!(
        r#"[ $TRAINIT_JOB_RESTART_COUNT = 1 ] || {mount} || exit; exec "$PROBE" serve worker"#
    );
    let job = job().file("scratch/keep", "").file("script", script);
    let with_fuse = format!("{unshare} sh -c 'exec 7<>/dev/fuse; exec \"$@\"' sh");
    if job.shell(&format!("{with_fuse} {mount}")).status != Some(0) {
        return skip("this user can't mount FUSE");
    }
    let options = "-c --max-restarts 1 --hang-timeout 1s --env-file none --status-file status";
    let line = format!("{with_fuse} trainit {options} --start-timeout 1h sh script");
    let mut live = job.clone().env("TMPDIR", job.path("scratch")).start_with(&line, |_| {});
    for status in [3, 0] {
        let mut worker = live.probe("worker");
        worker.run("await-looks");
        live.signal(SIGUSR1);
        worker.expect_signal(SIGUSR1);
        worker.tell(&format!("exit {status}"));
    }
    live.finish().said(&["heartbeat and error files", "TMPDIR"]).succeeded();
}
