"""Default CPU and memory, and their charge against quota, from the cluster's pods to the pages."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from jobs.models import Attempt, Job
from quotas.models import Allocation
from resources.models import DeviceType
from tests.admin.conftest import Console
from tests.support.cluster_objects import node, pod, shared_node
from tests.support.lab import codes, job_body, later


def large(name="a"):
    return node(name, cpu="192", memory="2000Gi")


def limits_of(lab, job):
    limits = lab.pods(job)[0]["spec"]["containers"][0]["resources"]["limits"]
    return limits["cpu"], limits["memory"]


def figures(reply):
    return reply["cpu"], reply["memory"]


def test_the_forecast_the_pods_the_allocation_and_the_page_have_the_same_figures(lab, client):
    lab.load(large())
    told, job = lab.forecast(8), lab.start(8)
    assert figures(told) == limits_of(lab, job) == figures(lab.job(job)["attempts"][0]) == ("190", "1992Gi")
    assert (told["leastCpu"], told["charge"]) == (None, {"devices": 8, "surcharge": 0})
    assert Allocation.objects.values_list("cpu_millis", "memory_bytes").get() == (190_000, 1992 * 2**30)
    waiting = lab.submit(8)
    client.force_login(lab.user())
    assert "<dd>1992 GiB</dd>" in client.get(f"/jobs/{job}").text
    assert "<dd>32 to 190</dd>" in client.get(f"/jobs/{waiting}").text
    assert 'cpu: "190"' in lab.get(f"/jobs/{waiting}/manifest").json()["yaml"]


@pytest.mark.parametrize(("owner", "cpus"), [("DaemonSet", "20"), ("Node", "20"), ("ReplicaSet", "23")])
def test_the_share_leaves_out_what_daemons_take(lab, owner, cpus):
    lab.load(large(), pod("small", "a", cpu="10m"))
    assert lab.forecast(1)["cpu"] == "23"
    daemon = pod("daemon", "a", cpu=29)
    daemon["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": owner, "name": "a", "uid": "1"}]
    lab.api.call("POST", "/api/v1/namespaces/others/pods", daemon)
    lab.collect()
    assert lab.forecast(1)["cpu"] == cpus


def test_a_job_gets_less_rather_than_wait(lab):
    lab.load(large(), pod("busy", "a", cpu=150))
    assert limits_of(lab, lab.start(8)) == ("40", "1992Gi")


def test_an_administrator_sets_a_types_amounts(lab, client):
    lab.load(large())

    def put(**keys):
        return lab.client("admin").put("/api/v1/site", {"deviceTypes": [{"name": "T4", **keys}]}).status_code

    assert (put(defaultCpu=0), put(defaultMemory="lots"), put(defaultCpu=6, defaultMemory="16Gi")) == (400, 400, 200)
    stored = lab.get("/site/deviceTypes/T4", "admin").json()
    assert (stored["defaultCpu"], stored["defaultMemory"]) == (6, "16Gi")
    assert limits_of(lab, lab.start(2)) == ("12", "32Gi")
    client.force_login(lab.user("admin"))
    Console(client).save(DeviceType.objects.get(), {"default_cpu_millis": "1.5", "default_memory_bytes": ""})
    assert figures(lab.forecast(2)) == ("3", "498Gi")
    assert not DeviceType.objects.get().declared


def test_shared_memory_may_be_as_large_as_the_full_default_and_is_never_cut(lab):
    lab.load(large(), pod("busy", "a", memory="1600Gi"))
    assert codes(lab.forecast(8, sharedMemory="500Gi")) == ["cpu_or_memory_busy"]
    assert lab.forecast(8, sharedMemory="300Gi")["memory"] == "392Gi"
    assert "1992Gi" in lab.post("/forecast", job_body(8, sharedMemory="1993Gi")).json()["detail"]


def test_after_an_attempt_that_was_never_placed_the_job_gets_the_least(lab):
    lab.load(large())
    job = lab.submit(8)
    lab.work("admit")
    lab.api.load([pod("sudden", "a", cpu=10)])
    lab.step(3)
    with later(200):
        lab.run_until(job, "queued")
    lab.api.delete("/api/v1/namespaces/others/pods/sudden", {"gracePeriodSeconds": 0})
    with later(400):
        lab.run_until(job, "running")
    assert [each.worker_amounts["cpu"] for each in Attempt.objects.all()] == ["190", "32"]


def test_small_shares_of_a_card_get_their_part_and_are_not_surcharged(lab):
    lab.load(shared_node("s", "volcano-vgpu", cpu="16", memory="16Gi"))
    half = lab.forecast(1, deviceType="S-volcano-vgpu", share={"cores": 50})
    assert (half["cpu"], half["charge"]) == ("3", {"devices": 0.5, "surcharge": 0})
    for _ in range(3):
        lab.start(1, deviceType="S-volcano-vgpu", share={"cores": 2})
    assert lab.get("/quotas").json()["results"][0]["quotas"][0]["used"] == 0.06
    assert Allocation.objects.first().charge.weight == 20


def test_cpu_without_devices_counts_against_the_quota_until_the_job_ends(lab, client):
    lab.load(node("a", cpu="128"), node("b", cpu="128"))
    lab.set_quota(8, user="owner")
    lab.set_quota(0, user="teammate")
    refused = lab.forecast(0, cpu="126", user="teammate")
    assert (
        refused["reasons"][0]["message"]
        == "The job's CPU and memory count as 4.75 GPUs, more than the quota of 0 GPUs."
    )
    assert refused["charge"] == lab.forecast(0, cpu="126")["charge"] == {"devices": 4.75, "surcharge": 4.75}
    lab.start(0, user="teammate")

    first, second = lab.start(0, cpu="126"), lab.submit(0, cpu="126")
    lab.step()
    assert codes(lab.job(second)) == ["quota_in_use"]
    assert "CPU and memory" in lab.job(second)["reasons"][0]["message"]
    offered = lab.get("/choices", project="vision", deviceType="T4").json()["quota"]
    for quota in (offered, lab.get("/quotas").json()["results"][0]["quotas"][0]):
        assert (quota["kind"], quota["used"], quota["surcharge"], quota["projectSurcharge"]) == (
            "gpu",
            4.75,
            4.75,
            4.75,
        )
    for user, page in (("owner", "/"), ("manager", "/quotas")):
        client.force_login(lab.user(user))
        assert "4.75 for CPU or memory" in client.get(page).text

    lab.post(f"/jobs/{first}/cancel")
    lab.run_until(second, "running")


def test_a_forecast_that_was_stored_without_a_charge_still_opens(lab):
    lab.load(large())
    job = Job.objects.get(pk=lab.submit(1))
    job.forecast = {name: value for name, value in job.forecast.items() if name not in ("charge", "leastCpu")}
    job.save()
    assert lab.job(job.pk)["forecast"]["charge"] is None


def test_only_a_cpu_only_type_needs_no_device_count(lab):
    lab.load(node("a"), node("c", None, pool=None))
    body = {name: value for name, value in job_body().items() if name != "devicesPerNode"}
    assert lab.post("/jobs", body | {"deviceType": "cpu-amd64"}).json()["devicesPerNode"] == 0
    assert lab.post("/forecast", body | {"deviceType": "cpu-amd64"}).json()["verdict"] == "starts_now"
    for device_type in ("T4", "unknown", ["cpu-amd64"]):
        errors = lab.post("/jobs", body | {"deviceType": device_type}).json()["errors"]
        assert ("devicesPerNode", "required") in [(each["field"], each["code"]) for each in errors]


def test_alternatives_prefer_cards_with_as_much_memory(lab):
    sizes = {"asked": 40, "a-small": 16, "b-smaller": 12, "c-huge": 141, "d-large": 80}
    nodes = [node(name, pool=name, labels={"nvidia.com/gpu.memory": str(gib * 1024)}) for name, gib in sizes.items()]
    lab.load(*nodes, pod("busy", "asked", gpu=8))
    offered = [each["deviceType"] for each in lab.forecast(4, deviceType="asked")["alternatives"]]
    assert offered == ["d-large", "c-huge", "a-small", "b-smaller"]


def test_the_form_shows_the_charge_and_gives_a_cpu_only_job_file_no_devices(lab, client):
    lab.load(node("a", cpu="128"), node("c", None, pool=None))
    client.force_login(lab.user())
    form = {"project": "vision", "deviceType": "T4", "kind": "regular", "devicesPerNode": 1}
    assert 'id="charge"' not in client.post("/new/preview", form).text
    assert "3.75 for CPU or memory" in client.post("/new/preview", form | {"cpu": "126"}).text
    for device_type, devices in (("cpu-amd64", 0), ("T4", 1)):
        file = SimpleUploadedFile("job.yaml", f"deviceType: {device_type}\ncommand: ls".encode())
        assert client.post("/new/import", form | {"scriptFile": file}).context["picker"].size.devices == devices


def test_a_job_that_waited_for_its_promised_start_gets_the_full_default(lab):
    lab.load(large())
    first, second = lab.start(8, timeLimitSeconds=3600), lab.submit(8, timeLimitSeconds=3600)
    lab.step()
    assert lab.job(second)["latestStart"]
    lab.post(f"/jobs/{first}/cancel")
    assert figures(lab.run_until(second, "running")["attempts"][0]) == ("190", "1992Gi")
