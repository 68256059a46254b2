"""Each recipe that runs on CPUs, as printed, through a crash and a stop."""

import pytest
from harness.paths import E2E, FRAMEWORKS, SYSTEM_PATH
from harness.process import run
from harness.results import log
from recipes import ACCELERATE, DEEPSPEED, KERAS, LIGHTNING, ORBAX, STEPS, TRAINER

long = pytest.mark.long
# What goes wrong at step 200, and how many steps the stop may cost.
CASES = [
    pytest.param(TRAINER, "tear", 0, id="trainer", marks=long),
    pytest.param(LIGHTNING, "tear", 0, id="lightning", marks=long),
    pytest.param(ACCELERATE, "tear", 0, id="accelerate", marks=long),
    pytest.param(DEEPSPEED, "tear", 0, id="deepspeed", marks=long),
    pytest.param(ORBAX, "crash", 0, id="orbax", marks=long),
    pytest.param(KERAS, "crash", 100, id="keras", marks=long),
]


def start(docker, recipe, job, line, options=(), ranks=2):
    env = {
        "PATH": f"{FRAMEWORKS}/{recipe.environment}/bin:{SYSTEM_PATH}",
        "TRAINIT_NUM_GPUS": str(ranks),
    }
    if recipe is ORBAX:
        env["TRAINIT_NPROC"] = str(ranks)
    if recipe is DEEPSPEED:
        env["PYTHONPATH"] = f"{FRAMEWORKS}/deepspeed"
    options = [f"--workdir=/mnt/{job.directory.name}", *options]
    assert line[0] == "trainit"
    return docker.start(*line[1:], env=env, options=options)


def undisturbed_weights(docker, recipe, ranks=2):
    calm = recipe.lay_out(docker.shared / "calm")
    start(docker, recipe, calm, recipe.line, ranks=ranks).succeeds()
    assert calm.steps() == list(range(1, STEPS + 1))
    return calm.weights()


@pytest.mark.parametrize(("recipe", "fault", "most_steps_lost"), CASES)
def test_a_crash_and_a_stop_change_nothing(docker, recipe, fault, most_steps_lost):
    if recipe is DEEPSPEED:
        run(E2E / "install.sh", "deepspeed")
    job = recipe.lay_out(docker.shared / "job")
    job.order(f"{fault}-at-200", "slow-from-250")
    first = start(docker, recipe, job, recipe.line)
    first.wait_for(lambda: 251 in job.steps(), "step 251")
    assert not job.has(f"{fault}-at-200")
    assert len(job.set_aside()) == ("--checkpoint-marker" in recipe.line)
    lost_in_the_crash = job.repeated_steps()
    assert lost_in_the_crash > 0

    assert first.stop() == 143
    assert not job.has("weights")
    job.cancel("slow-from-250")
    start(docker, recipe, job, recipe.line).succeeds()
    assert job.repeated_steps() - lost_in_the_crash <= most_steps_lost
    assert job.weights() == undisturbed_weights(docker, recipe)


LAUNCHERS = {
    "one-process": [],
    # This makes Accelerate run torchrun's agent, as it does for several GPUs.
    "torchrun": ["--multi_gpu", "--num_processes=2"],
}


@pytest.mark.parametrize("launcher", ["one-process", pytest.param("torchrun", marks=long)])
def test_a_stop_beneath_accelerate_launch_saves(docker, launcher):
    job = ACCELERATE.lay_out(docker.shared / "job")
    job.order("slow-from-5")
    line = ["trainit", "--keep-alive", "accelerate", "launch", *LAUNCHERS[launcher], "train.py"]
    container = start(docker, ACCELERATE, job, line)
    container.wait_for(lambda: 5 in job.steps(), "step 5")
    assert container.stop() == 143
    assert job.has(f"out/step-{job.steps()[-1]}/done")


@long
def test_a_job_that_leaks_finishes_without_an_oom_kill_and_repeats_no_step(docker):
    job = ACCELERATE.lay_out(docker.shared / "job")
    job.order("leak")
    line = ["trainit", "--restart-at-memory", "70", *ACCELERATE.line[1:]]
    limit = ["--memory=1g", "--memory-swap=1g"]
    container = start(docker, ACCELERATE, job, line, limit, ranks=1)
    container.succeeds()

    assert run("docker", "inspect", "--format={{.State.OOMKilled}}", container.name) == "false\n"
    assert "memory" in log(container)
    # Each restart saved at a step of its own.
    assert len(list(job.directory.glob("out/step-*"))) > STEPS // 100
    assert job.steps() == list(range(1, STEPS + 1))
    assert job.weights() == undisturbed_weights(docker, ACCELERATE, ranks=1)
