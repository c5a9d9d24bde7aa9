import pytest
from django.core.management import call_command

from accounts.models import Membership, User
from jobs.models import Job
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes, job_body, stale_inventories


@pytest.fixture(autouse=True)
def nodes_with_5_and_3_free(lab):
    lab.load(node("a", 8), pod("p", "a", gpu=3), node("b", 7), pod("q", "b", gpu=4), rule="flexible")


def test_choices(lab):
    lab.set_quota(16, user="owner")
    got = lab.get("/choices", project="vision", deviceType="T4").json()
    assert (got["rule"], got["quota"]["limit"], got["quota"]["used"]) == ("flexible", 16, 0)
    assert [choice["verdict"] for choice in got["regular"]["choices"]] == ["starts_now"] * 6 + ["will_queue"] * 3
    assert (got["distributed"]["enabled"], got["distributed"]["reason"]) == (True, None)
    assert got["distributed"]["sizes"][2] == {
        "devicesPerNode": 4,
        "maxNodes": 2,
        "maxNodesThatFit": 2,
        "maxNodesNow": 1,
    }


def test_a_forecast_needs_no_name_and_stores_nothing(lab):
    answer = lab.post("/forecast", {"project": "vision", "deviceType": "T4", "nodes": 2, "devicesPerNode": 4}).json()
    assert (answer["verdict"], answer["estimatedStart"], Job.objects.count()) == ("will_queue", None, 0)
    assert answer["reasons"][0]["details"]["found"] == 1


def test_an_alternative_laid_over_the_body_starts(lab):
    body = job_body(4, 2, kind="distributed")
    alternative = lab.post("/forecast", body).json()["alternatives"][0]
    assert lab.post("/forecast", body | alternative).json()["verdict"] == "starts_now"


def test_a_submission_returns_the_fields_sent_and_its_forecast(lab):
    body = job_body(6, kind="regular", cpu="1.5", memory="1024Mi", env={"snake_case": " b "}, name="<b>训练</b> 🚀")
    reply = lab.post("/jobs", body)
    job = reply.json()
    assert (reply.status_code, reply["Location"]) == (201, f"/api/v1/jobs/{job['id']}")
    assert {key: job[key] for key in body} == body
    assert (job["state"], codes(job), job["forecast"]["verdict"]) == ("queued", ["devices_busy"], "will_queue")
    assert lab.job(job["id"]) == job


