import re
from datetime import timedelta

import pytest
from django.utils import timezone

from jobs.models import Job, JobTemplate
from quotas.models import ProjectQuota
from resources.models import DeviceType, Inventory
from tests.support.cluster_objects import node, pod

NOW, QUEUE, NEVER = "starts_now", "will_queue", "refused"


def form(**changes):
    picked = {"project": "vision", "deviceType": "T4", "kind": "regular", "devicesPerNode": 1}
    return {**picked, "key": "k", "name": "train", "image": "busybox", "command": "sleep 1", **changes}


def buttons(reply, name="devicesPerNode"):
    found = re.findall(rf'class="choice count (\w+)" id="{name}-(\d+)"', reply.text)
    return {int(count): verdict for verdict, count in found}


def picked(reply):
    return dict(re.findall(r'type="radio" name="(\w+)" value="([^"]*)" checked', reply.text))


def test_it_offers_the_counts_of_the_quota_each_with_its_verdict(lab, two_nodes, visit):
    lab.set_quota(6, user="owner")
    reply = visit().get("/new")
    assert buttons(reply) == {0: NOW, 1: NOW, 2: NOW, 3: NOW, 4: NOW, 5: NOW, 6: QUEUE}
    assert "8 of 15 free" in reply.text
    assert "Quota: 6 of 6 left" in reply.text


def test_a_distributed_size_moves_to_the_nearest_on_offer(two_nodes, visit):
    reply = visit().post("/new/preview", form(kind="distributed", devicesPerNode=6))
    assert picked(reply) == {"deviceType": "T4", "kind": "distributed", "devicesPerNode": "4", "nodes": "2"}
    assert buttons(reply) == {1: NOW, 2: NOW, 4: QUEUE, 8: QUEUE}
    assert buttons(reply, "nodes") == {1: NOW, 2: QUEUE}
    assert "Only 1 of the 2 nodes needed has 4 GPUs free." in reply.text
    assert "Submit and wait in the queue" in reply.text


def test_a_distributed_job_is_not_submitted_before_its_nodes_were_shown(two_nodes, visit):
    reply = visit().post("/new", form(kind="distributed", devicesPerNode=2))
    assert "Check the number of nodes" in reply.text
    assert (picked(reply)["nodes"], Job.objects.count()) == ("2", 0)


def test_a_size_that_loses_its_quota_is_refused_and_not_changed(lab, two_nodes, visit):
    client = visit()
    shown = client.post("/new/preview", form(devicesPerNode=4)).context["shown"]
    lab.set_quota(2, user="owner")
    reply = client.post("/new/preview", form(devicesPerNode=4, shown=shown))
    assert picked(reply)["devicesPerNode"] == "4"
    assert buttons(reply) == {0: NOW, 1: NOW, 2: NOW, 4: NEVER}
    assert re.search(r'id="submit-job"[^>]* disabled', reply.text)


def test_it_says_why_distributed_is_hidden(lab, visit):
    lab.load(node("a", 8), limit=8)
    reply = visit().get("/new")
    assert 'value="distributed"' not in reply.text
    assert "Distributed jobs need a quota of at least 9 GPUs; yours is 8." in reply.text


def test_hundreds_of_nodes_get_few_buttons_and_a_box(lab, visit):
    lab.load(*(node(f"n{index}") for index in range(6)), pod("x", "n0", gpu=1), limit=2400)
    reply = visit().post("/new/preview", form(kind="distributed", nodes=2, typedNodes=77))
    too_many = dict.fromkeys([8, 16, 32, 64, 77, 128, 256, 300], NEVER)
    assert buttons(reply, "nodes") == {1: NOW, 2: NOW, 4: NOW, 5: NOW, 6: QUEUE, **too_many}
    assert picked(reply)["nodes"] == "77"
    assert "Or any number up to 300" in reply.text


def test_default_amounts_are_placeholders_and_a_bad_one_withholds_the_verdict(two_nodes, visit):
    assert (
        'name="cpu" placeholder="20"' in visit().post("/new/preview", form(devicesPerNode=2, image="Half typed")).text
    )
    reply = visit().post("/new/preview", form(cpu="lots"))
    assert list(reply.context["draft"].errors) == ["cpu"]
    assert "Correct the marked fields" in reply.text


@pytest.mark.parametrize("field", ["project", "deviceType", "kind", "devicesPerNode", "nodes", "typedNodes", "memory"])
@pytest.mark.parametrize("nonsense", ["-1", "9" * 5000, "²\0"], ids=["negative", "huge", "unprintable"])
@pytest.mark.slow
def test_nonsense_gets_the_form_back_and_stores_nothing(two_nodes, visit, field, nonsense):
    fields = form(**{"kind": "distributed", field: nonsense})
    assert visit().post("/new/preview", fields).status_code == 200
    assert "The job was not submitted." in visit().post("/new", fields).text
    assert not Job.objects.exists()


def test_it_submits_and_remembers_the_job(two_nodes, visit):
    reply = visit().post("/new", form(devicesPerNode=2, command="a\r\nb", env="A=1=2\r\n\r\n# note\r\nB=", cpu="3"))
    job = Job.objects.get()
    assert reply.url == f"/jobs/{job.pk}"
    assert (job.devices, job.command, job.env, job.cpu) == (2, "a\nb", {"A": "1=2", "B": ""}, "3")
    again = visit().get("/new")
    assert picked(again)["devicesPerNode"] == "2"
    assert "A=1=2\nB=</textarea>" in again.text


