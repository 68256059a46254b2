"""Train a small model with a framework's defaults, and do something odd on the way.

Usage: odd_job.py FRAMEWORK [WHO:ODDITY[:WHERE]]...

WHO is a rank or `all`. ODDITY is a function here or in oddities.py. WHERE is `step`, `start`,
`loader`, `evaluation` or `end`. At the end, each rank writes a hash of its weights.
"""

from __future__ import annotations

import datetime
import hashlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import oddities

ODD_STEP = 10
STEPS = int(os.environ.get("STEPS", "20"))
BATCH = 4
groups: dict[str, Any] = {}


def rank() -> int:
    return int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")))


def reach(where: str) -> None:
    for word in sys.argv[2:]:
        who, name, place = [*word.split(":"), "step"][:3]
        if place == where and who in ("all", str(rank())):
            (globals().get(name) or getattr(oddities, name))()


def before_step(step: int) -> None:
    time.sleep(0.02)
    if step == ODD_STEP:
        reach("step")


def finish(weights: Any) -> None:
    reach("end")
    digest = hashlib.sha256(repr([it.tolist() for it in weights]).encode()).hexdigest()
    Path(f"/mnt/weights-{rank()}").write_text(digest)


class Samples:
    """Each rank takes STEPS batches, also where the framework shares them out."""

    def __init__(self, shares: int = 1, where: str = "loader") -> None:
        self.length = STEPS * BATCH * shares
        self.where = where
        self.taken = 0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        import torch

        self.taken += 1
        if self.taken == ODD_STEP * BATCH:
            reach(self.where)
        return {"x": torch.full((8,), index / self.length + rank())}


def new_model() -> Any:
    import torch

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            layers = [torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)]
            self.layers = torch.nn.Sequential(*layers)

        def forward(self, x: Any) -> Any:
            return {"loss": self.layers(x).square().mean()}

    torch.manual_seed(0)
    return Model()


def loader(shares: int = 1) -> Any:
    import torch

    has_worker = any(word.endswith(":loader") for word in sys.argv)
    return torch.utils.data.DataLoader(Samples(shares), BATCH, num_workers=int(has_worker))


# Oddities that need PyTorch


def compile_a_function() -> None:
    import torch

    torch.compile(lambda x: x.sin() + x.cos())(torch.ones(64))


def complete_out_of_order() -> None:
    """Leaves Gloo's counters as if a collective were outstanding."""
    import torch

    sizes = [5_000_000, 1]
    works = [torch.distributed.all_reduce(torch.ones(size), async_op=True) for size in sizes]
    for work in works:
        work.wait()


def talk_in_a_subgroup() -> None:
    import torch

    for _ in range(oddities.SECONDS * 5):
        time.sleep(0.2)
        torch.distributed.all_reduce(torch.ones(1), group=groups["first two"])


def reduce_in_the_last_two() -> None:
    import torch

    torch.distributed.all_reduce(torch.ones(1), group=groups["last two"])


def reduce_in_a_second_world() -> None:
    import torch

    torch.distributed.all_reduce(torch.ones(1), group=groups["second world"])


def reduce_with_a_timeout() -> None:
    import torch

    torch.distributed.all_reduce(torch.ones(1), group=groups["impatient"])


def pass_along_a_pipeline() -> None:
    import torch

    for _ in range(oddities.SECONDS * 5):
        if rank() > 0:
            torch.distributed.recv(torch.ones(1), rank() - 1)
        time.sleep(0.2)
        if rank() < torch.distributed.get_world_size() - 1:
            torch.distributed.send(torch.ones(1), rank() + 1)


def wait_as_for_a_gpu() -> None:
    import torch

    work = torch.distributed.all_reduce(torch.ones(1), async_op=True)
    while not work.is_completed():
        pass


def leave_the_group() -> None:
    """The last that is seen of rank 0's collectives is one that it waits in."""
    import torch

    time.sleep(rank())
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


# Frameworks


def join_with_groups() -> None:
    import torch.distributed as dist

    dist.init_process_group("gloo")
    ranks = list(range(dist.get_world_size()))
    groups["first two"] = dist.new_group(ranks[:2])
    groups["last two"] = dist.new_group(ranks[-2:])
    groups["second world"] = dist.new_group(ranks)
    groups["impatient"] = dist.new_group(ranks, timeout=datetime.timedelta(seconds=4))


def train(model: Any, optimizers: list[Any]) -> None:
    for step, batch in enumerate(loader()):
        before_step(step)
        model(**batch)["loss"].backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def ddp() -> None:
    import torch

    join_with_groups()
    model = torch.nn.parallel.DistributedDataParallel(new_model())
    train(model, [torch.optim.Adam(model.parameters())])
    finish(model.parameters())


