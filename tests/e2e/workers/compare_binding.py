"""Compares --bind with PyTorch's own binding code, on machines made up from a seed.

    compare_binding.py TRAINIT SEED MACHINES [SYSFS_ROOT...]

Each SYSFS_ROOT is a copy of a real machine's /sys, used in turn in place of made-up CPUs. GPUs are
added to it. Prints each difference, and then how many workers were compared.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch.numa import binding

NODES = "sys/devices/system/node"


def write(path: Path, text: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def listed(cpus: list[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def make_up_cpus(root: Path, dice: random.Random) -> None:
    nodes_per_socket, cores_per_cache = dice.randint(1, 2), dice.randint(1, 4)
    nodes, cores_per_node = dice.randint(1, 2) * nodes_per_socket, dice.randint(1, 7)
    threads = dice.randint(1, 2)
    numbers = list(range(nodes * cores_per_node * threads))
    dice.shuffle(numbers)
    for node in range(nodes):
        cores = [[numbers.pop() for _ in range(threads)] for _ in range(cores_per_node)]
        write(root / NODES / f"node{node}/cpulist", listed([cpu for it in cores for cpu in it]))
        for index, core in enumerate(cores):
            start = index - index % cores_per_cache
            cache = [cpu for it in cores[start : start + cores_per_cache] for cpu in it]
            files = {
                "topology/physical_package_id": node // nodes_per_socket,
                "topology/thread_siblings_list": listed(core),
                "cache/index3/type": "Unified",
                "cache/index3/level": 3,
                "cache/index3/shared_cpu_list": listed(cache),
            }
            for cpu in core:
                for name, text in files.items():
                    write(root / f"sys/devices/system/cpu/cpu{cpu}" / name, text)


def add_gpus(root: Path, nodes: list[int]) -> None:
    """GPU N is on the PCI bus N of a domain that no recording has."""
    for folder in ("dev", "proc"):
        shutil.rmtree(root / folder, ignore_errors=True)
    for gpu, node in enumerate(nodes):
        address = f"00aa:{gpu:02x}:00.0"
        write(root / f"sys/bus/pci/devices/{address}/numa_node", node)
        write(root / f"proc/driver/nvidia/gpus/{address}/information", f"Device Minor: {gpu}")
        write(root / f"dev/nvidia{gpu}", "")


def by_pytorch(root: Path, mode: str, visible: list[int], allowed: set[int]) -> list[set[int]]:
    """Each worker's CPUs, or none where PyTorch raises."""

    def properties(index: int) -> SimpleNamespace:
        return SimpleNamespace(pci_domain_id=0xAA, pci_bus_id=visible[index], pci_device_id=0)

    def cpus_of(index: int) -> set[int]:
        options = binding.NumaOptions(binding.AffinityMode(mode))
        try:
            return binding._get_logical_cpus_to_bind_to(gpu_index=index, numa_options=options)
        except (RuntimeError, ValueError, ZeroDivisionError, FileNotFoundError):
            return set()

    rooted_os = SimpleNamespace(
        path=os.path,
        listdir=lambda path: os.listdir(f"{root}{path}"),
        sched_getaffinity=lambda _: allowed,
    )
    with (
        mock.patch.object(binding, "open", lambda path: Path(f"{root}{path}").open(), create=True),
        mock.patch.object(binding, "os", rooted_os),
        mock.patch.object(torch.cuda, "get_device_properties", properties),
        mock.patch.object(torch.cuda, "device_count", lambda: len(visible)),
    ):
        return [cpus_of(index) for index in range(len(visible))]


def by_trainit(trainit: str, root: Path, mode: str, visible: list[int]) -> list[set[int]]:
    command = [trainit, f"--root={root}", "--nproc=gpu", f"--bind={mode}", "--explain=json"]
    env = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, visible))}
    workers = json.loads(subprocess.check_output(command, env=env))["workers"]
    return [binding._get_set_of_int_from_ranges_str(it.get("cpus", "")) for it in workers]


def compare(trainit: str, root: Path, dice: random.Random) -> int:
    """Returns how many workers both have bound alike."""
    cpus_of_node = {
        int(file.parent.name[4:]): binding._get_set_of_int_from_ranges_str(file.read_text())
        for file in sorted((root / NODES).glob("node*/cpulist"))
    }
    nodes = dice.choices([node for node, cpus in cpus_of_node.items() if cpus], k=8)
    add_gpus(root, nodes)
    visible = dice.sample(range(8), dice.randint(1, 8))
    allowed = set().union(*cpus_of_node.values())
    if dice.random() < 0.5:
        allowed = set(dice.sample(sorted(allowed), dice.randint(1, len(allowed))))
    write(root / "proc/self/status", f"Cpus_allowed_list:\t{listed(list(allowed))}")

    alike = 0
    for mode in ("node", "socket", "exclusive", "core-complex"):
        theirs = by_pytorch(root, mode, visible, allowed)
        ours = by_trainit(trainit, root, mode, visible)
        for rank, (expected, found) in enumerate(zip(theirs, ours, strict=True)):
            # PyTorch gives up on sockets once any NUMA node has no allowed CPU.
            if mode == "socket" and not expected and found <= allowed:
                continue
            if expected != found:
                print(f"{root.name} {mode} rank {rank}: {sorted(found)}, not {sorted(expected)}")
            alike += bool(found) and expected == found
    return alike


def main() -> None:
    trainit, seed, machines, *recorded = sys.argv[1:]
    dice = random.Random(seed)
    alike = 0
    for machine in range(int(machines)):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(recorded[machine % len(recorded)] if recorded else folder)
            if not recorded:
                make_up_cpus(root, dice)
            alike += compare(trainit, root, dice)
    print(alike)


main()
