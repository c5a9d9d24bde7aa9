"""The whole way of a job through a real kube-apiserver, which checks every field that Berth sends."""

import pytest

from jobs.models import Attempt
from tests.support.cluster_objects import GPU, container, node, pod
from tests.support.lab import codes

pytestmark = pytest.mark.controlplane


def test_a_distributed_job_runs_to_its_end_beside_other_peoples_pods(real_lab):
    lab = real_lab
    sidecar = {"initContainers": [container("proxy", restart="Always", gpu=1)]}
    lab.load(
        node("a", taints=[GPU]), node("b", 7), pod("p", "a", gpu=2, spec=sidecar), pod("q", "b", gpu=4), rule="flexible"
    )
    assert [each["allocatable"] for each in lab.get("/inventory").json()["T4"]["detail"]] == [5, 3]

    job_id = lab.submit(2, 2, command="echo 你好; sleep 1", name="Ünïcode. 名字")
    job = lab.run_until(job_id, "succeeded")
    assert sorted(worker["node"] for worker in job["attempts"][0]["workers"]) == ["a", "b"]
    assert lab.get(f"/jobs/{job_id}/logs", worker=1).json()["text"] == "你好\n"


def test_cancelling_deletes_the_volcano_job_and_its_pods(real_lab):
    real_lab.load(node("a"))
    job_id = real_lab.start(8)
    real_lab.post(f"/jobs/{job_id}/cancel")
    real_lab.run_until(job_id, "cancelled")
    assert (job_id in real_lab.volcano_jobs(), real_lab.pods(job_id)) == (False, [])


def test_a_field_that_the_cluster_does_not_know_fails_the_job_instead_of_being_dropped(real_lab):
    real_lab.load(node("a"))
    job_id = real_lab.submit()
    real_lab.work("admit")
    attempt = Attempt.objects.get()
    attempt.manifest["metadata"]["fieldOfALaterVersion"] = True
    attempt.save()
    job = real_lab.run_until(job_id, "failed")
    assert codes(job) == ["rejected"]
    assert "fieldOfALaterVersion" in job["reasons"][0]["message"]
