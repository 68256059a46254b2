"""The suite's pytest plugin, loaded by pytest.ini."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.containers import Docker, Images, unique_name
from harness.hosts import Cluster
from harness.launchers import MPICH_4, MPICH_5, OPEN_MPI_4, OPEN_MPI_5, Mpi
from harness.paths import E2E, REPOSITORY, program
from harness.training import RANKS, by_rank, trainer


def unavailable(reason: str) -> None:
    """Skips the test, except in CI, where every test must run."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(f"NOT TESTED: {reason}")


@pytest.fixture(scope="session")
def binary(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy of trainit, so that a rebuild cannot disturb the run."""
    built = Path(os.environ.get("TRAINIT_E2E_BINARY", REPOSITORY / "target/dist/trainit"))
    assert built.exists(), f"{built} is missing: run `make build`"
    return Path(shutil.copy(built, tmp_path_factory.mktemp("binary") / "trainit"))


def with_workers(directory: Path) -> Path:
    workers = shutil.copytree(E2E / "workers", directory / "workers")
    for path in [directory, workers, *workers.iterdir()]:
        path.chmod(0o777)
    return directory


@pytest.fixture
def shared(tmp_path: Path) -> Path:
    """The directory that containers and test hosts see at /mnt, open to any user id."""
    return with_workers(tmp_path)


@pytest.fixture(scope="session")
def images(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Images]:
    if subprocess.run(["docker", "info"], capture_output=True, check=False).returncode != 0:
        unavailable("the Docker daemon is not running")
    built = Images(base=unique_name(), scratch=unique_name(), training=unique_name())
    try:
        built.build(binary, tmp_path_factory.mktemp("context"))
        yield built
    finally:
        built.remove()


@pytest.fixture
def docker(images: Images, shared: Path) -> Iterator[Docker]:
    containers = Docker(images, shared)
    yield containers
    containers.close()


@pytest.fixture(scope="session")
def undisturbed_weights(images: Images, tmp_path_factory: pytest.TempPathFactory) -> list[str]:
    """Each rank's weights when torchrun runs resuming_trainer.py and nothing goes wrong."""
    torchrun = [program("torch", "torchrun"), "--no-python", f"--nproc-per-node={len(RANKS)}"]
    with contextlib.closing(Docker(images, with_workers(tmp_path_factory.mktemp("calm")))) as calm:
        calm.start(*torchrun, *trainer(), image=images.base).succeeds()
    return by_rank(calm.shared, "weights")


def running_cluster(binary: Path, shared: Path, *services: str) -> Iterator[Cluster]:
    hosts = Cluster(binary, shared)
    try:
        hosts.up(*services)
        yield hosts
    finally:
        hosts.down()


@pytest.fixture
def cluster(binary: Path, shared: Path) -> Iterator[Cluster]:
    yield from running_cluster(binary, shared)


@pytest.fixture
def slurm(binary: Path, shared: Path) -> Iterator[Cluster]:
    yield from running_cluster(binary, shared, "slurm")


def each_of(*launchers: Mpi) -> object:
    """A fixture that makes each of these in turn the cluster's `mpirun`. CI has time for two."""
    marks = {mpi.name: [pytest.mark.long] for mpi in (OPEN_MPI_5, MPICH_5)}
    cases = [pytest.param(mpi, id=mpi.name, marks=marks.get(mpi.name, [])) for mpi in launchers]

    @pytest.fixture(params=cases)
    def install(request: pytest.FixtureRequest, cluster: Cluster) -> Mpi:
        chosen: Mpi = request.param
        chosen.install(cluster)
        return chosen

    return install


mpi = each_of(OPEN_MPI_4, OPEN_MPI_5, MPICH_4, MPICH_5)
open_mpi = each_of(OPEN_MPI_4, OPEN_MPI_5)
mpich = each_of(MPICH_4, MPICH_5)
