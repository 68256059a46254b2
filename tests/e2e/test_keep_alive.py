"""`--hang-timeout auto` both ways: healthy jobs that look hung, and hung ones that look healthy."""

import os
import re
import signal
import sys
import time
from dataclasses import dataclass, field

import pexpect
import pytest
from harness.containers import unique_name
from harness.paths import program
from harness.process import DEADLINE_SECONDS
from harness.results import log, report
from workers.oddities import SECONDS

AUTO = "--hang-timeout=auto:2s"
REPORT = "--report=/mnt/report.json"
SCRIPT = "/mnt/workers/odd_job.py"
# JAX and Keras show no steps, so this limit holds for the whole job.
NO_STEPS = f"{AUTO} --start-timeout=3s"
# Only a fixed limit, or the framework's timeout, ends a job in which a rank keeps computing.
FIXED = "--hang-timeout=4s --start-timeout=2m"

PYTHON = [program("torch")]
TORCHRUN = [program("torch", "torchrun"), "--nproc-per-node=2"]
ACCELERATE = [program("torch", "accelerate"), "launch", "--multi_gpu", "--num_processes=2"]
WRAPPER = ["sh", "-c", '"$@"; exit $?', "sh", *PYTHON]


@dataclass
class Job:
    arguments: str
    nproc: int = 2
    launcher: list = field(default_factory=lambda: PYTHON)
    options: str = AUTO
    steps: int = 20
    in_ci: bool = False
    # Of a broken job: the rank to name, and words that trainit must say.
    suspect: int | None = 1
    words: str = ""

    def start(self, cluster, *options, host="node1"):
        is_torch = self.arguments.split()[0] not in ("jax", "keras")
        launcher = self.launcher if is_torch else [program("tensorflow")]
        fan_out = [f"--nproc={self.nproc}"] if self.nproc > 1 else []
        command = [*launcher, SCRIPT, *self.arguments.split()]
        env = {"STEPS": str(self.steps), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        words = [*fan_out, *self.options.split(), *options, "--", *command]
        return cluster.start("trainit", *words, env=env, host=host)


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
    "accumulation": Job("ddp_with_accumulation"),
    "two-optimizers": Job("ddp_with_two_optimizers 0:evaluate"),
    "sub-group": Job("ddp 0:talk_in_a_subgroup 1:talk_in_a_subgroup", nproc=3),
    "pipeline": Job("ddp all:pass_along_a_pipeline"),
    "spawn": Job("spawn 0:evaluate", nproc=1),
    "fork": Job("fork 0:evaluate", nproc=1),
    "torchrun": Job("ddp 0:slow_save", nproc=1, launcher=TORCHRUN),
    "fsdp2": Job("fsdp2 0:evaluate"),
    "trainer": Job("trainer 0:upload_by_a_child all:evaluate:evaluation"),
    "lightning-silent": Job("lightning", options=FIXED, steps=400),
    "lightning-launching": Job("lightning 0:evaluate", nproc=1),
    "accelerate": Job("accelerate 0:evaluate", nproc=1, launcher=ACCELERATE),
    "jax": Job("jax 0:evaluate", options=NO_STEPS),
    "keras": Job("keras 0:upload_from_memory", nproc=1, options=NO_STEPS),
}

BROKEN = {
    "deadlock": Job("ddp 1:deadlock", words="in deadlock"),
    "stuck-loader": Job("ddp 1:deadlock:loader", words="waiting for its data loader"),
    "held-gil": Job("ddp 1:hold_the_gil", words="in hold_the_gil"),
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
    "spawn": Job("spawn 1:deadlock", nproc=1),
    "fork": Job("fork 1:deadlock", nproc=1),
    "torchrun": Job("ddp 1:stop_itself", nproc=1, launcher=TORCHRUN, words="stopped by a signal"),
    "fsdp2": Job("fsdp2 1:deadlock"),
    "trainer": Job("trainer 0:deadlock:evaluation", suspect=0, words="data loader"),
    "lightning-launching": Job("lightning 1:deadlock", nproc=1),
    "accelerate": Job("accelerate 1:deadlock", nproc=1, launcher=ACCELERATE),
    "jax": Job("jax 1:deadlock", options=NO_STEPS, words="in deadlock"),
    "jax-cannot-exit": Job("jax 1:raise_an_error", options=NO_STEPS, words="shard 7 is empty"),
    "keras": Job("keras 0:deadlock", nproc=1, options=NO_STEPS, suspect=None, words="in deadlock"),
}


def each_of(jobs):
    marks = {name: [] if job.in_ci else [pytest.mark.long] for name, job in jobs.items()}
    cases = [pytest.param(job, id=name, marks=marks[name]) for name, job in jobs.items()]
    return pytest.mark.parametrize("job", cases)


def assert_untouched(shared):
    ending = report(shared)
    assert (ending["outcome"], ending["restarts"]) == ("succeeded", 0)
    assert (shared / "weights-0").exists()


@each_of(HEALTHY)
def test_a_healthy_job_is_left_alone(cluster, job):
    job.start(cluster, REPORT).succeeds()
    assert_untouched(cluster.shared)


@each_of(BROKEN)
def test_a_broken_job_is_ended(cluster, job):
    running = job.start(cluster, REPORT)
    running.wait()
    ending = report(cluster.shared)
    assert (ending["exit_code"], ending["hang"]) == (124, True)
    if job.suspect is not None:
        assert ending["first_failure"]["rank"] == job.suspect
    assert job.words in log(running).partition("the job hung")[2]


@pytest.mark.long
def test_healthy_job_that_is_suspended(cluster):
    running = Job("ddp 0:announce", steps=200).start(cluster, REPORT)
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
    job = Job("ddp 0:announce", nproc=1, steps=100_000)
    layout = ["--num-nodes=2", "--coordinator-host=node1", "--export=torch", "--wait-peers=20s"]
    first = job.start(cluster, *layout, "--node-rank=0", REPORT)
    second = job.start(cluster, *layout, "--node-rank=1", host="node2")
    first.wait_for((cluster.shared / "announced").exists, "the odd step")
    cluster.shell("ip link set eth0 down", host="node2")
    assert first.wait() != 0 and second.wait() != 0
    assert re.search(r"suspect is node 1 |node 1 .* was lost", log(first))