@pytest.mark.parametrize("variables", ["no equals sign", "A=1\nA=2", "1 A=x"])
def test_errors_stand_at_their_fields_and_lose_nothing(two_nodes, visit, variables):
    reply = visit().post("/new", form(name="", image="Not An Image", command="echo </textarea>", env=variables))
    assert re.findall(r'id="about-(\w+)">\s*<p class="error">', reply.text) == ["name", "image", "env"]
    assert 'value="Not An Image"' in reply.text
    assert "echo &lt;/textarea&gt;</textarea>" in reply.text
    assert not Job.objects.exists()


def test_posted_twice_it_makes_one_job_and_changed_it_makes_another(two_nodes, visit):
    first, second = (visit().post("/new", form(devicesPerNode=5, seenVerdict=NOW)) for _ in range(2))
    assert first.url == second.url
    assert visit().post("/new", form(name="other")).url != first.url
    assert Job.objects.count() == 2


def test_an_array_joins_the_queue_only_if_its_user_was_told_that_some_of_it_waits(two_nodes, visit):
    whole, part = (form(devicesPerNode=2, arrayIndices=indices, seenVerdict=NOW) for indices in ("1-3", "1-4"))
    assert "seenPartOfArray" not in visit().post("/new/preview", whole).text
    reply = visit().post("/new", part)
    assert ("It would have to wait." in reply.text, 'name="seenPartOfArray"' in reply.text) == (True, True)
    assert not Job.objects.exists()
    visit().post("/new", part | {"seenPartOfArray": "1"})
    assert Job.objects.count() == 4


def test_a_job_waits_for_a_stale_cluster_only_if_its_user_was_told(two_nodes, visit):
    Inventory.objects.update(collected_at=None)
    assert "Submit and wait for the cluster" in visit().post("/new", form(seenVerdict=NOW)).text
    assert not Job.objects.exists()
    visit().post("/new", form(seenVerdict="unknown"))
    assert Job.objects.get().state == "queued"


def test_a_job_joins_the_queue_only_if_its_user_was_told(two_nodes, visit):
    reply = visit().post("/new", form(devicesPerNode=6, seenVerdict=NOW))
    assert "It would have to wait." in reply.text
    assert not Job.objects.exists()
    visit().post("/new", form(devicesPerNode=6, seenVerdict=QUEUE))
    assert Job.objects.get().devices == 6


def test_a_refused_job_is_not_stored(two_nodes, visit):
    assert "more than your quota of 16 GPUs" in visit().post("/new", form(devicesPerNode=17)).text
    assert not Job.objects.exists()


@pytest.mark.parametrize(
    ("user", "words"), [("admin", "You are not in a project yet"), ("outsider", "No device type is open")]
)
def test_it_says_why_there_is_nothing_to_pick(two_nodes, visit, user, words):
    reply = visit(user).get("/new")
    assert words in reply.text
    assert "submit-job" not in reply.text


def test_the_last_jobs_amounts_and_script_are_not_carried_over_and_the_form_says_so(lab, two_nodes, visit):
    job = lab.submit(cpu="3", memory="5Gi", env={"A": "b"}, command="#!/bin/sh\nls", batch={"system": "slurm"})
    reply = visit().get("/new")
    assert not {"cpu", "memory", "command", "batch.system"} & set(reply.context["draft"].values)
    assert reply.context["draft"].get("env") == "A=b"
    assert "without: Command, Run the command as, CPU, Memory." in reply.text

    clone = visit().get(f"/jobs/{job}/clone")
    assert (clone.context["draft"].get("cpu"), clone.context["draft"].get("batch.system")) == ("3", "slurm")
    assert re.findall(r'<details id="section-(\w+)" open', clone.text) == ["batch", "amounts"]


def test_a_closed_device_type_is_not_replaced_by_another(lab, two_nodes, visit):
    job = lab.submit(4)
    visit().post("/templates/save", form(devicesPerNode=4, templateName="old"))
    ProjectQuota.objects.all().delete()
    lab.set_quota(8, device_type=DeviceType.objects.create(name="910B", kind="npu", resource="huawei.com/npu").name)
    template = JobTemplate.objects.get().pk
    replies = [visit().get(path) for path in ("/new", f"/jobs/{job}/clone", f"/templates/{template}")]
    for reply in (*replies, visit().post("/new/preview", form(devicesPerNode=4))):
        assert picked(reply) == {}
        assert "T4 is not open to you in this project." in reply.text
        assert 'name="deviceType" value="910B"' in reply.text
        assert 'name="devicesPerNode" value="4"' in reply.text
        assert re.search(r'id="submit-job"[^>]* disabled', reply.text)


def test_a_project_that_the_user_has_left_is_not_replaced_by_another(two_nodes, visit):
    reply = visit().post("/new/preview", form(project="speech"))
    assert "You are not a member of a project named speech." in reply.text
    assert ('<option value="speech" selected>' in reply.text, "submit-job" in reply.text) == (True, False)


def test_a_clone_says_what_can_no_longer_be_chosen(lab, two_nodes, visit):
    job = lab.submit()
    Job.objects.update(share={"cores": 20})
    assert "Left out, since you cannot choose them here: Cores (%)." in visit().get(f"/jobs/{job}/clone").text


def test_a_stale_inventory_promises_nothing(two_nodes, visit):
    Inventory.objects.update(collected_at=timezone.now() - timedelta(minutes=5))
    reply = visit().post("/new/preview", form(kind="distributed"))
    assert {*buttons(reply).values(), *buttons(reply, "nodes").values()} == {"unknown"}
    assert "the free counts may be out of date" in reply.text
