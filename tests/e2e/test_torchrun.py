"""trainit-torchrun beside the real torchrun, and with real PyTorch."""

import pytest
from harness.paths import E2E, program, worker
from harness.process import run
from harness.results import job_results, log, right_sums

OURS = ["trainit-torchrun"]
THEIRS = ["env", "TORCH_ELASTIC_WORKER_IDENTICAL=1", program("torch", "torchrun")]
STATIC = "--nnodes 2 --master-addr node1 --node-rank"
C10D = "--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint"


@pytest.fixture
def launch(cluster):
    """Starts a launcher on a node, with PyTorch's environment as if it were activated."""
    (cluster.shared / "bin/trainit-torchrun").symlink_to("trainit")
    (cluster.shared / "bin/python").symlink_to(program("torch"))

    def start(node, options, script, launcher=OURS):
        path = worker("torch", script)[1]
        return cluster.start(*launcher, *options.split(), path, host=f"node{node + 1}")

    return start


@pytest.mark.parametrize("seeds", [(0, 12), pytest.param((12, 40), marks=pytest.mark.long)])
def test_generated_lines_go_as_under_torchrun(binary, seeds):
    printed = run(E2E / "launch_lines/run.sh", binary, *map(str, seeds))
    assert printed.startswith(f"{seeds[1]} passed, 0 failed")


@pytest.mark.parametrize(
    "lines",
    [
        ["--standalone --nproc-per-node 3"],
        [f"{STATIC} 0 --nproc-per-node 2", f"{STATIC} 1"],
        [f"{C10D} 127.0.0.1", f"{C10D} 10.77.0.1 --nproc-per-node 2"],
    ],
    ids=["standalone", "static", "c10d"],
)
def test_a_ddp_script_trains(launch, lines):
    job = [launch(node, line, "ddp_train") for node, line in enumerate(lines)]
    assert job_results(job) == right_sums(3)


def test_a_static_job_needs_only_the_masters_port(cluster, launch):
    for ports in "1-29499", "29501-65534":
        cluster.shell(f"ip rule add to 10.77.0.1 ipproto tcp dport {ports} blackhole", "node2")
    job = [launch(node, f"{STATIC} {node}", "store_sum") for node in (0, 1)]
    assert job_results(job) == right_sums(2)
    assert not any("warning" in log(node) for node in job)


@pytest.mark.parametrize("ours", [0, 1])
def test_a_static_job_trains_beside_a_node_with_the_real_torchrun(launch, ours):
    launchers = [OURS if node == ours else THEIRS for node in (0, 1)]
    job = [launch(node, f"{STATIC} {node}", "store_sum", launchers[node]) for node in (0, 1)]
    # torchrun then waits five minutes for an agent that isn't there.
    for node in job:
        node.wait_for(lambda node=node: "RESULT" in node.stdout, "the sum")
    job[ours].succeeds()
    assert sorted(node.stdout.strip() for node in job) == right_sums(2)
    assert "another launcher" in log(job[ours])
