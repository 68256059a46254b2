"""Take short DDP steps, until rank 1 prints a line and deadlocks."""

import threading
import time

import torch

torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(200):
    if (step, torch.distributed.get_rank()) == (100, 1):
        print("deadlock", flush=True)
        threading.Event().wait()
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    time.sleep(0.01)
