"""How the heartbeat handles crashes, races, missing rights and a database that went back in time."""

import json
import shutil
import threading
from contextlib import suppress
from dataclasses import replace

import pytest
from django.db import connection
from django.test import Client

from accounts.models import Token
from accounts.tokens import token_revoke
from berth.backups import database_load, database_save
from core.tasks import Task
from jobs.lifecycle.counters import unknown_jobs_record
from jobs.restore import heartbeat
from jobs.restore.heartbeat import heartbeat_send
from kube.errors import Unavailable
from kube.heartbeats import QUEUE_NAME, StoredBeat
from resources.models import Cluster, Heartbeat, Installation, Inventory
from resources.pause import PauseCause, pause_cause
from runner.execution import run_task
from runner.registry import TASKS, periodic_tasks
from tests.backups.conftest import admin
from tests.commands.test_doctor import doctor
from tests.support.chart import without_role
from tests.support.cluster_objects import node
from tests.support.lab import QUEUES, codes, later

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("stopped_site")]

QUEUE = f"{QUEUES}/{QUEUE_NAME}"


def work(lab):
    """Runs the tasks as a server does that has just started."""
    heartbeat_send(lab.cluster, first=True)
    lab.work(*periodic_tasks())
    lab.controllers.settle()


def number(lab):
    (beat,) = lab.api.get(QUEUE)["metadata"]["annotations"].values()
    return json.loads(beat)["number"]


def test_a_database_that_went_back_is_paused_visibly_until_it_is_reconciled(lab, tmp_path):
    lab.load(node("a"))
    lab.set_cluster(simulated=True)
    work(lab)
    ran = lab.enqueue()
    database_save(tmp_path / "snapshot")
    lab.run_until(ran, "running")
    lab.post(f"/jobs/{ran}/cancel")
    lab.run_until(ran, "cancelled")
    newer = lab.start()
    work(lab)

    database_load(tmp_path / "snapshot")
    objects = lab.volcano_jobs(), lab.api.list(QUEUES)
    for _ in range(2):
        work(lab)
    assert (lab.volcano_jobs(), lab.api.list(QUEUES)) == objects
    assert lab.get("/me").status_code == 401
    lab.forget_tokens()
    assert codes(lab.job(ran)) == codes(lab.forecast(1)) == ["site_paused"]
    assert (lab.forecast(1)["estimatedStart"], lab.submit() > newer) == (None, True)
    assert "starts_now" not in lab.get("/choices", project="vision", deviceType="T4").content.decode()
    assert 'berth_paused{cluster="main"} 1.0' in lab.client("admin").get("/metrics").content.decode()
    assert "Berth is paused" in doctor()[1]
    (browser := Client()).force_login(lab.user("admin"))
    assert all("Berth is paused" in browser.get(page, follow=True).text for page in ("/", "/admin/"))

    admin("reconcile")
    lab.forget_tokens()
    fresh = lab.submit()
    for _ in range(2):
        work(lab)
    assert (lab.volcano_jobs().keys(), codes(lab.job(ran))) == ({newer, fresh}, ["held"])
    assert "Berth is paused" not in doctor()[1]


@pytest.mark.parametrize(("options", "afterwards"), [([], 401), (["--keep-tokens"], 200)])
def test_tokens_are_refused_in_a_pause_and_only_reconciling_ends_them(lab, options, afterwards):
    heartbeat_send(lab.cluster)
    lab.client(), lab.client("admin")
    before = Heartbeat.objects.get()
    heartbeat_send(lab.cluster)
    before.save()  # This imitates a failover that lost the last commits.
    heartbeat_send(lab.cluster)
    assert (lab.get("/me").status_code, lab.get("/me").json()["code"]) == (401, "token_paused")
    token_revoke(token=Token.objects.get(user=lab.user("admin")))
    admin("reconcile", *options)
    heartbeat_send(lab.cluster)
    assert (pause_cause(), lab.get("/me").status_code) == (None, afterwards)
    assert not Token.objects.get(user=lab.user("admin")).works


def test_a_new_inode_at_the_same_path_is_no_move(lab, monkeypatch, tmp_path):
    if connection.vendor != "sqlite":
        pytest.skip("It is about SQLite's file.")
    connection.ensure_connection()
    (file := tmp_path / "berth.db").touch()
    with monkeypatch.context() as patch:
        patch.setitem(connection.settings_dict, "NAME", file)
        heartbeat_send(lab.cluster)
        shutil.copy(file, tmp_path / "other").replace(file)
        assert pause_cause() is None
    assert pause_cause() == PauseCause.MOVED


def test_an_unreachable_cluster_is_reported_before_the_first_heartbeat(lab):
    lab.set_cluster(kubeconfig="/nonexistent")
    run_task(Task.COLLECT, lab.cluster.pk)
    assert "no kubeconfig" in Inventory.objects.get().error


