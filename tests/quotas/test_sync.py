from datetime import timedelta

import pytest
from django.utils import timezone

from jobs.models import ProjectPolicy
from kube.client import Connection
from kube.errors import Rejected
from quotas.models import ProjectCaps, ProjectCluster, ProjectQuota, QuotaRaise
from quotas.sync.services import describe_sync_problems
from resources.models import DeviceType
from tests.support.cluster_objects import GPU, NPU, node, pod, shared_node
from tests.support.lab import QUEUES

QUEUE = f"{QUEUES}/berth-vision"
QUOTA = "/api/v1/namespaces/berth-vision/resourcequotas/berth"
KEY = f"requests.{GPU}"


@pytest.fixture(autouse=True)
def two_nodes(lab):
    lab.load(node("a"), node("b"), limit=4)


def mirrored(lab):
    lab.work("mirror")
    return stored(lab)


def stored(lab):
    quota = lab.api.find(QUOTA)
    return lab.api.get(QUEUE)["spec"].get("capability"), quota and quota["spec"]["hard"]


def both(devices):
    return {GPU: str(devices)}, {KEY: str(devices)}


def test_types_that_share_a_resource_are_summed_and_a_closed_resource_gets_none(lab):
    lab.load(node("c", pool="L4"), node("d", pool="910", resource=NPU), limit=3)
    ProjectQuota.objects.filter(device_type__resource=NPU).delete()
    ProjectCaps.objects.create(project=lab.project, cpu_millis=8500, memory_bytes=2**36)
    lab.start()
    assert mirrored(lab) == ({GPU: "7", NPU: "0", "cpu": "8500m", "memory": "64Gi"}, {KEY: "7", f"requests.{NPU}": "0"})


def test_shared_types_are_written_in_their_own_keys_and_units(lab):
    lab.load(shared_node("c", "hami"), shared_node("d", "cgpu"), limit=1)
    ProjectQuota.objects.exclude(device_type__sharing="").update(cores=50, memory_mib=4096)
    lab.start(2, deviceType="S-hami", share={"cores": 25, "memory": "2Gi"})
    cgpu = "requests.baidu.com/t4_16g_cgpu"
    hami = {"limits.nvidia.com/gpucores": "50", "limits.nvidia.com/gpumem": "4096"}
    assert mirrored(lab)[1] == {KEY: "54", **hami, cgpu: "10", f"{cgpu}_core": "50", f"{cgpu}_memory": "4"}
    lab.set_quota(0, device_type="S-hami")
    ProjectQuota.objects.update(cores=None, memory_mib=None)
    assert hami.items() <= mirrored(lab)[1].items()


def test_a_lowered_limit_is_followed_only_as_jobs_end(lab):
    job_id = lab.start(3)
    lab.set_quota(1)
    assert mirrored(lab) == both(3)
    lab.post(f"/jobs/{job_id}/cancel")
    lab.run_until(job_id, "cancelled")
    assert mirrored(lab) == both(1)


def test_a_job_on_a_new_increase_finds_room_before_the_periodic_sync(lab):
    lab.start(4)
    end = timezone.now() + timedelta(days=1)
    QuotaRaise.objects.create(project=lab.project, device_type=DeviceType.objects.get(), devices=2, ends_at=end)
    job_id = lab.submit(2)
    lab.work("collect", "admit", "track")
    assert (job_id in lab.volcano_jobs(), stored(lab)) == (True, both(6))


def test_preemptible_jobs_may_take_the_whole_pool_and_any_cpu(lab):
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    ProjectCaps.objects.create(project=lab.project, cpu_millis=1000)
    lab.start(8, preemptible=True)
    assert mirrored(lab) == both(16)


def test_an_extra_resource_is_not_limited(lab):
    lab.load(node("c", pool="910", resource=NPU))
    DeviceType.objects.filter(name="T4").update(extra_resources={NPU: 1})
    lab.start(0)
    assert mirrored(lab) == ({GPU: "4", NPU: "8"}, {KEY: "4"}), "the Queue gets all that the cluster has"


def test_a_pod_made_by_hand_takes_no_room_from_an_admitted_job(lab):
    lab.start(1)
    lab.api.load([pod("by-hand", "b", gpu=3) | {"metadata": {"name": "by-hand", "namespace": "berth-vision"}}])
    lab.start(3)
    assert mirrored(lab) == ({GPU: "4"}, {KEY: "7"})


def test_drift_is_repaired_and_the_rest_of_the_queue_is_kept(lab):
    lab.start()
    lab.api.patch(QUEUE, {"spec": {"weight": 5, "capability": {GPU: "1", "cpu": "1"}}})
    lab.api.patch(QUOTA, {"spec": {"scopes": ["Terminating"]}})
    assert (mirrored(lab), lab.api.get(QUEUE)["spec"]["weight"]) == (both(4), 5)
    assert "scopes" not in lab.api.get(QUOTA)["spec"]
    lab.api.delete(QUOTA)
    assert mirrored(lab) == both(4)


def test_objects_without_the_label_are_left_alone_with_a_warning(lab):
    lab.api.post("/api/v1/namespaces", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "berth-vision"}})
    queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "berth-vision"}}
    lab.api.post(QUEUES, {**queue, "spec": {"weight": 1}})
    lab.start()
    assert mirrored(lab) == (None, None)
    assert ["lacks this installation's label" in each for each in describe_sync_problems()] == [True, True]


def test_synced_limits_go_once_the_site_names_the_namespace_or_turns_sync_off(lab, settings):
    lab.start()
    ProjectCluster.objects.filter(project__name="speech").update(queue="berth-vision")
    assert mirrored(lab) == (None, {KEY: "4"})
    ProjectCluster.objects.update(queue="", namespace="default")
    assert mirrored(lab) == ({GPU: "4"}, None)
    assert lab.api.list("/api/v1/resourcequotas") == []
    settings.BERTH_MIRRORS = False
    assert (mirrored(lab), list(describe_sync_problems())) == ((None, None), [])


def test_a_quota_that_cannot_be_widened_is_deleted_and_the_admin_says_why(lab, client, monkeypatch):
    def refuse(*_, **__):
        raise Rejected("cannot update <this>", status=403)

    lab.start()
    lab.set_quota(8)
    client.force_login(lab.user("admin"))
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "replace", refuse)
        assert mirrored(lab)[1] is None
        assert "Queue of vision does not follow the quotas. cannot update &lt;this&gt;" in client.get("/admin/").text
    assert (mirrored(lab), "does not follow" in client.get("/admin/").text) == (both(8), False)
