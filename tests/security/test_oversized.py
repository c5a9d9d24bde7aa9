"""Input far past a limit is refused before the work is done. Each request runs under a limit on memory and CPU time."""

import json
import re
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.support.cluster_objects import node
from tests.support.lab import job_body

pytestmark = pytest.mark.linux

MILLION = [1] * 1_000_000
KEYS = {f"-{number:x}": 1 for number in range(150_000)}
LONG = "x" * 200_000


@contextmanager
def limited(megabytes=300, cpu_seconds=20):
    """Sets limits far above what a refusal takes on any machine, and far below what checking every entry takes."""

    def stop(*details):
        pytest.fail("it ran out of CPU time")

    in_use = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + megabytes * 2**20, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        *(("/jobs", job_body(**{name: MILLION}), name) for name in ("dependencies", "secrets", "avoidNodes")),
        *(("/forecast", job_body(**{name: KEYS}), name) for name in ("env", "nodeSelector")),
        ("/jobs", job_body(batch={"system": "pbs", "arguments": MILLION}), "batch.arguments"),
        ("/templates", {"name": "a", "job": job_body(volumes=MILLION)}, "job.volumes"),
        ("/jobs/cancel", {"ids": MILLION}, "ids"),
        ("/reservations", {"nodes": MILLION}, "nodes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_entries_are_counted_before_they_are_checked(lab, path, body, field):
    client, text = lab.client("admin"), json.dumps(body, separators=(",", ":"))
    with limited():
        reply = client.post(f"/api/v1{path}", text, content_type="application/json")
    assert [(error["field"], error["code"]) for error in reply.json()["errors"]] == [(field, "max_length")]


def test_a_hundred_errors_are_listed(lab):
    reply = lab.post("/jobs", job_body(env={f"-{number}": "" for number in range(5000)}))
    assert len(reply.json()["errors"]) == 100


@pytest.mark.parametrize(
    "text",
    [
        f"name: &a {LONG}\nsecrets: [{'*a, ' * 2000}]",
        f"name: &a {LONG}\ndependencies: [{'{*a : 1}, ' * 2000}]",
    ],
    ids=["values", "keys"],
)
def test_aliases_of_a_long_text_are_refused(lab, text):
    client = lab.client()
    with limited():
        reply = client.post("/api/v1/job-files/parse", {"file": SimpleUploadedFile("a", text.encode())}, "multipart")
    assert "Does an alias" in reply.json()["detail"]


def test_a_scripts_dependencies_are_counted_before_they_are_checked(lab):
    client, text = lab.client(), f"#SBATCH -d afterok{':1' * 49_000}"
    with limited():
        reply = client.post("/api/v1/scripts/parse", {"file": SimpleUploadedFile("a", text.encode())}, "multipart")
    assert "at most 100 entries" in reply.text


def test_a_file_is_checked_up_to_its_hundredth_error(lab):
    text = "".join(f"key{number}: 1\n" for number in range(4000))
    reply = lab.client().post("/api/v1/job-files/parse", {"file": SimpleUploadedFile("a", text.encode())}, "multipart")
    faults = reply.json()["faults"]
    assert [fault["line"] for fault in faults] == [None, *range(1, 100)]
    assert "more problems" in faults[0]["message"]


def test_a_site_of_a_million_values_is_refused(lab):
    client, text = lab.client("admin"), json.dumps({"projects": MILLION}, separators=(",", ":"))
    with limited():
        reply = client.put("/api/v1/site", text, content_type="application/json")
    assert "300000 values" in reply.json()["detail"]


@pytest.mark.parametrize("field", ["dependencies", "avoidNodes"])
def test_the_form_refuses_a_million_entries(lab, client, field):
    lab.load(node("a"))
    client.force_login(lab.user())
    with limited():
        reply = client.post("/new", {**job_body(), field: "1 " * 1_000_000})
    assert "This is too long." in reply.text
