"""Local scratch space."""

import pytest

from tests.support.cluster_objects import node, pod
from tests.support.lab import QUEUES, codes, job_body


@pytest.fixture(autouse=True)
def two_nodes(lab):
    small = node("small", disk="100Gi")
    small["status"]["capacity"]["ephemeral-storage"] = "2000Gi"  # Only what is allocatable counts.
    lab.load(small, node("large", disk="500Gi"), rule="flexible")


def test_a_job_goes_where_its_disk_is_free_and_takes_it(lab):
    first = lab.submit(disk="400Gi")
    assert codes(lab.forecast(1, disk="200Gi")) != [], "even before it is admitted"
    lab.run_until(first, "running")
    spec = lab.pods(first)[0]["spec"]
    assert spec["nodeName"] == "large"
    assert [side["ephemeral-storage"] for side in spec["containers"][0]["resources"].values()] == ["400Gi"] * 2
    lab.collect()
    (why,) = lab.forecast(1, disk="200Gi")["reasons"]
    assert (
        why["message"] == "The job needs 200 GiB of disk on a node. 1 otherwise suitable node has 100 GiB of disk free."
    )
    assert [lab.forecast(1, disk=disk)["verdict"] for disk in ("100Gi", None)] == ["starts_now"] * 2


def test_external_pods_count(lab):
    lab.start()
    lab.load(pod("p", "large", **{"ephemeral-storage": "450Gi"}))
    lab.work("admit")
    assert codes(lab.forecast(1, disk="200Gi")) == ["cpu_or_memory_busy"]


def test_the_projects_queue_does_not_forbid_it(lab):
    lab.start()
    lab.work("mirror")
    capability = lab.api.get(f"{QUEUES}/berth-vision")["spec"]["capability"]
    assert capability == {"nvidia.com/gpu": "64", "ephemeral-storage": "600Gi"}


def test_more_than_any_node_has_is_refused(lab):
    reply = lab.post("/jobs", job_body(disk="1Ti")).json()
    assert (reply["code"], reply["detail"]) == (
        "never_fits",
        "No node of this type has 1024 GiB of disk. The largest has 500 GiB of disk.",
    )


@pytest.mark.parametrize("disk", ["lots", "200", "0", "-1Gi", "200GB"])
def test_a_size_that_cannot_be_meant_is_an_error_of_the_field(lab, disk):
    assert [error["field"] for error in lab.post("/jobs", job_body(disk=disk)).json()["errors"]] == ["disk"]


def test_the_choices_count_it(lab):
    sizes = lab.get("/choices", project="vision", deviceType="T4", disk="200Gi").json()["distributed"]["sizes"]
    assert {size["maxNodesThatFit"] for size in sizes} == {1}
