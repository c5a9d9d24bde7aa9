"""Time limits, retries, and the plain reason for each way to fail."""

from datetime import datetime

import pytest
from django.conf import settings
from django.utils import timezone

from jobs.lifecycle.retries import MAX_DISRUPTIONS
from jobs.lifecycle.transitions import attempt_stop
from jobs.models import Attempt, ProjectPolicy, Volume
from jobs.reconciler.observation import observe, permanent_failure
from kube.client import Connection
from kube.errors import error_for
from planning.reasons import reason
from sandbox import Scripted
from tests.support.cluster_objects import node
from tests.support.lab import codes, job_body, later, object_path


@pytest.fixture(autouse=True)
def two_nodes(lab):
    lab.load(node("a"), node("b"), rule="flexible")


def disrupt(lab, job_id, cause):
    pod = lab.pods(job_id)[-1]
    marked = {"type": "DisruptionTarget", "status": "True", "reason": cause, "message": "told by the cluster"}
    lab.api.patch(f"{object_path(pod)}/status", {"status": {"conditions": [marked]}})
    lab.api.delete(object_path(pod))


def answer_creates_with(monkeypatch, status, message, *, landing=False, plural="jobs"):
    real = Connection.create

    def create(self, kind, body, **options):
        if kind.plural != plural:
            return real(self, kind, body, **options)
        if landing:
            real(self, kind, body, **options)
        raise error_for(status, message)

    monkeypatch.setattr(Connection, "create", create)


def test_the_timeline_tells_a_jobs_life_in_order(lab):
    events = lab.run_until(lab.submit(command="echo done"), "succeeded")["events"]
    assert [event["code"] for event in events] == ["submitted", "admitted", "placed", "started", "finished"]
    times = [datetime.fromisoformat(event["at"]) for event in events]
    assert times == sorted(times)
    assert events[-1]["message"] == "Ended: Succeeded."


def test_a_time_limit_stops_the_job_with_the_projects_grace_period(lab):
    ProjectPolicy.objects.create(project=lab.project, grace_seconds=90)
    job_id = lab.start(timeLimitSeconds=3700, retries=3)
    assert lab.pods(job_id)[0]["spec"]["terminationGracePeriodSeconds"] == 90 + settings.BERTH_RESULTS_SECONDS
    with later(3690):
        lab.step()
        assert lab.states(job_id) == ["running"]
    with later(3701):
        job = lab.run_until(job_id, "failed")
    assert (
        job["reasons"][0]["message"]
        == "The job reached its time limit of 1 h 1 min 40 s. To go on from its output folder, resume it."
    )


def test_time_in_the_queue_does_not_count(lab):
    job_id = lab.submit(timeLimitSeconds=60)
    with later(3600):
        lab.run_until(job_id, "running")
        lab.step()
        assert lab.states(job_id) == ["running"]


@pytest.mark.parametrize(
    ("default", "longest", "asked", "limit"), [(60, 600, None, 60), (None, 600, None, 600), (60, 600, 300, 300)]
)
def test_a_project_sets_a_default_and_a_maximum(lab, default, longest, asked, limit):
    ProjectPolicy.objects.create(
        project=lab.project, default_time_limit_seconds=default, max_time_limit_seconds=longest
    )
    job = lab.job(lab.start(timeLimitSeconds=asked))
    assert job["forecast"]["timeLimitSeconds"] == job["attempts"][0]["timeLimitSeconds"] == limit
    assert lab.post("/jobs", job_body(timeLimitSeconds=601)).json()["errors"][0]["field"] == "timeLimitSeconds"


