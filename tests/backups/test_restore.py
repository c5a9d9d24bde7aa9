"""Backups and restores with the database's own tools, on whichever database the suite uses."""

from collections import Counter, defaultdict

import pytest
from django.conf import settings
from django.test import Client

from accounts.models import User
from accounts.secrets import secret_set, secrets_reveal
from accounts.services import access_end, password_link
from jobs.models import Job, MetricCounter
from kube.quantities import format_amount
from quotas.models import Allocation
from tests.backups.conftest import admin, lose_the_database
from tests.logs.helpers import Program, download
from tests.support.cluster_objects import node
from tests.support.lab import codes, later

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("stopped_site")]


class Runs(defaultdict):
    """Each job's programs, in the order in which they were started."""

    def __init__(self, lab):
        super().__init__(list)
        lab.runtime.start = self._start

    def _start(self, launch):
        self[int(launch.pod["metadata"]["labels"]["berth/job-id"])].append(program := Program())
        return program


@pytest.mark.slow
def test_a_restore_while_the_cluster_has_moved_on(lab, use_new_home, settings, tmp_path):
    lab.load(node("a"), node("b"), node("c"), rule="flexible")
    runs = Runs(lab)
    secret_set(user=lab.user(), name="KEY", value="值")
    finished = lab.start(name="训练 🎉")
    runs[finished][0].say(b"kept \xff")
    runs[finished][0].exit()
    lab.run_until(finished, "succeeded")
    steady, swept, just_ended, retried = lab.start(), lab.start(), lab.start(), lab.start(retries=1)
    runs[steady][0].say(b"before")
    lab.step()
    unsent = lab.submit()
    lab.work("admit")
    since_started, since_run = lab.enqueue(2, 2, secrets=["KEY"]), lab.enqueue()
    dependent = lab.submit(dependencies=[{"job": steady, "after": "success"}])
    lab.client("admin")
    admin("backup", tmp_path / "backup")

    lab.run_until(since_run, "running")
    newer, newest = lab.start(4), lab.start()
    newcomer = User.objects.create(username="newcomer").pk
    for job_id in (swept, since_run, unsent, newest):
        runs[job_id][0].exit()
    runs[retried][0].exit(1)
    lab.run_until(retried, "queued")
    with later(15):
        lab.run_until(retried, "running")
        lab.step(2)
    runs[steady][0].say(b"after")
    runs[just_ended][0].exit()
    lab.controllers.settle()
    in_cluster = {job_id: job["metadata"]["uid"] for job_id, job in lab.volcano_jobs().items()}
    assert in_cluster.keys() == {steady, just_ended, retried, since_started, newer}
    starts = Counter({job_id: len(programs) for job_id, programs in runs.items()})

    lose_the_database()
    use_new_home("second")
    report = admin("restore", tmp_path / "backup", "--skip-ids=10").splitlines()
    assert report[1:] == [
        f"Still in their clusters (2): {steady} {just_ended}",
        f"Started since the backup, and taken over (2): {retried} {since_started}",
        f"Ended since, and marked as failed because the outcome is lost (1): {swept}",
        f"Held, because they may have run since (3): {unsent} {since_run} {dependent}",
        "Volcano Jobs that the backup lacks, left as they are (1)",
        f"  main: berth-vision/{lab.volcano_jobs()[newer]['metadata']['name']}, of owner, not ended",
        f"The next job gets the id {newer + 11}.",
        "All API tokens, sessions and password links have been ended.",
    ]
    assert "taken over (0)" in admin("reconcile", "--skip-ids=10")

    lab.forget_tokens()
    with later(30):
        lab.step(3)
        assert lab.states(steady, retried, since_started, just_ended) == [*["running"] * 3, "succeeded"]
        assert (lab.states(swept), codes(lab.job(swept))) == (["failed"], ["outcome_lost"])
        assert lab.states(unsent, since_run, dependent) == ["queued"] * 3
        assert "restored from a backup" in lab.job(since_run)["reasons"][0]["message"]
        del in_cluster[just_ended]
        assert {job_id: job["metadata"]["uid"] for job_id, job in lab.volcano_jobs().items()} == in_cluster
        assert {job_id: len(programs) for job_id, programs in runs.items()} == starts
        assert sorted(each.milli_devices for each in Allocation.objects.filter(closed_at=None)) == [1000, 1000, 4000]
        for each in Allocation.objects.filter(closed_at=None):  # Each is charged the default that its pods really have.
            assert format_amount("cpu", each.cpu_millis // each.attempt.job.nodes) == each.attempt.worker_amounts["cpu"]
        assert MetricCounter.objects.get(topic="unknown").count == 1

        assert (Job.objects.get(pk=finished).name, download(lab, finished)) == ("训练 🎉", b"kept \xff\n")
        assert secrets_reveal(user_id=lab.user().pk, names=["KEY"]) == {"KEY": "值".encode()}
        assert User.objects.create(username="another").pk > newcomer
        assert lab.start() > newest
        assert lab.post(f"/jobs/{dependent}/release").status_code == 200
        for program in (*runs[steady], *runs[since_started]):
            program.exit()
        lab.run_until(dependent, "running")
        assert lab.states(steady, since_started) == ["succeeded"] * 2
        assert download(lab, steady) == b"before\nafter\n"


def test_a_retry_that_may_have_run_since_waits_to_be_released(lab):
    lab.load(node("a"))
    runs = Runs(lab)
    failing = lab.start(retries=1)
    runs[failing][0].exit(1)
    lab.controllers.settle()
    admin("reconcile", "--skip-ids=0")
    lab.forget_tokens()
    lab.run_until(failing, "queued")
    with later(60):
        lab.step(2)
        assert (codes(lab.job(failing)), len(runs[failing])) == (["held"], 1)


def test_what_was_ended_after_the_backup_stays_ended(lab, use_new_home, tmp_path):
    owner, browser = lab.user(), Client()
    browser.force_login(owner)
    cookie, link = browser.cookies[settings.SESSION_COOKIE_NAME].value, password_link(lab.user("teammate"))

    def what_works():
        browser.cookies[settings.SESSION_COOKIE_NAME] = cookie
        signed_in = browser.get("/api/v1/me").status_code == 200
        return lab.get("/me").status_code == 200, signed_in, "new_password1" in Client().get(link, follow=True).text

    assert what_works() == (True, True, True)
    admin("backup", tmp_path / "backup")
    for user in (owner, lab.user("teammate")):
        access_end(user=user)
    assert what_works() == (False, False, False)
    lose_the_database()
    admin("restore", tmp_path / "backup")
    assert what_works() == (False, False, False)


@pytest.mark.controlplane
def test_a_job_is_taken_over_from_a_real_api_server(real_lab, use_new_home, tmp_path):
    lab = real_lab
    lab.load(node("a"), node("b"))
    runs, job_id = Runs(lab), lab.enqueue(8, 2)
    lab.client("admin")
    admin("backup", tmp_path / "backup")
    lab.run_until(job_id, "running")
    lose_the_database()
    assert f"taken over (1): {job_id}" in admin("restore", tmp_path / "backup", "--skip-ids=0")
    lab.forget_tokens()
    lab.run_until(job_id, "running")
    for program in runs[job_id]:
        program.exit()
    lab.run_until(job_id, "succeeded")
    assert len(runs[job_id]) == 2
