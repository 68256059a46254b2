"""docker/slurm-job.sh carries a job through several allocations of a real Slurm."""

import shutil

import pytest
from harness.paths import EXAMPLES, FRAMEWORKS, SYSTEM_PATH
from harness.process import wait_until
from recipes import LIGHTNING, TRAINER

ENV = {"PATH": f"{FRAMEWORKS}/torch/bin:/mnt/bin:{SYSTEM_PATH}", "TRAINIT_NUM_GPUS": "1"}
SAVER = ["sh", "-c", 'trap "touch saved-$RANK; exit" TERM; touch up-$RANK; sleep 600 & wait']


class BatchJob:
    """The script on two nodes. Slurm counts a limit in minutes, so the pause is made early."""

    def __init__(self, slurm, directory, command, runs_for_seconds=None):
        self.slurm = slurm
        shutil.copy(EXAMPLES / "slurm-job.sh", slurm.shared)
        options = ["--parsable", "--nodes=2", f"--chdir=/mnt/{directory}", "--output=/mnt/%j.out"]
        env = dict(ENV)
        if runs_for_seconds:
            options.append("--time=10")
            env["TRAINIT_STOP_BEFORE"] = f"{600 - runs_for_seconds}s"
        submit = slurm.start("sbatch", *options, "slurm-job.sh", *command, env=env)
        self.id = submit.succeeds().strip()

    def field(self, name):
        fields = self.slurm.shell(f"scontrol show job {self.id}").split()
        return next(field for field in fields if field.startswith(f"{name}=")).split("=")[1]

    def rests_as(self):
        """Waits until the job has ended or is back in the queue, and returns that state."""

        def is_at_rest():
            state = self.field("JobState")
            is_requeued = state == "PENDING" and self.field("Reason") == "BeginTime"
            return is_requeued or state not in ("PENDING", "RUNNING", "COMPLETING")

        wait_until(is_at_rest, "the allocation's end")
        print((self.slurm.shared / f"{self.id}.out").read_text(errors="replace")[-4000:])
        return self.field("JobState")

    def await_next_allocation(self):
        wait_until(lambda: self.field("JobState") != "PENDING", "the next allocation")


@pytest.mark.long
@pytest.mark.parametrize("recipe", [TRAINER, LIGHTNING], ids=lambda recipe: recipe.name)
def test_three_allocations_with_a_crash_during_a_save(slurm, recipe):
    job = recipe.lay_out(slurm.shared / "job")
    job.order("slow-from-50", "tear-at-200", "slow-from-250")
    batch = BatchJob(slurm, "job", recipe.after_keep_alive, runs_for_seconds=40)

    assert batch.rests_as() == "PENDING"
    paused_at = job.steps()[-1]
    assert 50 < paused_at < 200
    job.cancel("slow-from-50")
    batch.await_next_allocation()

    assert batch.rests_as() == "PENDING"
    assert not job.has("tear-at-200")
    assert len(job.set_aside()) == (recipe is TRAINER)
    assert job.steps()[-1] > 250
    job.cancel("slow-from-250")
    batch.await_next_allocation()

    assert batch.rests_as() == "COMPLETED"
    assert batch.field("Restarts") == "2"
    # Only the crash cost steps.
    assert job.repeated_steps() == 200 - max(paused_at, 100)

    calm = recipe.lay_out(slurm.shared / "calm")
    assert BatchJob(slurm, "calm", recipe.after_keep_alive).rests_as() == "COMPLETED"
    assert job.weights() == calm.weights()


def all_ranks_left(slurm, prefix):
    return len(list(slurm.shared.glob(f"{prefix}-*"))) == 2


def test_a_pause_requeues_and_scancel_does_not(slurm):
    paused = BatchJob(slurm, ".", SAVER, runs_for_seconds=5)
    assert paused.rests_as() == "PENDING"
    assert all_ranks_left(slurm, "saved")
    slurm.shell(f"scancel {paused.id}; rm up-* saved-*")

    cancelled = BatchJob(slurm, ".", SAVER, runs_for_seconds=300)
    wait_until(lambda: all_ranks_left(slurm, "up"), "the workers")
    slurm.shell(f"scancel {cancelled.id}")
    assert cancelled.rests_as() == "CANCELLED"
    assert cancelled.field("Restarts") == "0"


def test_an_early_warning_spares_the_loaders_where_slurm_signals_every_process(slurm):
    script = 'sleep 600 & trap "kill -0 $! && touch saved-$RANK; exit" TERM; touch up-$RANK; wait'
    options = ["--stop-signal=URG", "-r", "URG:TERM"]
    batch = BatchJob(slurm, ".", [*options, "sh", "-c", script], runs_for_seconds=300)
    wait_until(lambda: all_ranks_left(slurm, "up"), "the workers")
    slurm.shell(f"scancel --signal=URG {batch.id}")
    assert batch.rests_as() == "PENDING"
    assert all_ranks_left(slurm, "saved")
