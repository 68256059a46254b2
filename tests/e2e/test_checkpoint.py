"""A PyTorch trainer with a DataLoader saves under `docker stop`, however it was started."""

import filecmp
import shlex

import pytest
from entrypoints.manual import printed
from harness.paths import FRAMEWORKS, SYSTEM_PATH, program
from harness.platforms import write_sagemaker_files
from harness.results import TRAINER, checkpoints, wait_for_workers

TRAIN = shlex.join(TRAINER)
FORWARD = f"{TRAIN} & child=$!; trap 'kill -TERM $child' TERM"
UV_RUN = [program("tools", "uv"), "run", "--offline", "--no-project", "--python", TRAINER[0]]
CONDA_RUN = [program("tools", "conda"), "run", "--prefix", f"{FRAMEWORKS}/torch"]

CAREFUL = f"""\
stop() {{ kill -TERM $p; wait $p; python /mnt/upload.py; exit 0; }}
trap stop TERM
{TRAIN} & p=$!
wait $p
"""
# It has no handler, no known name, and takes its time.
UPLOAD = "import shutil, time; time.sleep(3); shutil.copy('/mnt/checkpoint-0', '/mnt/uploaded')"

SCRIPTS = {
    "careful.sh": CAREFUL,
    "upload.py": UPLOAD,
    "plain.sh": f"#!/bin/bash\nset -e\n{TRAIN}\necho done\n",
    "outer.sh": "#!/bin/sh\nbash /mnt/plain.sh\necho done\n",
    # Run by its own name, a script does not show as a shell in `ps`.
    "run-training": "#!/bin/bash\n/mnt/outer.sh\necho done\n",
}

LAYOUTS = {
    "direct": TRAINER,
    "exec": ["sh", "-c", f"exec {TRAIN}"],
    "bash-c": ["bash", "-c", TRAIN],
    "sh-c": ["sh", "-c", TRAIN],
    "sh-c-then-echo": ["sh", "-c", f"{TRAIN}; echo done"],
    "bash-script": ["bash", "/mnt/plain.sh"],
    "tee": ["bash", "-c", f"{TRAIN} | tee /mnt/log"],
    "trap-ignores": ["bash", "-c", f"trap : TERM; {TRAIN}; echo done"],
    "setsid": ["bash", "-c", f"trap : TERM; setsid {TRAIN}; echo done"],
    "nested-scripts": ["sh", "/mnt/outer.sh"],
    "named-script": ["/mnt/run-training"],
    "script-with-dash": ["env", "SHELL=/bin/dash", "script", "-qec", TRAIN, "/dev/null"],
    "uv-run": [*UV_RUN, "python", *TRAINER[1:]],
    "conda-run": [*CONDA_RUN, "python", *TRAINER[1:]],
    "conda-run-live": [*CONDA_RUN, "--no-capture-output", "python", *TRAINER[1:]],
}
# test_entrypoints.py has many more shell layouts, with a worker that starts sooner.
IN_CI = {"direct", "tee", "nested-scripts", "script-with-dash", "uv-run", "conda-run"}


def start_training(docker, command, options=()):
    for name, text in SCRIPTS.items():
        (docker.shared / name).write_text(text)
        (docker.shared / name).chmod(0o755)
    container = docker.start("--", *command, options=options)
    wait_for_workers(container, docker.shared, "ready")
    return container


@pytest.mark.parametrize(
    "layout",
    [pytest.param(name, marks=[] if name in IN_CI else [pytest.mark.long]) for name in LAYOUTS],
)
def test_docker_stop_saves_after_exactly_one_signal(docker, layout):
    status = start_training(docker, LAYOUTS[layout]).stop()
    assert checkpoints(docker.shared) == {0: 1}
    # 143 is a wrapper's own death. Docker's SIGKILL would give 137.
    assert status in (0, 143)


def test_a_script_that_forwards_the_signal_saves_and_uploads(docker):
    assert start_training(docker, ["bash", "/mnt/careful.sh"]).stop() == 0
    assert (docker.shared / "uploaded").read_text() == "1"


def test_a_script_that_forwards_and_does_not_wait_still_saves(docker):
    assert start_training(docker, ["bash", "-c", f"{FORWARD}; wait"]).stop() == 143
    # trainit can't see that the script has passed the signal on, so the orphan gets it again.
    assert checkpoints(docker.shared) in ({0: 1}, {0: 2})


def test_another_users_pipeline_saves_with_dockers_default_capabilities(docker):
    command = ["bash", "-c", f"gosu nobody {TRAIN} | tee /mnt/log"]
    start_training(docker, command, options=["-v=/usr/sbin/gosu:/usr/sbin/gosu:ro"]).stop()
    assert checkpoints(docker.shared) == {0: 1}
    assert (docker.shared / "checkpoint-0").owner() == "nobody"
    assert (docker.shared / "log").read_text() == "saving\nsaved\n"


def test_the_trainer_saves_behind_the_sagemaker_toolkit(docker):
    program_name = {"sagemaker_program": '"train.py"'}
    ml = write_sagemaker_files(docker.shared, "localhost", ["localhost"], program_name)
    (ml / "code").mkdir()
    # The toolkit runs this with its own Python, which has no PyTorch.
    (ml / "code/train.py").write_text(f"import os\nos.execv({TRAINER[0]!r}, {TRAINER!r})\n")
    module = ["PYTHONPATH=/mnt/workers", "SAGEMAKER_TRAINING_MODULE=toolkit_framework:main"]
    toolkit = ["env", *module, program("vendors", "train")]
    container = start_training(docker, toolkit, options=[f"-v={ml}:/opt/ml"])
    assert "Invoking script" in container.stdout + container.stderr
    assert container.stop() == 143
    assert checkpoints(docker.shared) == {0: 1}


@pytest.mark.parametrize("script", [0, 1], ids=["foreground", "forwarding"])
def test_the_manuals_trainer_and_entrypoints_work_as_printed(docker, script):
    (docker.shared / "train.py").write_text(printed("python")[0])
    (docker.shared / "entrypoint.sh").write_text(printed("bash")[script])
    (docker.shared / "output").mkdir()
    env = {"PATH": f"{FRAMEWORKS}/torch/bin:{SYSTEM_PATH}", "OUTPUT_DIR": "output"}
    container = docker.start("bash", "entrypoint.sh", env=env, options=["--workdir=/mnt"])
    container.wait_for(lambda: "step 100:" in container.stdout, "training")
    assert container.stop() == 143
    assert "saved at step" in container.stdout
    assert filecmp.cmp(docker.shared / "checkpoint.pt", docker.shared / "output/checkpoint.pt")


def test_tee_keeps_the_last_lines(docker):
    start_training(docker, ["sh", "-c", f"{TRAIN} 2>&1 | tee /mnt/log"]).stop()
    assert (docker.shared / "log").read_text().splitlines()[-2:] == ["saving", "saved"]


def test_the_same_wrapper_loses_the_checkpoint_under_dockers_own_init(docker):
    command = LAYOUTS["sh-c-then-echo"]
    container = docker.start(*command, options=["--init"], image=docker.images.base)
    wait_for_workers(container, docker.shared, "ready")
    assert container.stop() == 143
    assert checkpoints(docker.shared) == {}


@pytest.mark.parametrize("layout", ["named-script", "tee"])
def test_usr1_passes_through_wrappers_and_training_goes_on(docker, layout):
    container = start_training(docker, LAYOUTS[layout])
    container.signal("USR1")
    wait_for_workers(container, docker.shared, "resumed")
    container.stop()
    assert checkpoints(docker.shared) == {0: 1}
