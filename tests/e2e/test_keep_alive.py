"""`--hang-timeout auto` both ways: healthy jobs that look hung, and hung ones that look healthy."""

import os
import re
import signal
import sys
import time

import pexpect
import pytest
from harness.containers import unique_name
from harness.paths import program
from harness.process import DEADLINE_SECONDS
from harness.results import log, report
from odd_jobs import AUTO, PYTHON, REPORT, SCRIPT, Job, each_of, linked
from workers.oddities import SECONDS

# JAX and Keras show no steps, so this limit holds for the whole job.
NO_STEPS = f"{AUTO} --start-timeout=3s"
# Only a fixed limit, or the framework's timeout, ends a job in which a rank keeps computing.
FIXED = "--hang-timeout=4s --start-timeout=30s"

TORCHRUN = [program("torch", "torchrun"), "--nproc-per-node=2"]
ACCELERATE = [program("torch", "accelerate"), "launch", "--multi_gpu", "--num_processes=2"]
WRAPPER = ["sh", "-c", '"$@"; exit $?', "sh", *PYTHON]

HEALTHY = {
    "long-import": Job("ddp 1:long_import:start"),
    "compiling": Job("ddp 0:compile_a_function"),
    "one-long-call": Job("ddp 0:one_long_call"),
    "computing-with-the-gil": Job("ddp 0:compute_holding_the_gil"),
    "upload-from-memory": Job("ddp 0:upload_from_memory", in_ci=True),
    "upload-by-a-child": Job("ddp 0:upload_by_a_child", launcher=WRAPPER),
    "first-slow-save": Job("ddp 0:slow_save"),
    "calls-to-a-service": Job("ddp 0:wait_in_several_places"),
    "slow-loader": Job("ddp 1:evaluate:loader"),
    "counters-out-of-order": Job("ddp all:complete_out_of_order 0:evaluate"),
    "others-spin-as-on-gpus": Job("ddp 0:evaluate all:wait_as_for_a_gpu"),
    "work-after-the-group": Job("ddp all:leave_the_group:end 0:one_long_call:end"),
    "accumulation": Job("ddp_with_accumulation"),
    "two-optimizers": Job("ddp_with_two_optimizers 0:evaluate"),
    "sub-group": Job("ddp 0:talk_in_a_subgroup 1:talk_in_a_subgroup", nproc=3),
    "pipeline": Job("ddp all:pass_along_a_pipeline"),
    "spawn": Job("spawn 0:evaluate", nproc=1),
    "fork": Job("fork 0:evaluate", nproc=1),
    "torchrun": Job("ddp 0:slow_save", nproc=1, launcher=TORCHRUN),
    "fsdp2-linked": linked("fsdp2 1:evaluate", in_ci=True),
    "trainer-linked": linked("trainer 0:upload_by_a_child all:evaluate:evaluation"),
    "lightning-silent": Job("lightning", options=FIXED, steps=400),
    "lightning-launching": Job("lightning 0:evaluate", nproc=1),
    "accelerate": Job("accelerate 0:evaluate", nproc=1, launcher=ACCELERATE),
    "jax-linked": linked("jax 0:evaluate", options=NO_STEPS),
    "keras": Job("keras 0:upload_from_memory", nproc=1, options=NO_STEPS),
}

