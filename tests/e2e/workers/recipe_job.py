"""The rest of the script around each recipe of docs/recipes.md, which is in recipe.py.

Each job fits a line with momentum, on batches that depend on the step. So a lost or a repeated
step, or a lost optimizer, changes the weights. Rank 0 writes those once the job is done.
"""

import os
import runpy
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np
from disturbances import IS_FIRST, begin_step, interruptible

STEPS = 500
RANK = int(os.environ.get("RANK", "0"))
# Too small to converge, which would hide a difference.
LEARNING_RATE = 1e-4


def run_recipe(**names: Any) -> dict[str, Any]:
    names |= {"os": os, "sys": sys, "signal": signal, "Path": Path, "steps": STEPS}
    return runpy.run_path("recipe.py", names)


def batch(step: int) -> Any:
    return np.random.default_rng([step, RANK]).normal(size=(4, 8)).astype("float32")


def finish(weights: Any) -> None:
    if IS_FIRST:
        Path("weights").write_text(np.asarray(weights).tobytes().hex())


def torch_parts() -> tuple[Any, Any, Any]:
    """PyTorch, a model that returns its loss, and a loader whose death would end the job."""
    import torch

    class Line(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(8))

        def forward(self, x: Any) -> dict[str, Any]:
            return {"loss": (x @ self.weight - x.sum(dim=1)).square().mean()}

    torch.save = interruptible(torch.save)
    return torch, Line(), torch.utils.data.DataLoader(range(10 * STEPS), num_workers=1)


def sgd(torch: Any, model: Any) -> Any:
    return torch.optim.SGD(model.parameters(), lr=LEARNING_RATE, momentum=0.9)


def trainer() -> None:
    import transformers
    from transformers.trainer_utils import get_last_checkpoint

    torch, model, _ = torch_parts()

    rows = torch.randn(999, 8, generator=torch.Generator().manual_seed(0))

    class CountingTrainer(transformers.Trainer):
        def training_step(self, *args: Any, **kwargs: Any) -> Any:
            begin_step(self.state.global_step + 1)
            return super().training_step(*args, **kwargs)

    names = run_recipe(
        torch=torch,
        TrainerCallback=transformers.TrainerCallback,
        Trainer=CountingTrainer,
        TrainingArguments=transformers.TrainingArguments,
        get_last_checkpoint=get_last_checkpoint,
        model=model,
        dataset=[{"x": row} for row in rows],
        settings={"max_steps": STEPS, "use_cpu": True, "dataloader_num_workers": 1},
    )
    if names["trainer"].state.global_step == STEPS:
        finish(model.weight.detach())


def lightning() -> None:
    import lightning

    torch, line, loader = torch_parts()
    # Lightning moves its file from /tmp, which is a copy where that is another filesystem.
    shutil.copyfile = interruptible(shutil.copyfile)

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.line = line

        def training_step(self, _batch: Any) -> Any:
            begin_step(self.global_step + 1)
            return self.line(torch.tensor(batch(self.global_step + 1)))["loss"]

        def configure_optimizers(self) -> Any:
            return sgd(torch, self)

    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    settings = {
        "max_steps": STEPS,
        "accelerator": "cpu",
        "strategy": "ddp",
        "devices": devices,
        "num_nodes": int(os.environ["WORLD_SIZE"]) // devices,
    }
    run_recipe(L=lightning, torch=torch, model=Model(), loader=loader, settings=settings)
    finish(line.weight.detach())


def accelerate() -> None:
    from accelerate import Accelerator

    torch, line, loader = torch_parts()
    accelerator = Accelerator(cpu=True)
    model, optimizer = accelerator.prepare(line, sgd(torch, line))
    ticks = iter(loader)

    def train(step: int) -> None:
        begin_step(step)
        next(ticks)
        optimizer.zero_grad()
        accelerator.backward(model(torch.tensor(batch(step)))["loss"])
        optimizer.step()

    run_recipe(torch=torch, accelerator=accelerator, train=train)
    finish(line.weight.detach())


def deepspeed() -> None:
    import deepspeed

    torch, line, loader = torch_parts()
    # This faster all-reduce for CPUs would need a compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    config = {"train_micro_batch_size_per_gpu": 4}
    engine, *_ = deepspeed.initialize(model=line, optimizer=sgd(torch, line), config=config)
    ticks = iter(loader)

    def train(step: int) -> None:
        begin_step(step)
        next(ticks)
        engine.backward(engine(torch.tensor(batch(step)))["loss"])
        engine.step()

    run_recipe(torch=torch, engine=engine, train=train)
    finish(line.weight.detach())


def orbax() -> None:
    import jax
    import orbax.checkpoint as ocp

    jax.distributed.initialize(
        num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
        process_id=int(os.environ["JAX_PROCESS_ID"]),
        cluster_detection_method="deactivate",
    )
    mesh = jax.sharding.Mesh(jax.devices(), ("ranks",))

    def spread(local: Any, *axes: str) -> Any:
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
        return jax.make_array_from_process_local_data(sharding, local)

    @jax.jit
    def update(state: dict[str, Any], x: Any) -> dict[str, Any]:
        gradient = jax.grad(lambda weight: ((x @ weight - x.sum(axis=1)) ** 2).mean())
        velocity = 0.9 * state["velocity"] + gradient(state["weight"])
        return {"weight": state["weight"] - LEARNING_RATE * velocity, "velocity": velocity}

    def train(state: dict[str, Any], step: int) -> Any:
        begin_step(step)
        return jax.block_until_ready(update(state, spread(batch(step), "ranks")))

    state = {name: spread(np.zeros(8, "float32")) for name in ("weight", "velocity")}
    finish(run_recipe(ocp=ocp, state=state, train=train)["state"]["weight"].addressable_data(0))


def keras() -> None:
    import keras
    import tensorflow as tf

    steps_per_epoch = 100
    x = np.concatenate([batch(step) for step in range(steps_per_epoch)])
    dataset = tf.data.Dataset.from_tensor_slices((x, x.sum(axis=1))).batch(4)
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((8,)), layer])
    model.compile(keras.optimizers.SGD(LEARNING_RATE, momentum=0.9), "mse")

    def count(_batch: int, logs: Any) -> None:
        begin_step(int(model.optimizer.iterations.numpy()) + 1)

    fit = model.fit
    counter = keras.callbacks.LambdaCallback(on_train_batch_begin=count)
    model.fit = lambda *args, callbacks, **kwargs: fit(
        *args, callbacks=[*callbacks, counter], **kwargs
    )
    run_recipe(keras=keras, model=model, dataset=dataset, epochs=STEPS // steps_per_epoch)
    finish(layer.get_weights()[0])
