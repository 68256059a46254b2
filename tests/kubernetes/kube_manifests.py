"""Loads the manifests in docker/, and makes the small changes that a test needs."""

import os
from pathlib import Path
from typing import Any

import yaml

DOCKER = Path(__file__).parents[2] / "docker"

Object = dict[str, Any]


def load(name: str) -> list[Object]:
    return list(yaml.safe_load_all((DOCKER / name).read_text()))


def set_env(container: Object, **values: str | None) -> None:
    """Sets variables, or removes those given as None."""
    kept = [item for item in container.get("env", []) if item["name"] not in values]
    added = [{"name": name, "value": value} for name, value in values.items() if value is not None]
    container["env"] = kept + added


def mount_framework(pod_spec: Object, name: str) -> None:
    """Lends a pod one of tests/e2e's Python environments, which are too large to import."""
    prefix = f"{os.environ['TRAINIT_E2E_HOME']}/{name}"
    container = pod_spec["containers"][0]
    pod_spec["volumes"].append({"name": name, "hostPath": {"path": prefix, "type": "Directory"}})
    container["volumeMounts"].append({"name": name, "mountPath": prefix, "readOnly": True})
    set_env(container, PATH=f"{prefix}/bin:/usr/local/bin:/usr/bin:/bin")


class IndexedJob:
    """An Indexed Job in docker/, optionally with another worker after "--".

    Without `keep_alive` each pod stands alone, and its status is its worker's.
    """

    def __init__(
        self, *worker: str, manifest: str = "indexed-job.yaml", keep_alive: bool = False
    ) -> None:
        self.service, self.job = load(manifest)
        self.pod_spec = self.job["spec"]["template"]["spec"]
        (self.container,) = self.pod_spec["containers"]
        if not keep_alive:
            self.container["command"].remove("--keep-alive")
        if worker:
            command = self.container["command"]
            command[command.index("--") + 1 :] = worker

    @property
    def objects(self) -> list[Object]:
        return [self.service, self.job]
