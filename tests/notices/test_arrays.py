import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from jobs.codes import RunCode
from jobs.models import Job
from notices.models import ArrayEnding
from planning.reasons import reason
from tests.notices.conftest import begin, end, patch
from tests.notices.receivers import PATIENCE
from tests.support.lab import later


@pytest.fixture
def array(lab):
    first = lab.submit(name="sweep", arrayIndices="0-2")
    return list(Job.objects.filter(array=first).order_by("array_index").values_list("pk", flat=True))


def test_a_person_hears_of_the_first_start_and_the_last_end_and_a_webhook_of_all(lab, mail, hook, array):
    with later(600):
        for job, state in zip(array, ("failed", "succeeded", "succeeded"), strict=True):
            begin(job)
            lab.work("notify")
            assert len(mail.messages) == 1
            end(job, state)
            lab.work("notify")
    assert mail.subjects == [
        f"[Berth] Array {array[0]} has started: sweep",
        f"[Berth] Array {array[0]} has ended with failures: sweep",
    ]
    assert {"Succeeded: 2", "Failed: 1", "Cancelled: 0"} <= set(mail.messages[1].get_content().splitlines())
    assert [post.json["data"]["arrayIndex"] for post in hook.posts] == [0, 0, 1, 1, 2, 2]
    assert not ArrayEnding.objects.exists()


def test_an_array_that_began_at_once_is_not_announced_for_its_later_jobs(lab, mail, array):
    begin(array[0])
    with later(600):
        begin(array[1])
        lab.work("notify")
    assert mail.messages == []


@pytest.mark.parametrize(("state", "emails"), [("succeeded", 0), ("failed", 1)])
def test_someone_who_wants_only_failures_hears_of_an_array_with_one(lab, mail, array, state, emails):
    patch(lab, "/notices", events=["job.failed"])
    for job, ending in zip(array, (state, "succeeded", "succeeded"), strict=True):
        end(job, ending)
    lab.work("notify")
    assert len(mail.messages) == emails


@pytest.mark.parametrize(("by", "emails"), [("owner", 0), ("manager", 1)])
def test_an_owner_who_cancels_the_rest_is_not_told(lab, mail, array, by, emails):
    end(array[0])
    for job in array[1:]:
        end(job, "cancelled", reason(RunCode.CANCELLED, by=by))
    lab.work("notify")
    assert len(mail.messages) == emails


def test_an_end_that_is_looked_at_twice_is_told_once(lab, mail, array):
    for job in array:
        end(job)
    lab.work("notify")
    ArrayEnding.objects.create(array_id=array[0])  # As if the task had died before deleting this row.
    lab.work("notify")
    assert mail.subjects == [f"[Berth] Array {array[0]} has ended: sweep"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("step", [begin, end])
def test_jobs_that_start_or_end_in_concurrent_transactions_make_one_email(lab, mail, array, step):
    # SQLite runs one writer at a time, so only on MySQL can they all be inside their transactions together.
    together = threading.Barrier(1 if connection.vendor == "sqlite" else len(array), timeout=PATIENCE)

    def race(job):
        try:
            with transaction.atomic():
                together.wait()
                step(job)
                if step is end:
                    together.wait()
        finally:
            connection.close()

    with later(600), ThreadPoolExecutor() as pool:
        list(pool.map(race, array))
        lab.work("notify")
    assert len(mail.messages) == 1
