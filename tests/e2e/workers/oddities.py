"""What a rank of odd_job.py may do in the middle of its training, healthy or not.

A healthy oddity lasts SECONDS, which is well beyond the limit that the tests give.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

SECONDS = 6
CUDA_ERROR = """CUDA error: an illegal memory access was encountered
CUDA kernel errors might be asynchronously reported at some other API call.
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
"""


def for_a_while(pause: float = 0) -> Iterator[None]:
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        yield
        time.sleep(pause)


def import_module(name: str, source: str) -> None:
    Path(f"/tmp/{name}.py").write_text(source)
    sys.path.append("/tmp")
    importlib.import_module(name)


# Healthy


def evaluate() -> None:
    for _ in for_a_while():
        sum(range(100_000))


def long_import() -> None:
    import_module("big_library", "import oddities\noddities.evaluate()")


def one_long_call() -> None:
    began = time.thread_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**5)
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(10**5 * SECONDS / (time.thread_time() - began)))


def compute_holding_the_gil() -> None:
    began = time.thread_time()
    sum(range(10**7))
    sum(range(int(10**7 * SECONDS / (time.thread_time() - began))))


def upload_from_memory() -> None:
    """One call that uses next to no CPU, to a server that is no child of this rank."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_000)
        sink = (
            f"import socket, time; peer = socket.socket(fileno={server.fileno()}).accept()[0]\n"
            "while peer.recv(50_000): time.sleep(0.05)"
        )
        command = ["setsid", "--fork", sys.executable, "-I", "-c", sink]
        subprocess.run(command, pass_fds=[server.fileno()], check=True)
        with socket.create_connection(server.getsockname()) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16_000)
            for _ in for_a_while():
                connection.sendall(bytes(100_000))


def upload_by_a_child() -> None:
    copy = (
        "import oddities\nsource = open('/dev/zero', 'rb', 0)\n"
        "for _ in oddities.for_a_while(0.05): source.read(100_000)"
    )
    subprocess.run([sys.executable, "-c", copy], cwd=Path(__file__).parent, check=True)


def slow_save() -> None:
    with open("/tmp/checkpoint.pt", "wb", 0) as checkpoint:
        checkpoint.writelines(bytes(500_000) for _ in for_a_while(0.1))


def wait_in_several_places() -> None:
    """Calls to a service, which neither compute nor move much data."""
    for _ in for_a_while():
        time.sleep(0.3)
        time.sleep(0.3)


def debug() -> None:
    breakpoint()  # noqa: T100


def announce() -> None:
    Path("/mnt/announced").touch()


# Broken


def deadlock() -> None:
    threading.Event().wait()


def hold_the_gil() -> None:
    ctypes.PyDLL(None).pause()


def stop_itself() -> None:
    os.kill(os.getpid(), signal.SIGSTOP)


def raise_and_linger() -> None:
    threading.Thread(target=deadlock).start()
    raise RuntimeError(CUDA_ERROR)


def raise_into_a_stuck_finally() -> None:
    try:
        raise RuntimeError(CUDA_ERROR)
    finally:
        deadlock()


def raise_an_error() -> None:
    raise ValueError("shard 7 is empty")


def exit_with_42() -> None:
    sys.exit(42)


def lose_the_storage() -> None:
    """The server resets the connection, by closing it with data unread."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        client.sendall(b"GET shard")
        server.accept()[0].close()
        client.recv(1)


def survive_losing_the_storage() -> None:
    try:
        lose_the_storage()
    except OSError:
        logging.getLogger().exception("the upload failed, and will be tried again")


def give_up() -> None:
    sys.exit("loss is NaN")


def be_killed() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def deadlock_and_warn() -> None:
    def warn() -> None:
        while True:
            print("[W] retrying", file=sys.stderr)
            time.sleep(0.05)

    threading.Thread(target=warn, daemon=True).start()
    deadlock()


def poll_for_a_file() -> None:
    while not os.path.exists("/tmp/never"):
        time.sleep(0.002)


def stuck_import() -> None:
    import_module("stuck_library", "import threading\nthreading.Event().wait()")


def wait_for_a_child() -> None:
    subprocess.run(["sleep", "1000"], check=True)


def wait_for_a_server() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).recv(1)


def spin() -> None:
    while True:
        pass


def spin_holding_the_gil() -> None:
    re.match("(a+)+$", "a" * 99 + "b")
