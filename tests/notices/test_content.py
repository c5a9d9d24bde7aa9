"""What notifications say, and who gets them."""

import pytest
from django.db import transaction
from django.utils import translation

from accounts.models import Membership, User
from jobs.codes import RunCode
from jobs.lifecycle.notifications import notify_finished
from jobs.messages import reason_message
from jobs.models import Job
from notices.models import Delivery
from planning.reasons import reason
from tests.notices.conftest import begin, end, patch
from tests.support.lab import later

WORKER_FAILED = reason(RunCode.WORKER_FAILED, worker=0, exitCode=3)


def test_a_job_that_waited_is_announced_when_it_starts_and_when_it_ends(lab, mail, hook):
    first = lab.start(8)
    second = lab.submit(8, name="resnet")
    lab.post(f"/jobs/{first}/cancel")
    lab.run_until(second, "running")
    lab.post(f"/jobs/{second}/cancel", user="manager")
    lab.run_until(second, "cancelled")
    lab.work("notify")

    assert hook.events == [("job.cancelled", first), ("job.started", second), ("job.cancelled", second)]
    assert set(Delivery.objects.values_list("state", "tries")) == {("sent", 1)}
    assert mail.subjects == [f"[Berth] Job {second} has started: resnet", f"[Berth] Job {second} was cancelled: resnet"]
    assert mail.recipients == ["owner@example.com"] * 2
    assert "Cancelled by manager." in mail.messages[1].get_content()


@pytest.mark.parametrize(("seconds", "notices"), [(120, 0), (600, 1)])
def test_a_job_promised_to_start_now_is_announced_only_if_it_was_slow(lab, mail, hook, seconds, notices):
    job = lab.submit()
    with later(seconds):
        begin(job)
        lab.work("notify")
    assert (len(mail.messages), len(hook.posts)) == (notices, notices)


def test_an_email_gives_the_reasons_and_a_link(lab, mail, settings):
    settings.BERTH_URL, settings.DEFAULT_FROM_EMAIL = "https://berth.example.com", "Berth <jobs@example.com>"
    job = end(lab.submit(2), "failed", WORKER_FAILED)
    lab.work("notify")
    [message] = mail.messages
    lines = message.get_content().splitlines()
    assert (message["From"], message["Auto-Submitted"]) == ("Berth <jobs@example.com>", "auto-generated")
    assert {reason_message(WORKER_FAILED), "Project: vision", f"https://berth.example.com/jobs/{job}"} <= set(lines)


def test_an_email_is_in_its_readers_language_and_a_webhook_in_english(lab, mail, hook):
    patch(lab, "/notices", language="zh-hans")
    english, theirs, others = reason_message(WORKER_FAILED), lab.submit(name="训练"), lab.submit(user="teammate")
    with translation.override("en"):
        end(theirs, "failed", WORKER_FAILED)
    with translation.override("zh-hans"):
        chinese = reason_message(WORKER_FAILED)
        end(others, "failed", WORKER_FAILED)
    lab.work("notify")
    assert chinese != english
    assert "训练" in mail.subjects[0]
    assert chinese in mail.messages[0].get_content()
    assert english in mail.messages[1].get_content()
    assert [post.json["data"]["reasons"][0]["message"] for post in hook.posts] == [english] * 2


@pytest.mark.parametrize(
    "name", ["a\r\nBcc: other@example.com", "a\u2028Bcc: b\x85c", "=?utf-8?q?a=0ABcc:_b?=", "%(id)s <b>" + "长" * 240]
)
def test_a_name_stays_text_on_one_line(lab, mail, name):
    job = lab.submit()
    Job.objects.filter(pk=job).update(name=name)
    end(job)
    lab.work("notify")
    [message] = mail.messages
    assert mail.recipients == ["owner@example.com"]
    assert "Bcc" not in message
    assert message["Subject"].isprintable()


def test_the_payload_holds_nothing_of_what_the_job_runs(lab, hook):
    lab.client().put("/api/v1/secrets/HIDDEN_KEY", {"value": "hidden-value"})
    job = lab.submit(2, command="echo hidden", env={"HIDDEN": "hidden"}, secrets=["HIDDEN_KEY"])
    end(job, "failed", reason(RunCode.REJECTED, cause="Invalid value: echo hidden"))
    lab.work("notify")
    [post] = hook.posts
    assert b"hidden" not in post.body.lower()
    data = post.json["data"]
    assert data.pop("finishedAt") == post.json["timestamp"] >= data.pop("createdAt")
    assert data == {
        **{"id": job, "name": "test", "url": f"http://127.0.0.1:8000/jobs/{job}", "project": "vision"},
        **{"user": "owner", "cluster": "main", "deviceType": "T4", "nodes": 1, "devicesPerNode": 2, "share": None},
        **{"arrayId": None, "arrayIndex": None, "state": "failed", "exitCode": None, "startedAt": None},
        "reasons": [{"code": "rejected", "message": "The cluster refused the job."}],
    }


def test_each_hears_only_what_was_chosen(lab, mail, listen):
    failures, ours = listen(events=["job.failed"]), listen(project="vision")
    theirs, disabled = listen(project="speech"), listen(enabled=False)
    patch(lab, "/notices", events=["job.succeeded"])
    good, bad = end(lab.submit()), end(lab.submit(), "failed")
    lab.work("notify")
    assert failures.events == [("job.failed", bad)]
    assert ours.events == [("job.succeeded", good), ("job.failed", bad)]
    assert theirs.events == disabled.events == []
    assert mail.subjects == [f"[Berth] Job {good} has succeeded: test"]


@pytest.mark.parametrize(
    "change",
    [
        lambda: User.objects.update(email=""),
        lambda: User.objects.update(is_active=False),
        lambda: Membership.objects.all().delete(),
    ],
    ids=["no address", "inactive", "left the project"],
)
def test_no_email_for_someone_out_of_reach(lab, mail, change):
    job = lab.submit()
    change()
    end(job)
    assert not Delivery.objects.exists()


def test_with_nobody_listening_it_costs_one_query(lab, settings, django_assert_num_queries):
    settings.BERTH_EMAIL_ON = False
    job = Job.objects.get(pk=end(lab.submit()))
    with django_assert_num_queries(1):
        notify_finished(job)


@pytest.mark.django_db(transaction=True)
def test_a_rolled_back_transaction_sends_nothing(lab, mail, hook):
    job = lab.submit()
    with transaction.atomic():
        end(job)
        assert Delivery.objects.count() == 2
        transaction.set_rollback(True)
    lab.work("notify")
    assert (mail.messages, hook.posts) == ([], [])


def test_a_notification_that_cannot_be_built_does_not_stop_the_job_from_ending(lab, mail, hook, caplog):
    job = end(lab.submit(), "failed", reason(RunCode.WORKER_FAILED))
    assert lab.states(job) == ["failed"]
    assert "could not be written" in caplog.text


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [(["start"], ["started"] * 2), (["failure"], ["failed"]), (["end"], ["succeeded", "failed"]), (["never"], [])],
)
def test_a_jobs_own_choice_of_email_replaces_its_owners(lab, mail, chosen, expected):
    for state in ("succeeded", "failed"):
        begin(job_id := lab.submit(emailOn=chosen))
        end(job_id, state)
    lab.work("notify")
    assert sorted(subject.partition(":")[0].split()[-1] for subject in mail.subjects) == sorted(expected)
