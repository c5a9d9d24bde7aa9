import threading
from datetime import timedelta
from functools import partial

import pytest
import redis
from django.utils import timezone

from berth.celery import app
from jobs.restore.heartbeat import heartbeat_send
from resources.duties import doorbell, threads, waking
from resources.duties.leases import duty_run
from resources.duties.waking import send_duty, wake
from resources.models import Cluster, Duty
from tests.support.processes import wait_until

steps = []


def take_step(cluster):
    steps.pop(0)()


@pytest.fixture
def cluster(transactional_db, settings):
    settings.BERTH_DUTIES = {"chore": (f"{__name__}.take_step", 5)}
    steps.clear()
    cluster = Cluster.objects.create(name="main")
    heartbeat_send(cluster)
    return cluster


def test_a_second_runner_leaves_the_work_to_the_first(cluster):
    steps.extend([lambda: duty_run("chore", cluster.pk), pytest.fail])
    duty_run("chore", cluster.pk)
    assert steps == [pytest.fail]


def test_a_wake_up_during_a_run_is_not_lost(cluster):
    steps.extend([lambda: wake("chore", cluster.pk), lambda: None])
    duty_run("chore", cluster.pk)
    assert (steps, Duty.objects.get().wanted) == ([], False)


def test_nor_is_one_that_comes_as_a_long_turn_ends(cluster, monkeypatch):
    monkeypatch.setattr("resources.duties.leases._LONGEST_TURN_SECONDS", 0)
    steps.append(lambda: wake("chore", cluster.pk))
    duty_run("chore", cluster.pk)
    assert Duty.objects.values_list("wanted", "leased_until").get() == (True, None)


def test_the_lease_of_a_dead_runner_runs_out(cluster):
    Duty.objects.create(
        cluster=cluster, name="chore", holder="dead", leased_until=timezone.now() - timedelta(seconds=1)
    )
    steps.append(lambda: None)
    duty_run("chore", cluster.pk)
    assert steps == []


def test_a_failed_run_lets_go_of_the_lease(cluster):
    steps.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        duty_run("chore", cluster.pk)
    assert Duty.objects.get().leased_until is None


def test_a_wake_up_reaches_the_embedded_runner_without_polling(cluster, settings, monkeypatch):
    settings.BERTH_DUTIES, settings.BERTH_STANDING_DUTIES = {"chore": (f"{__name__}.take_step", 3600)}, {}
    monkeypatch.setattr(threads, "_LOOK_SECONDS", 3600)
    first, second, stop = threading.Event(), threading.Event(), threading.Event()
    steps.extend([first.set, second.set])
    runner = threading.Thread(target=threads.run_duties, args=(stop,), daemon=True)
    runner.start()
    try:
        assert first.wait(30)
        assert wait_until(Duty.objects.filter(holder="").exists, 30, pause=0.01)
        wake("chore", cluster.pk)
        assert second.wait(30)
    finally:
        stop.set()
        doorbell.ring()
        runner.join(30)
    assert not runner.is_alive()


@pytest.mark.redis
def test_wake_ups_go_to_their_queues_also_after_redis_was_flushed_or_down(redis_server, monkeypatch, caplog):
    monkeypatch.setattr(app, "connection_for_write", partial(app.connection_for_write, redis_server.url))
    monkeypatch.setattr(waking, "_brokers", waking._Brokers())

    def delivered():
        for name in ("watch", "admit", "track"):
            send_duty(name, 1)
        with redis.Redis.from_url(redis_server.url) as client:
            return [client.llen(queue) for queue in ("collector", "planner", "celery")]

    assert delivered() == [1, 1, 1]
    redis_server.flush()
    assert delivered() == [1, 1, 1]
    redis_server.stop(kill=True)
    send_duty("admit", 1)
    assert "Redis did not take a wake-up" in caplog.text
    redis_server.start()
    assert delivered() == [1, 1, 1]
