import threading
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest
import redis
from django.db import connection
from django.utils import timezone

from berth.celery import app
from core.database import without_flushing
from core.tasks import Task, wake
from resources.models import Cluster, TaskState
from runner import celery_tasks, threads
from runner.celery_tasks import send_task
from runner.execution import run_task
from runner.registry import TASKS, TaskSpec
from runner.wakeups import notify_pipe
from tests.support.processes import wait_until

TASK = Task.SAMPLE


@pytest.fixture
def steps():
    """Each run of the only task calls the first of these functions, and removes it."""
    declared, steps = TASKS.copy(), []
    TASKS.clear()
    TASKS[TASK] = TaskSpec(lambda cluster: steps.pop(0)(), period=3600, waits_for_heartbeat=False)
    yield steps
    TASKS.clear()
    TASKS.update(declared)


@pytest.fixture
def cluster(transactional_db):
    return Cluster.objects.create(name="main")


def test_every_task_is_declared_and_scheduled_under_celerys_released_names():
    assert set(TASKS) == set(app.conf.beat_schedule) == set(Task)
    assert app.conf.beat_schedule["admit"] == {
        "task": "resources.tasks.start_duty",
        "args": ["admit"],
        "schedule": 5,
        "options": {"queue": "planner", "expires": 10},
    }
    assert {"resources.tasks.start_duty", "resources.tasks.run_duty"} <= app.tasks.keys()
    assert sorted(app.amqp.queues) == ["celery", "collector", "planner"]


def test_a_second_worker_leaves_the_task_to_the_first(cluster, steps):
    steps.extend([lambda: run_task(TASK, cluster.pk), pytest.fail])
    run_task(TASK, cluster.pk)
    assert steps == [pytest.fail]


def test_a_wake_up_during_a_run_is_not_lost(cluster, steps):
    steps.extend([lambda: wake(TASK, cluster.pk), lambda: None])
    run_task(TASK, cluster.pk)
    assert (steps, TaskState.objects.get().run_requested) == ([], False)


def test_a_wake_up_is_not_lost_when_the_time_for_repeats_is_over(cluster, steps, monkeypatch):
    monkeypatch.setattr("runner.execution._MAX_REPEAT_SECONDS", 0)
    steps.append(lambda: wake(TASK, cluster.pk))
    run_task(TASK, cluster.pk)
    assert TaskState.objects.values_list("run_requested", "leased_until").get() == (True, None)


def test_the_lease_of_a_dead_worker_expires(cluster, steps):
    expired = timezone.now() - timedelta(seconds=1)
    TaskState.objects.create(cluster=cluster, name=TASK, holder="dead", leased_until=expired)
    steps.append(lambda: None)
    run_task(TASK, cluster.pk)
    assert steps == []


def test_a_failed_run_releases_the_lease(cluster, steps):
    steps.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_task(TASK, cluster.pk)
    assert TaskState.objects.get().leased_until is None


def test_a_wake_up_reaches_the_embedded_runner_without_polling(cluster, steps, monkeypatch):
    monkeypatch.setattr(threads, "_POLL_SECONDS", 3600)
    first, second, stop = threading.Event(), threading.Event(), threading.Event()
    steps.extend([first.set, second.set])
    runner = threading.Thread(target=threads.run_tasks, args=(stop,), daemon=True)
    runner.start()
    try:
        assert first.wait(30)
        assert wait_until(TaskState.objects.filter(holder="").exists, 30, pause=0.01)
        wake(TASK, cluster.pk)
        assert second.wait(30)
    finally:
        stop.set()
        notify_pipe()
        runner.join(30)
    assert not runner.is_alive()


@pytest.mark.redis
def test_wake_ups_go_to_their_queues_also_after_redis_was_flushed_or_down(redis_server, monkeypatch, caplog):
    monkeypatch.setattr(app, "connection_for_write", partial(app.connection_for_write, redis_server.url))
    monkeypatch.setattr(celery_tasks, "_brokers", celery_tasks._Brokers())

    def delivered():
        for task in (Task.WATCH, Task.ADMIT, Task.TRACK):
            send_task(task, 1)
        with redis.Redis.from_url(redis_server.url) as client:
            return [client.llen(queue) for queue in ("collector", "planner", "celery")]

    assert delivered() == [1, 1, 1]
    redis_server.flush()
    assert delivered() == [1, 1, 1]
    redis_server.stop(kill=True)
    send_task(Task.ADMIT, 1)
    assert "Redis did not take a wake-up" in caplog.text
    redis_server.start()
    assert delivered() == [1, 1, 1]


@pytest.mark.django_db(transaction=True)
def test_only_the_writes_inside_the_block_go_unflushed_even_after_an_error():
    if connection.vendor != "sqlite":
        pytest.skip("Only SQLite has this setting for each connection.")

    def level():
        with connection.cursor() as cursor:
            return cursor.execute("PRAGMA synchronous").fetchone()[0]

    before = level()
    with suppress(KeyError), without_flushing():
        inside = level()
        raise KeyError
    assert inside == 1 != before == level()
