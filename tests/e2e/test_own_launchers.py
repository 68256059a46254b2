"""Programs that start their own workers learn the job from SageMaker's files alone."""

import pytest
from harness.paths import program, worker
from harness.platforms import start_sagemaker_job
from harness.results import job_results, right_sums

TORCHRUN = program("torch", "torchrun")


def test_bare_torchrun_joins_a_two_node_job(docker):
    job = start_sagemaker_job(docker, 2, [TORCHRUN, "/mnt/workers/torch_allreduce.py"])
    assert job_results(job) == right_sums(2)


def test_lightning_starts_two_processes_on_each_of_two_nodes(docker):
    job = start_sagemaker_job(docker, 2, worker("torch", "lightning_train", "2"))
    assert job_results(job) == right_sums(4)


@pytest.mark.long
def test_lightning_on_one_node_is_not_disturbed(docker):
    job = start_sagemaker_job(docker, 1, worker("torch", "lightning_train", "1"))
    assert job_results(job) == right_sums(2)
