//! `--log-dir` and `--show-ranks`.

use crate::support::{Place, await_that, job};

#[test]
fn each_attempt_and_rank_has_a_log_with_both_streams() {
    let job = job().vars("TRAINIT_LOG_DIR=deep/logs");
    let script = "sh -c 'echo out $RANK; echo err $TRAINIT_JOB_RESTART_COUNT >&2; exit 3'";
    job.run(&format!("--hosts a,b --node-rank 1 --nproc 1 {script}")).failed(3, &[]);
    job.shell(&format!("$TRAINIT --nproc 1 --max-restarts 1 {script} 2>&1"));
    let logs = ["0/rank-1", "0/rank-0", "1/rank-0"]
        .map(|name| job.read(&format!("deep/logs/attempt-{name}.log")));
    assert_eq!(logs, ["out 1\nerr 0\n", "out 0\nerr 0\n", "out 0\nerr 1\n"]);
}

#[test]
fn a_job_that_the_platform_starts_again_keeps_the_earlier_log() {
    let job = job();
    for word in ["first", "second"] {
        job.run(&format!("--log-dir logs echo {word}")).succeeded();
    }
    assert_eq!(job.read("logs/attempt-0/rank-0.log"), "first\nsecond\n");
}

#[test]
fn watched_output_stays_in_order_and_byte_for_byte() {
    let script =
        r#"sh -c 'for n in $(seq 500); do echo out $n; echo err $n >&2; done; printf "\377\r."'"#;
    let job = job();
    job.shell(&format!("{script} >plain 2>&1; $TRAINIT --log-dir logs {script} >watched 2>&1"));
    job.shell("cmp plain watched && cmp plain logs/attempt-0/rank-0.log").succeeded();
}

#[test]
fn a_progress_bar_moves_on_the_console_and_in_the_log() {
    let mut live = job().start(Place::Subreaper, "--nproc 2 --log-dir logs probe serve {rank}");
    let [mut first, _second] = ["0", "1"].map(|rank| live.probe(rank));
    for percent in ["10%", "20%"] {
        first.run(&format!(r"err \r{percent}"));
        let shows = |name| live.job.path(name).exists() && live.job.read(name).ends_with(percent);
        await_that(|| shows("stderr") && shows("logs/attempt-0/rank-0.log"));
    }
}

#[test]
fn hidden_ranks_show_only_when_they_fail() {
    let job = job().vars("TRAINIT_SHOW_RANKS=0,2-3");
    let mut shown: Vec<_> =
        job.run("--nproc 5 printenv RANK").succeeded().lines().map(str::to_owned).collect();
    shown.sort();
    assert_eq!(shown, ["0", "2", "3"]);
    job.run("--nproc 2 --show-ranks 2 true").said(&["hides every rank"]);
    assert_eq!(job.run("--nproc 2 --show-ranks none echo quiet").stderr, "");
    let finished =
        job.run("--nproc 2 sh -c '[ $RANK = 0 ] || { seq 100; exit 3; }'").failed(3, &[]);
    assert!(
        finished.stdout.starts_with("81\n") && finished.stdout.ends_with("100\n"),
        "{finished:?}"
    );
}

#[test]
fn a_directory_that_cannot_be_made_starts_nothing_and_a_full_disk_is_one_warning() {
    let job = job().file("file", "").file("logs/attempt-0/other", "");
    job.refused("--log-dir file/logs", &["--log-dir", "file/logs"]);
    std::os::unix::fs::symlink("/dev/full", job.path("logs/attempt-0/rank-0.log")).unwrap();
    let finished =
        job.run("--log-dir logs seq 100000").said(&["no space left", "training goes on"]);
    assert_eq!(finished.stderr.lines().count(), 1);
    assert_eq!(finished.succeeded().lines().count(), 100_000);
}

#[test]
fn a_hang_says_when_progress_matched_none_of_the_lines() {
    let run = |glob: &str| {
        let options = format!("--hang-timeout 500ms --progress '{glob}'");
        job()
            .run(&format!("{options} sh -c 'echo Step 1 of 9; echo; exec sleep 600'"))
            .failed(124, &[])
    };
    let log = run("step *").said(&["--progress matched none", "'Step 1 of 9'"]).stderr;
    assert_eq!(log.matches("matched none").count(), 1);
    assert!(!run("Step *").stderr.contains("matched none"));
}