def test_more_cpus_than_a_node_has_is_refused_at_once(lab):
    reply = lab.post("/jobs", job_body(cpu="73"))
    assert (reply.status_code, reply.json()["code"], Job.objects.count()) == (400, "never_fits", 0)
    assert "73 CPUs" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"project": "speech"}, "project"),
        ({"name": ""}, "name"),
        ({"name": "x" * 256}, "name"),
        ({"name": "a\0b"}, "name"),
        ({"kind": "huge"}, "kind"),
        ({"nodes": 0}, "nodes"),
        ({"nodes": True}, "nodes"),
        ({"devicesPerNode": -1}, "devicesPerNode"),
        ({"devicesPerNode": 1.5}, "devicesPerNode"),
        ({"devicesPerNode": 10**18}, "devicesPerNode"),
        ({"devicesPerNode": None}, "devicesPerNode"),
        ({"devicePerNode": 1}, "devicePerNode"),
        ({"image": "two words"}, "image"),
        ({"image": "PyTorch/PyTorch"}, "image"),
        ({"command": " \n"}, "command"),
        ({"command": ["python"]}, "command"),
        ({"command": "x" * 100_001}, "command"),
        ({"cpu": "many"}, "cpu"),
        ({"cpu": "0"}, "cpu"),
        ({"memory": "64"}, "memory"),
        ({"memory": "64GB"}, "memory"),
        ({"env": ["A=b"]}, "env"),
        ({"env": {"A B": "c"}}, "env.A B"),
        ({"env": {"A": {"nested": 1}}}, "env.A"),
        ({"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "env.NVIDIA_VISIBLE_DEVICES"),
        ({"env": {"ASCEND_VISIBLE_DEVICES": "0-7"}}, "env.ASCEND_VISIBLE_DEVICES"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_names_its_field_and_stores_nothing(lab, change, field):
    reply = lab.post("/jobs", job_body() | change)
    assert (reply.status_code, reply["Content-Type"]) == (400, "application/problem+json")
    assert ([error["field"] for error in reply.json()["errors"]], Job.objects.count()) == ([field], 0)


@pytest.mark.parametrize(
    "image",
    ["busybox", "nvcr.io/nvidia/pytorch:24.01-py3", "Harbor.local:5000/a__b/c-d:V1", f"ubuntu@sha256:{'0' * 64}"],
)
def test_real_image_names_are_accepted(lab, image):
    assert lab.forecast(1, image=image)["verdict"] == "starts_now"


@pytest.mark.parametrize(
    ("content", "status"),
    [(b"{", 400), (b"[]", 400), (b"null", 400), (b"\xff", 400), (b"[" * 100_000, 400), (b" " * 3_000_000, 413)],
    ids=["cut off", "list", "null", "not UTF-8", "deep", "huge"],
)
def test_a_body_that_is_no_job_gets_a_problem(lab, content, status):
    reply = lab.client().post("/api/v1/jobs", content, content_type="application/json")
    assert (reply.status_code, reply["Content-Type"]) == (status, "application/problem+json")


@pytest.mark.parametrize("path", ["/nothing", "/jobs/", "/jobs/abc", f"/jobs/{10**30}"])
def test_an_unknown_path_is_a_problem_too(lab, path):
    assert (lab.get(path).status_code, lab.get(path).json()["code"]) == (404, "not_found")


def test_an_idempotency_key_gives_one_job_for_each_user(lab):
    key = {"Idempotency-Key": "once"}
    first, again, other = (
        lab.post("/jobs", job_body(), user, **key).json()["id"] for user in ("owner", "owner", "teammate")
    )
    assert (again, Job.objects.count()) == (first, 2)
    assert other != first


def test_an_idempotency_key_with_another_job_is_refused_even_after_a_correction(lab):
    key = {"Idempotency-Key": "once"}
    with stale_inventories():
        first = lab.post("/jobs", job_body(env={"A": "1", "HF_TOKEN": "one"}), **key).json()["id"]
    lab.client().patch(f"/api/v1/jobs/{first}", {"command": "true"})

    same = job_body(env={"HF_TOKEN": "one", "A": "1"}, retries=0)
    assert lab.post("/jobs?mayQueue=false", same, **key).json()["id"] == first
    for path, body in (("/jobs", {**same, "env": {"A": "1", "HF_TOKEN": "two"}}), (f"/jobs/{first}/clone", {})):
        reply = lab.post(path, body, **key)
        assert (reply.status_code, reply.json()["code"], reply.json()["job"]) == (422, "idempotency_key_reused", first)
    assert Job.objects.count() == 1


@pytest.mark.parametrize(
    ("user", "read", "cancel"),
    [("owner", 200, 200), ("teammate", 200, 403), ("manager", 200, 200), ("outsider", 404, 404), ("admin", 200, 200)],
)
def test_who_may_read_and_cancel(lab, user, read, cancel):
    path = f"/jobs/{lab.submit()}"
    assert (lab.get(path, user).status_code, lab.get(f"{path}/logs", user).status_code) == (read, read)
    assert len(lab.get("/jobs", user).json()["results"]) == (read == 200)
    assert lab.post(f"{path}/cancel", user=user).status_code == cancel


def test_the_list_is_paged_newest_first_and_filtered(lab, django_assert_num_queries):
    ids = [lab.enqueue(user=user) for user in ("owner", "teammate", "owner")]
    with django_assert_num_queries(5):  # The token, the projects, the page, queue positions and promises.
        first = lab.get("/jobs", limit=2).json()
    rest = lab.client().get(first["next"]).json()
    assert ([job["id"] for job in first["results"] + rest["results"]], rest["next"]) == (ids[::-1], None)
    assert [job["id"] for job in lab.client().get("/api/v1/jobs?user=teammate&state=queued").json()["results"]] == [
        ids[1]
    ]


@pytest.mark.parametrize("username", ["研究员", "First.Last", "x" * 150])
def test_any_user_and_job_name_runs(lab, username):
    Membership.objects.create(project=lab.project, user=User.objects.create_user(username))
    job_id = lab.start(user=username, name="Ünïcode. 很长的名字 " * 15)
    metadata = lab.volcano_jobs()[job_id]["metadata"]
    assert len(metadata["name"]) < 30
    assert all(value.isalnum() and value.isascii() for value in metadata["labels"].values())


def test_the_schema_is_valid_and_has_no_warnings(lab, tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", file=tmp_path / "schema.yaml")
    assert "/api/v1/forecast" in lab.get("/schema").json()["paths"]


@pytest.mark.parametrize("cursor", ["cD1hYmM=", "cD0=", "a"])
def test_a_mangled_cursor_names_itself(lab, cursor):
    assert lab.get("/jobs", cursor=cursor).json()["errors"][0]["field"] == "cursor"
