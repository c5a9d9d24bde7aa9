"""How Berth interprets pod statuses. tests/nodes covers the statuses that real kubelets can be made to write."""

import pytest

from jobs.lifecycle.retries import MAX_NODE_REFUSALS
from jobs.models import ProjectPolicy
from jobs.reconciler.diagnosis import self_inflicted_eviction
from sandbox import Scripted
from sandbox.objects import LOADED_ANNOTATION, timestamp
from tests.jobs.test_failures import answer_creates_with
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes, later, object_path

REFUSED = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "No card.", "containerStatuses": None}
PROXY = {"name": "proxy", "state": {"running": {}}}
NEVER_STARTS = {"image": "no-such-image"}


@pytest.fixture(autouse=True)
def three_nodes(lab):
    lab.load(node("a"), node("b"), node("c"), rule="flexible")


def write_status(lab, job_id, status, worker=0):
    """Sets the status of a pod of the latest attempt. The simulated kubelet then leaves that pod alone."""
    number = str(len(lab.job(job_id)["attempts"]))
    target = [each for each in lab.pods(job_id) if each["metadata"]["labels"]["berth/attempt"] == number][worker]
    lab.api.patch(object_path(target), {"metadata": {"annotations": {LOADED_ANNOTATION: "true"}}})
    lab.api.patch(f"{object_path(target)}/status", {"status": status})


def main(exit_code, reason="Error"):
    return {"name": "main", "state": {"terminated": {"exitCode": exit_code, "reason": reason}}}


def list_nodes(job):
    return ["".join(sorted(worker["node"] for worker in attempt["workers"])) for attempt in job["attempts"]]


@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
@pytest.mark.parametrize(("exit_code", "state"), [(0, "succeeded"), (3, "failed")])
def test_a_job_ends_with_its_own_container_while_a_sidecar_runs(lab, order, exit_code, state):
    job_id = lab.start(8, command="echo last words; sleep infinity")
    write_status(lab, job_id, {"phase": "Running", "containerStatuses": [main(exit_code), PROXY][::order]})
    job = lab.run_until(job_id, "succeeded", "failed")
    assert (job["state"], job["exitCode"], lab.pods(job_id)) == (state, exit_code, [])
    assert job["attempts"][0]["workers"][0]["phase"] == state.title()
    log = lab.get(f"/jobs/{job_id}/logs").json()
    assert (log["text"], log["complete"]) == ("last words\n", True)


def test_a_sidecar_that_fails_does_not_fail_the_job(lab):
    job_id = lab.start()
    write_status(lab, job_id, {"phase": "Failed", "containerStatuses": [{**main(1), "name": "proxy"}, main(0)]})
    assert lab.run_until(job_id, "succeeded", "failed")["state"] == "succeeded"


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_kill_for_memory_is_a_failure_though_the_command_exits_with_0(lab, nodes):
    job_id = lab.start(1, nodes)
    write_status(lab, job_id, {"phase": "Succeeded", "containerStatuses": [main(0, "OOMKilled")]})
    lab.controllers.settle()
    job = lab.run_until(job_id, "succeeded", "failed")
    assert (job["state"], codes(job)) == ("failed", ["out_of_memory"])
    assert job["reasons"][0]["message"].startswith("A process of worker 0 ran out of memory")


def test_a_refused_job_is_queued_again_on_other_nodes_but_not_for_ever(lab):
    job_id = lab.submit(**NEVER_STARTS)
    for number in range(MAX_NODE_REFUSALS + 1):
        with later(number * 165):
            lab.run_until(job_id, "starting")
            write_status(lab, job_id, REFUSED)
            job = lab.run_until(job_id, "queued", "failed")
    assert (job["state"], codes(job), job["startedAt"]) == ("failed", ["node_refused"], None)
    assert (len(job["attempts"]), sorted(list_nodes(job)[:3])) == (MAX_NODE_REFUSALS + 1, ["a", "b", "c"])


def test_a_refusing_node_is_avoided_for_a_while_although_the_others_are_busy(lab):
    lab.load(pod("p", "b", gpu=8), pod("q", "c", gpu=8))
    job_id = lab.submit(**NEVER_STARTS)
    lab.run_until(job_id, "starting")
    write_status(lab, job_id, REFUSED)
    lab.run_until(job_id, "queued")
    with later(300):
        lab.step(2)
        assert lab.states(job_id) == ["queued"]
    with later(601):
        assert list_nodes(lab.run_until(job_id, "starting")) == ["a", "a"]