def test_a_second_way_to_a_cluster_with_jobs_that_an_earlier_restore_left_pauses_nothing(lab, tmp_path):
    lab.load(node("a"))
    heartbeat_send(lab.cluster)
    database_save(tmp_path / "snapshot")
    lab.start()
    database_load(tmp_path / "snapshot")
    unknown_jobs_record(cluster_id=lab.cluster.pk, count=1)
    heartbeat_send(Cluster.objects.create(name="second", kubeconfig=lab.cluster.kubeconfig), first=True)
    assert pause_cause() is None


def test_a_paused_site_runs_only_the_tasks_that_stay_in_its_database(lab, monkeypatch):
    ran = []
    for task in periodic_tasks():
        monkeypatch.setitem(TASKS, task, replace(TASKS[task], function=lambda _, task=task: ran.append(task)))
    heartbeat_send(lab.cluster)
    Installation.objects.update(database_address="elsewhere", database_server="elsewhere")
    work(lab)
    assert ran == ["collect", "admit", "foresee"]
    assert (pause_cause(), number(lab)) == (PauseCause.MOVED, 1)
    lab.client()
    admin("reconcile", "--exact")
    work(lab)
    assert (len(ran), lab.get("/me").status_code) == (3 + len(periodic_tasks()), 200)


def test_a_cluster_that_comes_back_is_compared_before_it_is_changed(lab):
    lab.load(node("a"))
    work(lab)
    kubeconfig, job_id = lab.cluster.kubeconfig, lab.submit()
    lab.work("admit")
    with later(100):
        lab.set_cluster(kubeconfig="/nonexistent")
        heartbeat_send(lab.cluster)
        lab.set_cluster(kubeconfig=kubeconfig)
        run_task(Task.TRACK, lab.cluster.pk)
        assert (codes(lab.job(job_id)), len(lab.api.list(QUEUES))) == (["cluster_unreachable"], 2)
        work(lab)
        work(lab)
        assert job_id in lab.volcano_jobs()


@pytest.mark.parametrize("error", [SystemExit(), Unavailable("no answer")])
@pytest.mark.parametrize("arrives", ["never", "at once", "late"])
def test_a_write_that_is_cut_short_pauses_nothing(lab, monkeypatch, error, arrives):
    heartbeat_send(lab.cluster)
    replace, late = StoredBeat.replace, []

    def cut_short(stored, beat):
        if arrives == "at once":
            replace(stored, beat)
        elif arrives == "late":
            late.append((stored, beat))
        raise error

    def overtaken(stored, beat):
        if late:
            replace(*late.pop())
        replace(stored, beat)

    for step in (cut_short, overtaken, replace):
        monkeypatch.setattr(StoredBeat, "replace", step)
        with suppress(SystemExit):
            heartbeat_send(lab.cluster, first=True)
    own = Heartbeat.objects.get()
    assert (pause_cause(), own.error, own.number) == (None, "", number(lab))


def test_workers_that_race_pause_nothing(lab):
    def beat():
        for _ in range(15):
            heartbeat_send(lab.cluster)
        connection.close()

    threads = [threading.Thread(target=beat) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    heartbeat_send(lab.cluster)
    assert (pause_cause(), Heartbeat.objects.get().number) == (None, number(lab))
    assert number(lab) > 1


def test_a_cluster_that_was_restored_or_lost_the_queue_pauses_nothing(lab):
    heartbeat_send(lab.cluster)
    earlier = lab.api.get(QUEUE)["metadata"]["annotations"]
    heartbeat_send(lab.cluster)
    lab.api.patch(QUEUE, {"metadata": {"annotations": earlier}})
    heartbeat_send(lab.cluster)
    lab.api.delete(QUEUE)
    heartbeat_send(lab.cluster)
    assert (pause_cause(), number(lab)) == (None, 4)


def test_a_copy_from_before_the_first_heartbeat_is_known_by_the_jobs_that_it_lacks(lab, tmp_path):
    def start_without_heartbeat():
        lab.start()
        Heartbeat.objects.all().delete()
        lab.api.delete(QUEUE)

    lab.load(node("a"))
    start_without_heartbeat()
    database_save(tmp_path / "snapshot")
    start_without_heartbeat()
    assert not heartbeat.is_behind(lab.cluster)
    database_load(tmp_path / "snapshot")
    work(lab)
    assert (pause_cause(), lab.api.find(QUEUE)) == (PauseCause.BEHIND, None)
    admin("reconcile")
    work(lab)
    assert (pause_cause(), number(lab)) == (None, 1)


@pytest.mark.controlplane
def test_either_role_is_enough_and_without_both_jobs_still_run(real_lab):
    lab = real_lab
    lab.load(node("a"))

    def error():
        for _ in range(2):
            heartbeat_send(lab.cluster)
        return Heartbeat.objects.get().error

    with without_role(lab.api, "berth-heartbeat", but_kept=True):  # The previous release had only these rights.
        assert error() == ""
    with without_role(lab.api, "berth-mirrors"):
        assert error() == ""
        with without_role(lab.api, "berth-heartbeat"):
            assert "forbidden" in error()
            lab.start()
    assert (error(), pause_cause(), Token.objects.exclude(revoked_at=None).count()) == ("", None, 0)