def test_each_retry_is_a_numbered_attempt_with_its_own_log(lab):
    def fail(launch):
        return Scripted(
            launch, [(0, launch.pod["metadata"]["labels"]["berth/attempt"].encode())], seconds=0, exit_code=1
        )

    lab.runtime.start = fail
    job_id = lab.submit(retries=1)
    lab.run_until(job_id, "scheduling")
    assert codes(lab.run_until(job_id, "queued")) == ["worker_failed"]
    with later(11):
        job = lab.run_until(job_id, "failed")
    assert [(each["number"], each["outcome"], each["exitCode"]) for each in job["attempts"]] == [
        (1, "queued", 1),
        (2, "failed", 1),
    ]
    assert [lab.get(f"/jobs/{job_id}/logs", attempt=number).json()["text"] for number in (1, 2)] == ["1\n", "2\n"]


@pytest.mark.parametrize(
    ("cause", "code"), [("EvictionByEvictionAPI", "evicted"), ("DeletionByTaintManager", "node_lost")]
)
def test_without_retries_a_disruption_ends_the_job_with_its_reason(lab, cause, code):
    job_id = lab.start(1, 2)
    disrupt(lab, job_id, cause)
    job = lab.run_until(job_id, "failed")
    assert (codes(job), job["reasons"][0]["details"]["worker"]) == ([code], 1)
    assert job["reasons"][0]["message"].endswith("The cluster says: told by the cluster")


def test_a_pod_that_the_kubelet_evicted_is_not_the_programs_failure(lab):
    job_id = lab.start()
    evicted = {"phase": "Failed", "reason": "Evicted", "message": "The node was low on ephemeral-storage."}
    lab.api.patch(f"{object_path(lab.pods(job_id)[0])}/status", {"status": evicted})
    assert codes(lab.run_until(job_id, "failed")) == ["evicted"]


@pytest.mark.slow
def test_disruptions_use_up_no_retry_but_do_not_go_on_for_ever(lab):
    job_id = lab.submit(retries=1)
    for number in range(MAX_DISRUPTIONS + 1):
        with later(601 * number):
            lab.run_until(job_id, "running")
            disrupt(lab, job_id, "DeletionByTaintManager")
            job = lab.run_until(job_id, "queued", "failed")
    assert (job["state"], len(job["attempts"])) == ("failed", MAX_DISRUPTIONS + 1)


def test_cancelling_between_attempts_ends_the_job(lab):
    job_id = lab.start(retries=5)
    disrupt(lab, job_id, "EvictionByEvictionAPI")
    lab.work("track")
    assert lab.states(job_id) == ["stopping"]
    lab.post(f"/jobs/{job_id}/cancel")
    assert len(lab.run_until(job_id, "cancelled")["attempts"]) == 1


def test_a_missing_claim_fails_the_job_at_once(lab):
    Volume.objects.create(project=lab.project, name="data", claim="datasets", mount_path="/data")
    job = lab.run_until(lab.submit(), "failed")
    assert (codes(job), lab.volcano_jobs()) == (["volume_unavailable"], {})
    assert "datasets" in job["reasons"][0]["message"]


def test_a_failed_checkout_is_told_apart_from_the_program(lab):
    lab.runtime.start = lambda launch: Scripted(launch, seconds=0, exit_code=128 if launch.is_init else 0)
    job_id = lab.submit(gitRepository="https://example.com/absent.git")
    assert codes(lab.run_until(job_id, "failed")) == ["code_unavailable"]


def test_a_webhooks_refusal_fails_the_job_in_its_own_words(lab, monkeypatch):
    answer_creates_with(monkeypatch, 400, 'admission webhook "policy" denied the request: no latest tags')
    job = lab.run_until(lab.submit(), "failed")
    assert (codes(job), job["reasons"][0]["message"].endswith("no latest tags")) == (["rejected"], True)


def test_a_webhook_that_is_down_fails_nobodys_job(lab, monkeypatch):
    answer_creates_with(monkeypatch, 500, "failed calling webhook")
    job_id = lab.submit()
    lab.step(2)
    assert "failed calling webhook" in lab.job(job_id)["reasons"][0]["message"]
    with later(11):
        lab.step()
    with later(60):
        assert codes(lab.run_until(job_id, "queued")) == ["cluster_not_ready"]
    monkeypatch.undo()
    with later(120):
        lab.run_until(job_id, "running")


