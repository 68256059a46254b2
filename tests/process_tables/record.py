"""Records the process tables that src/tests/process_tree.rs plays stops on.

Usage: record.py [NAME...], with a `python` on PATH that has PyTorch. Each entrypoint is started as
trainit would start it, and what /proc shows of its processes goes to NAME.jsonl, one on each line.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36

FILES = {
    "train.py": """
import multiprocessing, os, signal, time
multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()
signal.signal(signal.SIGTERM, lambda *_: None)
signal.signal(signal.SIGUSR1, lambda *_: None)
open(f"ready-{os.environ['RANK']}", "w").close()
time.sleep(600)
""",
    # PyTorch's loaders have a handler for SIGTERM. This trainer has none.
    "plain.py": """
import os, time, torch
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=1))
next(batches)
open(f"ready-{os.environ['RANK']}", "w").close()
time.sleep(600)
""",
    "board.py": "import signal, time; signal.signal(15, lambda *_: None); time.sleep(600)",
    "server.py": "import time; time.sleep(600)",
}

# The shell, its script and the number of workers.
ENTRYPOINTS = {
    "direct": ("bash", "exec python train.py", 1),
    "script": ("dash", "python train.py; echo done", 1),
    "pipeline": ("bash", "python train.py 2>&1 | tee log", 1),
    "trap": ("bash", "trap 'cp a b; exit' TERM; python train.py; exit", 1),
    "forwarding-trap": ("bash", "trap 'kill $!; wait' TERM; python train.py & wait", 1),
    "exit-trap": ("bash", "trap 'cp a b' EXIT; python train.py; exit", 1),
    "copy-under-trap": ("bash", "trap : TERM; mkfifo slow; touch ready-0; cp slow b; exit", 1),
    "background-jobs": ("bash", "python server.py & python board.py & python train.py; exit", 1),
    "wrappers": ("bash", "exec timeout 600 flock lock python train.py", 1),
    "daemon": ("bash", "(setsid python board.py &); exec python train.py", 1),
    "no-handler": ("bash", "python board.py & python plain.py; exit", 1),
    "two-ranks": (
        "bash",
        (
            "if [ $RANK = 0 ]; then (python server.py &); (setsid python board.py &); fi\n"
            "exec python plain.py"
        ),
        2,
    ),
    "ranks-in-background": ("bash", "python train.py & wait", 2),
    # This script stands for one that goes on to `exec trainit`.
    "logged": (
        "bash",
        "exec > >(cat | tee log) 2>&1; python server.py >/dev/null & touch ready-0; exec sleep 600",
        1,
    ),
}


def descendants() -> list[int]:
    """Parents first."""
    found: list[int] = []
    waiting = deque([os.getpid()])
    while waiting:
        pid = waiting.popleft()
        children = [int(word) for word in read(pid, f"task/{pid}/children").split()]
        found += children
        waiting += children
    return found


def read(pid: int, name: str) -> str:
    return Path(f"/proc/{pid}/{name}").read_text()


def describe(pid: int, folder: str) -> dict[str, object]:
    def link(name: str) -> str:
        return os.readlink(f"/proc/{pid}/{name}").replace(folder, "/job")

    def is_read_only(descriptor: int) -> bool:
        return not os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode & 0o200

    status = dict(line.split(":\t", 1) for line in read(pid, "status").splitlines())
    parent = int(status["PPid"])
    return {
        "pid": pid,
        "parent": None if parent == os.getpid() else parent,
        "group": os.getpgid(pid),
        "session": os.getsid(pid),
        "executable": "/usr/bin/" + Path(link("exe")).name,
        "argv": read(pid, "cmdline").split("\0")[:-1],
        "caught": status["SigCgt"],
        "blocked": status["SigBlk"],
        "ignored": status["SigIgn"],
        "stdin": link("fd/0"),
        "is_stdin_read_only": is_read_only(0),
        "outputs": [link("fd/1"), link("fd/2")],
    }


def record(name: str) -> None:
    shell, script, worker_count = ENTRYPOINTS[name]
    with tempfile.TemporaryDirectory() as folder:
        for file, text in FILES.items():
            Path(folder, file).write_text(text)
        null = subprocess.DEVNULL
        workers = [
            subprocess.Popen(
                [shell, "-c", script],
                cwd=folder,
                env={**os.environ, "RANK": str(rank)},
                stdin=null,
                stdout=null,
                stderr=null,
                process_group=0,
            )
            for rank in range(worker_count)
        ]
        try:
            while len(list(Path(folder).glob("ready-*"))) < worker_count:
                assert all(worker.poll() is None for worker in workers), f"{name} ended"
                time.sleep(0.05)
            # The other programs don't say when they are ready.
            time.sleep(1)
            pids = [worker.pid for worker in workers]
            rows = [{**describe(pid, folder), "is_worker": pid in pids} for pid in descendants()]
        finally:
            for pid in descendants():
                os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
    lines = [json.dumps(row) + "\n" for row in rows]
    Path(__file__).with_name(f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    # A caller in the background would pass these on as ignored, which marks a background job.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    for chosen in sys.argv[1:] or ENTRYPOINTS:
        record(chosen)
