"""Results are collected from pods whose commands really run, and are put back."""

import time
from datetime import timedelta

import pytest
from django.utils import timezone

from filestore.entries import EntryKind
from filestore.reading import StoredFolder
from jobs.files.pod_folder import PodFolder
from jobs.models import Attempt, Results, Transfer
from kube.errors import Rejected, Unavailable
from tests.cluster_limits.objects import limit_range
from tests.support.cluster_objects import node


@pytest.fixture
def lab(local_lab):
    local_lab.load(node("a"), node("b"), rule="flexible")
    return local_lab


def collected(job_id):
    folder = StoredFolder(Results.objects.get(job=job_id).tree)
    files = (each for each in folder.entries if each.kind != EntryKind.FOLDER)
    return {each.path: each.target or b"".join(folder.read(each)).decode() for each in files}


def codes(job):
    return [each["code"] for each in job["reasons"]]


def submit(lab, command, nodes=1, **fields):
    return lab.submit(1, nodes, command=f'cd "$BERTH_OUTPUT_DIR"; {command}', **fields)


def step_until(lab, condition, *tasks):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        lab.work(*tasks)
        lab.controllers.settle()


def has_printed(lab, job_id):
    return lambda: "ready" in lab.get(f"/jobs/{job_id}/logs").json().get("text", "")


def test_however_the_job_ends(lab):
    names = submit(lab, "mkdir d; echo a >'d/a\nb'; ln 'd/a\nb' ./-c; ln -s /etc/passwd l; echo e >$(printf '\\377')")
    failed = submit(lab, "echo failed >f; exit 3")
    killed = submit(lab, "echo killed >f; kill -KILL $PPID; sleep 30")
    stopped = submit(lab, "trap 'echo saved >f; exit' TERM; echo ready; sleep 30 & wait", user="teammate")
    empty = submit(lab, "echo ready; sleep 30")
    for job_id in (stopped, empty):
        step_until(lab, has_printed(lab, job_id))
        lab.post(f"/jobs/{job_id}/cancel", user="manager")
    jobs = [lab.run_until(each, "succeeded", "failed", "cancelled") for each in (names, failed, killed, stopped, empty)]
    assert list(map(codes, jobs)) == [[], ["worker_failed"], ["worker_failed"], ["cancelled"], ["cancelled"]]
    assert collected(names) == {"-c": "a\n", "d/a\nb": "a\n", "l": "/etc/passwd", "\udcff": "e\n"}
    assert [collected(each) for each in (failed, killed, stopped)] == [
        {"f": f"{x}\n"} for x in ("failed", "killed", "saved")
    ]
    assert [job["results"] and job["results"]["files"] for job in jobs] == [4, 1, 1, 1, None]
    assert "Berth collected the results: 1 file, 7 B." in [each["message"] for each in jobs[1]["events"]]
    assert not Transfer.objects.exists()


def test_a_retry_starts_from_all_workers_results(lab, monkeypatch):
    monkeypatch.setattr("jobs.lifecycle.retries._FIRST_BACKOFF", timedelta(0))
    first = "echo $BERTH_NODE_RANK >own-$BERTH_NODE_RANK; echo old >old; sleep 1; exit 1"
    second = "cat own-* >seen-$BERTH_NODE_RANK; [ $BERTH_NODE_RANK = 0 ] || rm old"
    job_id = submit(lab, f"if [ $BERTH_ATTEMPT = 1 ]; then {first}; fi; {second}", nodes=2, retries=1)
    assert codes(lab.run_until(job_id, "succeeded", "failed")) == []
    assert collected(job_id) == {"own-0": "0\n", "own-1": "1\n", "seen-0": "0\n1\n", "seen-1": "0\n1\n"}


def test_past_the_limit_small_files_and_the_newest_are_kept(lab, settings):
    settings.BERTH_RESULTS_BYTES = 3 * 2**20
    command = (
        "for n in old new; do head -c 2000000 /dev/zero >$n; done; echo 1 >metrics; touch -t 200001010000 old metrics"
    )
    job = lab.run_until(submit(lab, command), "succeeded")
    assert (sorted(collected(job["id"])), job["results"]["problems"]) == (["metrics", "new"], job["reasons"])
    assert "limit of 3 MiB" in job["reasons"][0]["message"]
    assert "worker 0, such as old." in job["reasons"][0]["message"]


