"""How far the simulation reaches."""

from dataclasses import replace

from planning.cluster_state import ClusterState
from planning.runtimes import History
from planning.simulation import estimate_starts
from planning.snapshot import Snapshot
from tests.planning.builders import (
    make_plan,
    node,
    pool,
    request,
)
from tests.planning.test_queue import NOW, forecast_behind, numbered, running


def test_a_large_capped_array_hides_no_job_behind_it():
    state = running([node("a")], ("a", request(6, time_limit=600), 0))
    array = [request(1, time_limit=3600, array=1, array_cap=2)] * 2000
    assert forecast_behind(state, request(4), *array).start.at == NOW + 600


def test_the_jobs_behind_an_arrays_cap_start_in_rounds():
    queue = numbered(*[request(1, time_limit=100, array=1, array_cap=2)] * 7)
    starts = estimate_starts(make_plan(running([node("a")]), queue)).values()
    assert [start.at - NOW for start in starts] == [0, 0, 100, 100, 200, 200, 300]


def test_the_jobs_behind_an_arrays_cap_share_its_reason_for_having_no_start():
    queue = numbered(*[request(1, array=1, array_cap=1)] * 4)
    starts = estimate_starts(make_plan(running([node("a")]), queue)).values()
    assert [start.basis for start in starts] == ["room_now", *["run_times_unknown"] * 3]


def test_a_long_queue_for_one_type_hides_no_job_of_another():
    one, other = pool(node("a")), replace(pool(node("b")), name="U")
    state = ClusterState(Snapshot((*one.nodes, *other.nodes), {"T": one, "U": other}), now=NOW)
    job = request(8, time_limit=100)
    queue = numbered(*[job] * 500, *[replace(job, device_type="U")] * 3)
    assert estimate_starts(make_plan(state, queue))[queue[-1].id].at == NOW + 200


def test_an_absurd_estimate_gives_no_start():
    endless = request(8, history=History(default=10**12))
    start = forecast_behind(running([node("a")], ("a", endless, 0)), request(8)).start
    assert (start.at, start.basis) == (None, "too_far_back")
