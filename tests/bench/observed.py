"""Print the microseconds of a step, and the CPU that the observer's thread and hook take in each."""

import os
import time
import timeit
from pathlib import Path

STEPS = 1000


def cpu_seconds(thread: str) -> float:
    return int(Path(f"/proc/self/task/{thread}/schedstat").read_text().split()[0]) / 1e9


def main() -> None:
    # PyTorch has yet to start any.
    (observer,) = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    import torch
    from torch.optim.optimizer import _global_optimizer_post_hooks as hooks

    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    batch = torch.ones(64, 64)

    cpu_before, began = cpu_seconds(observer), time.perf_counter()
    for _ in range(STEPS):
        end = time.perf_counter() + 0.009
        while time.perf_counter() < end:
            batch @ batch
        model(batch).sum().backward()
        optimizer.step()
    step, thread = time.perf_counter() - began, cpu_seconds(observer) - cpu_before
    (hook,) = hooks.values()
    in_hook = timeit.timeit(lambda: hook(optimizer, (), {}), number=STEPS)
    for seconds in step, thread, in_hook:
        print(seconds / STEPS * 1e6)


main()