def test_a_pod_waits_only_so_long_and_the_job_says_what_was_lost(lab, settings, monkeypatch):
    settings.BERTH_RESULTS_SECONDS = 1
    late = submit(lab, "touch f")
    step_until(lab, lambda: lab.pods(late), "track")
    step_until(lab, lambda: lab.pods(late)[0]["status"]["phase"] == "Succeeded", "notify")
    assert [each["message"] for each in lab.run_until(late, "succeeded")["reasons"]] == [
        "The results of worker 0 are lost: Berth did not come for them before the pod ended."
    ]

    def refuse(*arguments, **options):
        raise Rejected("pods/exec is forbidden")

    monkeypatch.setattr("jobs.files.containers.run_command", refuse)
    settings.BERTH_RESULTS_SECONDS = 3
    refused = submit(lab, "touch f")
    step_until(lab, lambda: lab.pods(refused), "track")
    step_until(lab, lambda: "terminated" in str(lab.pods(refused)[0]["status"].get("containerStatuses")), "notify")
    time.sleep(1)  # Part of the pod's wait is over when Berth notices the end.
    (why,) = lab.run_until(refused, "succeeded")["results"]["problems"]
    assert why["message"].endswith("The cluster says: pods/exec is forbidden")


def test_a_broken_copy_goes_on_from_the_files_that_it_has(lab, monkeypatch):
    archive, asked = PodFolder.archive, []

    def break_once(folder, paths):
        asked.append(sorted(paths))
        content = b"".join(archive(folder, paths))
        yield content if len(asked) > 1 else content[:500_000]
        if len(asked) == 1:
            raise Unavailable("the connection broke")

    monkeypatch.setattr(PodFolder, "archive", break_once)
    job = lab.run_until(submit(lab, "echo 1 >small; head -c 2000000 /dev/zero >large"), "succeeded")
    assert (asked, codes(job), job["results"]["size"]) == ([["large", "small"], ["large"]], [], 2_000_002)


def test_a_worker_whose_pod_is_removed_by_force_may_have_lost_results(lab):
    job_id = submit(lab, "echo ready; sleep 30")
    step_until(lab, has_printed(lab, job_id))
    lab.api.delete(
        f"/api/v1/namespaces/berth-vision/pods/{lab.pods(job_id)[0]['metadata']['name']}", {"gracePeriodSeconds": 0}
    )
    job = lab.run_until(job_id, "failed")
    assert codes(job) == ["evicted", "results_lost"]
    assert job["reasons"][1]["message"].startswith("Any results of worker 0 are lost")


def test_a_job_is_told_if_a_limit_range_leaves_no_room_to_keep_results(lab):
    lab.load(limit_range(min={"cpu": "1"}))
    small, enough = (submit(lab, "touch f; sleep 1", cpu=cpu) for cpu in ("1", "2"))
    assert codes(lab.run_until(small, "running")) == ["results_at_risk"]
    assert "Ask for twice its minimum" in lab.run_until(small, "succeeded")["reasons"][0]["message"]
    assert (codes(lab.run_until(enough, "succeeded")), collected(enough)) == ([], {"f": ""})


def test_workers_that_write_to_one_path_each_get_their_own_version_back(lab, monkeypatch):
    monkeypatch.setattr("jobs.lifecycle.retries._FIRST_BACKOFF", timedelta(0))
    write = '[ "$BERTH_ATTEMPT $BERTH_NODE_RANK" = "2 0" ] || echo $BERTH_NODE_RANK >>state'
    job_id = submit(lab, f"{write}; [ $BERTH_ATTEMPT = 2 ] || {{ sleep 1; exit 1; }}", nodes=2, retries=1)
    lab.run_until(job_id, "succeeded")
    assert collected(job_id) == {"state": "0\n", "berth-worker-1/state": "1\n1\n"}


def test_a_job_whose_checkpoint_is_too_large_is_not_queued_again_at_its_limit(lab, settings):
    settings.BERTH_RESULTS_BYTES = 1
    job_id = submit(lab, "echo large >checkpoint; echo ready; sleep 30", timeLimitSeconds=600, totalTimeSeconds=6000)
    step_until(lab, has_printed(lab, job_id))
    lab.run_until(job_id, "running")
    Attempt.objects.update(started_at=(past := timezone.now() - timedelta(seconds=601)), reconcile_at=past)
    job = lab.run_until(job_id, "failed", "queued")
    assert (job["state"], codes(job)) == ("failed", ["time_limit", "results_too_large"])
    assert "is not queued again" in job["reasons"][0]["message"]
