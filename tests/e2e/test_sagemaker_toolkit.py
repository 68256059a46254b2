"""trainit gives a script the arguments and variables that SageMaker's toolkit would."""

import json

from harness.paths import worker
from harness.platforms import sagemaker_hosts, write_sagemaker_files
from harness.results import RECORDER, take_records

HYPERPARAMETERS = {
    "epochs": "10",
    "lr": "0.5",
    "batch-size": '"256"',
    "optimizer": "adam",
    "amp": "true",
    "shuffle": "False",
    "resume": "null",
    "n": "3",
    "Tag": "",
    "note": '"two words"',
    "zip": "007",
    "layers": '["a", 1, null, true, "it\'s"]',
    "schedule": '{"z": null, "a": [1, 3], "s": "x"}',
    "sagemaker_program": '"train.py"',
    "sagemaker_region": '"us-east-1"',
    "_tuning_objective_metric": "val:loss",
}

# What scripts written for the toolkit read, besides a variable per channel and hyperparameter.
SCRIPT_VARIABLES = [
    "SM_HOSTS",
    "SM_CURRENT_HOST",
    "SM_CHANNELS",
    "SM_HPS",
    "SM_USER_ARGS",
    "SM_MODEL_DIR",
    "SM_OUTPUT_DIR",
    "SM_OUTPUT_DATA_DIR",
    "SM_NUM_GPUS",
    "SM_NUM_CPUS",
    "SM_NETWORK_INTERFACE_NAME",
    "SM_RESOURCE_CONFIG",
    "SM_INPUT_DATA_CONFIG",
]
SUMMARY_KEYS = ["hosts", "current_host", "hyperparameters", "channel_input_dirs", "model_dir"]


def both_views(docker, hyperparameters):
    """What the toolkit would give a script, and what trainit does give it."""
    hosts, channels = sagemaker_hosts(2), ["train", "Val-set"]
    ml = write_sagemaker_files(docker.shared, "algo-2", hosts, hyperparameters, channels)
    mount = [f"-v={ml}:/opt/ml"]
    docker.start("--args", "params", "--", *RECORDER, "train", options=mount).succeeds()
    oracle = worker("vendors", "toolkit_view")
    toolkit = docker.start(*oracle, options=mount, image=docker.images.base).succeeds()
    (ours,) = take_records(docker.shared)
    return json.loads(toolkit), ours


def test_arguments_and_variables_match_the_sagemaker_toolkit(docker):
    toolkit, ours = both_views(docker, HYPERPARAMETERS)
    assert ours.args == toolkit["args"]

    # The toolkit's copy also describes the toolkit's own state, which trainit leaves out.
    summary = json.loads(ours.env.pop("SM_TRAINING_ENV"))
    full_summary = json.loads(toolkit["env"]["SM_TRAINING_ENV"])
    assert summary == {key: full_summary[key] for key in {*SUMMARY_KEYS, *summary}}

    per_name = [name for name in toolkit["env"] if name.startswith(("SM_HP_", "SM_CHANNEL_"))]
    exported = [name for name in ours.env if name.startswith("SM_")]
    names = {*SCRIPT_VARIABLES, *per_name, *exported}
    assert {n: ours.env.get(n) for n in names} == {n: toolkit["env"].get(n) for n in names}


def test_numbers_keep_the_spelling_that_the_toolkit_loses(docker):
    toolkit, ours = both_views(docker, {"lr": "0.00001", "version": "1.10"})
    assert toolkit["args"] == ["--lr", "1e-05", "--version", "1.1"]
    assert ours.args == ["--lr", "0.00001", "--version", "1.10"]
