"""Devices and files that a container runtime hands in, or holds back."""


def test_a_gpu_that_the_device_cgroup_denies_is_not_counted(docker):
    allowed = [f"--device=/dev/null:/dev/{name}" for name in ("nvidiactl", "nvidia0")]
    # The container may make this file, but not open it. No driver has the number 240.
    script = "mknod -m 666 /dev/nvidia1 c 240 1 && /proc/1/exe printenv TRAINIT_JOB_NUM_GPUS"
    assert docker.start("sh", "-c", script, options=allowed).succeeds().split() == ["1"]


def test_an_env_file_that_docker_mounts_is_written(docker):
    outside = docker.shared / "job.env"
    outside.touch()
    options = ["--read-only", f"--volume={outside}:/job.env"]
    docker.start("--env-file=/job.env", "true", options=options).succeeds()
    assert "TRAINIT_JOB_NUM_NODES='1'" in outside.read_text()
