from types import SimpleNamespace

from billiard import pool
from celery import signals
from celery.fixups.django import DjangoWorkerFixup

from berth import celery
from runner.celery_tasks import run_duty


def test_a_worker_keeps_its_database_connection_unless_that_is_old_or_broken(monkeypatch):
    calls, fixup = [], DjangoWorkerFixup(celery.app)
    monkeypatch.setattr(fixup, "_close_database", lambda: calls.append("closed"))
    monkeypatch.setattr("runner.celery_tasks.close_old_connections", lambda: calls.append("checked"))
    fixup.close_database()
    signals.task_prerun.send(run_duty)
    assert calls == ["checked"]


def test_a_pool_process_whose_last_result_is_never_read_exits_after_a_second(monkeypatch):
    pauses = []
    monkeypatch.setattr(pool, "time", SimpleNamespace(sleep=pauses.append))
    celery._shorten_wait_at_exit()
    process = SimpleNamespace(on_ready_counter=SimpleNamespace(value=0))
    pool.Worker._ensure_messages_consumed(process, completed=1)
    assert round(sum(pauses)) == 1
