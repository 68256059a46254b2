"""Small jobs as people would type them, each in namespaces of its own. One passes by exiting 0.

They play their faults by the clock, so CI leaves them out, and has tests that wait on events.
"""

import os
import subprocess

import pytest
from harness.paths import E2E, FRAMEWORKS, OFFLINE

SCENARIOS = E2E / "scenarios"
ISOLATE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--uts"]


@pytest.mark.long
@pytest.mark.parametrize(
    "script", sorted(SCENARIOS.glob("*/*.sh")), ids=lambda it: f"{it.parent.name}/{it.stem}"
)
def test_scenario(script, binary, tmp_path):
    play = ["bash", "-c", '. "$1"; . "$2"', "scenario", SCENARIOS / "prelude.sh", script]
    variables = {"BINARY": str(binary), "TORCH_BIN": str(FRAMEWORKS / "torch/bin")}
    done = subprocess.run(
        ["timeout", "-s", "KILL", "120", *ISOLATE, *play],
        cwd=tmp_path,
        env={**os.environ, **OFFLINE, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    assert done.returncode == 0, done.stdout