def test_a_create_that_landed_despite_an_error_is_adopted_even_while_it_is_being_withdrawn(lab, monkeypatch):
    lab.start()
    answer_creates_with(monkeypatch, 504, "timed out", landing=True)
    job_id = lab.submit(command="echo once")
    lab.work("admit")
    Attempt.objects.filter(job=job_id).update(blocked_since=timezone.now())
    with later(11):
        lab.work("track")
        assert lab.states(job_id) == ["stopping"]
        lab.controllers.settle()
        assert len(lab.run_until(job_id, "succeeded")["attempts"]) == 1


def test_a_job_placed_just_as_it_is_withdrawn_runs_once(lab):
    lab.start()
    job_id = lab.submit(command="echo once")
    lab.work("admit", "track")
    attempt_stop(attempt=Attempt.objects.get(job=job_id), outcome="queued", why=reason("not_placed"))
    lab.controllers.settle()
    assert len(lab.run_until(job_id, "succeeded")["attempts"]) == 1


def test_a_job_placed_after_the_reconcilers_listing_is_not_withdrawn(lab, monkeypatch):
    lab.start()
    job_id = lab.submit(command="echo once")
    lab.work("admit", "track")

    def list_then_place(*arguments, **options):
        seen = observe(*arguments, **options)
        lab.controllers.settle()
        return seen

    monkeypatch.setattr("jobs.reconciler.attempts.observe", list_then_place)
    with later(lab.cluster.placement_timeout_seconds + 1):
        assert len(lab.run_until(job_id, "succeeded")["attempts"]) == 1


def end_container(lab, pod, **ending):
    state = {"terminated": {"exitCode": 1, "finishedAt": timezone.now().strftime("%Y-%m-%dT%H:%M:%SZ"), **ending}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]}
    lab.api.patch(f"{object_path(pod)}/status", {"status": status})


def test_a_worker_that_fails_because_its_peers_node_died_uses_up_no_retry(lab):
    job_id = lab.start(1, 2, retries=1)
    survivor, lost = lab.pods(job_id)
    end_container(lab, survivor)
    lab.work("track")
    assert codes(lab.job(job_id)) == ["worker_failed"]
    dead = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    lab.api.patch(f"/api/v1/nodes/{lost['spec']['nodeName']}/status", dead)
    lab.work("collect", "track")
    job = lab.job(job_id)
    assert (codes(job), job["attempts"][0]["outcome"]) == (["node_lost"], "queued")


def test_a_job_that_is_cancelled_before_the_nodes_death_shows_does_not_run_again(lab):
    job_id = lab.start(1, 2, retries=1)
    end_container(lab, lab.pods(job_id)[0])
    lab.run_until(job_id, "queued")
    with later(600):
        lab.run_until(job_id, "running")
        survivor, lost = (pod for pod in lab.pods(job_id) if pod["metadata"]["labels"]["berth/attempt"] == "2")
        end_container(lab, survivor)
        lab.work("track")
        assert lab.job(job_id)["attempts"][1]["outcome"] == "failed"
        lab.post(f"/jobs/{job_id}/cancel")
        dead = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        lab.api.patch(f"/api/v1/nodes/{lost['spec']['nodeName']}/status", dead)
        lab.work("collect", "track")
    assert lab.job(job_id)["attempts"][1]["outcome"] == "cancelled"


def test_a_worker_that_fails_because_its_peer_was_deleted_is_not_blamed(lab):
    job_id = lab.start(1, 2)
    survivor, deleted = lab.pods(job_id)
    lab.api.delete(object_path(deleted))
    with later(2):
        end_container(lab, survivor)
        lab.work("track")
    assert lab.job(job_id)["reasons"][0]["message"] == "Worker 1 was evicted or deleted from the cluster."


