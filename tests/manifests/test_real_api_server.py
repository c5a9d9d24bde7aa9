"""A real kube-apiserver checks every field of every framework's Job and pods."""

import pytest

from jobs.models import Framework, ProjectPolicy
from resources.models import DeviceType
from tests.manifests.bench import CORE, NAMESPACE, Bench

pytestmark = pytest.mark.controlplane

ENFORCE = "pod-security.kubernetes.io/enforce"
EVERYTHING = {
    "devices": 1,
    "env": {"RANK": "own", "https_proxy": "http://proxy.example.com"},
    "secrets": ["KEY"],
    "git_repository": "https://example.com/code.git",
    "git_revision": "v1",
    "git_secret": "GIT",
    "working_directory": "src",
    "shared_memory": "100Mi",
    "run_as_user": 1000,
    "run_as_group": 1000,
    "node_selector": {"rack": "r1", "empty": ""},
    "avoid_nodes": ["c", "x" * 200],
    "tolerations": ["example.com/spot"],
    "topology_key": "rack",
}


def pods_made_for(bench, manifest):
    run = bench.create(manifest)
    return run.until(lambda: all(run.pods()), 20).pods()


def test_every_framework_is_accepted_with_everything_switched_on(real_lab):
    bench = Bench(real_lab)
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}
    bench.api.ensure("/apis/node.k8s.io/v1/runtimeclasses", runtime_class | {"handler": "nvidia"})
    DeviceType.objects.update(runtime_class="nvidia", tolerations=["sku"])
    ProjectPolicy.objects.create(project=real_lab.project, image_pull_secrets=["pull"], capabilities=["IPC_LOCK"])
    bench.grant("home", per_user=True)
    bench.grant("sets", kind="nfs", server="files.example.com", path="/sets", read_only=True)
    bench.grant("fast", kind="host-path", path="/mnt/nvme")
    ways = [{"nodes": 1}, {"nodes": 2, "binding": False, "planned": False}]
    for number, (framework, way) in enumerate((framework, way) for framework in Framework for way in ways):
        servers = way["nodes"] - 1 if framework == Framework.TENSORFLOW else 0
        asked = {**EVERYTHING, **way, "pk": 9000 + number, "parameter_servers": servers}
        manifest = bench.manifest(framework=framework, **asked)
        assert len(pods_made_for(bench, manifest)) == way["nodes"] + servers


def test_mpi_with_git_passes_pod_security_baseline(real_lab):
    bench = Bench(real_lab)
    bench.grant()
    bench.api.patch(CORE, {"metadata": {"name": NAMESPACE, "labels": {ENFORCE: "baseline"}}})
    try:
        manifest = bench.manifest(pk=9100, framework="mpi", nodes=2, git_repository="git@example.com:x", run_as_user=7)
        assert len(pods_made_for(bench, manifest)) == 2
    finally:
        bench.api.patch(CORE, {"metadata": {"labels": {ENFORCE: None}}})
