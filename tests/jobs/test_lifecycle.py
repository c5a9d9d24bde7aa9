"""A job's lifecycle from the queue to its end, on the simulated cluster."""

from datetime import datetime

import pytest

from jobs.actions.controls import job_control, jobs_abandon_pods
from jobs.models import Job
from quotas.models import Allocation, ProjectCluster
from sandbox import Scripted
from tests.support.cluster_objects import node
from tests.support.lab import QUEUES, codes, later, object_path


@pytest.fixture(autouse=True)
def two_nodes(lab):
    lab.load(node("a"), node("b"), rule="flexible")


def quota_in_use():
    return Allocation.objects.filter(closed_at=None).count()


def by_worker(lab, *scripts):
    """Each script holds the keyword arguments for one worker's Scripted process."""
    lab.runtime.start = lambda launch: Scripted(launch, **scripts[int(launch.env["VC_TASK_INDEX"])])


def test_a_job_runs_to_its_end_and_leaves_its_log(lab):
    job_id = lab.submit(2, command="echo hello; echo 世界")
    assert lab.states(job_id) == ["scheduling"]
    job = lab.run_until(job_id, "succeeded")
    assert (job["exitCode"], job["reasons"], quota_in_use()) == (0, [], 0)
    times = [datetime.fromisoformat(job[name]) for name in ("createdAt", "startedAt", "finishedAt")]
    assert times == sorted(times)
    log = lab.get(f"/jobs/{job_id}/logs").json()
    assert (log["text"], log["complete"]) == ("hello\n世界\n", True)


def test_workers_run_on_the_planned_nodes_one_to_a_node(lab):
    attempt = lab.job(lab.start(2, 2))["attempts"][0]
    assert sorted(worker["node"] for worker in attempt["workers"]) == sorted(attempt["plannedNodes"]) == ["a", "b"]


def test_berth_creates_the_namespace_and_queue_with_its_label(lab):
    lab.start()
    for path in ("/api/v1/namespaces/berth-vision", f"{QUEUES}/berth-vision"):
        assert "berth/installation" in lab.api.get(path)["metadata"]["labels"]


def test_a_project_can_name_an_existing_namespace_and_queue(lab):
    ProjectCluster.objects.filter(project=lab.project).update(namespace="ours", queue="shared")
    lab.load({"kind": "Queue", "metadata": {"name": "shared"}, "spec": {}})
    job_id = lab.submit()
    lab.step(2)
    assert (lab.states(job_id), codes(lab.job(job_id))) == (["scheduling"], ["cluster_not_ready"])

    lab.api.post("/api/v1/namespaces", {"metadata": {"name": "ours"}})
    lab.run_until(job_id, "running")
    created = lab.volcano_jobs()[job_id]
    assert (created["metadata"]["namespace"], created["spec"]["queue"]) == ("ours", "shared")
    assert lab.api.find("/api/v1/namespaces/berth-vision") is None


