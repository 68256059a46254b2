//! Reading what real frameworks print. The samples are cut from PyTorch, TensorFlow, JAX and Python.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::training::evidence::{Exception, ScriptEnd, WorkerOutput};
use crate::training::suspect::{Activity, Condition, RankState};

fn output(stderr: &str) -> WorkerOutput {
    WorkerOutput { stderr: stderr.to_owned(), ..WorkerOutput::default() }
}

const RAISED: &str = r#"Traceback (most recent call last):
  File "/app/train.py", line 5, in <module>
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
        assert_eq!(output(stderr).error_line().unwrap(), "ValueError: shard 7 is empty");
        assert!(!output(stderr).blames_a_peer());
    }
    let long_ago = RAISED.to_owned() + &"step\n".repeat(200);
    assert_eq!(output(&long_ago).error_line(), None);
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
    assert!(output(of_tensorflow).blames_a_peer() && output(&of_jax).blames_a_peer());

    let greeting = "I0000 coordination_service.h:529] task:1 has connected to coordination service";
    assert!(!output(greeting).blames_a_peer());
    assert!(!output(&format!("{RAISED}{of_jax}")).blames_a_peer());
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
    let dumped = output(DUMP_OF_PYTHON_3_14);
    let state = RankState::unknown(String::new(), Condition::Running).with_output(&dumped);
    assert_eq!(state.stack, ["selectors.py:415 in select", "train.py:38 in <module>"]);
    assert_eq!(state.activity, Activity::LoadingData);

    let last = dumped.last_lines();
    assert_eq!(last[..2], ["step 7", "Fatal Python error: Aborted"]);
    assert!(last.len() == 5 && last[2].ends_with("line 415 in select"), "{last:?}");
}

const LOGGED: &str = r#"ERROR:root:upload failed, retrying
Traceback (most recent call last):
  File "<string>", line 3, in <module>
ConnectionResetError: reset by peer
"#;

#[test]
fn a_traceback_that_was_survived_is_not_the_cause_of_a_later_exit() {
    let in_a_function = RAISED.replace("<module>", "upload");
    let in_a_thread = "Exception in thread Thread-1:\n".to_owned()
        + &RAISED.replace("<module>", "_bootstrap_inner");
    for survived in [LOGGED, &in_a_function, &in_a_thread] {
        let output = output(&format!("{survived}loss is NaN\n"));
        assert_eq!(output.error_line(), None, "{survived}");
        assert!(!output.has_raised() && !output.blames_a_peer(), "{survived}");
    }
    // A script that logs its error and exits has ended over it.
    assert_eq!(output(LOGGED).error_line().unwrap(), "ConnectionResetError: reset by peer");
}

#[test]
fn the_observer_settles_whether_an_exception_was_caught() {
    let seen = |end| WorkerOutput { script_end: Some(end), ..output(&format!("{RAISED}bye\n")) };
    assert!(output(&format!("{RAISED}bye\n")).has_raised());
    assert_eq!(seen(ScriptEnd::Exited { status: None }).error_line(), None);
    let uncaught = Exception { message: "KeyError: 'x'\nmore".to_owned(), traceback: None };
    assert_eq!(seen(ScriptEnd::Raised(uncaught)).error_line().unwrap(), "KeyError: 'x'");
}

fn raised_in(file: &str, message: &str) -> WorkerOutput {
    output(&format!(
        "Traceback (most recent call last):\n  File \"/app/train.py\", line 9, in <module>\n  \
         File \"/lib/python3.12/{file}\", line 1, in call\n{message}\n"
    ))
}

#[test]
fn a_broken_connection_to_storage_is_a_ranks_own_fault() {
    let reset = "ConnectionResetError: [Errno 104] Connection reset by peer";
    let refused = "urllib3.exceptions.NewConnectionError: [Errno 111] Connection refused";
    assert!(!raised_in("socket.py", reset).blames_a_peer());
    assert!(!raised_in("site-packages/urllib3/connection.py", refused).blames_a_peer());
    assert!(!raised_in("site-packages/torch/distributed/checkpoint/fs.py", reset).blames_a_peer());

    let of_gloo = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Read error: Connection reset";
    let of_store = "RuntimeError: Connection reset by peer";
    assert!(raised_in("site-packages/trainer/loop.py", of_gloo).blames_a_peer());
    assert!(raised_in("site-packages/torch/distributed/utils.py", of_store).blames_a_peer());
}

