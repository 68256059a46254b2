"""A job of several nodes fails, stops and restarts as one, with real frameworks."""

import json
import re

import pytest
from harness.hosts import NODES
from harness.paths import program, worker
from harness.platforms import polyaxon_env, sagemaker_hosts, start_sagemaker_host
from harness.process import run
from harness.results import ALLREDUCE, job_results, log, report, right_sums
from harness.training import by_rank, first_steps, hold_at, release, trainer, wait_for_hold

HOSTS = sagemaker_hosts(3)
KILLED = r"rank 2 was killed by SIGKILL .* on node 2 \(algo-3\)"


def start_node(docker, node, command, **options):
    """Starts one of three SageMaker hosts, where options can only be variables."""
    options = {"nproc": 1, "link_token": "secret", "report": f"/mnt/{node}.json", **options}
    env = {f"TRAINIT_{name.upper()}": str(value) for name, value in options.items()}
    return start_sagemaker_host(docker, HOSTS[node], len(HOSTS), command, env)


def start_job(docker, command, **options):
    return [start_node(docker, node, command, **options) for node in range(3)]


def reports(docker):
    return [report(docker.shared, str(node)) for node in range(3)]


def test_every_node_names_the_rank_that_was_killed(docker):
    job = start_job(docker, trainer("15:2:SIGKILL"), link=1)
    assert [node.wait() for node in job] == [137] * 3

    last_words = "last words of rank 2 at step 15"
    failure, *others = [ending["first_failure"] for ending in reports(docker)]
    assert others == [failure] * 2
    assert (failure["rank"], failure["node_rank"], failure["host"]) == (2, 2, "algo-3")
    assert (failure["status"], failure["stderr_tail"][-1]) == (137, last_words)
    for node, host in zip(job, HOSTS):
        for text in (log(node), (docker.shared / host / "opt/ml/output/failure").read_text()):
            assert re.search(KILLED, text)
            assert last_words in text


def test_all_nodes_restart_after_a_crash_and_hangs(docker, undisturbed_weights):
    hold_at(docker.shared, 45)
    faults = ["15:2:SIGKILL", "25:1:deadlock", "35:0:deadlock"]
    job = start_job(docker, trainer(*faults), max_restarts=3, hang_timeout="3s")

    # Two nodes have now been silent for longer than the timeout.
    wait_for_hold(job[0], 45, turn=16)
    assert job[1].stdout == job[2].stdout == ""
    for node in job:
        status = json.loads(run("docker", "exec", node.name, "trainit", "--status=json"))
        assert (status["phase"], status["restarts"]) == ("running", 3)
        seen = [(n["host"], w["rank"], w["state"]) for n in status["nodes"] for w in n["workers"]]
        assert seen == [(host, rank, "running") for rank, host in enumerate(HOSTS)]
    release(docker.shared, 45)

    assert [node.wait() for node in job] == [0] * 3
    assert first_steps(docker.shared) == [0, 10, 20, 30]
    assert by_rank(docker.shared, "weights") == undisturbed_weights
    assert [ending["restarts"] for ending in reports(docker)] == [3] * 3
    for node in job:
        assert re.search(KILLED, log(node))
        suspects = re.findall(r"suspect is rank (\d) on node \d \((.*?)\)", log(node))
        assert suspects == [("1", "algo-2"), ("0", "algo-1")]


@pytest.mark.long
def test_the_job_goes_on_when_nodes_are_replaced(docker, undisturbed_weights):
    def replace(node, step):
        release(docker.shared, step)
        job[node] = start_node(docker, node, trainer(), max_restarts=3)

    hold_at(docker.shared, 13, 25, 35)
    job = start_job(docker, trainer(), max_restarts=3)

    wait_for_hold(job[0], 13)
    assert job[1].stop() == 143
    assert by_rank(docker.shared, "saved") == ["13"] * 3
    replace(1, 13)

    for node, step in [(2, 25), (0, 35)]:
        wait_for_hold(job[0], step)
        job[node].signal("KILL")
        assert job[node].wait() == 137
        replace(node, step)

    assert [node.wait() for node in job] == [0] * 3
    # The stop cost no step, and each kill those since the last checkpoint.
    assert first_steps(docker.shared) == [0, 13, 20, 30]
    assert by_rank(docker.shared, "weights") == undisturbed_weights
    assert [ending["restarts"] for ending in reports(docker)] == [3] * 3
    assert "joining the job at restart 3" in log(job[0])


