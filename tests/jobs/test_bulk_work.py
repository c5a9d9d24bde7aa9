"""Work on many jobs takes as many queries as work on a few, but for the batches in which rows are inserted."""

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext

from accounts.models import Membership, User
from jobs.lifecycle.dependencies import dependencies_resolve
from jobs.lifecycle.transitions import ownerless_jobs_cancel
from jobs.models import Attempt, Event, Job, Log
from notices.models import Delivery, Webhook
from quotas.models import Allocation
from tests.jobs.test_admission import at_once
from tests.support.cluster_objects import node
from tests.support.lab import codes

FEW, MANY = 4, 40


@pytest.fixture(autouse=True)
def everyone_listens(lab, settings):
    lab.load(*(node(f"n{index}") for index in range(6)))
    settings.BERTH_EMAIL_ON = True
    User.objects.update(email="someone@example.com")
    Webhook.objects.create(name="chat", url="https://chat.example.com")


@pytest.fixture
def count_queries(django_capture_on_commit_callbacks):
    """Counts queries, including those that follow the commit."""

    def count(work):
        with CaptureQueriesContext(connection) as queries, django_capture_on_commit_callbacks(execute=True):
            work()
        return len(queries)

    return count


def separate_jobs(lab, count):
    """Submits an array and takes it apart, which is quicker than a request for each."""
    jobs = Job.objects.filter(array=lab.enqueue(arrayIndices=f"1-{count}"))
    ids = sorted(jobs.values_list("pk", flat=True))
    jobs.update(array=None, array_index=None, array_role=0, array_indices="")
    return ids


def bring_to(lab, stage, ids):
    if stage != "queued":
        lab.work("admit")
    if stage in ("running", "stopping"):
        lab.run_until(ids[-1], "running")
    if stage == "stopping":
        lab.post("/jobs/cancel", {"ids": ids})
    assert set(lab.states(*ids)) == {stage}


def states(ids):
    return set(Job.objects.filter(pk__in=ids).values_list("state", flat=True))


@pytest.mark.parametrize(
    ("stage", "after"), [("queued", "cancelled"), ("scheduling", "cancelled"), ("running", "stopping")]
)
def test_cancelling_by_ids(lab, count_queries, stage, after):
    warm_up, few, many = (separate_jobs(lab, count) for count in (1, FEW, MANY))
    bring_to(lab, stage, warm_up + few + many)
    counts = [count_queries(lambda: lab.post("/jobs/cancel", {"ids": ids}, "manager")) for ids in (warm_up, few, many)]  # noqa: B023
    assert counts[2] <= counts[1] + 1 < 60
    assert states(many) == {after}
    assert codes(lab.job(many[-1])) == ["cancelled"]
    if after == "cancelled":
        assert not Allocation.objects.filter(closed_at=None)
        told = Delivery.objects.filter(job_id__in=many, event="job.cancelled")
        assert (told.filter(user=None).count(), told.filter(webhook=None).count()) == (MANY, MANY)


@pytest.mark.parametrize("stage", ["queued", "scheduling", "running"])
def test_each_control_of_an_array(lab, count_queries, stage):
    arrays = [lab.enqueue(arrayIndices=f"1-{count}") for count in (1, FEW, MANY)]
    ids = list(Job.objects.order_by("pk").values_list("pk", flat=True))
    bring_to(lab, stage, ids)
    for action, body, event in (
        ("priority", {"priority": 3}, "priority_set"),
        ("hold", None, "held"),
        ("release", None, "released"),
        ("cancel", None, "cancelled"),
    ):
        counts = [count_queries(lambda: lab.post(f"/jobs/{each}/{action}", body, "manager")) for each in arrays]  # noqa: B023
        assert counts[2] <= counts[1] + 1 < 60, action
        assert sorted(Event.objects.filter(code=event).values_list("job", flat=True)) == ids


