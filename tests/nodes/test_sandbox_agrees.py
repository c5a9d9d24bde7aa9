"""The same pods get the same status from a real kubelet and from the sandbox's fake one."""

import pytest

from sandbox import Sandbox
from sandbox.demo_data import GPU, make_node
from tests.support.nodes import BUSYBOX
from tests.support.processes import wait_until

pytestmark = pytest.mark.nodes

PODS = "/api/v1/namespaces/default/pods"


def container(script, name="main", **fields):
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], **fields}


def cards(count):
    return {"requests": {GPU: str(count)}, "limits": {GPU: str(count)}}


SECRET = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "KEY"}}}]
SPECS = {
    "runs": {"containers": [container("sleep 600")]},
    "succeeds": {"containers": [container("exit 0")]},
    "fails": {"containers": [container("exit 3")]},
    "too-many-cards": {"containers": [container("exit 0", resources=cards(5))]},
    "past-its-deadline": {"containers": [container("sleep 600")], "activeDeadlineSeconds": 8},
    "init-fails": {"initContainers": [container("exit 7", "first")], "containers": [container("exit 0")]},
    "outlived-by-a-sidecar": {"containers": [container("sleep 600", "proxy"), container("exit 0")]},
    "its-sidecar-fails": {"containers": [container("exit 1", "proxy"), container("exit 0")]},
    "lacks-its-secret": {"containers": [container("exit 0", env=SECRET)]},
}


def outline(pod):
    """Returns the parts of a status that Berth reads."""
    status = pod["status"]
    containers = {}
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        ((state, detail),) = each["state"].items()
        stopped = status.get("reason") == "DeadlineExceeded"  # Its exit code depends on how it takes SIGTERM.
        containers[each["name"]] = (
            state,
            detail.get("reason"),
            None if stopped else detail.get("exitCode"),
            each["started"],
        )
    return status["phase"], status.get("reason"), containers


def test_pods_come_to_the_same_status(site, tmp_path):
    with Sandbox(tmp_path, items=[make_node("a", 4)]) as box:
        for api in (site.api, box.api):
            for name, spec in SPECS.items():
                usual = {"nodeName": "a", "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
                api.post(PODS, {"metadata": {"name": name}, "spec": usual | spec})

        def statuses(api):
            return {pod["metadata"]["name"]: outline(pod) for pod in api.list(PODS)}

        try:
            wait_until(lambda: (real := statuses(site.api)) == statuses(box.api) and real["past-its-deadline"][1], 60)
            assert statuses(box.api) == statuses(site.api)
        finally:
            site.api.delete(PODS)
