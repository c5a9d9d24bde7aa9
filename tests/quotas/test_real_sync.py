"""The ResourceQuota and the policy where they are enforced, with Berth holding only the chart's rights."""

import secrets
import time

import pytest

from accounts.models import Project
from jobs.models import ProjectPolicy
from kube.client import Connection
from quotas.models import ProjectCaps, ProjectQuota
from quotas.sync.services import describe_sync_problems
from sandbox import ApiError
from sharing.plugins import PLUGIN_NAMES
from tests.support.chart import without_role
from tests.support.cluster_objects import GPU, NPU, container, node, shared_node

pytestmark = pytest.mark.controlplane

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"


@pytest.fixture
def site(real_lab, settings):
    """The project gets a unique name, since namespaces outlive a test."""
    lab, settings.BERTH_DEVICE_POLICY = real_lab, True
    lab.name = f"p{secrets.token_hex(4)}"
    Project.objects.filter(name="vision").update(name=lab.name)
    return lab


def refusal(lab, selector=None, spec=None, **amounts):
    """Returns why an external pod would be refused, if it would be."""
    spec = {"containers": [container(**amounts)], "nodeSelector": selector, **(spec or {})}
    try:
        lab.api.post(f"/api/v1/namespaces/berth-{lab.name}/pods?dryRun=All", {"metadata": {"name": "p"}, "spec": spec})
    except ApiError as error:
        return str(error)
    return ""


def eventually(holds):
    """The API server learns of quotas, policies and rights through caches."""
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_external_pods_are_limited_to_the_projects_amounts_and_types(site, settings):
    lab, t4 = site, {"gpuType": "T4"}
    lab.load(node("a"), node("b", pool="L4"), node("c", pool="910", resource=NPU), limit=4)
    ProjectQuota.objects.exclude(device_type__name="T4").delete()
    ProjectCaps.objects.create(project=lab.project, cpu_millis=64_000, memory_bytes=2**38)
    lab.start(1, project=lab.name)
    lab.work("mirror")
    eventually(lambda: "exceeded quota" in refusal(lab, t4, gpu=4) and "gpuType=T4" in refusal(lab, gpu=1))
    assert [refusal(lab, t4, gpu=3), refusal(lab), refusal(lab, gpu=0)] == [""] * 3
    assert "gpuType=T4" in refusal(lab, {"gpuType": "L4"}, gpu=1)
    assert "gpuType=T4" in refusal(lab, spec={"initContainers": [container("first", gpu=1)]})
    assert "is open to this project" in refusal(lab, t4, **{NPU: 1})

    def generations():
        return [each["metadata"]["generation"] for each in lab.api.list(POLICIES) if lab.name in str(each)]

    lab.work("mirror")
    assert (generations(), list(describe_sync_problems())) == ([1], [])
    settings.BERTH_DEVICE_POLICY = False
    lab.work("mirror")
    assert generations() == []


def test_every_admitted_job_passes_the_resource_quota_and_the_policy(site):
    lab, project = site, {"project": site.name}
    lab.load(node("a"), node("b"), *(shared_node(name, name) for name in PLUGIN_NAMES), limit=1)
    ProjectCaps.objects.create(project=lab.project, cpu_millis=64_000)
    lab.start(0, **project)
    lab.work("mirror")
    eventually(lambda: "ValidatingAdmissionPolicy" in refusal(lab, gpu=1))
    lab.set_quota(4, project=lab.name)
    whole_quota = {"cores": 50, "memory": "8Gi"}
    jobs = [lab.submit(2, deviceType=f"S-{name}", share=whole_quota, cpu="1", **project) for name in PLUGIN_NAMES]
    jobs.append(lab.submit(4, cpu="1", gitRepository="https://git.example.com/code.git", **project))
    lab.work("collect", "admit")
    ProjectQuota.objects.all().delete()  # The type closes between admission and the Volcano Job.
    for job_id in jobs:
        lab.run_until(job_id, "running")
    lab.load(rule="flexible", limit=1)
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    lab.start(4, 2, framework="tensorflow", parameterServers=1, preemptible=True, **project)
    assert (lab.states(*jobs), list(describe_sync_problems())) == (["running"] * len(jobs), [])


def test_without_the_right_to_sync_jobs_run_and_there_is_a_warning(site):
    site.load(node("a"))
    with without_role(site.api, "berth-mirrors"):
        site.start(project=site.name)
    assert any("ResourceQuota of" in each and "forbidden" in each for each in describe_sync_problems())


def test_the_sync_lists_pods_only_when_the_clusters_own_sums_leave_no_room(site, monkeypatch):
    lab, listed, real = site, [], Connection.list
    lab.load(node("a"), limit=4)
    lab.start(3, project=lab.name)
    path = f"/api/v1/namespaces/berth-{lab.name}/resourcequotas/berth"
    eventually(lambda: lab.api.get(path)["status"].get("used", {}).get(f"requests.{GPU}") == "3")
    monkeypatch.setattr(
        Connection, "list", lambda *given, **more: listed.append(given[1].plural) or real(*given, **more)
    )
    lab.work("mirror")
    assert "pods" not in listed
    lab.set_quota(2, project=lab.name)
    lab.work("mirror")
    assert ("pods" in listed, lab.api.get(path)["spec"]["hard"][f"requests.{GPU}"]) == (True, "3")