def ddp_with_cleanup() -> None:
    import torch

    try:
        ddp()
    finally:
        torch.distributed.destroy_process_group()


def ddp_with_a_compiled_optimizer() -> None:
    import torch

    join_with_groups()
    model = torch.nn.parallel.DistributedDataParallel(new_model())
    optimizer = torch.optim.Adam(model.parameters())
    graphs = []

    def backend(graph: Any, _inputs: Any) -> Any:
        graphs.append(graph)
        return graph.forward

    step = torch.compile(lambda: optimizer.step(), backend=backend)
    for batch in loader():
        model(**batch)["loss"].backward()
        step()
    finish([*model.parameters(), torch.tensor(len(graphs))])


def ddp_with_two_optimizers() -> None:
    import torch

    join_with_groups()
    model = torch.nn.parallel.DistributedDataParallel(new_model())
    weights = list(model.parameters())
    train(model, [torch.optim.Adam(weights[:2]), torch.optim.SGD(weights[2:], 0.01)])
    finish(weights)


def ddp_with_accumulation() -> None:
    """One step takes longer than the limit, with no collective in it until its end."""
    import torch

    join_with_groups()
    model = torch.nn.parallel.DistributedDataParallel(new_model())
    optimizer = torch.optim.Adam(model.parameters())
    for step, batch in enumerate(loader()):
        if (step, rank()) == (ODD_STEP, 0):
            with model.no_sync():
                for _ in oddities.for_a_while():
                    model(**batch)["loss"].backward()
        model(**batch)["loss"].backward()
        optimizer.step()
    finish(model.parameters())


def as_child(child_rank: int) -> None:
    os.environ.update(RANK=str(child_rank), WORLD_SIZE="2")
    ddp()


def start_processes(method: str) -> None:
    import torch

    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    torch.multiprocessing.start_processes(as_child, nprocs=2, start_method=method)


def spawn() -> None:
    start_processes("spawn")


def fork() -> None:
    start_processes("fork")


def fsdp2() -> None:
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_with_groups()
    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    model = fully_shard(new_model(), mesh=mesh)
    train(model, [torch.optim.Adam(model.parameters())])
    finish(weight.full_tensor() for weight in model.parameters())


def trainer() -> None:
    import transformers

    class Odd(transformers.TrainerCallback):
        def on_step_begin(self, _args: Any, state: Any, _control: Any, **_: Any) -> None:
            before_step(state.global_step)

    model = new_model()
    arguments = transformers.TrainingArguments(
        "/tmp/output",
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=STEPS - 2,
    )
    data = {"train_dataset": Samples(4), "eval_dataset": Samples(2, "evaluation")}
    transformers.Trainer(model, arguments, callbacks=[Odd()], **data).train()
    finish(model.parameters())


def lightning() -> None:
    import torch
    from lightning import LightningModule, Trainer

    class Module(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = new_model()

        def training_step(self, batch: Any) -> Any:
            before_step(self.global_step)
            return self.model(**batch)

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters())

    module = Module()
    fitter = Trainer(accelerator="cpu", strategy="ddp", devices=2, max_steps=STEPS)
    fitter.fit(module, loader(2))
    finish(module.parameters())
    fitter.strategy.barrier()


def accelerate() -> None:
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model = new_model()
    optimizer = torch.optim.Adam(model.parameters())
    model, optimizer, batches = accelerator.prepare(model, optimizer, loader(2))
    for step, batch in enumerate(batches):
        before_step(step)
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
    finish(model.parameters())


def jax() -> None:
    import jax
    from jax.experimental.multihost_utils import process_allgather

    jax.distributed.initialize(
        num_processes=2, process_id=rank(), cluster_detection_method="deactivate"
    )
    gradient = jax.jit(jax.grad(lambda weights, x: ((weights * x - 1) ** 2).sum()))
    weights = jax.numpy.zeros(8)
    for step in range(STEPS):
        before_step(step)
        weights -= 0.01 * process_allgather(gradient(weights, rank() + 1.0)).mean(0)
    finish([weights])


def keras() -> None:
    import keras
    import numpy

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse")
    odd = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda step, logs: before_step(step))
    samples = numpy.ones((STEPS * BATCH, 8))
    model.fit(samples, samples[:, 0], BATCH, callbacks=[odd])
    finish(model.get_weights())


if __name__ == "__main__":
    reach("start")
    globals()[sys.argv[1]]()
