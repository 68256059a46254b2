"""Restarts, hang detection and logs on one node, with real frameworks."""

import re
from datetime import datetime

import pytest
from harness.paths import program, worker
from harness.results import log, report, results, right_sums
from harness.training import by_rank, first_steps, trainer

REPORT = "--report=/mnt/report.json"


@pytest.mark.long
def test_ddp_ends_with_the_same_weights_after_four_kinds_of_fault(docker, undisturbed_weights):
    faults = ["15:1:SIGKILL", "25:2:exception", "35:1:SIGSTOP", "45:2:deadlock"]
    options = ["--nproc=3", "--max-restarts=4", "--hang-timeout=3s", "--log-dir=/mnt/logs", REPORT]
    job = docker.start(*options, "--", *trainer(*faults))
    job.succeeds()

    assert first_steps(docker.shared) == [0, 10, 20, 30, 40]
    assert by_rank(docker.shared, "weights") == undisturbed_weights
    ending = report(docker.shared)
    assert (ending["outcome"], ending["restarts"]) == ("succeeded", 4)

    killed, raised, stopped, deadlocked, _ = re.split(r"restarting.* \(\d of 4\)", log(job))
    assert re.search(r"rank 1 was killed by SIGKILL .*\(localhost\) at 2", killed)
    assert re.search(r"rank 2 exited with status 1 .*: FloatingPointError: the loss is nan", raised)
    assert re.search(r"suspect is rank 1 .* stopped by a signal", stopped)
    assert "suspect is rank 2 " in deadlocked
    assert re.search(r"\| rank 2: .* at resuming_trainer.py:\d+ in deadlock", deadlocked)
    assert re.search(r"\| rank 0, rank 1: .* resuming_trainer.py:\d+ in train", deadlocked)
    # No verdict needs scrolling. The stacks from halfway to the limit come before it.
    verdicts = [told.split("the job hung")[-1] for told in (killed, raised, stopped, deadlocked)]
    assert max(verdict.count("\n") for verdict in verdicts) <= 10

    # The script does nothing to have its stacks printed.
    stacks = [(docker.shared / f"logs/attempt-3/rank-{rank}.log").read_text() for rank in range(3)]
    assert [" in deadlock\n" in stack for stack in stacks] == [False, False, True]
    assert [" in backward\n" in stack for stack in stacks] == [True, True, False]


@pytest.mark.parametrize(
    ("environment", "where", "why"),
    [
        ("torch", "forward", "never came to the others' collective"),
        ("torch", "loader", "was waiting for its data loader"),
        ("tensorflow", "tensorflow", "stood elsewhere"),
        ("tensorflow", "jax", "did not exit after ValueError: shard 7 is empty"),
    ],
)
def test_the_rank_that_prints_can_be_the_suspect_too(docker, environment, where, why):
    job = docker.start(
        "--nproc=2", "--hang-timeout=2s", REPORT, *worker(environment, "stall", where)
    )
    assert job.wait() == 124
    assert f"the suspect is rank 0 on node 0 (localhost), which {why}" in log(job)
    assert re.search(r"\| rank 1: .*stall.py:\d+", log(job))
    ending = report(docker.shared)
    assert (ending["hang"], ending["first_failure"]["rank"]) == (True, 0)


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_a_framework_that_swallows_term_is_soon_back_from_a_crash(docker, framework):
    crash_once = worker("tensorflow", "crash_once", framework)
    job = docker.start("--nproc=2", "--max-restarts=1", "--", *crash_once)
    assert results(job.succeeds()) == right_sums(2)
    assert "SIGTERM caught" in job.stderr
    assert re.search(r"sent SIGKILL .* 5s", log(job))


def test_a_recorded_exception_reaches_the_error_file_as_under_torchrun(docker):
    def fail(name, *launcher, image=None):
        env = {"TORCHELASTIC_ERROR_FILE": f"/mnt/{name}.json"}
        job = docker.start(*launcher, *worker("torch", "recorded_error"), env=env, image=image)
        assert job.wait() == 1
        error = report(docker.shared, name)
        assert error["message"]["extraInfo"].pop("timestamp").isdigit()
        return job, error

    torchrun = [program("torch", "torchrun"), "--no-python", "--nproc-per-node=2"]
    _, theirs = fail("theirs", *torchrun, image=docker.images.base)
    job, ours = fail("ours", "--nproc=2", REPORT, "--")
    assert ours == theirs

    assert "ValueError: shard 7 is empty" in log(job)
    failure = report(docker.shared)["first_failure"]
    assert (failure["rank"], failure["host"], failure["status"]) == (1, "localhost", 1)
    assert failure["exception"] == "ValueError: shard 7 is empty"
    assert datetime.fromisoformat(failure["time"]).tzinfo


@pytest.mark.parametrize("option", ["--hang-timeout=10m", "--log-dir=/mnt/logs", "--label"])
def test_watched_python_output_is_live_and_a_progress_bar_moves(docker, option):
    job = docker.start(option, "--", *worker("tools", "progress_bar"))
    job.wait_for(lambda: "loading\n" in job.stdout, "a line that was not flushed")
    for step in range(3):
        job.wait_for(lambda bar=f"| {step}/3 [": bar in job.stderr, f"the bar at {step}")
        (docker.shared / f"go-{step}").touch()
    job.succeeds()


def test_a_log_disk_that_fills_is_one_warning_and_loses_no_output(docker):
    options = ["--nproc=2", "--log-dir=/logs", "--max-restarts=1"]
    # The second attempt finds the disk full already.
    script = 'seq 100000; [ "$TRAINIT_JOB_RESTART_COUNT" = 1 ] && echo "trained $RANK"'
    job = docker.start(*options, "sh", "-c", script, options=["--tmpfs=/logs:size=64k"])
    output = job.succeeds()
    assert sorted(re.findall(r"trained \d", output)) == ["trained 0", "trained 1"]
    assert log(job).count("warning") == log(job).count("no space left on device") == 1
