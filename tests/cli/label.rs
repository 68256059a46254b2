//! `--label`.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use nix::libc::{SIGTERM, SIGUSR1};

use crate::support::{Job, Place, await_that, job};

#[test]
fn lines_are_whole_in_order_and_all_there() {
    let workers = r#"--nproc 4 --label sh -c 'seq -f "$RANK-out-%0200g" 3000; seq -f "$RANK-err-%g" 3000 >&2; printf last'"#;
    let output = job().shell(&format!("$TRAINIT --quiet {workers} 2>&1 | cat")).succeeded();
    for rank in 0..4 {
        let own: Vec<_> =
            output.lines().filter_map(|line| line.strip_prefix(&format!("[{rank}] "))).collect();
        let numbers = |stream: &str| {
            Vec::from_iter(own.iter().filter_map(|line| {
                line.strip_prefix(&format!("{rank}-{stream}-"))?.parse::<usize>().ok()
            }))
        };
        assert_eq!(
            [numbers("out"), numbers("err")],
            [Vec::from_iter(1..=3000), Vec::from_iter(1..=3000)]
        );
        assert!(own.contains(&"last"));
    }
    assert_eq!(output.lines().count(), 4 * 6001);
}

#[test]
fn half_a_line_waits_but_a_progress_bar_moves() {
    let mut live = job().start(Place::Subreaper, "--nproc 2 --label probe serve {rank}");
    let [mut first, mut second] = ["0", "1"].map(|rank| live.probe(rank));
    first.run("out half ");
    second.run(r"out whole\r\n\n");
    await_that(|| live.job.read("stdout").contains("[1] \n"));
    first.run(r"out done\n");
    first.run(r"err \r10%");
    await_that(|| live.job.read("stderr").ends_with("[0] 10%"));
    first.run(r"err \r20%");
    await_that(|| live.job.read("stderr").ends_with("20%"));
    second.run(r"err note\n");
    [first, second].iter_mut().for_each(|worker| worker.tell("exit 0"));
    let finished = live.finish();
    assert_eq!(finished.stderr, "\r[0] 10%\r[0] 20%\n[1] note\n");
    // On a machine that stalled for seconds, the half has been shown by itself.
    assert!(
        finished.stdout.contains("[1] whole\r\n[1] \n")
            && finished.stdout.ends_with("done\n")
            && !finished.stdout.contains("half [1]")
    );
}

#[test]
fn an_endless_line_takes_bounded_memory() {
    let script =
        r#"trainit --label sh -c 'head -c 100000000 /dev/zero; exec "$PROBE" serve worker'"#;
    let mut live = job().start_with(script, |command| _ = command.stdout(Stdio::null()));
    let _worker = live.probe("worker");
    assert!(live.status("VmHWM").trim_end_matches(" kB").parse::<usize>().unwrap() < 20_000);
}

#[test]
fn a_slow_reader_delays_no_signal_and_loses_nothing() {
    let script = r#"trainit --label sh -c 'seq 30000; exec "$PROBE" serve worker'"#;
    let mut live = job().start_with(script, |command| _ = command.stdout(Stdio::piped()));
    let mut worker = live.probe("worker");
    live.signal(SIGUSR1);
    worker.expect_signal(SIGUSR1);
    worker.tell("exit 0");
    worker.expect_end();
    let mut output = String::new();
    live.child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert_eq!((output.lines().count(), output.lines().last()), (30000, Some("[0] 30000")));
    live.finish().succeeded();
}

#[test]
fn the_last_output_of_a_tee_is_kept() {
    assert_eq!(
        job().run("--label bash -c 'exec > >(tee log); echo last'").succeeded(),
        "[0] last\n"
    );
}

fn lost_bytes(job: &Job) -> u64 {
    let report: serde_json::Value = serde_json::from_str(&job.read("report")).unwrap();
    report["lost_output_bytes"].as_u64().unwrap()
}

#[test]
fn a_stalled_reader_does_not_hold_up_the_exit_and_the_loss_is_counted() {
    let job = job();
    let mut live = job.start_with("trainit --label --report report seq 30000", |command| {
        command.stdout(Stdio::piped());
    });
    let mut unread = live.child.stdout.take().unwrap();
    live.finish().said(&["stdout", "stalled", "is lost"]).succeeded();
    let delivered = unread.read_to_end(&mut Vec::new()).unwrap();
    let written: usize = (1..=30000).map(|line| format!("[0] {line}\n").len()).sum();
    assert_eq!(lost_bytes(&job), (written - delivered) as u64);
}

#[test]
fn a_stalled_reader_does_not_keep_a_worker_from_saving() {
    let script = r#"trap 'seq 500000; touch saved; exit 7' TERM; "$PROBE" victim worker & wait"#;
    let job = job().file("script", script);
    let mut live = job.start_with("trainit --label sh script", |command| {
        command.stdout(Stdio::piped());
    });
    let (_unread, _worker) = (live.child.stdout.take(), live.probe("worker"));
    live.signal_at_rest(SIGTERM);
    live.finish().failed(7, &["stalled", "is lost"]);
    assert!(job.path("saved").exists());
}

#[test]
fn a_full_disk_is_named_once_and_costs_the_job_nothing() {
    let job = job();
    let line = "trainit --label --report report sh -c 'seq 200000 && echo end >&2'";
    let full = File::options().write(true).open("/dev/full").unwrap();
    let finished = job.start_with(line, |command| _ = command.stdout(full)).finish();
    assert_eq!(finished.stderr.matches("no space left").count(), 1, "{}", finished.stderr);
    finished.said(&["is lost", "[0] end"]).succeeded();
    let written: usize = (1..=200000).map(|line| format!("[0] {line}\n").len()).sum();
    assert_eq!(lost_bytes(&job), written as u64);
}
