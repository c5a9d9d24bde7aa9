"""Notifications about broken promises."""

import pytest

from notices.models import Delivery
from tests.jobs.test_promises import HOUR, causes
from tests.notices.conftest import patch
from tests.support.lab import later


@pytest.fixture
def slip(lab):
    lab.start(8, user="teammate", timeLimitSeconds=100 * HOUR, command="sleep infinity")

    def lower_and_restore_quota():
        for devices in (8, 4, 8):
            lab.set_quota(devices, user="owner")
            lab.step()

    return lower_and_restore_quota


def sent():
    rows = Delivery.objects.filter(event="job.promise_broken", state="sent")
    return {"emails": rows.filter(webhook=None).count(), "posts": rows.filter(user=None).count()}


def test_the_owner_and_webhooks_hear_why_once_a_day(lab, mail, hook, slip):
    job_id = lab.submit(8, name="large")
    slip(), slip()
    assert (causes(lab, job_id), sent()) == (["quota_lowered"] * 2, {"emails": 1, "posts": 1})
    post, email = (Delivery.objects.get(event="job.promise_broken", **{kind: None}) for kind in ("user", "webhook"))
    assert '"cause":"quota_lowered"' in post.body
    assert email.subject == f"[Berth] Job {job_id} starts later than promised: large"
    assert all(words in email.body for words in ("A quota was lowered.", "Promised start: 20"))
    with later(24 * HOUR):
        slip()
        assert sent() == {"emails": 2, "posts": 2}


def test_an_array_sends_one_email(lab, mail, slip):
    first = lab.submit(8, arrayIndices="1-2")
    slip()
    lab.post(f"/jobs/{first}/cancel?alone=true")
    slip()
    assert (causes(lab, first), causes(lab, first + 1), sent()["emails"]) == (["quota_lowered"], ["quota_lowered"], 1)


def test_an_owner_can_decline_them(lab, mail, slip):
    patch(lab, "/notices", events=["job.failed"])
    job_id = lab.submit(8)
    slip()
    assert (causes(lab, job_id), sent()["emails"]) == (["quota_lowered"], 0)
