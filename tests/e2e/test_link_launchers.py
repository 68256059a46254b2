"""The link under Slurm, mpirun and torchrun works, or is refused at once with the cure."""

import shlex
import shutil

import pytest
from harness.hosts import NODES
from harness.launchers import MPICH_4, OPEN_MPI_4
from harness.paths import EXAMPLES, program
from harness.process import wait_until
from harness.results import job_results, right_sums, wait_for_workers
from harness.training import by_rank, first_steps

# Rank 1 fails once, and the others last until they are stopped.
FAIL_ONCE = """
case $TRAINIT_JOB_RESTART_COUNT:$RANK in
0:1) exit 3 ;;
0:*) exec sleep infinity ;;
*) echo "rank $RANK is back" ;;
esac
"""
RESTARTING = ["trainit", "--max-restarts=1", "--", "sh", "-c", FAIL_ONCE]
ALL_BACK = [f"rank {rank} is back" for rank in range(3)]


@pytest.mark.long
def test_the_batch_script_restarts_within_its_allocation(slurm, undisturbed_weights):
    shutil.copy(EXAMPLES / "slurm-job.sh", slurm.shared)
    train = shlex.join([program("torch"), "workers/resuming_trainer.py", "/mnt", "15:2:SIGKILL"])
    (slurm.shared / "bin/python").write_text(f"#!/bin/sh\nexec {train}\n")
    (slurm.shared / "bin/python").chmod(0o755)

    submit = slurm.start("sbatch", "--parsable", "slurm-job.sh", env={"TRAINIT_NUM_GPUS": "1"})
    job = submit.succeeds().strip()
    wait_until(lambda: not slurm.shell("squeue --noheader"), "the batch job's end")

    output = (slurm.shared / f"slurm-{job}.out").read_text()
    state = slurm.shell(f"scontrol show job {job}").split()
    assert {"JobState=COMPLETED", "Restarts=0"} <= set(state), output
    assert first_steps(slurm.shared) == [0, 10]
    assert by_rank(slurm.shared, "weights") == undisturbed_weights
    crashed = slurm.shared / f"logs/{job}.0/attempt-0/rank-2.log"
    assert "last words of rank 2" in crashed.read_text()


def test_under_srun_the_link_needs_one_task_on_each_node(slurm):
    job = slurm.start("srun", "--nodes=3", "--ntasks=3", *RESTARTING)
    assert sorted(job.succeeds().splitlines()) == ALL_BACK

    crowded = slurm.start("srun", "--nodes=2", "--ntasks=4", *RESTARTING)
    assert crowded.wait() == 125
    assert "--nproc" in crowded.stderr

    outside = slurm.start("salloc", "--nodes=3", "trainit", "--link", "--", "srun", "true")
    assert outside.wait() == 125
    assert "launcher" in outside.stderr


def test_under_srun_nobody_waits_for_a_node_that_slurm_will_not_replace(slurm):
    idle = "echo $PPID >trainit-$RANK; touch ready-$RANK; exec sleep infinity"
    srun = ["srun", "--kill-on-bad-exit", "--nodes=3"]
    job = slurm.start(*srun, "trainit", "--max-restarts=1", "sh", "-c", idle)
    wait_for_workers(job, slurm.shared, "ready", 3)
    slurm.shell('kill -KILL "$(cat trainit-1)"')
    assert job.wait() != 0
    assert slurm.leftovers() == []


def test_a_torchrun_on_each_node_is_restarted_as_one_job(cluster):
    torchrun = [program("torch", "torchrun"), "--no-python", "sh", "-c", FAIL_ONCE]
    options = [f"--hosts={','.join(NODES)}", "--max-restarts=1"]
    job = [cluster.start("trainit", *options, *torchrun, host=host) for host in NODES]
    assert [node.succeeds().strip() for node in job] == ALL_BACK


def test_mpirun_is_restarted_with_all_its_ranks(cluster):
    OPEN_MPI_4.install(cluster)
    script = '[ "$(hostname)" != node2 ] || [ -e failed ] || { touch failed; exit 3; }; exec "$@"'
    ranks = [*OPEN_MPI_4.mpirun(cluster), "sh", "-c", script, "sh", *OPEN_MPI_4.allreduce()]
    job = cluster.start("trainit", "--max-restarts=1", "--", *ranks)
    assert job_results([job]) == right_sums(3)
    assert "restarting (1 of 1)" in job.stderr
    assert cluster.leftovers() == []


@pytest.mark.parametrize("mpi", [OPEN_MPI_4, MPICH_4], ids=lambda mpi: mpi.name)
def test_under_mpirun_the_link_needs_one_rank_on_each_node(cluster, mpi):
    def mpirun(slots, *command):
        hostfile = mpi.hostfile(cluster, slots)
        return cluster.start("mpirun", "--hostfile", hostfile, "-n", str(3 * slots), *command)

    mpi.install(cluster)
    told = ["env", "TRAINIT_COORDINATOR_HOST=node1", "TRAINIT_NUM_NODES=3"]
    crowded = mpirun(2, *told, *RESTARTING)
    assert crowded.wait() != 0
    assert "start one trainit on each node, with --nproc" in crowded.stderr

    lost = mpirun(1, "env", "TRAINIT_NUM_NODES=3", "TRAINIT_NPROC=1", *RESTARTING)
    assert lost.wait() != 0
    assert "set TRAINIT_COORDINATOR_HOST" in lost.stderr

    cured = mpirun(1, *told, "TRAINIT_NPROC=1", *RESTARTING)
    assert sorted(cured.succeeds().splitlines()) == ALL_BACK
    assert cluster.leftovers() == []
