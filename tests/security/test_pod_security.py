"""A real API server judges generated pods by Pod Security `baseline`."""

from itertools import product

import pytest
import yaml

from jobs.models import BatchSystem, Framework, ProjectPolicy, Volume
from sandbox import ApiError
from sharing.plugins import PLUGIN_NAMES
from tests.manifests.ascend import load_ascend
from tests.support.cluster_objects import node, shared_node
from tests.support.lab import job_body

pytestmark = pytest.mark.controlplane

NAMESPACE = "/api/v1/namespaces/berth-baseline"
ASCEND_ONLY = {Framework.MINDSPORE, Framework.TORCH_NPU}
OPTIONS = {"gitRepository": "git@example.com:code.git", "sharedMemory": "100Mi", "runAsUser": 0, "runAsGroup": 0}


@pytest.fixture
def lab(real_lab):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    real_lab.api.ensure("/api/v1/namespaces", {"metadata": {"name": "berth-baseline", "labels": labels}})
    real_lab.api.ensure(f"{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
    return real_lab


def grant(lab, name, **fields):
    Volume.objects.create(project=lab.project, name=name, mount_path=f"/{name}", **fields)


def create_pods(lab, *size, **fields):
    """Creates one pod of each task as a dry run, which passes through admission and stores nothing."""
    reply = lab.post("/manifest", job_body(*size, **fields))
    assert reply.status_code == 200, reply.json()
    tasks = yaml.safe_load(reply.json()["yaml"])["spec"]["tasks"]
    assert tasks
    for task in tasks:
        task["template"]["metadata"]["name"] = "pod"
        lab.api.post(f"{NAMESPACE}/pods?dryRun=All", {"apiVersion": "v1", "kind": "Pod", **task["template"]})


def test_whatever_a_member_can_ask_for_passes(lab):
    load_ascend(lab)
    shared = [shared_node(plugin, plugin, pool=f"S{number}") for number, plugin in enumerate(PLUGIN_NAMES)]
    lab.load(node("a"), node("b"), *shared, rule="flexible")
    grant(lab, "home", claim="home", per_user=True)
    grant(lab, "sets", kind="nfs", server="files.example.com", path="/sets", read_only=True)

    for framework, device_type, nodes in product(Framework, ("T4", "NPU"), (1, 2)):
        if device_type == "NPU" or framework not in ASCEND_ONLY:
            servers = {"parameterServers": 1} if framework == Framework.TENSORFLOW and nodes > 1 else {}
            create_pods(lab, 8, nodes, framework=framework, deviceType=device_type, **servers, **OPTIONS)
    for system in BatchSystem:
        create_pods(lab, 8, 2, batch={"system": system, "tasksPerNode": 2}, command="#!/bin/sh\nsrun true")
    for number, plugin in enumerate(PLUGIN_NAMES):
        create_pods(lab, 1, deviceType=f"S{number}-{plugin}", share={"cores": 20, "memory": "2Gi"})


def test_only_a_grant_takes_a_pod_beyond_it(lab):
    lab.load(node("a"))
    grant(lab, "fast", kind="host-path", path="/mnt/nvme")
    with pytest.raises(ApiError, match=r'violates PodSecurity "baseline.*hostPath volumes'):
        create_pods(lab)
    create_pods(lab, volumes=[])

    ProjectPolicy.objects.create(project=lab.project, capabilities=["IPC_LOCK"])
    with pytest.raises(ApiError, match=r'violates PodSecurity "baseline.*IPC_LOCK'):
        create_pods(lab, volumes=[])
