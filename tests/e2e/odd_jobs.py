"""Starting workers/odd_job.py under trainit, on one test host or on two."""

from dataclasses import dataclass, field
from typing import Any

import pytest
from harness.hosts import NODES, Cluster
from harness.paths import program
from harness.process import Process

AUTO = "--hang-timeout=auto:2s"
REPORT = "--report=/mnt/report.json"
SCRIPT = "/mnt/workers/odd_job.py"
PYTHON = [program("torch")]
ENV = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "TRAINIT_LINK_TOKEN": "test"}


@dataclass
class Job:
    arguments: str
    nproc: int = 2
    nodes: int = 1
    launcher: list[str] = field(default_factory=lambda: PYTHON)
    options: str = AUTO
    steps: int = 20
    in_ci: bool = False
    # Of a broken job: the rank to name, the exit status, and words that trainit must say.
    suspect: int | None = 1
    status: int = 124
    words: str = ""

    def start(self, cluster: Cluster) -> list[Process]:
        """Returns each node's trainit. The first writes the report."""
        is_torch = self.arguments.split()[0] not in ("jax", "keras")
        launcher = self.launcher if is_torch else [program("tensorflow")]
        command = [*launcher, SCRIPT, *self.arguments.split()]
        env = {**ENV, "STEPS": str(self.steps)}
        return [
            cluster.start("trainit", *self.options_of(node), "--", *command, env=env, host=host)
            for node, host in enumerate(NODES[: self.nodes])
        ]

    def options_of(self, node: int) -> list[str]:
        options = self.options.split()
        if self.nproc * self.nodes > 1:
            options.append(f"--nproc={self.nproc}")
        if self.nodes > 1:
            options += [f"--num-nodes={self.nodes}", f"--node-rank={node}"]
            options.append(f"--coordinator-host={NODES[0]}")
        return [*options, REPORT] if node == 0 else options


def linked(arguments: str, **settings: Any) -> Job:
    return Job(arguments, nproc=1, nodes=2, **settings)


def each_of(jobs: dict[str, Job]) -> pytest.MarkDecorator:
    marks = {name: [] if job.in_ci else [pytest.mark.long] for name, job in jobs.items()}
    cases = [pytest.param(job, id=name, marks=marks[name]) for name, job in jobs.items()]
    return pytest.mark.parametrize("job", cases)
