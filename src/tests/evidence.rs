//! Reading what real frameworks print. The samples are cut from PyTorch, TensorFlow, JAX and Python.

use std::time::Duration;

use crate::base::node::Node;
use crate::training::evidence::WorkerOutput;
use crate::training::suspect::{Activity, Condition, Hang, RankState};

fn remains(stderr: &str) -> WorkerOutput {
    WorkerOutput { stderr: stderr.to_owned(), ..WorkerOutput::default() }
}

const RAISED: &str = r#"Traceback (most recent call last):
  File "/app/train.py", line 5, in fault
    raise ValueError("shard 7 is empty")
    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
ValueError: shard 7 is empty
"#;

#[test]
fn the_exception_is_found_inside_a_data_loaders_and_before_a_finalizers() {
    let of_loader = r#"[rank1]: Traceback (most recent call last):
[rank1]:   File "/lib/python3.12/site-packages/torch/_utils.py", line 794, in reraise
[rank1]:     raise exception
[rank1]: ValueError: Caught ValueError in DataLoader worker process 0.
[rank1]: Original Traceback (most recent call last):
[rank1]:   File "/app/train.py", line 26, in __getitem__
[rank1]: ValueError: shard 7 is empty
"#;
    let of_finalizer = r#"Exception ignored in: <function Log.__del__ at 0x7f1c76e726c0>
Traceback (most recent call last):
  File "/app/log.py", line 9, in __del__
BrokenPipeError: [Errno 32] Broken pipe
"#;
    for stderr in [of_loader, &format!("{RAISED}{of_finalizer}")] {
        assert_eq!(remains(stderr).error_line().unwrap(), "ValueError: shard 7 is empty");
        assert!(!remains(stderr).blames_a_peer());
    }
    let long_ago = RAISED.to_owned() + &"step\n".repeat(200);
    assert_eq!(remains(&long_ago).error_line(), None);
}

#[test]
fn victims_are_told_from_culprits() {
    let of_tensorflow = r#"Traceback (most recent call last):
  File "/app/train.py", line 38, in <module>
tensorflow.python.framework.errors_impl.UnavailableError: Graph execution error:

Detected at node CollectiveReduceV2 defined at (most recent call last):
  File "/app/train.py", line 38, in <module>

Collective ops is aborted by: Error reported from /job:worker/task:1: The following tasks are unhealthy
"#;
    let of_jax = "F1225 19:17:44.009653 20265 client.h:80] Terminating process because the JAX \
                  distributed service detected fatal errors. This most likely indicates that \
                  another task died\n*** Check failure stack trace: ***\n"
        .to_owned()
        + &"    @     0x7f216b4f368b  std::_Function_handler<>::_M_invoke()\n".repeat(20);
    assert!(remains(of_tensorflow).blames_a_peer() && remains(&of_jax).blames_a_peer());

    let greeting = "I0000 coordination_service.h:529] task:1 has connected to coordination service";
    assert!(!remains(greeting).blames_a_peer());
    assert!(!remains(&format!("{RAISED}{of_jax}")).blames_a_peer());
}

const DUMP_OF_PYTHON_3_14: &str = r#"step 7
Fatal Python error: Aborted

Thread 0x00007f1c76e726c0 [Thread-1] (most recent call first):
  File "/usr/lib/python3.14/threading.py", line 1024 in run

Current thread 0x00007f1c77161540 [python] (most recent call first):
  File "/usr/lib/python3.14/selectors.py", line 415 in select
  File "/usr/lib/python3.14/multiprocessing/queues.py", line 113 in get
  File "/usr/lib/python3.14/site-packages/torch/utils/data/dataloader.py", line 725 in __next__
  File "/app/train.py", line 38 in <module>

Current thread's C stack trace (most recent call first):
  Binary file "/usr/bin/python", at _Py_DumpStack+0x4a [0x558ed757a397]

Extension modules: numpy._core._multiarray_umath, torch._C (total: 2)
"#;

#[test]
fn a_dump_gives_the_users_own_line_and_hides_no_last_words() {
    let remains = remains(DUMP_OF_PYTHON_3_14);
    let standing = RankState::unknown(String::new(), Condition::Running).with_output(&remains);
    assert_eq!(standing.stack, ["selectors.py:415 in select", "train.py:38 in <module>"]);
    assert_eq!(standing.activity, Activity::LoadingData);

    let last = remains.last_lines();
    assert_eq!(last[..2], ["step 7", "Fatal Python error: Aborted"]);
    assert!(last.len() == 5 && last[2].ends_with("line 415 in select"), "{last:?}");
}

/// Each rank's node, what it does, how many seconds it has been silent, and how often it printed.
fn suspect(ranks: &[(usize, Activity, u64, u32)]) -> Option<usize> {
    let entry =
        |(rank, (node, activity, silence, signs)): (usize, &(usize, Activity, u64, u32))| {
            let standing = RankState {
                rank: Some(rank),
                silent_for: Some(Duration::from_secs(*silence)),
                signs_of_progress: *signs,
                stack: vec![format!("{activity:?}")],
                activity: activity.clone(),
                ..RankState::unknown(String::new(), Condition::Running)
            };
            (Node { index: Some(*node), ..Node::default() }, standing)
        };
    let entries: Vec<_> = ranks.iter().enumerate().map(entry).collect();
    let workers: Vec<_> = entries.iter().map(|(node, standing)| (node, standing)).collect();
    Hang::of(&workers, Duration::ZERO, Duration::ZERO).suspect?.standing.rank
}

#[test]
fn a_rank_that_printed_only_at_its_start_did_not_fall_silent_first() {
    use Activity::Other;
    assert_eq!(suspect(&[(0, Other, 60, 500), (0, Other, 90, 4)]), None);
    assert_eq!(suspect(&[(0, Other, 60, 500), (0, Other, 61, 499)]), Some(1));
}

#[test]
fn a_node_whose_ranks_are_all_stuck_stands_out() {
    let rank = |node, activity| (node, activity, 60, 1);
    let (waiting, loading) = (Activity::InCollective, Activity::LoadingData);
    let job = |nodes: [usize; 4]| {
        let activities = [&waiting, &waiting, &loading, &loading];
        suspect(&[0, 1, 2, 3].map(|place| rank(nodes[place], activities[place].clone())))
    };
    assert_eq!(job([0, 0, 1, 1]), Some(2));
    assert_eq!(job([0, 1, 0, 1]), None);
    assert_eq!(job([0, 0, 0, 0]), None);
}
