"""When a real PyTorch rank fails, trainit names it and its cause, and none of its victims."""

import pytest
from harness.results import log, report
from odd_jobs import Job, each_of, linked

UNOBSERVED = "--log-dir=/tmp/logs"
OBSERVED = f"{UNOBSERVED} --observe=on"
RESTARTS = "--max-restarts=1 --fatal-exit=42"
EXIT = "ddp_with_cleanup 1:exit_with_42"
STORAGE = "ddp_with_cleanup 1:lose_the_storage"
SURVIVED = "ddp_with_cleanup 1:survive_losing_the_storage 1:give_up"

FAILING = {
    "storage": Job(STORAGE, options=UNOBSERVED, status=1, words="ConnectionResetError"),
    "storage-linked": linked(
        STORAGE, options=f"{OBSERVED} --link", status=1, words="ConnectionResetError"
    ),
    "cannot-exit": Job(
        "ddp 1:raise_and_linger all:reduce_with_a_timeout",
        options=UNOBSERVED,
        status=1,
        words="CUDA error",
    ),
    "killed-loader": Job("ddp 1:be_killed:loader", options=OBSERVED, status=1, words="DataLoader"),
    "exit-linked": linked(EXIT, options=RESTARTS, status=42, in_ci=True),
}


def assert_blamed(cluster, job):
    nodes = job.start(cluster)
    assert [node.wait() for node in nodes] == [job.status] * job.nodes
    ending = report(cluster.shared)
    assert (ending["first_failure"]["rank"], ending["restarts"]) == (job.suspect, 0)
    assert job.words in ending["cause"]
    assert "RANK" not in log(nodes[0])
    return ending["first_failure"]


@each_of(FAILING)
def test_the_rank_and_its_cause_are_named(cluster, job):
    assert_blamed(cluster, job)


@pytest.mark.long
@pytest.mark.parametrize("options", [RESTARTS, "--keep-alive --fatal-exit=42"])
def test_an_exit_through_finally_keeps_its_rank_and_status(cluster, options):
    # The victim races the culprit to the end, so one run would prove little.
    for _ in range(8):
        assert_blamed(cluster, Job(EXIT, options=options, status=42))


@pytest.mark.long
@pytest.mark.parametrize("options", [UNOBSERVED, OBSERVED])
def test_a_logged_traceback_is_not_the_cause_of_a_later_exit(cluster, options):
    failure = assert_blamed(cluster, Job(SURVIVED, options=options, status=1))
    assert failure["exception"] is None
