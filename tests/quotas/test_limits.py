import pytest

from accounts.models import Membership, Project
from quotas.models import ProjectCaps, ProjectCluster, ProjectQuota
from resources.validators import validate_dns_label
from tests.support.cluster_objects import node
from tests.support.lab import codes


@pytest.fixture(autouse=True)
def two_nodes(lab):
    lab.load(node("a"), node("b"), limit=12)


def quota(lab, user="owner", device_type="T4"):
    return next(q for q in lab.get("/quotas", user).json()["results"][0]["quotas"] if q["deviceType"] == device_type)


def test_a_members_limit_is_their_own_else_the_default_else_the_projects(lab):
    assert quota(lab)["limit"] == 12
    ProjectQuota.objects.update(member_devices=4)
    lab.set_quota(6, user="teammate")
    lab.set_quota(99, user="manager")
    assert [quota(lab, user)["limit"] for user in ("owner", "teammate", "manager")] == [4, 6, 12]


def test_a_type_without_a_project_limit_is_closed_even_to_a_member_with_one(lab):
    lab.set_quota(4, user="outsider", project="speech")
    assert codes(lab.forecast(0, user="outsider", project="speech")) == ["device_type_not_allowed"]
    reply = lab.get("/choices", "outsider", project="speech", deviceType="T4")
    assert (reply.status_code, reply.json()["code"]) == (400, "device_type_not_allowed")


def test_stopping_one_of_two_running_jobs_starts_exactly_one_more(lab):
    lab.set_quota(2, user="owner")
    jobs = [lab.submit() for _ in range(4)]
    lab.run_until(jobs[1], "running")
    assert (lab.states(*jobs), codes(lab.job(jobs[2]))) == (["running"] * 2 + ["queued"] * 2, ["quota_in_use"])
    lab.post(f"/jobs/{jobs[0]}/cancel")
    lab.run_until(jobs[2], "running")
    lab.step(2)
    assert lab.states(*jobs) == ["cancelled", "running", "running", "queued"]


def test_members_share_the_projects_limit(lab):
    lab.start(8, user="teammate")
    assert (quota(lab)["used"], quota(lab)["left"], quota(lab)["projectUsed"]) == (0, 4, 8)
    assert (lab.forecast(4)["verdict"], codes(lab.forecast(5))) == ("starts_now", ["quota_in_use"])


@pytest.mark.parametrize(
    "cap", [{"cpu_millis": 3000}, {"memory_bytes": 3 * 2**30}, {"running_jobs": 1}], ids=lambda cap: next(iter(cap))
)
def test_jobs_without_devices_are_limited_by_the_projects_caps(lab, cap):
    ProjectCaps.objects.create(project=lab.project, **cap)
    first, second = (lab.submit(0, cpu="2", memory="2Gi", user=user) for user in ("owner", "teammate"))
    lab.run_until(first, "running")
    assert (lab.states(second), codes(lab.job(second))) == (["queued"], ["quota_in_use"])


def test_default_cpu_lets_a_capped_project_use_all_its_devices(lab):
    ProjectCaps.objects.create(project=lab.project, cpu_millis=12_000)
    lab.start(8)
    assert (lab.forecast(4)["verdict"], lab.forecast(4)["cpu"]) == ("starts_now", "4")


def test_lowering_a_limit_stops_nothing_and_a_queued_job_says_it_cannot_run(lab):
    running, queued = lab.start(8), lab.submit(8)
    lab.set_quota(4)
    lab.step(2)
    assert lab.states(running, queued) == ["running", "queued"]
    told = lab.job(queued)["reasons"][0]["message"]
    assert told == "The job asks for 8 GPUs, more than its owner's quota of 4 GPUs."
    lab.set_quota(16)
    lab.run_until(queued, "running")


def test_the_queued_job_of_a_removed_member_is_not_admitted(lab):
    job_id = lab.enqueue()
    Membership.objects.filter(user__username="owner").delete()
    lab.step()
    assert (lab.states(job_id), codes(lab.job(job_id))) == (["cancelled"], ["owner_left_project"])


def test_a_job_stays_charged_to_its_type_when_the_nodes_label_changes(lab):
    job_id = lab.start(3)
    lab.api.patch(
        f"/api/v1/nodes/{lab.pods(job_id)[0]['spec']['nodeName']}", {"metadata": {"labels": {"gpuType": "L4"}}}
    )
    lab.load()
    assert (quota(lab)["used"], quota(lab, device_type="L4")["used"]) == (3, 0)
    assert lab.get("/inventory").json()["L4"]["allocatable"] == 5


def test_any_project_name_gives_its_own_legal_namespace():
    names = ["vision", "Vision", "vision.team", "vision_team", "视觉", "语音", "x" * 63, "trailing-"]
    namespaces = [ProjectCluster(project=Project(name=name)).default_name for name in names]
    for namespace in namespaces:
        validate_dns_label(namespace)
    assert (namespaces[0], len(set(namespaces))) == ("berth-vision", len(names))
