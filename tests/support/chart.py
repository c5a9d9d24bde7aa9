"""Renders or installs Berth's Helm chart."""

import json
import subprocess
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import yaml

from sandbox.credentials import write_private

DEPLOY = Path(__file__).parents[2] / "deploy"
REQUIRED = {
    "image": {"repository": "registry.example.com/berth"},
    "url": "https://berth.example.com",
    "logs": {"claim": "berth-logs"},
}
EVERY_RIGHT = {"rbac": {"ascendChips": True, "devicePolicy": True}}
ACCOUNT = "system:serviceaccount:berth:berth"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"


def helm(*words, **values):
    command = ["helm", *map(str, words), str(DEPLOY / "helm/berth"), "--namespace=berth", "--values=-"]
    return subprocess.run(command, input=json.dumps(REQUIRED | values), capture_output=True, text=True, timeout=120)


def rendered(release="berth", **values):
    done = helm("template", release, **values)
    assert done.returncode == 0, done.stderr
    return [item for item in yaml.safe_load_all(done.stdout) if item]


@cache
def account_in(plane):
    """Installs the chart, and returns a kubeconfig of its service account. No controller starts its pods."""
    options = (f"--kubeconfig={plane.kubeconfig}", "--create-namespace", "--no-hooks")
    done = helm("install", "berth", *options, **EVERY_RIGHT)
    assert done.returncode == 0, done.stderr
    lasting = {"spec": {"expirationSeconds": 24 * 3600}}
    token = plane.api.post("/api/v1/namespaces/berth/serviceaccounts/berth/token", lasting)["status"]["token"]
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    write_private(plane.folder / "berth.kubeconfig", yaml.safe_dump(config).encode())
    return plane.folder / "berth.kubeconfig"


@contextmanager
def without_role(api, name, *, but_kept=False):
    """Takes a ClusterRole from the chart's account for a while. With `but_kept`, another role grants its rights."""
    path = f"{_RBAC}/clusterrolebindings/{name}"
    subjects, rule = api.get(path)["subjects"], api.get(f"{_RBAC}/clusterroles/{name}")["rules"][-1]
    right = {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][-1]}
    right["name"] = rule.get("resourceNames", [""])[0]

    def bind(wanted):
        api.patch(path, {"subjects": wanted})
        review, deadline = {"spec": {"user": ACCOUNT, "resourceAttributes": right}}, time.monotonic() + 30
        while api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"] != bool(
            wanted or but_kept
        ):
            assert time.monotonic() < deadline, "the API server's cache of rights did not follow"
            time.sleep(0.05)

    bind([])
    try:
        yield
    finally:
        bind(subjects)
