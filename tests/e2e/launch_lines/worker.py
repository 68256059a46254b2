"""A worker that records how it was started, and then does what $STORY says.

It leaves started-ID and ended-ID in the current directory, for the player to read and wait on.
"""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

RANK = int(os.environ["RANK"])
ATTEMPT = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
NAME = f"{socket.gethostname()}-rank{RANK}-attempt{ATTEMPT}"
STORY = json.loads(os.environ["STORY"])


def leave(event: str, content: object) -> None:
    Path(f"new-{NAME}").write_text(json.dumps(content))
    Path(f"new-{NAME}").rename(f"{event}-{NAME}")


def end(how: str, status: int) -> None:
    leave("ended", how)
    os._exit(status)


def wait_for(pattern: str, count: int = 1) -> None:
    while len(list(Path().glob(pattern))) < count:
        time.sleep(0.02)


for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1:
    signal.signal(number, lambda number, _: end(signal.Signals(number).name, 0))

os.write(1, f"{NAME} says out\n".encode())
os.write(2, f"{NAME} says err\n".encode())
# os.environ has Python's own additions.
entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
variables = dict(entry.split("=", 1) for entry in entries if entry)
leave("started", {"arguments": sys.orig_argv[1:], "variables": variables})

if STORY["failing_attempts"] > ATTEMPT:
    if STORY["rank"] == RANK:
        wait_for(f"started-*-attempt{ATTEMPT}", int(os.environ["WORLD_SIZE"]))
        end("failed", 3)
    wait_for("released")
elif STORY["signal"] or STORY["rank"] == RANK:
    wait_for("released")
end("finished", 0)
