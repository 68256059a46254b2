//! For how long `--keep-alive` and `--restart-reset` go on restarting.

use serde_json::json;

use crate::support::{Cluster, job};

const CHECKPOINTS: &str = "--checkpoints 'out/step-*' --checkpoint-marker done";
/// Each attempt before the sixth leaves a checkpoint, and fails.
const ADVANCING: &str = "n=$TRAINIT_JOB_RESTART_COUNT; [ $n = 5 ] && exit
    mkdir -p out/step-$n; touch out/step-$n/done; exit 9";

#[test]
fn three_attempts_that_get_no_further_end_the_job() {
    let job = job();
    let words = ["(2 of 3 attempts", "3 attempts in a row got no further"];
    job.run("--keep-alive --report report sh -c 'exit 9'").failed(9, &words);
    assert_eq!(job.json("report")["restarts"], 2);
}

#[test]
fn a_new_checkpoint_in_each_attempt_keeps_the_job_alive() {
    let job = job().file("script", ADVANCING);
    let finished = job.run(&format!("--keep-alive {CHECKPOINTS} --report report sh script"));
    finished.said(&["restarting (the job got further)"]).succeeded();
    assert_eq!(job.json("report")["restarts"], 5);
}

#[test]
fn so_does_one_on_any_node() {
    let script = format!("[ $RANK = 0 ] && exit; {ADVANCING}");
    for node in Cluster::of(2).start_all(&format!("--keep-alive {CHECKPOINTS} sh -c '{script}'")) {
        let job = node.job.clone();
        node.finish().succeeded();
        assert_eq!(job.json("report")["restarts"], 5);
    }
}

#[test]
fn an_old_checkpoint_is_no_progress() {
    let job = job().file("out/step-1/done", "");
    job.run(&format!("--keep-alive {CHECKPOINTS} false")).failed(1, &["no", "new checkpoint"]);
}

#[test]
fn options_beside_it_win() {
    let job = job().file("script", ADVANCING);
    job.run(&format!("--keep-alive --max-restarts 1 {CHECKPOINTS} sh script"))
        .failed(9, &["spent"]);
    job.run("--keep-alive --fatal-exit 9 sh script").failed(9, &["--fatal-exit"]);
    job.run("--keep-alive --hang-timeout 0.3 sleep 1000").failed(124, &["no progress for 300ms"]);
}

#[test]
fn time_spent_hanging_refills_no_budget() {
    let arguments = "--max-restarts 1 --restart-reset 0.3 --hang-timeout 0.5 sleep 1000";
    let alone =
        job().vars("TRAINIT_REPORT=report").start_with(&format!("trainit {arguments}"), |_| {});
    for node in Cluster::of(2).start_all(arguments).into_iter().chain([alone]) {
        let job = node.job.clone();
        node.finish().failed(124, &["spent"]);
        let report = job.json("report");
        assert_eq!(json!([report["hang"], report["restarts"]]), json!([true, 1]));
    }
}
