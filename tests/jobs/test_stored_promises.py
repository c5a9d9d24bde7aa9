"""The table of promised starts: what is stored, and which changes to a job remove its row."""

from dataclasses import replace

import pytest

from jobs.lifecycle.promises import load_promises, promises_store
from jobs.models import Job, StartPromise
from planning.cluster_state import Placement, Promise
from planning.free_resources import PodAssignment
from planning.quota import Charge
from tests.support.cluster_objects import node


def store(lab, job_id, promise):
    promises_store(cluster_id=lab.cluster.pk, changes={job_id: promise}, broken={})


def stored():
    return [promise for _, promise in load_promises(StartPromise.objects.all())]


@pytest.fixture
def promise(lab):
    lab.load(node("a"))
    lab.start(8)
    job = Job.objects.get(pk=lab.submit(8))
    placement = Placement((PodAssignment("a", {"cpu": 1000}),), Charge(8000, 1000, 2**30))
    promise = Promise(job.pk, job.owner, job.device_type.name, 2_000_000_000, None, placement, latest=2_000_000_300)
    store(lab, job.pk, promise)
    return promise


def test_a_promise_is_read_as_it_was_stored(promise):
    assert stored() == [promise]


def test_a_moved_promise_keeps_the_time_at_which_it_was_given(lab, promise):
    before, earlier = StartPromise.objects.get(), replace(promise, start=promise.start - 60, latest=promise.latest - 60)
    store(lab, promise.job, earlier)
    after = StartPromise.objects.get()
    assert stored() == [earlier]
    assert (after.given_at, after.revision) == (before.given_at, before.revision + 1)
    store(lab, promise.job, None)
    assert stored() == []


@pytest.mark.parametrize("action", ["hold", "cancel"])
def test_holding_or_ending_a_job_removes_its_promise(lab, promise, action):
    lab.post(f"/jobs/{promise.job}/{action}")
    assert not StartPromise.objects.exists()


def test_a_correction_removes_the_promise(lab, promise):
    lab.client().patch(f"/api/v1/jobs/{promise.job}", {"command": "other"})
    assert not StartPromise.objects.exists()


def test_a_change_of_priority_keeps_the_promise(lab, promise):
    lab.post(f"/jobs/{promise.job}/priority", {"priority": -1})
    assert Job.objects.get(pk=promise.job).priority == -1
    assert stored() == [promise]


def test_the_row_stays_until_the_job_runs_but_is_not_planned_for(lab, promise):
    lab.post(f"/jobs/{Job.objects.earliest('pk').pk}/cancel")
    lab.run_until(promise.job, "scheduling")
    assert StartPromise.objects.exists()
    assert stored() == []
    lab.run_until(promise.job, "running")
    assert not StartPromise.objects.exists()