def test_cancelling_a_queued_job_creates_nothing(lab):
    job_id = lab.enqueue()
    assert lab.post(f"/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    lab.step(3)
    assert (lab.volcano_jobs(), Allocation.objects.count()) == ({}, 0)


def test_a_cancelled_job_holds_its_quota_until_its_pods_are_gone(lab):
    job_id = lab.start(8, 2)
    assert lab.post(f"/jobs/{job_id}/cancel").json()["state"] == "stopping"
    lab.work()
    lab.work()
    assert (lab.volcano_jobs(), lab.states(job_id), quota_in_use()) == ({}, ["stopping"], 1)
    job = lab.run_until(job_id, "cancelled")
    assert (job["reasons"][0]["message"], lab.pods(job_id), quota_in_use()) == ("Cancelled by owner.", [], 0)


def test_cancelling_a_finished_job_changes_nothing(lab):
    job_id = lab.submit(command="echo done")
    lab.run_until(job_id, "succeeded")
    assert lab.post(f"/jobs/{job_id}/cancel").json()["state"] == "succeeded"


@pytest.mark.parametrize("other", [{}, {"seconds": 0}], ids=["other sleeps", "other exits 0"])
def test_one_failed_worker_fails_the_job_and_stops_the_rest(lab, other):
    by_worker(lab, other, {"lines": [(0, b"Traceback")], "seconds": 0, "exit_code": 3})
    job_id = lab.submit(4, 2)
    job = lab.run_until(job_id, "failed")
    assert (job["exitCode"], job["reasons"][0]["message"]) == (3, "Worker 1 exited with code 3. Its log may say why.")
    assert all(pod["status"]["phase"] in ("Failed", "Succeeded") for pod in lab.pods(job_id))
    assert lab.get(f"/jobs/{job_id}/logs").json()["text"] == "Traceback\n"


def test_running_out_of_memory_is_said_plainly(lab):
    by_worker(lab, {"seconds": 0, "exit_code": 137, "reason": "OOMKilled"})
    assert codes(lab.run_until(lab.submit(), "failed")) == ["out_of_memory"]


def test_a_volcano_job_deleted_with_kubectl_ends_the_job_and_returns_quota(lab):
    job_id = lab.start()
    lab.api.delete(object_path(lab.volcano_jobs()[job_id]))
    assert codes(lab.run_until(job_id, "failed")) == ["deleted_outside"]
    assert (lab.volcano_jobs(), quota_in_use()) == ({}, 0)


def test_an_image_that_does_not_exist_shows_the_error_then_fails(lab):
    job_id = lab.submit(8, image="no-such-image")
    lab.run_until(job_id, "starting")
    lab.step(2)
    job = lab.job(job_id)
    assert (job["state"], codes(job)) == ("starting", ["image_unavailable"])
    assert "no-such-image" in job["reasons"][0]["message"]
    with later(lab.cluster.start_timeout_seconds + 1):
        assert codes(lab.run_until(job_id, "failed")) == ["image_unavailable"]
    assert (lab.pods(job_id), quota_in_use()) == ([], 0)


@pytest.fixture
def stuck_job(lab):
    job_id = lab.start()
    dead = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    lab.api.patch(f"/api/v1/nodes/{lab.pods(job_id)[0]['spec']['nodeName']}/status", dead)
    lab.post(f"/jobs/{job_id}/cancel")
    lab.step(4)
    assert (lab.states(job_id), quota_in_use()) == (["stopping"], 1)
    return job_id


def test_quota_of_a_pod_terminating_on_a_dead_node_returns_after_a_timeout(lab, stuck_job):
    with later(lab.cluster.stop_timeout_seconds + 31):
        lab.step()
    assert (lab.states(stuck_job), codes(lab.job(stuck_job))) == (["cancelled"], ["cancelled", "pods_stuck"])
    assert quota_in_use() == 0


def test_an_administrator_can_return_that_quota_at_once(lab, stuck_job):
    job_control(jobs_abandon_pods, job=Job.objects.get(pk=stuck_job), by=lab.user("admin"), alone=True)
    assert (lab.states(stuck_job), quota_in_use()) == (["cancelled"], 0)


def test_an_unplaced_job_is_withdrawn_and_its_next_attempt_lets_volcano_choose(lab):
    job_id = lab.submit(8)
    lab.work("admit")
    lab.api.patch("/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    lab.step(3)
    assert lab.job(job_id)["attempts"][0]["plannedNodes"] == ["a"]
    with later(lab.cluster.placement_timeout_seconds + 1):
        job = lab.run_until(job_id, "queued")
        assert (codes(job), lab.volcano_jobs(), quota_in_use()) == (["not_placed"], {}, 0)
        assert job["reasons"][0]["details"]["cause"]
        lab.step()
        assert lab.states(job_id) == ["queued"], "it backs off first"
    with later(lab.cluster.placement_timeout_seconds + 60):
        assert len(lab.run_until(job_id, "running")["attempts"]) == 2
    assert "nodeAffinity" not in lab.pods(job_id)[0]["spec"]["affinity"]


def test_a_project_whose_namespace_is_missing_waits_without_holding_nodes(lab):
    ProjectCluster.objects.filter(project=lab.project).update(namespace="typo")
    lab.set_quota(8, project="speech")
    stuck = [lab.submit(8) for _ in range(4)]
    other = lab.submit(user="outsider", project="speech")
    lab.step()
    with later(11):
        lab.run_until(other, "running")
        assert (lab.states(*stuck), codes(lab.forecast(1))) == (["queued"] * 4, ["cluster_not_ready"])
    with later(60):
        lab.step(2)
        assert (lab.states(*stuck), quota_in_use()) == (["queued"] * 4, 1)
        lab.api.post("/api/v1/namespaces", {"metadata": {"name": "typo"}})
        lab.run_until(stuck[0], "running")


def test_cancelling_a_job_that_was_never_sent_needs_no_cluster(lab):
    job_id = lab.submit()
    lab.work("admit")
    assert (lab.post(f"/jobs/{job_id}/cancel").json()["state"], quota_in_use()) == ("cancelled", 0)


def test_a_pod_whose_sandbox_cannot_be_made_says_so_and_fails(lab):
    job_id = lab.submit()
    while not (pods := lab.pods(job_id)) or not pods[0]["spec"].get("nodeName"):
        lab.work()
        for controller in (lab.controllers.queues, lab.controllers.jobs, lab.controllers.scheduler):
            controller.step()
    event = {
        "involvedObject": {"name": pods[0]["metadata"]["name"]},
        "reason": "FailedCreatePodSandBox",
        "message": "no network",
    }
    lab.api.post("/api/v1/namespaces/berth-vision/events", {"metadata": {"name": "sandbox"}, **event})
    lab.work("track")
    with later(11):
        lab.work("track")
        assert lab.job(job_id)["reasons"][0]["message"].endswith("cannot start. The cluster says: no network")
    with later(12 + lab.cluster.start_timeout_seconds):
        lab.work("track")
    assert codes(lab.run_until(job_id, "failed")) == ["cannot_start"]


def test_a_reconciler_that_is_behind_still_waits_for_a_new_queue_to_open(lab):
    job_id = lab.submit()
    lab.work("admit")
    with later(30):
        lab.work("track")
        assert (lab.states(job_id), codes(lab.job(job_id))) == (["scheduling"], ["cluster_not_ready"])
        assert len(lab.run_until(job_id, "running")["attempts"]) == 1