@pytest.mark.long
def test_a_host_that_dies_in_silence_is_the_suspect_and_is_replaced(cluster, undisturbed_weights):
    def start(host):
        options = [f"--hosts={','.join(NODES)}", "--max-restarts=1", "--hang-timeout=3s"]
        # PyTorch's own warnings could make the lost node pass for one that prints.
        options += ["--progress=starting", "--progress=step"]
        return cluster.start("trainit", "--nproc=1", *options, *trainer(), host=host)

    hold_at(cluster.shared, 15)
    job = [start(host) for host in NODES]
    wait_for_hold(job[0], 15, turn=16)
    # No peer then learns that its connections have closed.
    cluster.shell("ip link set eth0 down", "node3")
    job[2].signal("KILL")
    for node in job[:2]:
        node.wait_for(lambda n=node: "restarting" in log(n), "the verdict")
        assert "the suspect is node 2 (node3), which can't be reached" in log(node)

    release(cluster.shared, 15)
    cluster.shell("ip link set eth0 up", "node3")
    job[2] = start("node3")
    assert [node.wait() for node in job] == [0] * 3
    assert first_steps(cluster.shared) == [0, 10]
    assert by_rank(cluster.shared, "weights") == undisturbed_weights


def test_without_a_restart_every_node_saves_and_exits_when_one_is_stopped(docker):
    hold_at(docker.shared, 3)
    job = start_job(docker, trainer(), link=1)
    wait_for_hold(job[0], 3)
    job[2].signal("TERM")
    # The workers exit 0, which the platform would take for finished.
    assert [node.wait() for node in job] == [143] * 3
    assert by_rank(docker.shared, "saved") == ["3"] * 3
    for node in job:
        assert "stopped by SIGTERM on node 2 (algo-3)" in log(node)


def test_a_death_at_import_ends_the_nodes_that_wait_for_it(docker):
    broken = [program("torch"), "-c", "import flash_attn"]
    commands = [ALLREDUCE["torch"], broken, ALLREDUCE["torch"]]
    job = [start_node(docker, node, commands[node], link=1) for node in range(3)]
    for node in job:
        assert node.wait() == 1
        assert re.search(r"rank 1 .*\(algo-2\).*: No module named 'flash_attn'", log(node))


def test_every_node_names_the_one_with_another_nproc(docker):
    job = [start_node(docker, n, ALLREDUCE["torch"], link=1, nproc=1) for n in (0, 1)]
    job[1].wait_for(lambda: "waiting for node 2" in log(job[1]), "node 1 to join")
    job.append(start_node(docker, 2, ALLREDUCE["torch"], link=1, nproc=2))
    for node in job:
        assert node.wait() == 125
        assert re.search("algo-3.*--nproc", log(node).splitlines()[-1])


def test_the_others_say_whom_they_wait_for_until_it_comes(docker):
    early = [start_node(docker, node, ALLREDUCE["torch"], link=1) for node in (0, 1)]
    for node in early:
        node.wait_for(lambda n=node: "waiting for node 2 (algo-3)" in log(n), "the late name")
    late = start_node(docker, 2, ALLREDUCE["torch"], link=1)
    assert job_results([*early, late]) == right_sums(3)


def test_a_node_that_never_comes_is_named(docker):
    patience = {0: "6s", 1: "10m"}
    job = [start_node(docker, n, ["true"], link=1, wait_peers=patience[n]) for n in (1, 0)]
    for node in job:
        assert node.wait() == 125
        assert "algo-3" in log(node).splitlines()[-1]


def test_a_parameter_server_ends_with_its_workers(docker):
    cluster = {"master": ["master:2222"], "worker": ["worker:2222"], "ps": ["ps:2222"]}
    command = ["--link", "--args=tf-flags", "--", *worker("tensorflow", "tf_ps_worker")]
    job = [
        docker.start(*command, host=role, env=polyaxon_env(cluster, role, 0)) for role in cluster
    ]
    assert job_results(job) == right_sums(2)
