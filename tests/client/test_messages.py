from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from berth_client.cli.messages import expectation


def waiting(code, seconds):
    start = datetime.now(UTC) + timedelta(seconds=seconds)
    basis = SimpleNamespace(code=code, message="Why.")
    return SimpleNamespace(
        position=None, estimated_start=start, estimate_basis=basis, latest_start=None, promise_basis=None
    )


def test_a_start_time_is_told_only_to_a_job_that_must_wait():
    assert expectation(waiting("room_now", 0)) == ["Why."]
    when, why = expectation(waiting("time_limits", 7230))
    assert when.endswith(", in about 2h5m.")
    assert why == "Why."
