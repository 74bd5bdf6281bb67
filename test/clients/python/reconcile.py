"""Takes each parent's child through its life, and prints as JSON how often the cache lacked a write 10 ms after its answer."""

import json
import sys
import time
from collections.abc import Callable

from informer import Informer
from kubernetes import client, config

namespace, parents = sys.argv[1], int(sys.argv[2])
config.load_kube_config()
api = client.CoreV1Api()
informer = Informer(api, namespace)
missed: dict[str, int] = {}


def reconcile(parent: str) -> list[client.V1Pod]:
    """Creates a child unless the cache shows one, and returns what it created."""
    if any(pod.metadata.labels["parent"] == parent for pod in informer.pods().values()):
        return []
    metadata = {"generateName": parent + "-", "labels": {"parent": parent}}
    return [api.create_namespaced_pod(namespace, {"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}})]


def look(write: str, shown: Callable[[dict[str, client.V1Pod]], bool]) -> None:
    time.sleep(0.01)
    missed[write] = missed.get(write, 0) + (not shown(informer.pods()))


def look_for(write: str, written: client.V1Pod) -> None:
    name, revision = written.metadata.name, written.metadata.resource_version
    look(write, lambda pods: name in pods and pods[name].metadata.resource_version == revision)


for number in range(parents):
    parent = f"parent-{number}"
    [child] = reconcile(parent)
    look_for("create", child)
    reconcile(parent)

    name = child.metadata.name
    child.metadata.labels["updated"] = "yes"
    look_for("update", api.replace_namespaced_pod(name, namespace, child))
    look_for("patch", api.patch_namespaced_pod(name, namespace, {"metadata": {"labels": {"patched": "yes"}}}))
    look_for("status", api.patch_namespaced_pod_status(name, namespace, {"status": {"phase": "Running"}}))

    # A cache that never had the child would seem to show its deletion.
    while name not in informer.pods():
        time.sleep(0.01)
    api.delete_namespaced_pod(name, namespace)
    look("delete", lambda pods: name not in pods)

print(json.dumps(missed))
