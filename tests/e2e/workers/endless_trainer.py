"""A DDP job that trains until it is stopped. Rank 1 takes the file `hang` away, and deadlocks."""

import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
order = Path("hang")
while True:
    if dist.get_rank() == 1 and order.exists():
        order.unlink()
        threading.Event().wait()
    time.sleep(0.05)
    optimizer.zero_grad()
    model(torch.ones(4, 8)).square().mean().backward()
    optimizer.step()
