import pytest
from django.core.exceptions import ValidationError

from jobs.models import Job
from jobs.validators import parse_indices
from tests.support.cluster_objects import node
from tests.support.lab import codes, job_body


@pytest.fixture
def one_node(lab):
    lab.load(node("a"))


def states(lab, array):
    return lab.job(array)["array"]["states"]


@pytest.mark.parametrize(
    ("text", "indices"), [("0-3", [0, 1, 2, 3]), ("7, 1,1", [1, 7]), ("0-10:5，3", [0, 3, 5, 10]), ("4", [4])]
)
def test_indices(text, indices):
    assert parse_indices(text) == indices


@pytest.mark.parametrize("text", ["3-1", "a", "1-", "0-9:0", "-1", "0-9%2", ",", "0-999999999", "٣"])
def test_indices_that_are_refused(text):
    with pytest.raises(ValidationError):
        parse_indices(text)


def test_each_job_gets_its_index_and_no_more_run_than_the_cap(lab, one_node):
    array = lab.start(arrayIndices="10-40:10", arrayMaxRunning=2)
    lab.step(3)
    assert states(lab, array) == {"queued": 2, "running": 2}
    environments = [
        job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["env"] for job in lab.volcano_jobs().values()
    ]
    assert sorted(it["value"] for env in environments for it in env if it["name"] == "BERTH_ARRAY_INDEX") == [
        "10",
        "20",
    ]
    third = lab.get("/jobs", array=array, order="oldest").json()["results"][2]
    assert (third["arrayIndex"], codes(third)) == (30, ["array_cap"])

    lab.start(6)  # No nodes are reserved for the capped jobs.
    lab.post(f"/jobs/{array}/cancel?alone=true")
    lab.run_until(third["id"], "running")
    assert states(lab, array) == {"queued": 1, "running": 2, "cancelled": 1}


def test_it_is_held_released_and_cancelled_as_one(lab, one_node):
    array = lab.start(4, arrayIndices="0-4")
    assert lab.post(f"/jobs/{array}/cancel", user="teammate").status_code == 403
    lab.post(f"/jobs/{array}/hold")
    assert Job.objects.filter(held=True).count() == 5
    lab.post(f"/jobs/{array}/release")
    assert not Job.objects.filter(held=True).exists()
    lab.post("/jobs/cancel", {"ids": [array]})
    lab.run_until(array, "cancelled")
    lab.step(2)
    assert (states(lab, array), Job.objects.filter(attempts__isnull=False).count()) == ({"cancelled": 5}, 2)


def test_a_list_can_show_it_as_one_under_any_state_of_its_jobs(lab, one_node):
    array, single = lab.start(8, arrayIndices="0-2"), lab.submit()

    def listed(**query):
        return [job["id"] for job in lab.get("/jobs", **query).json()["results"]]

    assert (len(listed()), listed(foldArrays=True), listed(foldArrays=True, state="queued")) == (
        4,
        *[[single, array]] * 2,
    )
    assert listed(foldArrays=True, state="running") == [array]


def test_a_large_one_is_stored_once_and_in_few_queries(lab, one_node, django_assert_max_num_queries):
    body, key = job_body(arrayIndices="1-1000"), {"Idempotency-Key": "once"}
    lab.client()
    with django_assert_max_num_queries(110):  # SQLite takes some twenty rows in one.
        first = lab.post("/jobs", body, **key).json()
    assert (lab.post("/jobs", body, **key).json()["id"], Job.objects.count()) == (first["id"], 1000)
    assert first["array"] == {"id": first["id"], "size": 1000, "states": {"queued": 999, "scheduling": 1}}


def test_a_cap_needs_indices(lab, one_node):
    assert lab.post("/jobs", job_body(arrayMaxRunning=2)).json()["errors"][0]["field"] == "arrayIndices"


@pytest.mark.parametrize(("action", "body"), [("hold", None), ("release", None), ("priority", {"priority": 3})])
def test_a_large_array_is_controlled_in_a_few_queries(lab, one_node, django_assert_max_num_queries, action, body):
    array = lab.submit(arrayIndices="1-100")
    if action == "release":
        lab.post(f"/jobs/{array}/hold")
    with django_assert_max_num_queries(50):
        lab.post(f"/jobs/{array}/{action}", body)
    assert set(Job.objects.values_list("held", "priority")) == {(action == "hold", 3 if body else 0)}


def test_an_owner_releases_none_of_an_array_if_a_manager_held_one(lab, one_node):
    array = lab.submit(arrayIndices="1-3")
    lab.post(f"/jobs/{array}/hold?alone=true", user="manager")
    lab.post(f"/jobs/{array}/hold")
    assert lab.post(f"/jobs/{array}/release").json()["code"] == "held_by_manager"
    assert Job.objects.filter(held=True).count() == 3
    assert lab.post(f"/jobs/{array}/release", user="manager").status_code == 200
    assert not Job.objects.filter(held=True)


def commands(array):
    return list(Job.objects.filter(array=array).order_by("pk").values_list("command", flat=True))


def test_a_correction_reaches_every_queued_job_of_the_array(lab, one_node):
    array = lab.start(8, arrayIndices="0-3", command="typo; sleep 86400")
    correct = lab.client().patch
    assert correct(f"/api/v1/jobs/{array + 1}", {"command": "its own"}).status_code == 200
    assert correct(f"/api/v1/jobs/{array}?alone=true", {"command": "mended"}).json()["code"] == "not_queued"
    assert lab.client("manager").patch(f"/api/v1/jobs/{array}", {"command": "mended"}).status_code == 403
    assert commands(array)[1:] == ["its own", "typo; sleep 86400", "typo; sleep 86400"]

    assert correct(f"/api/v1/jobs/{array}", {"command": "mended"}).status_code == 200

    assert commands(array) == ["typo; sleep 86400", "mended", "mended", "mended"]
    assert len(set(Job.objects.filter(command="mended").values_list("work_key"))) == 1
    assert lab.job(array + 3)["events"][-1]["code"] == "corrected"


@pytest.mark.parametrize(("box", "expected"), [({"array": "on"}, ["new"] * 3), ({}, ["old", "new", "old"])])
def test_the_page_corrects_the_array_or_one_job(lab, one_node, client, box, expected):
    array = lab.enqueue(arrayIndices="0-2", command="old")
    client.force_login(lab.user())
    assert 'name="array" checked' in client.get(f"/jobs/{array + 1}/correct").text
    client.post(f"/jobs/{array + 1}/correct", {"image": "busybox", "command": "new", **box})
    assert commands(array) == expected


def test_a_clone_of_a_later_job_has_only_its_index(lab, one_node):
    array = lab.submit(arrayIndices="10-12", arrayMaxRunning=2)
    assert [lab.post(f"/jobs/{job}/clone", {}).json()["arrayIndices"] for job in (array, array + 1)] == ["10-12", "11"]


def test_the_list_says_how_many_jobs_it_cancelled(lab, one_node, client):
    array = lab.submit(arrayIndices="0-4")
    client.force_login(lab.user())
    assert "5 jobs were told to stop" in client.post("/jobs/cancel", {"ids": [array]}, follow=True).text
