"""Jobs wait for, or are refused by, the cluster's own quotas, Queues and runtime classes."""

from functools import partial

import pytest

from jobs.models import ProjectPolicy
from resources.models import DeviceType
from tests.cluster_limits.objects import (
    GPUS,
    NAMESPACE,
    limit_range,
    messages,
    move,
    neighbour,
    pod_group,
    queue,
    quota,
    runtime_class,
)
from tests.jobs.test_admission import at_once
from tests.support.cluster_objects import GPU, RESOURCES, node, shared_node
from tests.support.lab import QUEUES, codes, job_body


def used(lab, devices, **fields):
    (why,) = (each for each in lab.forecast(devices, **fields)["reasons"] if each["code"] == "quota_in_use")
    return why["details"]["used"]


def test_a_job_over_the_namespaces_quota_is_refused_and_choices_and_alternatives_follow(lab):
    lab.load(node("a"), quota({GPUS: 2}))
    forecast = lab.forecast(4)
    assert (forecast["verdict"], codes(forecast)) == ("refused", ["over_quota"])
    assert messages(forecast) == "The job needs 4 GPUs, but the ResourceQuota site-limit allows only 2 GPUs."
    assert [each["devicesPerNode"] for each in forecast["alternatives"]] == [2]
    reply = lab.post("/jobs", job_body(4))
    assert (reply.status_code, reply.json()["code"]) == (400, "over_quota")
    choices = lab.get("/choices", project="vision", deviceType="T4").json()["regular"]["choices"]
    assert [each["verdict"] for each in choices[1:5]] == ["starts_now", "starts_now", "refused", "refused"]


def test_it_does_not_limit_another_project(lab):
    lab.load(node("a"), quota({GPUS: 2}))
    lab.set_quota(8, project="speech")
    assert codes(lab.forecast(4)) == ["over_quota"]
    assert lab.forecast(4, user="outsider", project="speech")["verdict"] == "starts_now"


def test_two_users_share_it_and_each_job_counts_once_until_it_has_ended(lab):
    lab.load(node("a"), neighbour("beside", "a", gpu=1), quota({GPUS: 4}))
    first, second = lab.submit(2), lab.submit(2, user="teammate")
    assert [lab.job(each)["forecast"]["verdict"] for each in (first, second)] == ["starts_now", "will_queue"]
    while lab.states(first) != ["running"]:
        for step in (lab.work, lab.controllers.step, lab.collect):
            step()
            assert used(lab, 3) == 3
    assert messages(lab.job(second)) == (
        "The ResourceQuota site-limit allows 4 GPUs. Work under it holds 3 GPUs, and this job needs 2 GPUs."
    )
    lab.post(f"/jobs/{first}/cancel")
    lab.run_until(second, "running")


@pytest.mark.django_db(transaction=True)
def test_of_users_in_two_projects_who_submit_at_once_only_one_gets_the_quota(lab):
    lab.load(node("a"), node("b"), node("c"), quota({GPUS: 4}))
    lab.set_quota(8, project="speech")
    move("speech", namespace=NAMESPACE)
    projects = {"owner": "vision", "teammate": "vision", "manager": "vision", "outsider": "speech"}
    posts = [
        partial(lab.client(user).post, "/api/v1/jobs?mayQueue=false", job_body(3, project=project))
        for user, project in projects.items()
    ]
    assert sorted(reply.status_code for reply in at_once(*posts)) == [201, 409, 409, 409]


def test_a_quota_that_comes_later_counts_the_running_jobs_and_stops_none(lab):
    lab.load(node("a"))
    job = lab.start(4)
    lab.load(quota({GPUS: 3}))
    assert used(lab, 1) == 4
    lab.step(2)
    assert lab.states(job) == ["running"]


