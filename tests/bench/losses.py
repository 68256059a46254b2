"""The training time that one DDP job on two nodes loses to four faults, under each launcher.

Usage: losses.py TRAINIT [LAUNCHER]..., with the Python that has PyTorch.

This script plays the platform. It ends the first allocation at its time limit, preempts a node,
and starts every replacement at once. Each launcher's logs stay in target/losses.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

TIME_LIMIT_SECONDS = 30
CRASH_STEP, PREEMPTION_STEP, DEADLOCK_STEP, LAST_STEP = 325, 425, 525, 600
# Each fault is charged with all that is lost between these two steps.
WINDOWS = {
    "time limit": (1, 300),
    "crash": (300, 400),
    "preempted node": (400, 500),
    "deadlock": (500, LAST_STEP),
}
TRAINER = [
    str(Path(__file__).with_name("faulty_trainer.py")),
    *map(str, (CRASH_STEP, DEADLOCK_STEP, LAST_STEP)),
]
RESULTS = Path(__file__).resolve().parents[2] / "target/losses"
TRAINIT_OPTIONS = {"trainit": [], "trainit-10s": ["--hang-timeout=auto:10s"]}
FT_LAUNCHER = "nvidia_resiliency_ext.fault_tolerance.launcher"


@dataclass
class Step:
    number: int
    began: float
    ended: float


class Job:
    def __init__(self, launcher: str, trainit: str, folder: Path) -> None:
        self.launcher = launcher
        self.trainit = trainit
        self.folder = folder
        self.nodes: list[subprocess.Popen[bytes]] = []
        (folder / "steps").touch()

    def command(self, node: int, has_limit: bool) -> list[str]:
        if self.launcher in TRAINIT_OPTIONS:
            limit = [f"--time-limit={TIME_LIMIT_SECONDS}s", "--stop-before=5s"] if has_limit else []
            return [
                *(self.trainit, "--keep-alive", "--nproc=1", *limit, "--events=events"),
                *TRAINIT_OPTIONS[self.launcher],
                *("--checkpoints=checkpoint-*", "--checkpoint-marker=whole"),
                *("--num-nodes=2", f"--node-rank={node}", "--coordinator-host=127.0.0.1"),
                *(sys.executable, *TRAINER),
            ]
        module = "torch.distributed.run" if self.launcher == "torchrun" else FT_LAUNCHER
        own = [] if self.launcher == "torchrun" else ["--ft-enable-nic-monitor=false"]
        return [
            *(sys.executable, "-m", module, "--max-restarts=10", *own),
            *("--nnodes=2", "--nproc-per-node=1", "--local-addr=127.0.0.1"),
            *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29640"),
            *(f"--rdzv-conf=is_host={node == 0}", *TRAINER),
        ]

    def start_node(self, node: int, has_limit: bool = False) -> subprocess.Popen[bytes]:
        variables = {
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            # Otherwise torchrun's restarted workers read the last attempt's addresses.
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        }
        with open(self.folder / f"node-{node}.log", "a") as log:
            return subprocess.Popen(
                self.command(node, has_limit),
                cwd=self.folder,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def steps(self) -> list[Step]:
        rows = [line.split() for line in (self.folder / "steps").read_text().split("\n")[:-1]]
        return [Step(int(number), float(began), float(ended)) for number, began, ended in rows]

    def is_running(self) -> bool:
        return all(node.poll() is None for node in self.nodes)

    def run_to_the_time_limit(self) -> None:
        limit = time.monotonic() + TIME_LIMIT_SECONDS
        self.nodes = [self.start_node(node, has_limit=True) for node in range(2)]
        while time.monotonic() < limit and any(node.poll() is None for node in self.nodes):
            time.sleep(0.02)
        for node in self.nodes:
            node.terminate()
        for node in self.nodes:
            node.wait()

    def run_to_the_end(self) -> None:
        self.nodes = [self.start_node(node) for node in range(2)]
        while self.is_running() and all(step.number < PREEMPTION_STEP for step in self.steps()):
            time.sleep(0.1)
        assert self.is_running(), f"{self.launcher} gave up"
        self.nodes[1].terminate()
        self.nodes[1].wait()
        self.nodes[1] = self.start_node(1)
        assert [node.wait() for node in self.nodes] == [0, 0], f"{self.launcher} failed"

    def run(self) -> float:
        """Returns the wall time."""
        began = time.monotonic()
        try:
            self.run_to_the_time_limit()
            self.run_to_the_end()
        except BaseException:
            for node in self.nodes:
                node.terminate()
            for log in self.folder.glob("node-*.log"):
                print(log.name, log.read_text()[-4000:], sep="\n", file=sys.stderr)
            raise
        return time.monotonic() - began


def print_losses(steps: list[Step]) -> float:
    """Returns the training time that was kept, which is each step's last run."""
    kept = {step.number: step for step in steps}
    total = 0.0
    for fault, (before, last) in WINDOWS.items():
        numbers = range(before + 1, last + 1)
        useful = sum(kept[number].ended - kept[number].began for number in numbers)
        lost = kept[last].ended - kept[before].ended - useful
        repeated = sum(step.number in numbers for step in steps) - len(numbers)
        print(f"  {fault:34} {lost:12.1f} s    {repeated:3} steps repeated")
        total += lost
    print(f"  {'in all':34} {total:12.1f} s")
    return sum(step.ended - step.began for step in kept.values())


def print_agreement(trainit: str, events: Path, kept: float, wall: float) -> None:
    status = [trainit, "--status=json", f"--events={events}"]
    own = json.loads(subprocess.check_output(status))["goodput"]
    own_kept, own_wall = own["seconds"]["training"], own["wall_seconds"]
    print(
        f"  by trainit's account:    {own_kept:.1f} s kept of {own_wall:.1f} s, {own['ratio']:.1%}"
    )
    print(f"  the two goodputs differ by {own['ratio'] / (kept / wall) - 1:+.1%} of the first")


def measure(launcher: str, trainit: str) -> None:
    folder = RESULTS / launcher
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    job = Job(launcher, trainit, folder)
    wall = job.run()
    print(f"\nTraining time lost under {launcher}, at a load of {os.getloadavg()[0]:.1f}")
    kept = print_losses(job.steps())
    print(f"  by the steps' own times: {kept:.1f} s kept of {wall:.1f} s, {kept / wall:.1%}")
    if launcher in TRAINIT_OPTIONS:
        print_agreement(trainit, folder / "events", kept, wall)


def main() -> None:
    trainit, *launchers = sys.argv[1:]
    for launcher in launchers or [*TRAINIT_OPTIONS, "torchrun", "ft_launcher"]:
        if launcher == "ft_launcher" and not importlib.util.find_spec("nvidia_resiliency_ext"):
            print("\nSKIPPED ft_launcher: run tests/e2e/install.sh nvrx")
        else:
            measure(launcher, os.path.abspath(trainit))


main()
