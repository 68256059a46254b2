"""Binding agrees with PyTorch's, and PyTorch's real errors get their cures in real containers."""

from harness.paths import E2E, program
from harness.process import run

PYTHON = program("torch")

OVERFLOW_LOADER = """
import torch
for batch in torch.utils.data.DataLoader([torch.ones(1_000_000)] * 4, batch_size=4, num_workers=1):
    pass
"""
SAVE = "import torch; torch.save(torch.ones(1_000_000), '/saved/model.pt')"


def test_binding_agrees_with_pytorchs_on_made_up_machines(binary):
    compare = [PYTHON, E2E / "workers/compare_binding.py", binary, "1", "30"]
    *differences, alike = run(*compare).splitlines()
    assert differences == []
    assert int(alike) > 200


def test_a_loader_that_overflows_dev_shm_gets_the_cure_though_its_error_is_unseen(docker):
    job = docker.start(PYTHON, "-c", OVERFLOW_LOADER, options=["--shm-size=8m"])
    assert job.wait() == 1
    assert "trainit: /dev/shm holds only 8 MiB" in job.stderr


def test_a_save_to_a_full_disk_names_that_disk(docker):
    job = docker.start("--label", PYTHON, "-c", SAVE, options=["--tmpfs=/saved:size=1m"])
    assert job.wait() == 1
    assert "trainit: the disk that holds /saved is full" in job.stderr