def test_projects_in_one_namespace_share_its_quota(lab):
    lab.load(node("a"), quota({GPUS: 4}, namespace="team"))
    lab.set_quota(8, project="speech")
    move(namespace="team"), move("speech", namespace="team")
    lab.submit(3)
    assert used(lab, 2, user="outsider", project="speech") == 3


def test_use_that_only_the_status_shows_counts_too(lab):
    lab.load(node("a"), quota({GPUS: 4}))
    lab.start(1)
    lab.api.patch(f"/api/v1/namespaces/{NAMESPACE}/resourcequotas/site-limit/status", {"status": {"used": {GPUS: "3"}}})
    lab.collect()
    assert used(lab, 2) == 3


def test_berths_own_quota_and_queue_do_not_count_again(lab):
    lab.load(node("a"), limit=2)
    lab.start(2)
    lab.work("mirror")
    assert lab.api.get(f"{QUEUES}/{NAMESPACE}")["spec"]["capability"][GPU] == "2"
    assert lab.api.get(f"/api/v1/namespaces/{NAMESPACE}/resourcequotas/berth")["spec"]["hard"][GPUS] == "2"
    lab.collect()
    lab.set_quota(8)
    assert lab.forecast(6)["verdict"] == "starts_now"


def test_a_preemptible_job_counts_and_waits_too(lab):
    lab.load(node("a"), quota({GPUS: 4}))
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    lab.start(3, preemptible=True)
    assert used(lab, 2, preemptible=True) == 3
    assert codes(lab.forecast(5, preemptible=True)) == ["over_quota"]


@pytest.mark.parametrize("plugin", RESOURCES)
def test_shares_of_cards_count_in_their_plugins_resources(lab, plugin):
    hard = {"hami": "limits.nvidia.com/gpucores", "mgpu": f"requests.{RESOURCES['mgpu']}"}
    lab.load(
        shared_node("a", plugin),
        quota({hard.get(plugin, f"requests.{RESOURCES[plugin]}"): 30 if plugin in hard else 1}),
    )
    share = {"deviceType": f"S-{plugin}", "share": {"cores": 20}}
    assert codes(lab.forecast(2, **share)) == ["over_quota"]
    lab.start(1, **share)
    assert used(lab, 1, **share) == (20 if plugin in hard else 1)


def test_omitted_amounts_stay_within_a_limit_range(lab):
    lab.load(node("a"), limit_range(max={"cpu": "10", "memory": "20Gi"}))
    forecast = lab.forecast(4)
    assert (forecast["verdict"], forecast["cpu"], forecast["memory"]) == ("starts_now", "10", "20Gi")
    assert lab.forecast(2)["cpu"] == "10"  # It would otherwise grow further.
    lab.start(4)
    too_much = lab.forecast(1, cpu="11")
    assert (
        messages(too_much) == "The LimitRange sizes allows at most 10 CPUs for each pod, and the job asks for 11 CPUs."
    )
    assert [each.get("cpu") for each in too_much["alternatives"]] == ["10"]


def test_a_named_queues_capability_counts_others_work_in_it(lab):
    running = pod_group("runs", "team", "Running", 1), neighbour("p", "a", namespace="others", group="runs", gpu=2)
    elsewhere = pod_group("elsewhere", "default", "Inqueue", 1)
    lab.load(node("a"), node("b"), queue("team", capability={GPU: "6", "cpu": "0"}), *running, elsewhere)
    move(queue="team")
    assert messages(lab.forecast(7)) == "The job needs 7 GPUs, but the Queue team allows only 6 GPUs."
    assert used(lab, 5) == 2
    lab.load(pod_group("waits", "team", "Inqueue", 1))
    lab.start(3)
    assert used(lab, 1) == 6


