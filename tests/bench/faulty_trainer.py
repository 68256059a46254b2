"""A DDP job that crashes once and deadlocks once, and is the same under every launcher.

It saves at intervals and on SIGTERM, and resumes from its newest whole checkpoint. Rank 0 appends
each step's number, start and end to `steps`.
"""

import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

STEP_SECONDS = 0.1
SAVE_INTERVAL = 50
CRASH_STEP, DEADLOCK_STEP, LAST_STEP = (int(word) for word in sys.argv[1:4])
# Gloo's default is 30 minutes.
NCCL_TIMEOUT = timedelta(minutes=10)


def is_first_time(fault: str) -> bool:
    marker = Path(f"had-{fault}")
    is_first = not marker.exists()
    marker.touch()
    return is_first


class Heartbeats:
    """What ft_launcher asks of a trainer. It learns its timeout from the first steps."""

    def __init__(self) -> None:
        from nvidia_resiliency_ext.fault_tolerance import RankMonitorClient

        self.client = RankMonitorClient()
        self.client.init_workload_monitoring()
        self.count = 0

    def beat(self) -> None:
        self.client.send_heartbeat()
        self.count += 1
        if self.count == SAVE_INTERVAL + 1:
            self.client.calculate_and_set_hb_timeouts()


def main() -> None:
    stop_request = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_request.set())
    dist.init_process_group("gloo", timeout=NCCL_TIMEOUT)
    rank = dist.get_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    heartbeats = Heartbeats() if "FT_RANK_MONITOR_IPC_SOCKET" in os.environ else None

    done = 0
    for marker in sorted(Path().glob("checkpoint-*/whole"))[-1:]:
        done, weights = torch.load(marker.with_name("state.pt"))
        model.load_state_dict(weights)

    for step in range(done + 1, LAST_STEP + 1):
        began = time.monotonic()
        if rank == 1 and step == CRASH_STEP and is_first_time("crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 1 and step == DEADLOCK_STEP and is_first_time("deadlock"):
            threading.Event().wait()
        # Stands for the wait for a GPU.
        time.sleep(STEP_SECONDS)
        optimizer.zero_grad()
        model(torch.randn(8, 256)).square().mean().backward()
        optimizer.step()
        stop_votes = torch.tensor(int(stop_request.is_set()))
        dist.all_reduce(stop_votes)
        if rank == 0 and (stop_votes or step % SAVE_INTERVAL == 0):
            folder = Path(f"checkpoint-{step:05}")
            folder.mkdir(exist_ok=True)
            torch.save((step, model.state_dict()), folder / "state.pt")
            (folder / "whole").touch()
        if rank == 0:
            with open("steps", "a") as log:
                print(step, began, time.monotonic(), file=log)
        if heartbeats:
            heartbeats.beat()
        if stop_votes:
            dist.barrier()
            # After status 0, torchrun would not start the job again.
            sys.exit(128 + signal.SIGTERM)
    dist.destroy_process_group()


main()