def test_a_job_that_fits_only_the_refusing_node_goes_there_again(lab):
    job_id = lab.submit(1, 3, **NEVER_STARTS)
    lab.run_until(job_id, "starting")
    write_status(lab, job_id, REFUSED, worker=1)
    lab.run_until(job_id, "queued")
    with later(11):
        assert list_nodes(lab.run_until(job_id, "starting")) == ["abc", "abc"]


def test_a_running_pod_that_a_restarted_kubelet_refuses_is_not_run_twice(lab):
    job_id = lab.start()
    write_status(lab, job_id, REFUSED)
    assert codes(lab.run_until(job_id, "failed", "queued")) == ["evicted"]
    assert lab.states(job_id) == ["failed"]


def placed_unseen(lab, nodes):
    lab.start()  # The Queue is open from here on.
    job_id = lab.submit(1, nodes)
    lab.work("admit", "track")
    lab.controllers.settle()
    return job_id


def test_a_pod_that_is_refused_long_after_it_was_placed_may_have_run_while_berth_was_down(lab):
    job_id = placed_unseen(lab, 1)
    write_status(lab, job_id, REFUSED)
    with later(600):
        assert codes(lab.run_until(job_id, "failed", "queued")) == ["evicted"]


def test_a_refusal_after_another_worker_has_done_its_work_runs_nothing_twice(lab):
    job_id, done = placed_unseen(lab, 2), main(0, "Completed")
    done["state"]["terminated"]["startedAt"] = timestamp()
    write_status(lab, job_id, {"phase": "Succeeded", "containerStatuses": [done]})
    write_status(lab, job_id, REFUSED, worker=1)
    assert codes(lab.run_until(job_id, "failed", "queued")) == ["evicted"]


def test_a_job_that_loses_a_worker_during_the_wait_has_not_started(lab):
    job_id = placed_unseen(lab, 2)
    waiting = lab.pods(job_id)[0]["status"]["containerStatuses"][0] | {"started": False}
    write_status(lab, job_id, {"containerStatuses": [waiting]})
    lab.work("track")
    lab.api.delete(object_path(lab.pods(job_id)[1]), {"gracePeriodSeconds": 0})
    lab.work("track")
    assert (codes(lab.job(job_id)), lab.job(job_id)["startedAt"]) == (["evicted"], None)


def test_a_native_sidecar_does_not_keep_the_job_running(lab):
    job_id = lab.start()
    write_status(lab, job_id, {"containerStatuses": [main(0)], "initContainerStatuses": [PROXY]})
    assert lab.run_until(job_id, "succeeded")["exitCode"] == 0


def test_behind_a_sidecar_the_pod_stays_for_a_log_that_is_read_late(lab):
    job_id = lab.submit(command="echo last words; sleep infinity")
    while lab.states(job_id) != ["running"]:
        lab.work("admit", "track")
        lab.controllers.settle()
    write_status(lab, job_id, {"containerStatuses": [main(0), PROXY]})
    lab.work("track")
    with later(300):
        lab.work("track")
        lab.controllers.settle()
        lab.run_until(job_id, "succeeded")
    assert lab.get(f"/jobs/{job_id}/logs").json()["text"] == "last words\n"


def test_a_stop_for_another_workers_sidecar_names_it(lab):
    job_id = lab.start(1, 2)
    write_status(lab, job_id, {"phase": "Failed", "containerStatuses": [{**main(1), "name": "proxy"}, main(0)]})
    assert "a sidecar of the pod job-" in lab.run_until(job_id, "failed")["reasons"][0]["message"]


@pytest.mark.parametrize("granted", [[], ["SYS_CHROOT"]])
def test_a_rejected_mpi_job_is_tried_once_more_without_the_capability_that_berth_added(lab, monkeypatch, granted):
    ProjectPolicy.objects.create(project=lab.project, capabilities=granted)
    answer_creates_with(monkeypatch, 400, 'admission webhook "policy" denied the request')
    lab.run_until(lab.submit(1, 2, framework="mpi"), "failed")
    assert ["SYS_CHROOT']" in str(each.manifest) for each in lab.cluster.attempts.all()] == [True, bool(granted)]


def test_an_eviction_for_the_pods_own_disk_use_takes_a_retry(lab):
    message = "Pod ephemeral local storage usage exceeds the total limit of containers 8Gi."
    job_id = lab.submit(retries=1)
    for seconds, state in ((0, "queued"), (11, "failed")):
        with later(seconds):
            lab.run_until(job_id, "running")
            write_status(lab, job_id, {"phase": "Failed", "reason": "Evicted", "message": message})
            job = lab.run_until(job_id, "queued", "failed")
        assert (job["state"], codes(job)) == (state, ["out_of_disk"])
    assert job["reasons"][0]["message"].startswith("Worker 0 was evicted for using more than its 8Gi of local disk.")