BROKEN = {
    "deadlock-linked": linked("ddp 1:deadlock", words="in deadlock", in_ci=True),
    "stuck-loader": Job("ddp 1:deadlock:loader", words="waiting for its data loader"),
    "held-gil-linked": linked("ddp 1:hold_the_gil", words="in hold_the_gil"),
    "sigstop": Job("ddp 1:stop_itself", words="stopped by a signal"),
    "cannot-exit": Job("ddp 1:raise_and_linger", words="RuntimeError: CUDA error"),
    "stuck-finally": Job("ddp 1:raise_into_a_stuck_finally", words="RuntimeError: CUDA error"),
    "warnings-go-on": Job("ddp 1:deadlock_and_warn"),
    "polling": Job("ddp 0:poll_for_a_file", suspect=0, words="in poll_for_a_file"),
    "stuck-import": Job("ddp 1:stuck_import", words="importing stuck_library"),
    "stuck-child": Job("ddp 1:wait_for_a_child", launcher=WRAPPER),
    "silent-server": Job("ddp 0:wait_for_a_server", suspect=0),
    "others-spin-as-on-gpus": Job("ddp 1:deadlock all:wait_as_for_a_gpu", in_ci=True),
    "skipped-collective": Job(
        "ddp 0:reduce_in_a_second_world 2:reduce_in_a_second_world", nproc=3, words="skipped"
    ),
    "chain-of-sub-groups": Job("ddp 2:deadlock 1:reduce_in_the_last_two", nproc=3, suspect=2),
    "pipeline": Job("ddp 0:deadlock all:pass_along_a_pipeline", suspect=0),
    "spinning": Job("ddp 1:spin", options=FIXED, words="in spin"),
    "spinning-with-the-gil": Job("ddp 1:spin_holding_the_gil all:reduce_with_a_timeout"),
    "timeout-linked": linked("ddp 1:spin all:reduce_with_a_timeout", words="timed out"),
    "spawn": Job("spawn 1:deadlock", nproc=1),
    "fork": Job("fork 1:deadlock", nproc=1),
    "torchrun": Job("ddp 1:stop_itself", nproc=1, launcher=TORCHRUN, words="stopped by a signal"),
    "fsdp2": Job("fsdp2 1:deadlock"),
    "trainer-linked": linked("trainer 0:deadlock:evaluation", suspect=0, words="data loader"),
    "lightning-launching": Job("lightning 1:deadlock", nproc=1),
    "accelerate": Job("accelerate 1:deadlock", nproc=1, launcher=ACCELERATE),
    "jax-linked": linked("jax 1:deadlock", options=NO_STEPS, words="in deadlock"),
    "jax-cannot-exit": Job("jax 1:raise_an_error", options=NO_STEPS, words="shard 7 is empty"),
    "keras": Job("keras 0:deadlock", nproc=1, options=NO_STEPS, suspect=None, words="in deadlock"),
}


def assert_untouched(shared):
    ending = report(shared)
    assert (ending["outcome"], ending["restarts"]) == ("succeeded", 0)
    assert (shared / "weights-0").exists()


@each_of(HEALTHY)
def test_a_healthy_job_is_left_alone(cluster, job):
    for node in job.start(cluster):
        node.succeeds()
        assert "without the observer" not in log(node)
    assert_untouched(cluster.shared)


@each_of(BROKEN)
def test_a_broken_job_is_ended(cluster, job):
    nodes = job.start(cluster)
    assert [node.wait() for node in nodes] == [124] * job.nodes
    ending = report(cluster.shared)
    assert (ending["exit_code"], ending["hang"]) == (124, True)
    if job.suspect is not None:
        assert ending["first_failure"]["rank"] == job.suspect
    for node in nodes:
        assert job.words in log(node).partition("the job hung")[2]


@pytest.mark.long
def test_healthy_job_that_is_suspended(cluster):
    (running,) = Job("ddp 0:announce", steps=100).start(cluster)
    running.wait_for((cluster.shared / "announced").exists, "the odd step")
    # As Slurm suspends a job: trainit and its workers alike.
    pids = [pid for pid, line in cluster.processes().items() if SCRIPT in line]
    assert len(pids) == 3
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(SECONDS)
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    running.succeeds()
    assert_untouched(cluster.shared)


@pytest.mark.long
def test_healthy_job_at_a_breakpoint(docker):
    words = [AUTO, REPORT, *PYTHON, SCRIPT, "lightning", "0:debug"]
    argv = docker.command(unique_name(), *words, env={"TERM": "dumb"}, options=["-it"])
    terminal = pexpect.spawn(argv[0], argv[1:], encoding="utf-8", timeout=DEADLINE_SECONDS)
    terminal.logfile_read = sys.stdout
    terminal.expect_exact("(Pdb)")
    # The time at the prompt is what is tested.
    time.sleep(SECONDS)
    terminal.sendline("continue")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
    assert_untouched(docker.shared)


@pytest.mark.long
def test_broken_network_between_two_nodes(cluster):
    job = linked("ddp 0:announce", options=f"{AUTO} --wait-peers=10s", steps=100_000)
    first, second = job.start(cluster)
    first.wait_for((cluster.shared / "announced").exists, "the odd step")
    cluster.shell("ip link set eth0 down", host="node2")
    assert first.wait() != 0 and second.wait() != 0
    assert re.search(r"suspect is node 1 |node 1 .* was lost", log(first))
