"""The restarting Job goes on from the same step when a pod is deleted."""

import json

from kube_manifests import IndexedJob, mount_framework

INDEXES = range(3)


def test_training_goes_on_after_a_follower_and_then_node_0_are_deleted(namespace):
    def by_rank(prefix):
        return [(namespace.checkpoints / f"{prefix}-{rank}").read_text() for rank in INDEXES]

    def replace(index, step):
        old = pods[index]
        namespace.log_line(pods[0], f"holding at step {step}")
        namespace.wait(f"pod/{old.name}", "condition=Ready")
        namespace.kubectl("delete", "pod", old.name, "--wait=false")
        assert namespace.ended(index).exit_code == 143
        assert by_rank("saved") == [str(step)] * 3
        (namespace.checkpoints / f"hold-{step}").unlink()
        pods[index] = namespace.pod(lambda p: p.index == index and p.started and p.name != old.name)

    for step in (13, 27):
        (namespace.checkpoints / f"hold-{step}").touch()
    job = IndexedJob(
        "python",
        "resuming_trainer.py",
        "/checkpoints",
        manifest="restarting-job.yaml",
        keep_alive=True,
    )
    mount_framework(job.pod_spec, "torch")
    namespace.kubectl("create", "secret", "generic", "train-link", "--from-literal=token=secret")
    namespace.create(*job.objects)
    pods = [namespace.started(index) for index in INDEXES]

    replace(1, 13)
    replace(0, 27)

    namespace.wait("job/train", "condition=Complete")
    assert [by_rank(f"started-{count}") for count in range(3)] == [
        [step] * 3 for step in ("0", "13", "27")
    ]
    assert len(set(by_rank("weights"))) == 1
    # Pod 2 saw it all, and no other pod was replaced.
    assert json.loads(namespace.kubectl("get", "job/train", "-o=json"))["status"]["failed"] == 2