#[test]
fn a_collectives_timeout_is_told_from_a_lost_peer() {
    let of_gloo = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting \
                   3000ms for recv operation to complete";
    let of_nccl = "[rank0]:[E1226 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective \
                   operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)\n"
        .to_owned()
        + &"[rank0]:[E1226 ProcessGroupNCCL.cpp:1806] Exception detected\n".repeat(12);
    let c10d = "site-packages/torch/distributed/distributed_c10d.py";
    assert!(raised_in(c10d, of_gloo).timed_out_in_collective());
    assert!(output(&of_nccl).timed_out_in_collective() && output(&of_nccl).blames_a_peer());
    assert!(!raised_in(c10d, "RuntimeError: Connection closed by peer").timed_out_in_collective());
    assert!(!raised_in("socket.py", "TimeoutError: timed out").timed_out_in_collective());
}

const CUDA_ERROR: &str =
    "torch.AcceleratorError: CUDA error: an illegal memory access was encountered
Search for `cudaErrorIllegalAddress' in the runtime's documentation for more information.
CUDA kernel errors might be asynchronously reported at some other API call.
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.";

fn state_after(stderr: &str) -> RankState {
    RankState::unknown(String::new(), Condition::Running).with_output(&output(stderr))
}

fn thread(frames: &str) -> String {
    format!("\nThread 0x00007f1c76e726c0 (most recent call first):\n{frames}")
}

#[test]
fn a_cuda_error_of_several_lines_is_found_in_a_rank_that_cannot_exit() {
    let raised = raised_in("site-packages/torch/nn/functional.py", CUDA_ERROR);
    assert!(raised.has_raised());
    let at_exit = thread("  File \"/lib/site-packages/torch/cuda/__init__.py\", line 9 in sync\n");
    for dump in ["", &format!("Fatal Python error: Aborted\n{at_exit}")] {
        let activity = state_after(&format!("{}{dump}", raised.stderr)).activity;
        assert_eq!(activity, Activity::Raised(CUDA_ERROR.lines().next().unwrap().to_owned()));
    }
}

#[test]
fn a_dump_of_very_many_or_very_deep_threads_is_not_misread() {
    let pool = thread(&"  File \"/app/pool.py\", line 3 in work\n".repeat(100));
    let main = thread("  File \"/app/train.py\", line 7 in <module>\n");
    let without_main = format!("Fatal Python error: Aborted\n{}\n...\n", pool.repeat(100));
    assert_eq!(state_after(&without_main).activity, Activity::Unknown);

    let whole = format!("Fatal Python error: Aborted\n{}{main}", pool.repeat(64));
    for kept in 32_000..32_100 {
        assert_eq!(state_after(&whole[whole.len() - kept..]).stack, ["train.py:7 in <module>"]);
    }
}

#[test]
fn a_hung_import_is_named() {
    let importing = |path: &str| {
        let frames = format!(
            "  File \"/lib/python3.12/socket.py\", line 1 in connect\n  \
             File \"{path}\", line 2 in <module>\n  \
             File \"<frozen importlib._bootstrap>\", line 488 in _call_with_frames_removed\n  \
             File \"/app/train.py\", line 1 in <module>\n"
        );
        state_after(&format!("Fatal Python error: Aborted\n{}", thread(&frames))).activity
    };
    let module = |name: &str| Activity::Importing(name.to_owned());
    assert_eq!(importing("/lib/site-packages/hub/client/__init__.py"), module("hub.client"));
    assert_eq!(importing("/app/data.py"), module("data"));
}

proptest! {
    #![proptest_config(crate::tests::config())]

    #[test]
    fn any_mix_of_these_lines_can_be_read(picks in vec((any::<Index>(), 0..60usize), 0..30)) {
        let all = [RAISED, LOGGED, CUDA_ERROR, DUMP_OF_PYTHON_3_14, "...\n[rank1]: \né\r"].concat();
        let lines: Vec<_> = all.lines().collect();
        let cut = |(line, length): &(Index, usize)| {
            let line = line.get(&lines);
            line[..line.floor_char_boundary(length * 3)].to_owned() + "\n"
        };
        let stderr: String = picks.iter().map(cut).collect();
        let output = output(&stderr);
        prop_assert!(output.error_line().is_none_or(|line| stderr.contains(&line)));
        prop_assert!(!output.has_raised() || output.error_line().is_some());
        prop_assert!(!output.timed_out_in_collective() && state_after(&stderr).stack.len() <= 4);
    }
}
