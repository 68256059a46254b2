"""What a test does to a job of recipe_job.py, through files in the job's directory.

slow-from-STEP   steps take half a second from this one on
crash-at-STEP    rank 0 dies before this step, once
tear-at-STEP     rank 0 dies half way through a file of this step's save, once
hold-at-STEP     rank 0 stands half way through such a file, and leaves holding-at-STEP
leak             each step takes 40 ms and leaks 2 MiB
"""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

IS_FIRST = os.environ.get("RANK", "0") == "0"

current_step = 0
leaked: list[bytes] = []


def die_if_ordered(order: str) -> None:
    if IS_FIRST and Path(order).exists():
        Path(order).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def begin_step(step: int) -> None:
    global current_step
    current_step = step
    die_if_ordered(f"crash-at-{step}")
    if IS_FIRST:
        with open("steps", "a") as steps:
            print(step, file=steps)
    if any(step >= int(order.name.split("-")[-1]) for order in Path().glob("slow-from-*")):
        time.sleep(0.5)
    if Path("leak").exists():
        leaked.append(os.urandom(2 << 20))
        time.sleep(0.04)


def interruptible(write: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function whose second argument is the file that it writes."""

    def write_in_halves(source: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        result = write(source, target, *args, **kwargs)
        tear, hold = f"tear-at-{current_step}", Path(f"hold-at-{current_step}")
        is_ordered = Path(tear).exists() or hold.exists()
        if IS_FIRST and is_ordered and isinstance(target, (str, Path)):
            whole = Path(target).read_bytes()
            os.truncate(target, len(whole) // 2)
            die_if_ordered(tear)
            Path(f"holding-at-{current_step}").touch()
            while hold.exists():
                time.sleep(0.05)
            Path(target).write_bytes(whole)
        return result

    return write_in_halves