def test_other_queues_guarantees_are_withheld_even_while_they_are_idle(lab):
    lab.load(node("a"), node("b"), queue("serving", guarantee={GPU: "10"}))
    forecast = lab.forecast(7)
    assert codes(forecast) == ["never_fits"]
    assert messages(forecast) == "The job needs 7 GPUs, but the guarantees of other Queues (serving) leave 6 GPUs."
    lab.start(4)
    assert "(serving) leave the Queue berth-vision 6 GPUs. Its jobs hold 4 GPUs" in messages(lab.forecast(3))
    move(queue="serving")
    assert lab.forecast(8)["verdict"] == "starts_now"


def test_a_job_waits_if_only_failed_devices_keep_a_guarantee_in_its_way(lab):
    lab.load(node("a"), node("b", healthy=4), queue("serving", guarantee={GPU: "8"}))
    assert [lab.forecast(count)["verdict"] for count in (4, 5)] == ["starts_now", "will_queue"]


def test_a_parents_capability_limits_its_children_together(lab):
    children = queue("team", parent="lab"), queue("sister", parent="lab", guarantee={GPU: "1"})
    busy = pod_group("g", "sister", "Running", 3), neighbour("p", "a", namespace="others", group="g", gpu=3)
    lab.load(node("a"), node("b"), queue("lab", capability={GPU: "6"}, guarantee={GPU: "1"}), *children, *busy)
    move(queue="team")
    assert "(sister) leave 5 GPUs" in messages(lab.forecast(6))
    assert "The Queue lab allows 6 GPUs. Work under it holds 3 GPUs" in messages(lab.forecast(4))
    assert lab.forecast(3)["verdict"] == "starts_now"


@pytest.mark.parametrize(
    ("queues", "text"),
    [
        ([], "does not exist"),
        ([queue("team", state="Closed")], "is closed"),
        ([queue("team"), queue("child", parent="team")], "has child Queues"),
    ],
)
def test_no_job_is_admitted_to_a_queue_that_takes_none(lab, queues, text):
    lab.load(node("a"), *queues)
    move(queue="team")
    job = lab.submit(1)
    lab.work("admit", "foresee")
    assert (lab.states(job), codes(lab.job(job))) == (["queued"], ["queue_unavailable"])
    assert text in messages(lab.job(job)["forecast"])
    for each in queues:
        lab.api.delete(f"{QUEUES}/{each['metadata']['name']}")
    lab.load(queue("team"))
    lab.run_until(job, "running")


def test_overhead_counts_on_the_node_and_not_in_the_container(lab):
    lab.load(node("a", cpu="8"), runtime_class({"cpu": "500m", "memory": "1Gi"}))
    DeviceType.objects.update(runtime_class="kata")
    assert codes(lab.forecast(1, cpu="8")) == ["never_fits"]
    job = lab.submit(1, cpu="4", memory="2Gi")
    assert (lab.job(job)["forecast"]["cpu"], codes(lab.forecast(1, cpu="3500m"))[-1]) == ("4", "cpu_or_memory_busy")
    lab.run_until(job, "running")
    assert lab.pods(job)[0]["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "4", "memory": "2Gi", GPU: "1"}
    assert [lab.forecast(1, cpu=cpu)["verdict"] for cpu in ("3", "3001m")] == ["starts_now", "will_queue"]


def test_a_runtime_class_chooses_nodes_and_tolerates_their_taints(lab):
    scheduling = {"nodeSelector": {"kata": "yes"}, "tolerations": [{"key": "sandboxed", "operator": "Exists"}]}
    lab.load(node("a"), node("b", labels={"kata": "yes"}, taints=["sandboxed"]), rule="flexible")
    DeviceType.objects.update(runtime_class="kata")
    assert messages(lab.forecast(1)) == "This type's RuntimeClass kata does not exist in the cluster."
    lab.load(runtime_class(**scheduling))
    assert "RuntimeClass kata leaves 1" in messages(lab.forecast(1, 2, kind="distributed"))
    assert lab.pods(lab.start(8))[0]["spec"]["nodeName"] == "b"
    assert codes(lab.forecast(1)) == ["devices_busy"]
