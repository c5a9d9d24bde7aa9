"""A published pass must say what the pass itself would."""

from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings

from planning.bulletin import Bulletin, Promise, bulletin_of
from planning.choices import list_choices
from planning.cluster_state import AdmittedJob, ClusterState
from planning.forecast import forecast
from planning.foresight import Foresight, ForesightViewer, foresight_of
from planning.free_resources import PodAssignment
from planning.index import get_index, patch_snapshot
from planning.ordering import QueueRules
from planning.outlook import plan_cycle
from planning.published_outlook import PublishedOutlook
from planning.quota import Charge, Usage
from planning.replay import Replay
from tests.planning.builders import DEVICE, ME, ledger, node, pool, request
from tests.planning.test_queue_properties import AMPLE, OWNERS, TIGHT, any_rules, clusters, jobs, thorough, traces


def stored(content, shape):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(content), type=shape)


def published(outlook, *, foreseen=False, **beyond_the_snapshot):
    bulletin = stored(bulletin_of(outlook, owners=OWNERS, **beyond_the_snapshot), Bulletin)
    reprint = PublishedOutlook(bulletin, outlook.before.snapshot, lambda *_: {}, now=outlook.before.now)
    if foreseen:
        reprint.ahead = ForesightViewer(stored(foresight_of(outlook), Foresight), outlook.before.index)
    return reprint


def of_a_replay(outlook, **options):
    """Its snapshot never counts a job's pods."""
    return published(outlook, pods=[hold for tenant in outlook.before.admitted for hold in tenant.pods], **options)


def later(reprint, *nodes, counted=None):
    snapshot = patch_snapshot(reprint.before.snapshot, nodes, 0, {})
    return PublishedOutlook(
        reprint.bulletin, snapshot, lambda *key: (counted or {}).get(key, {}), now=0, earlier=reprint
    )


def queued(*requests):
    return [replace(each, id=number, waiting_since=0) for number, each in enumerate(requests, 1)]


@settings(thorough, max_examples=25)
@given(clusters(), traces(TIGHT), any_rules, jobs(TIGHT))
def test_it_gives_the_same_verdicts_reasons_positions_and_choices(cluster, trace, rules, asked):
    def check(outlook):
        reprint = of_a_replay(outlook)
        ours, theirs = forecast(asked.request, reprint), forecast(asked.request, outlook)
        assert replace(ours, start=ours.start.position) == replace(theirs, start=theirs.start.position)
        assert list_choices(asked.request, reprint) == list_choices(asked.request, outlook)

    Replay(cluster, rules, watch=check).run(trace)


@settings(thorough, max_examples=15)
@given(clusters(strangers=False), traces(AMPLE, exact=True), jobs(AMPLE, exact=True))
def test_a_waiting_newcomer_is_told_a_time_and_never_too_early_a_one(cluster, trace, asked):
    def check(outlook):
        exact = forecast(asked.request, outlook).start
        if exact.position and exact.at is not None:
            told = forecast(asked.request, of_a_replay(outlook, foreseen=True)).start
            assert told.at is not None
            assert told.at >= exact.at

    Replay(cluster, QueueRules(), watch=check).run(trace)


@pytest.mark.parametrize(("devices", "quota", "at"), [(2, 64, 100), (4, 64, 200), (8, 64, 400), (2, 4, 300)])
def test_the_time_is_when_both_room_and_quota_come_back(devices, quota, at):
    usage, charge = Usage(), Charge(2000, 0, 0)
    usage.add(ME, "T", charge, times=4)
    admitted = [
        AdmittedJob(-end, ME, "T", (PodAssignment("a", {DEVICE: 2}),), charge, 0, end) for end in (100, 200, 300, 400)
    ]
    outlook = plan_cycle(ledger(pool(node("a", free=0)), admitted=admitted, usage=usage), [])

    start = forecast(request(devices, quota=quota), published(outlook, foreseen=True)).start

    assert (start.at, start.basis, start.position) == (at, "time_limits", 1)


def test_what_no_job_of_berths_uses_is_foreseen_as_the_pass_saw_it_and_not_as_the_process_first_did():
    first = ledger(pool(node("a"))).snapshot
    taken_by_others = patch_snapshot(first, [node("a", free=0)], 0, {})
    without_devices = AdmittedJob(-1, ME, "T", (PodAssignment("a", {"cpu": 1000}),), Charge(0, 0, 0), 0, 100)
    outlook = plan_cycle(ClusterState(taken_by_others, admitted=[without_devices]), [])
    reprint = published(outlook)
    reprint.ahead = ForesightViewer(stored(foresight_of(outlook), Foresight), get_index(first))

    start = forecast(request(8), reprint).start

    assert (start.at, start.basis) == (None, "blocked_from_outside")


def test_a_later_snapshot_takes_room_away_and_gives_it_back_without_a_pass():
    reprint = published(plan_cycle(ledger(pool(node("a", free=4))), []))

    assert later(reprint, node("a", free=3)).verdict(request(4)) == "will_queue"
    assert later(reprint, node("a", free=8)).verdict(request(8)) == "starts_now"


def test_room_that_comes_free_is_not_promised_while_jobs_wait_for_it():
    reprint = published(plan_cycle(ledger(pool(node("a", free=1), node("b", free=0))), queued(request(4))))
    freed = later(reprint, node("b", free=4))

    assert [each.code for each in freed.decide(request(4)).reasons] == ["jobs_ahead"]
    assert freed.verdict(request(1)) == "starts_now"


def test_an_admitted_job_counts_once_before_and_after_its_pod_is_seen():
    pods = (PodAssignment("a", {DEVICE: 4}),)
    outlook = plan_cycle(ledger(pool(node("a")), pods=pods), [])
    reprint = published(outlook, promises=[Promise(7, 2, pods)])
    seen = later(reprint, node("a", free=4), counted={(7, 2): {"a": 1}})

    for each in (reprint, seen):
        assert [each.verdict(request(4)), each.verdict(request(5))] == ["starts_now", "will_queue"]


def test_jobs_that_arrive_after_the_pass_take_room_quota_and_places():
    reprint = published(plan_cycle(ledger(pool(node("a"), node("b"))), []))
    first, second, third = queued(request(8), request(8), request(8))

    reprint.arrive(first)
    assert [each.code for each in reprint.decide(request(8, quota=8)).reasons] == ["jobs_ahead", "quota_in_use"]
    reprint.arrive(second)
    reprint.arrive(third)

    for each in (reprint, later(reprint, node("a", busy_cpu=1))):
        answer = forecast(request(1), each)
        assert (answer.verdict, answer.start.position) == ("will_queue", 2)
