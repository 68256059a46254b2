"""Hugging Face's Trainer loses nothing when its pod is deleted during a save."""

import os
import subprocess
import time

import kubectl
from kube_manifests import IndexedJob, mount_framework, set_env
from recipes import TRAINER

PODS = 2


def wait_for(condition, what):
    deadline = time.monotonic() + kubectl.DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def undisturbed_weights(directory):
    calm = TRAINER.lay_out(directory)
    torchrun = f"{os.environ['TRAINIT_E2E_HOME']}/torch/bin/torchrun"
    # With no port, torchrun would use this host's name, which resolves to nothing.
    address = ["--master-addr=127.0.0.1", "--master-port=29500", "--local-addr=127.0.0.1"]
    subprocess.run(
        [torchrun, f"--nproc-per-node={PODS}", *address, "train.py"],
        cwd=directory,
        env={"GLOO_SOCKET_IFNAME": "lo", "HOME": str(directory), "USER": "root"},
        timeout=kubectl.DEADLINE_SECONDS,
        check=True,
    )
    return calm.weights()


def test_a_pod_is_deleted_during_a_save_with_and_without_time_to_finish(namespace, tmp_path):
    training = TRAINER.lay_out(namespace.checkpoints)
    training.order("hold-at-100", "slow-from-101", "hold-at-300")
    job = IndexedJob(manifest="restarting-job.yaml")
    job.container["command"] = ["trainit", "--keep-alive", *TRAINER.after_keep_alive]
    job.container["workingDir"] = "/checkpoints"
    job.job["spec"].update(completions=PODS, parallelism=PODS)
    set_env(job.container, TRAINIT_NUM_NODES=str(PODS), USER="root")
    mount_framework(job.pod_spec, "torch")
    namespace.kubectl("create", "secret", "generic", "train-link", "--from-literal=token=secret")
    namespace.create(*job.objects)

    first = namespace.started(0)
    wait_for(lambda: training.has("holding-at-100"), "the first save")
    namespace.kubectl("delete", "pod", first.name, "--wait=false")
    namespace.log_line(first, "still stopping")
    training.cancel("hold-at-100")
    assert namespace.ended(0).exit_code == 143
    assert training.has("out/checkpoint-100/trainer_state.json")
    training.cancel("slow-from-101")

    second = namespace.pod(lambda pod: pod.index == 0 and pod.started and pod.name != first.name)
    wait_for(lambda: training.has("holding-at-300"), "the third save")
    assert training.repeated_steps() == 0
    namespace.kubectl("delete", "pod", second.name, "--grace-period=1", "--wait=false")
    assert namespace.pod(lambda pod: pod.name == second.name and pod.ended).exit_code == 137
    training.cancel("hold-at-300")

    namespace.wait("job/train", "condition=Complete")
    (torn,) = training.set_aside()
    assert "checkpoint~300" in torn
    assert training.weights() == undisturbed_weights(tmp_path)
