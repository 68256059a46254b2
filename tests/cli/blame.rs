//! Which worker is named as the cause, on one node and on several.

use nix::libc::SIGTERM;
use serde_json::json;

use crate::support::{Cluster, Place, await_that, job};

const LOST_PEER: &str = r"err RuntimeError: Connection closed by peer\n";

#[test]
fn a_rank_on_its_way_out_keeps_its_status_when_its_victim_dies_first() {
    let options = "--nproc 2 --max-restarts 1 --fatal-exit 42 --report report";
    let mut live = job().start(Place::Subreaper, &format!("{options} probe victim {{rank}}"));
    let [mut victim, mut culprit] = ["0", "1"].map(|rank| live.probe(rank));
    victim.run(LOST_PEER);
    victim.tell("exit 1");
    await_that(|| live.job.dump("--status=json")["phase"] == "stopping");
    culprit.tell("exit 42");
    let job = live.job.clone();
    live.finish().failed(42, &["rank 1 exited with status 42", "--fatal-exit"]);
    assert_eq!(job.json("report")["first_failure"]["rank"], 1);
}

#[test]
fn so_does_one_on_another_node() {
    let arguments = "--max-restarts 1 --fatal-exit 42 probe victim worker";
    let mut nodes = Cluster::of(2).start_all(arguments);
    let [mut victim, mut culprit] = [0, 1].map(|node| nodes[node].probe("worker"));
    victim.run(LOST_PEER);
    victim.tell("exit 1");
    await_that(|| nodes[1].job.dump("--status=json")["phase"] == "stopping");
    culprit.tell("exit 42");
    for node in nodes {
        node.finish().failed(42, &["rank 1 exited with status 42"]);
    }
}

#[test]
fn a_save_that_fails_during_the_stop_does_not_outrank_the_first_failure() {
    let options = "--nproc 2 --log-dir logs --report report";
    let mut live = job().start(Place::Subreaper, &format!("{options} probe serve {{rank}}"));
    let [mut other, mut culprit] = ["0", "1"].map(|rank| live.probe(rank));
    culprit.tell("exit 3");
    other.expect_signal(SIGTERM);
    other.run(r"err Traceback (most recent call last):\nOSError: no space left\n");
    other.tell("exit 1");
    live.finish().failed(3, &["rank 1 exited with status 3"]);
}

#[test]
fn a_traceback_that_was_logged_and_survived_is_not_the_cause() {
    let script = r#"printf 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nConnectionResetError: reset\n' >&2
        seq -f 'step %g' 20 >&2; echo 'loss is NaN' >&2; exit 1"#;
    let job = job().file("script", script);
    job.run("--log-dir logs --report report sh script").failed(1, &["loss is NaN"]);
    assert_eq!(job.json("report")["first_failure"]["exception"], json!(null));
}

#[test]
fn the_cause_reaches_an_inherited_tee() {
    for place in Place::with_proc() {
        let script = "exec > >(tee log) 2>&1; exec $TRAINIT --hang-timeout 0.3 sleep 1000";
        let job = job().file("entrypoint", script);
        let status = job.shell(&format!("{} bash entrypoint", place.prefix())).status;
        assert_eq!((status, job.read("log").contains("the job hung")), (Some(124), true));
    }
}
