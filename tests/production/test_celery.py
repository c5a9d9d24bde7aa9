from types import SimpleNamespace

from billiard import pool

from berth import celery


def test_a_pool_process_whose_last_result_is_never_read_exits_after_a_second(monkeypatch):
    pauses = []
    monkeypatch.setattr(pool, "time", SimpleNamespace(sleep=pauses.append))
    celery._shorten_wait_at_exit()
    process = SimpleNamespace(on_ready_counter=SimpleNamespace(value=0))
    pool.Worker._ensure_messages_consumed(process, completed=1)
    assert round(sum(pauses)) == 1