def test_an_eviction_that_berth_never_saw_coming_is_still_an_eviction(lab):
    lab.start()
    job_id = lab.submit(1, 2, retries=1)
    lab.work("admit", "track")
    lab.controllers.settle()
    lab.api.delete(object_path(lab.pods(job_id)[1]))
    lab.controllers.settle()
    assert (
        lab.run_until(job_id, "queued")["reasons"][0]["message"] == "A worker was evicted or deleted from the cluster."
    )


def test_the_start_up_scripts_last_words_are_in_the_reason(lab):
    job_id = lab.start()
    end_container(lab, lab.pods(job_id)[0], message="The working directory /x does not exist.\n")
    lab.work("track")
    assert lab.job(job_id)["reasons"][0]["message"].endswith("/x does not exist.")


def test_quota_is_held_for_the_whole_of_a_long_grace_period(lab):
    ProjectPolicy.objects.create(project=lab.project, grace_seconds=1800)
    job_id = lab.start()
    lab.post(f"/jobs/{job_id}/cancel")
    lab.work("track")
    with later(1800):
        lab.work("track")
        assert lab.states(job_id) == ["stopping"]


def test_a_checkout_that_hangs_does_not_hold_the_devices_for_ever(lab):
    lab.runtime.start = Scripted
    job_id = lab.submit(gitRepository="https://example.com/slow.git")
    lab.run_until(job_id, "starting")
    with later(2 * 3600 + 1):
        assert codes(lab.run_until(job_id, "failed")) == ["start_too_slow"]


@pytest.mark.parametrize(
    ("warning", "code"),
    [
        ('pods "p" is forbidden: maximum cpu usage per Container is 2, but limit is 4', "rejected"),
        ('pods "p" is forbidden: violates PodSecurity "baseline:latest"', "rejected"),
        ('admission webhook "policy" denied the request', "rejected"),
        ('persistentvolumeclaim "data" not found', "volume_unavailable"),
        ('pods "p" is forbidden: exceeded quota: gpus', None),
        ('admission webhook "vgpu.hami.io" denied the request: exceeding resource quota', None),
        ("0/2 nodes are unavailable: 2 Insufficient cpu", None),
    ],
)
def test_only_permanent_warnings_fail_a_job(warning, code):
    assert getattr(permanent_failure(warning), "code", None) == code


@pytest.mark.parametrize(("status", "landing"), [(409, False), (500, False), (500, True)])
def test_a_secret_whose_create_went_wrong_is_sent_until_it_exists(lab, monkeypatch, status, landing):
    lab.client().put("/api/v1/secrets/TOKEN", {"value": "x"})
    answer_creates_with(monkeypatch, status, "the object has been modified", landing=landing, plural="secrets")
    job_id = lab.submit(secrets=["TOKEN"])
    lab.step(3)
    monkeypatch.undo()
    lab.run_until(job_id, "running")
    assert Attempt.objects.get().owned_objects_created


def test_with_requeue_a_disruption_is_followed_by_another_attempt_and_a_failure_is_not(lab):
    job_id = lab.start(requeue=True)
    disrupt(lab, job_id, "DeletionByTaintManager")
    lab.run_until(job_id, "queued", "scheduling")
    lab.run_until(job_id, "running")
    end_container(lab, lab.pods(job_id)[0])
    assert (codes(job := lab.run_until(job_id, "failed")), len(job["attempts"])) == (["worker_failed"], 2)


def test_a_script_that_requeues_itself_needs_no_retry_but_keeps_to_its_total_time(lab):
    job_id = lab.start(timeLimitSeconds=3600, totalTimeSeconds=3600)
    end_container(lab, lab.pods(job_id)[0], message="berth-requeue")
    assert codes(lab.run_until(job_id, "queued"))[0] == "requeued_itself"
    with later(60):
        lab.run_until(job_id, "running")
        end_container(lab, lab.pods(job_id)[0], message="berth-requeue")
        with later(3600):
            assert len(lab.run_until(job_id, "failed")["attempts"]) == 2