LOW = "The node was low on resource: {}. Threshold quantity: 9Gi. Container {} was using {}, request is {}, has"


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ('Container main exceeded its local ephemeral storage limit "500M". ', ("out_of_disk", {"size": "500M"})),
        (
            'Usage of EmptyDir volume "shm" exceeds the limit "1Gi". ',
            ("out_of_memory", {"size": "1Gi", "shared": True}),
        ),
        (LOW.format("memory", "main", "9437184Ki", "8Gi"), ("out_of_memory", {"size": "8Gi"})),
        (LOW.format("ephemeral-storage", "main", "94371900Ki", "0"), ("out_of_disk", {"used": "90Gi"})),
        (
            "The node was low on resource: memory. Container main was using 3Gi, which exceeds its request of 2Gi. ",
            ("out_of_memory", {"size": "2Gi"}),
        ),
        (LOW.format("ephemeral-storage", "main", "20Ki", "0"), None),
        (LOW.format("ephemeral-storage", "proxy", "90Gi", "0"), None),
        ('Container proxy exceeded its local ephemeral storage limit "1Gi". ', None),
        ("The node was low on resource: memory. Threshold quantity: 100Mi, available: 9Mi. ", None),
        ("The node had condition: [DiskPressure]. ", None),
    ],
)
def test_an_eviction_is_blamed_on_the_pod_or_on_the_node(message, found):
    why = self_inflicted_eviction(message)
    assert (why and (why.code, why.details)) == found


def test_a_retry_prefers_nodes_on_which_the_job_has_not_failed_and_then_takes_any(lab):
    lab.runtime.start = lambda launch: Scripted(launch, seconds=0, exit_code=1)
    job_id = lab.submit(retries=3)
    for number in range(4):
        with later(number * 100):
            lab.run_until(job_id, "scheduling")
            job = lab.run_until(job_id, "queued", "failed")
    assert (sorted(list_nodes(job)[:3]), len(job["attempts"])) == (["a", "b", "c"], 4)


def test_a_retry_of_several_nodes_replaces_the_one_that_failed(lab):
    job_id = lab.start(1, 2, retries=1)
    culprit = lab.pods(job_id)[1]["spec"]["nodeName"]
    write_status(lab, job_id, {"phase": "Failed", "containerStatuses": [main(1)]}, worker=1)
    lab.run_until(job_id, "queued")
    with later(11):
        assert list_nodes(lab.run_until(job_id, "running"))[1] == "abc".replace(culprit, "")


def test_only_failures_lengthen_the_pause_before_a_retry(lab):
    evicted = {"phase": "Failed", "reason": "Preempting", "message": "Preempted in order to admit critical pod"}
    failed = {"phase": "Failed", "containerStatuses": [main(1)]}
    job_id, pauses = lab.submit(retries=5), []
    for number, status in enumerate([evicted, evicted, failed, evicted, failed, failed]):
        with later(number * 100):
            lab.run_until(job_id, "running")
            write_status(lab, job_id, status)
            lab.run_until(job_id, "queued")
        job = lab.cluster.jobs.get()
        pauses.append(round((job.not_before - job.attempts.last().ended_at).total_seconds()))
    assert pauses == [10, 10, 10, 10, 20, 40]


def test_a_helper_image_that_cannot_be_pulled_is_not_blamed_on_the_jobs_own(lab, settings):
    settings.BERTH_HELPER_IMAGE = "no-such-image"
    job = lab.run_until(lab.submit(1, 2), "starting")
    assert codes(job) == ["image_unavailable"]
    assert "An administrator should check BERTH_HELPER_IMAGE." in job["reasons"][0]["message"]


def test_workers_that_cannot_reach_each_other_do_not_hold_their_devices_for_ever(lab):
    job_id = placed_unseen(lab, 2)
    waiting = lab.pods(job_id)[0]["status"]["containerStatuses"][0] | {"started": False}
    write_status(lab, job_id, {"containerStatuses": [waiting]})
    told = []
    for seconds in (0, 60, 300, 400):
        with later(seconds):
            lab.step(2)
        told.append((*lab.states(job_id), *codes(lab.job(job_id))))
    assert told == [
        ("starting", "waiting_for_workers"),
        *[("starting", "workers_unreachable")] * 2,
        ("failed", "workers_unreachable"),
    ]