@pytest.mark.parametrize(
    ("action", "stage", "after"),
    [("cancel", "queued", "cancelled"), ("hold", "scheduling", "queued"), ("abandon_pods", "stopping", "cancelled")],
)
def test_the_admins_actions(lab, client, count_queries, action, stage, after):
    client.force_login(lab.user("admin"))
    groups = [separate_jobs(lab, count) for count in (1, FEW, MANY)]
    bring_to(lab, stage, [pk for ids in groups for pk in ids])
    forms = [{"action": action, "_selected_action": ids} for ids in groups]
    counts = [count_queries(lambda: client.post("/admin/jobs/job/", form)) for form in forms]  # noqa: B023
    assert counts[2] <= counts[1] + 1
    assert (states(groups[2]), LogEntry.objects.count()) == ({after}, 1 + FEW + MANY)
    assert not Attempt.objects.filter(ended_at=None)
    if action == "abandon_pods":
        assert not Log.objects.filter(finished_at=None)
        assert "could not read this log to its end" in lab.get(f"/jobs/{groups[2][-1]}/logs").json()["text"]


def test_cancelling_many_arrays_by_their_ids(lab, count_queries):
    groups = [[lab.submit(arrayIndices="1-2") for _ in range(count)] for count in (1, 2, 12)]
    counts = [count_queries(lambda: lab.post("/jobs/cancel", {"ids": ids})) for ids in groups]  # noqa: B023
    assert counts[2] == counts[1]
    assert set(Job.objects.values_list("state", flat=True)) == {"cancelled"}


def test_an_array_of_a_thousand_is_cancelled_in_a_few_dozen_queries(lab, count_queries):
    array = lab.enqueue(arrayIndices="1-1000")
    assert count_queries(lambda: lab.post(f"/jobs/{array}/cancel")) < 90
    assert lab.job(array)["array"]["states"] == {"cancelled": 1000}
    assert Delivery.objects.count() == 1000


def test_cancelling_the_jobs_of_a_member_who_left(lab, count_queries):
    ids = separate_jobs(lab, 200)
    Membership.objects.filter(user=lab.user()).delete()
    assert count_queries(lambda: ownerless_jobs_cancel(lab.cluster)) < 40
    assert (states(ids), codes(lab.job(ids[-1]))) == ({"cancelled"}, ["owner_left_project"])


def test_a_cancelled_chain_ends_in_one_cycle(lab, count_queries):
    first, *chain = separate_jobs(lab, 101)
    for pk in chain:
        Job.objects.filter(pk=pk).update(awaiting=True, dependencies=[{"job": pk - 1, "after": "success"}])
    array = lab.submit(arrayIndices="1-3", dependencies=[{"job": chain[-1]}])
    clean_up = lab.submit(dependencies=[{"job": array, "after": "failure"}])
    lab.post(f"/jobs/{first}/cancel")

    assert count_queries(lambda: dependencies_resolve(lab.cluster)) < 45

    assert states([*chain, array]) == {"cancelled"}
    assert lab.job(chain[-1])["reasons"][0]["details"] == {"job": chain[-2], "after": "success"}
    assert not Job.objects.get(pk=clean_up).awaiting


def test_many_jobs_learn_at_once_what_they_still_wait_for(lab, count_queries):
    done, *others = separate_jobs(lab, 1 + MANY)
    waiting = separate_jobs(lab, MANY)
    for pk, other in zip(waiting, others, strict=True):
        named = [{"job": each, "after": "any"} for each in (done, other)]
        Job.objects.filter(pk=pk).update(awaiting=True, dependencies=named)
    lab.post(f"/jobs/{done}/cancel")
    assert count_queries(lambda: dependencies_resolve(lab.cluster)) < 8
    assert lab.job(waiting[-1])["reasons"][0]["details"] == {"jobs": [others[-1]]}


@pytest.mark.django_db(transaction=True)
def test_cancels_that_race_with_each_other_and_with_admission_end_each_job_once(lab):
    ids = separate_jobs(lab, MANY)
    lab.client(), lab.client("manager")
    *replies, _ = at_once(
        lambda: lab.post("/jobs/cancel", {"ids": ids}),
        lambda: lab.post("/jobs/cancel", {"ids": ids[::-1]}, "manager"),
        lambda: lab.work("admit"),
    )
    assert ([reply.status_code for reply in replies], states(ids)) == ([200, 200], {"cancelled"})
    assert sorted(Event.objects.filter(code="finished").values_list("job", flat=True)) == ids
    assert not Allocation.objects.filter(closed_at=None)
