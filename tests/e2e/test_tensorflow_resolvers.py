"""trainit agrees with TensorFlow's own cluster resolvers."""

import json

import pytest
from harness.paths import E2E, OFFLINE, program
from harness.platforms import sagemaker_hosts, write_sagemaker_files
from harness.process import run


@pytest.mark.parametrize("source", ["files", "variables"])
def test_tensorflow_resolvers_agree_for_twelve_hosts(binary, tmp_path, source):
    hosts = sagemaker_hosts(12)
    environments, node_ranks = [], []
    for host in hosts:
        root = tmp_path / host
        root.mkdir()
        given = {}
        if source == "files":
            write_sagemaker_files(root, host, sorted(hosts))
        else:
            given = {"SM_HOSTS": json.dumps(hosts), "SM_CURRENT_HOST": host}
        plan = json.loads(run(binary, "--root", root, "--explain=json", "/bin/true", env=given))
        environments.append(given | plan["workers"][0]["env"])
        node_ranks.append(plan["job"]["node_rank"])

    listing = tmp_path / "environments.json"
    listing.write_text(json.dumps(environments))
    script = E2E / "workers/tf_resolvers.py"
    views = json.loads(run(program("tensorflow"), script, listing, env=OFFLINE))

    assert [view["tf_config"] for view in views] == [view["sagemaker"] for view in views]
    assert [view["sagemaker"]["index"] for view in views] == node_ranks
    assert sorted(node_ranks) == list(range(12))
