"""Sums rank+1 through rank 0's store alone, so that no other port is needed."""

import os

from torch.distributed import rendezvous

store, rank, world = next(rendezvous("env://"))
store.add("sum", rank + 1)
store.set(f"added-{rank}", "")
store.wait([f"added-{other}" for other in range(world)])
os.write(1, f"RESULT rank={rank} world={world} sum={store.add('sum', 0)}\n".encode())
store.set(f"read-{rank}", "")
if rank == 0:
    store.wait([f"read-{other}" for other in range(world)])
