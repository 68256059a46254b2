"""The observer changes nothing in a real job, and works in the places where jobs run."""

import json

import pytest
from harness.paths import E2E, FRAMEWORKS, program
from harness.process import run
from harness.results import log, report
from odd_jobs import AUTO, ENV, REPORT, SCRIPT

HANG = ["--nproc=2", AUTO, REPORT]

pytestmark = pytest.mark.long


def python_of(environment):
    if not (FRAMEWORKS / environment / ".recipe").exists():
        run(E2E / "install.sh", environment)
    return program(environment)


def assert_rank_1_is_named(job, shared):
    assert job.wait() == 124
    assert report(shared)["first_failure"]["rank"] == 1
    assert "in deadlock" in log(job)


@pytest.mark.parametrize(
    ("environment", "framework", "steps"),
    [
        ("torch", "ddp_with_two_optimizers", 20),
        ("torch", "ddp_with_a_compiled_optimizer", 20),
        ("torch", "trainer", 20),
        ("torch", "lightning", 20),
        ("torch_newest", "ddp", 20),
        ("torch_oldest", "ddp", 0),
        ("tensorflow", "jax", 0),
    ],
)
def test_weights_are_the_same_with_it_and_without(cluster, environment, framework, steps):
    def weights(observe):
        options = ["--nproc=2", f"--observe={observe}", "--status-file=/mnt/status.json"]
        command = [python_of(environment), SCRIPT, framework]
        cluster.start("trainit", *options, *command, env=ENV).succeeds()
        files = [cluster.shared / f"weights-{rank}" for rank in (0, 1)]
        found = [file.read_text() for file in files]
        for file in files:
            file.unlink()
        return found

    assert weights("off") == weights("on")
    status = json.loads((cluster.shared / "status.json").read_text())
    assert [worker["steps"] or 0 for worker in status["workers"]] == [steps, steps]


@pytest.mark.parametrize("environment", ["torch_oldest", "torch_newest"])
@pytest.mark.parametrize("oddity", ["deadlock", "hold_the_gil"])
def test_a_hang_is_named_under_other_versions(cluster, environment, oddity):
    # The oldest PyTorch has no hook for steps, so the limit on the start holds throughout.
    command = [python_of(environment), SCRIPT, "ddp", f"1:{oddity}"]
    job = cluster.start("trainit", *HANG, "--start-timeout=3s", *command, env=ENV)
    assert job.wait() == 124
    assert report(cluster.shared)["first_failure"]["rank"] == 1
    assert f"in {oddity}" in log(job)


def test_a_venv_is_observed(cluster):
    cluster.shell(f"{program('torch')} -m venv --system-site-packages --without-pip /tmp/venv")
    job = cluster.start("trainit", *HANG, "/tmp/venv/bin/python", SCRIPT, "ddp", "1:deadlock")
    assert_rank_1_is_named(job, cluster.shared)
    assert "after step 10" in log(job)


def test_an_isolated_python_is_watched_from_outside(cluster):
    # -I also keeps the script's own folder off the path.
    start = "import sys; sys.path.append('/mnt/workers'); import odd_job; odd_job.ddp()"
    # And it ignores PYTHONFAULTHANDLER, without which there are no stacks.
    python = [program("torch"), "-I", "-X", "faulthandler"]
    command = [*python, "-c", start, "ddp", "0:evaluate", "1:deadlock"]
    job = cluster.start("trainit", *HANG, "--start-timeout=3s", *command, env=ENV)
    assert_rank_1_is_named(job, cluster.shared)
    assert log(job).count("runs without the observer") == 1
    assert "in evaluate" not in log(job)


def test_another_user_on_a_read_only_root_is_observed(docker):
    become_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    oddities = ["0:upload_by_a_child", "0:wait_as_for_a_gpu", "1:deadlock"]
    command = [*become_nobody, program("torch"), SCRIPT, "ddp", *oddities]
    env = {"TMPDIR": "/dev/shm", "USER": "nobody", "TORCHINDUCTOR_CACHE_DIR": "/dev/shm/cache"}
    job = docker.start(*HANG, *command, options=["--read-only"], env=env)
    assert_rank_1_is_named(job, docker.shared)
    # Rank 0 got past its upload, so trainit could read the I/O of another user's child.
    assert "in wait_as_for_a_gpu" in log(job)
