"""Runs a job under one launcher, on hosts of its own that have no route out.

torchrun is forked from this process, which spares it the seconds of importing PyTorch.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch.distributed import run as torchrun

from launch_lines.compose import HOSTS, Job, Node

DEADLINE_SECONDS = int(os.environ.get("TRAINIT_E2E_DEADLINE", "60"))
# How long a launcher gets to do what it shouldn't: to start or to leave before the others.
TEMPTATION_SECONDS = 0.5


@dataclass
class Outcome:
    # By worker.
    starts: dict[str, Any]
    endings: dict[str, str]
    # The workers that ran before the last node had come.
    early_workers: list[str]
    # The hosts whose launchers had left while the last worker still ran.
    early_leavers: list[str]
    # By host. A launcher that never ended has None.
    statuses: dict[str, int | None]
    stdout: dict[str, str]
    stderr: dict[str, str]


def make_hosts() -> None:
    """Puts this process on a new switch, with a network namespace for each host."""
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS)
    names = ["127.0.0.1 localhost", *(f"{address} {host}" for host, address in HOSTS.items())]
    script = f"""
        mount -t tmpfs tmpfs /run
        printf '%s\\n' '{"' '".join(names)}' >/run/hosts
        mount --bind /run/hosts /etc/hosts
        ip link add br0 up type bridge
    """
    for host, address in HOSTS.items():
        script += f"""
            ip netns add {host}
            ip link add {host} up master br0 type veth peer name eth0 netns {host}
            printf '%s\\n' 'addr add {address}/24 dev eth0' 'link set eth0 up' 'link set lo up' |
                ip -n {host} -batch -
        """
    subprocess.run(["sh", "-ec", script], check=True)


class Launcher:
    """`binary` is trainit-torchrun's path, or None for the real torchrun."""

    def __init__(self, binary: str | None, node: Node, job: Job) -> None:
        self.host = node.host
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                enter_host(node, job)
                if binary:
                    os.execv(binary, ["trainit-torchrun", *node.words])
                torchrun.main(node.words)
                sys.stdout.flush()
                os._exit(0)
            finally:
                traceback.print_exc()
                sys.stdout.flush()
                os._exit(1)

    @property
    def status(self) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status

    def signal(self, number: int) -> None:
        if self.status is None:
            os.kill(self.pid, number)


def enter_host(node: Node, job: Job) -> None:
    os.setns(os.open(f"/run/netns/{node.host}", os.O_RDONLY), os.CLONE_NEWNET)
    os.unshare(os.CLONE_NEWUTS)
    socket.sethostname(node.host)
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    for descriptor, stream in (1, "stdout"), (2, "stderr"):
        os.dup2(os.open(f"{stream}-{node.host}", os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(node.variables, PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin")
    os.environ.update(TMPDIR="/run", LANG="C.UTF-8", STORY=json.dumps(asdict(job.story)))


def left(event: str) -> dict[str, Any]:
    paths = Path().glob(f"{event}-*")
    return {path.name.removeprefix(f"{event}-"): json.loads(path.read_text()) for path in paths}


def play(binary: str | None, job: Job) -> Outcome:
    make_hosts()
    # What torchrun leaves there goes with this mount.
    tempfile.tempdir = "/run"
    os.chdir(tempfile.mkdtemp())
    shutil.copy(Path(__file__).with_name("worker.py"), "worker.py")
    deadline = time.monotonic() + DEADLINE_SECONDS
    launchers: list[Launcher] = []

    def wait_until(condition: Callable[[], bool]) -> None:
        while not condition() and time.monotonic() < deadline:
            if all(launcher.status is not None for launcher in launchers):
                return
            time.sleep(0.02)

    early_workers: list[str] = []
    for node in job.nodes:
        if launchers:
            time.sleep(TEMPTATION_SECONDS)
            early_workers = sorted(left("started"))
        launchers.append(Launcher(binary, node, job))

    story = job.story
    world_size = sum(node.workers for node in job.nodes)
    wait_until(lambda: len(left("started")) >= world_size)
    early_leavers = []
    if story.signal:
        # torchrun starts to copy a worker's output only when it has started them all.
        time.sleep(TEMPTATION_SECONDS)
        for launcher in launchers:
            launcher.signal(signal.Signals[story.signal])
    else:
        if story.failing_attempts and len(launchers) > 1:
            wait_until(lambda: any(launcher.status is not None for launcher in launchers))
        else:
            wait_until(lambda: len(left("ended")) >= world_size * (story.failing_attempts + 1) - 1)
            wait_until(lambda: len(left("started")) >= world_size * (story.failing_attempts + 1))
        if len(launchers) > 1:
            time.sleep(TEMPTATION_SECONDS)
            early_leavers = [it.host for it in launchers if it.status is not None]
        Path("released").touch()
    wait_until(lambda: False)

    statuses = {launcher.host: launcher.status for launcher in launchers}
    for launcher in launchers:
        launcher.signal(signal.SIGKILL)
    Path("released").touch()
    return Outcome(
        starts=left("started"),
        endings=left("ended"),
        early_workers=early_workers,
        early_leavers=early_leavers,
        statuses=statuses,
        stdout={host: Path(f"stdout-{host}").read_text() for host in statuses},
        stderr={host: Path(f"stderr-{host}").read_text() for host in statuses},
    )
