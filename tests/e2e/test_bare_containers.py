"""Real jobs train and save in containers that give trainit next to nothing."""

import pytest
from harness.results import (
    ALLREDUCE,
    TRAINER,
    checkpoints,
    job_results,
    right_sums,
    wait_for_workers,
)

FILL_DISKS = 'for d in /run /tmp; do cat /dev/zero >$d/fill 2>/dev/null; done; exec trainit "$@"'
HIDE_PROC = 'umount --lazy /proc && exec trainit "$@"'

# Docker's options, and the arguments that come before trainit's.
SURROUNDINGS = {
    "read-only-root": (["--read-only"], []),
    "full-disk": (
        ["--tmpfs=/run:size=64k", "--tmpfs=/tmp:size=64k", "--entrypoint=sh"],
        ["-c", FILL_DISKS, "sh"],
    ),
    "unknown-user": (["--user=54321:54321"], []),
    "no-capabilities": (["--cap-drop=ALL", "--security-opt=no-new-privileges"], []),
    "no-proc": (
        ["--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined", "--entrypoint=sh"],
        ["-c", HIDE_PROC, "sh"],
    ),
    "under-docker-init": (["--init"], []),
}


def start(docker, surroundings, *command, host=None, env=None):
    options, before = SURROUNDINGS[surroundings]
    if surroundings == "no-proc":
        # PyTorch cannot load without /proc, so the worker mounts one that only it sees.
        command = ("unshare", "--mount-proc", *command)
    return docker.start(*before, "--", *command, host=host, env=env, options=options)


@pytest.mark.parametrize("surroundings", SURROUNDINGS)
def test_two_containers_allreduce(docker, surroundings):
    env = {"TRAINIT_HOSTS": "node[1-2]", "TRAINIT_WAIT_PEERS": "2m"}
    hosts = ["node1", "node2"]
    job = [start(docker, surroundings, *ALLREDUCE["torch"], host=host, env=env) for host in hosts]
    assert job_results(job) == right_sums(2)


@pytest.mark.parametrize("surroundings", SURROUNDINGS)
def test_docker_stop_saves(docker, surroundings):
    # Without /proc nothing can tell a wrapper's worker from the worker's loaders.
    wrapper = [] if surroundings == "no-proc" else ["sh", "-c", '"$@"; echo done', "sh"]
    # PyTorch itself needs a temporary directory that has room.
    container = start(docker, surroundings, *wrapper, "env", "TMPDIR=/dev/shm", *TRAINER)
    wait_for_workers(container, docker.shared, "ready")
    assert container.stop() in (0, 143)
    assert checkpoints(docker.shared) == {0: 1}


@pytest.mark.parametrize("surroundings", ["read-only-root", "full-disk"])
def test_an_env_file_that_cannot_be_written_is_only_a_warning(docker, surroundings):
    show = 'echo "${TRAINIT_JOB_ENV_FILE-none}" $(find /run /tmp -name "*trainit*")'
    container = start(docker, surroundings, "sh", "-c", show)
    assert container.succeeds() == "none\n"
    assert "trainit.env" in container.stderr


@pytest.mark.parametrize(
    ("surroundings", "path"),
    [("no-capabilities", "/run/trainit.env"), ("unknown-user", "/tmp/trainit.env")],
)
def test_pid_1_puts_the_env_file_where_it_can(docker, surroundings, path):
    show = 'echo "$TRAINIT_JOB_ENV_FILE"; env -i sh -c ". $TRAINIT_JOB_ENV_FILE; env"'
    container = start(docker, surroundings, "sh", "-c", show)
    named, *variables = container.succeeds().splitlines()
    assert named == path
    assert "TRAINIT_JOB_PLATFORMS=local" in variables
    assert container.stderr == ""
