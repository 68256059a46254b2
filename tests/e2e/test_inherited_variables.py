"""Variables that a process inherits from a real launcher or batch script further out."""

from harness.paths import program
from harness.process import wait_until
from harness.results import ALLREDUCE, results, right_sums

SHOW_RANK = "trainit -- printenv TRAINIT_JOB_RANK"


def test_jax_beneath_torchrun_gets_a_free_port(docker):
    torchrun = [program("torch", "torchrun"), "--nproc-per-node=2", "--master-port=29500"]
    job = docker.start(*torchrun, "--no-python", "/proc/1/exe", "--", *ALLREDUCE["jax"])
    assert results(job.succeeds()) == right_sums(2)


def test_tasks_keep_their_ranks_when_the_script_exports_its_own(slurm):
    exports = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "4", "MASTER_ADDR": "node1"}
    job = slurm.start("srun", "--nodes=2", "--ntasks=4", *SHOW_RANK.split(), env=exports)
    assert sorted(job.succeeds().split()) == ["0", "1", "2", "3"]


def test_a_script_submitted_from_a_step_is_a_launcher(slurm):
    show = "trainit -q printenv TRAINIT_JOB_ROLE TRAINIT_JOB_NUM_NODES >part; mv part seen"
    submit = f"[ $SLURM_PROCID = 1 ] || sbatch --nodes=3 --ntasks=3 -o job.out --wrap='{show}'"
    slurm.start("srun", "--nodelist=node1", "--ntasks=2", "sh", "-c", submit).succeeds()
    seen = slurm.shared / "seen"
    wait_until(seen.exists, "the batch job's end")
    assert seen.read_text().split() == ["launcher", "3"]
