"""Shares of cards, and chips in rings."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.messages import reason_message
from planning.devices import DeviceMatcher, cards_in, with_cards, with_rings
from planning.forecast import list_choices
from planning.index import get_index
from planning.ordering import Ordering, QueueRules
from planning.quota import Limits, Share
from planning.replay import Replay, Run
from planning.request import PluginLimit
from planning.snapshot import Card, Snapshot
from tests.planning.builders import (
    DEVICE,
    ME,
    TEAMMATE,
    by_id,
    cluster_state,
    decide,
    make_forecast,
    make_plan,
    node,
    pool,
    publish,
    request,
)

CARD = 16_000


def card(cores=0, memory=0, **state):
    return Card(
        **{"slots": 10, "cores": 100, "memory": CARD, "used_cores": cores, "used_memory": memory}
        | {"used_slots": int(bool(cores or memory))}
        | state
    )


def shared(*cards_by_node, by_totals=False):
    def one(name, cards):
        if not by_totals:
            return with_cards(node(name), DEVICE, cards)
        names = ("slots", "cores", "memory", "used_slots", "used_cores", "used_memory")
        sums = Card(*(sum(getattr(each, name) for each in cards) for name in names))
        return with_cards(node(name), DEVICE, [card()] * len(cards), sums)

    return replace(pool(*(one(f"n{number}", cards) for number, cards in enumerate(cards_by_node))), card_memory=CARD)


def share(cards, cores, memory, nodes=1, **options):
    return request(cards, nodes, share=Share(cores, memory), **options)


def why(asked, on):
    return [reason_message(each) for each in decide(asked, cluster_state(on)).reasons]


def test_two_cards_with_6_gib_free_each_do_not_start_a_7_gib_share():
    two = shared([card(10, CARD - 6144)] * 2)
    assert why(share(1, 10, 7168), two) == ["No card has 7 GiB free. The most on one is 6 GiB."]
    assert why(share(2, 10, 6144), two) == []


@pytest.mark.parametrize(
    ("cards", "asked"),
    [
        ([card(60, 1), card()], share(2, 50, 1)),
        ([card(0, 1)], share(1, 100, 1)),
        ([card(1, 1, used_slots=10)], share(1, 1, 1)),
        ([card(1, 1), card(1, 1)], request(1)),
    ],
    ids=["cores", "all cores need an unused card", "slots", "a whole card"],
)
def test_each_card_must_have_room(cards, asked):
    assert [each.code for each in decide(asked, cluster_state(shared(cards))).reasons] == ["devices_busy"]


def test_an_unhealthy_card_takes_nothing():
    assert [
        each.code for each in decide(share(2, 1, 1), cluster_state(shared([card(), card(healthy=False)]))).reasons
    ] == ["nodes_unavailable"]
    assert cards_in(
        decide(share(1, 1, 1), cluster_state(shared([card(healthy=False), card()]))).placement.pods[0].needs
    ) == [1]


def test_the_fullest_card_that_fits_is_chosen():
    cards = shared([card(), card(10, 12_000), card(10, 8000)])
    chosen = [
        cards_in(decide(share(1, 10, memory), cluster_state(cards)).placement.pods[0].needs)
        for memory in (1, 5000, 9000)
    ]
    assert chosen == [[1], [2], [0]]


def test_the_charge_is_for_every_card_of_every_node_and_not_their_number():
    four = shared([card()] * 2, [card()] * 2)
    charge = decide(share(2, 20, 2048, nodes=2, quota=1), cluster_state(four)).placement.charge
    assert (charge.milli_devices, charge.card_memory) == (800, 8192)
    assert why(share(2, 60, 1, quota=1), four) == [
        "The job asks for 120 % of a card's cores, more than your quota of 100 % of a card's cores."
    ]
    assert (
        "more than your quota of 1 GiB of card memory"
        in why(share(2, 1, 513, limits=Limits(9, 9, member_card_memory=1024)), four)[0]
    )
    assert (
        "more than your quota of 1 GPU"
        in why(request(2, limits=Limits(1, 9, member_cores=900, member_card_memory=99 * CARD)), four)[0]
    )


def test_the_counts_on_offer_follow_the_charge_the_cards_and_the_plugin():
    plan = make_plan(cluster_state(shared([card()] * 4, [card()] * 4)), [])

    def offered(asked):
        choices = list_choices(asked, publish(plan))
        return [each.devices for each in choices.regular if each.verdict != "refused"], choices.distributed_enabled

    assert offered(share(1, 30, 1, quota=1)) == ([0, 1, 2, 3], True)
    assert offered(share(1, 1, 1, quota=1)) == ([0, 1, 2, 3, 4], True)
    assert offered(share(1, 1, 1, plugin_limit=PluginLimit(cards=2, pods=1))) == ([0, 1, 2], False)


def test_node_totals_count_external_pods_and_say_so():
    plan = make_plan(cluster_state(shared([card(10, 10_000)] * 2, by_totals=True)), [])
    answers = [make_forecast(share(1, 10, memory), plan) for memory in (7000, 13_000)]
    assert [(each.verdict, [note.code for note in each.notes]) for each in answers] == [
        ("starts_now", ["node_totals"]),
        ("will_queue", ["node_totals"]),
    ]


def test_a_card_is_reserved_for_the_first_job_while_others_use_its_neighbour():
    state = cluster_state(shared([card(), card(10, 1000)]))
    first = replace(share(1, 10, CARD - 500), id=0)
    state.admit(first, decide(first, state).placement)
    queue = [replace(job, id=number) for number, job in enumerate((request(1), share(1, 10, 400)), start=1)]
    waiting, passing = by_id(make_plan(state, queue))
    assert (waiting.placement, cards_in(passing.placement.pods[0].needs)) == (None, [1])


def test_only_the_preemptible_job_on_the_card_that_is_needed_is_stopped():
    state = cluster_state(shared([card(), card()]))
    for number, memory in enumerate((9000, 6000, 9000)):
        job = share(1, 10, memory, preemptible=True, id=number)
        state.admit(job, decide(job, state).placement)
    (decision,) = by_id(make_plan(state, [request(1, id=9)]))
    assert (
        [each.id for each in decision.preemption.victims],
        cards_in(decision.preemption.placement.pods[0].needs),
    ) == (
        [2],
        [1],
    )


LIMITS = Limits(3, 4, member_cores=250, project_card_memory=3 * CARD)
cards = st.builds(card, st.sampled_from([0, 0, 30]), st.sampled_from([0, 0, 7000]), slots=st.just(4))
shares = st.none() | st.builds(Share, st.sampled_from([1, 20, 55, 100]), st.sampled_from([500, 6000, 9000, CARD]))
jobs = st.builds(
    request,
    st.integers(1, 2),
    st.sampled_from([1, 1, 2]),
    share=shares,
    limits=st.just(LIMITS),
    owner=st.sampled_from([ME, TEAMMATE]),
    preemptible=st.sampled_from([False, False, True]),
    time_limit=st.sampled_from([None, 50]),
)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.lists(cards, min_size=1, max_size=3), min_size=1, max_size=3),
    st.lists(jobs, min_size=6, max_size=16),
    st.booleans(),
)
def test_no_mix_of_shares_exceeds_a_limit_or_a_card(cards_by_node, queue, by_totals):
    """Summed from what each job asked for and the cards that it got, not from the planner's own accounting."""
    devices = shared(*cards_by_node, by_totals=by_totals)
    asked = {number: replace(job, id=number) for number, job in enumerate(queue)}

    def check(plan):
        held = {each.id: each.pods for each in plan.before.admitted}
        held |= {job.id: made.placement.pods for job, made in plan.decisions if made.placement}
        on_card, charged = Counter(), Counter()
        for number, pods in held.items():
            job = asked[number]
            cores, memory = job.share or (100, CARD)
            assert [len(cards_in(pod.needs)) for pod in pods] == [job.devices_per_node] * job.nodes
            for name, amount in (("cores", cores), ("memory", memory), ("slots", 1)):
                on_card.update({(pod.node, each, name): amount for pod in pods for each in cards_in(pod.needs)})
                charged[job.owner, name] += 0 if job.preemptible else amount * job.devices
        for number, real in enumerate(cards_by_node):
            for name in ("cores", "memory", "slots"):
                ours = [on_card[f"n{number}", each, name] for each in range(len(real))]
                left = [getattr(each, name) - getattr(each, f"used_{name}") for each in real]
                assert sum(ours) <= sum(left)
                most = [getattr(card(), name)] * len(real) if by_totals else left
                assert all(amount <= room for amount, room in zip(ours, most, strict=True))
        assert all(charged[owner, "cores"] <= 250 and charged[owner, "memory"] <= 3 * CARD for owner in (ME, TEAMMATE))
        assert charged[ME, "cores"] + charged[TEAMMATE, "cores"] <= 400
        assert charged[ME, "memory"] + charged[TEAMMATE, "memory"] <= 3 * CARD
        assert all(reason_message(reason).endswith(".") for made in by_id(plan) for reason in made.reasons)

    trace = [Run(job, number * 7, 10 + number * 13 % 40) for number, job in asked.items()]
    Replay(Snapshot(devices.nodes, {"T": devices}), QueueRules(Ordering.SJF, 30), on_plan=check).run(trace)


def ascend(*nodes):
    return replace(pool(*nodes, kind="npu"), has_rings=True)


def ringed(name, *free, size=4):
    return with_rings(node(name, size * len(free), free=sum(free), cpu=192), size, free)


@pytest.mark.parametrize(
    ("server", "starting"),
    [
        (ringed("a", 2, 2), [0, 1, 2]),
        (ringed("a", 1, 1), [0, 1]),
        (ringed("a", 4, 3), [0, 1, 2, 4]),
        (ringed("a", 4, 4), [0, 1, 2, 4, 8]),
        (ringed("a", 7, 7, size=8), [0, 1, 2, 4]),
        (ringed("a", 8, 8, size=8), [0, 1, 2, 4, 8, 16]),
        (node("a", free=4), [0, 1, 2, 4]),
    ],
)
def test_chips_must_lie_in_one_ring(server, starting):
    choices = list_choices(request(1), publish(make_plan(cluster_state(ascend(server)), [])))
    assert [each.devices for each in choices.regular if each.verdict == "starts_now"] == starting


def test_rings_are_named_as_the_reason_and_their_absence_in_a_note():
    assert why(request(4), ascend(ringed("a", 2, 2))) == [
        "Enough chips are free, but 4 NPUs must lie in one ring of 4."
    ]
    notes = [
        make_forecast(request(4), make_plan(cluster_state(ascend(server)), [])).notes
        for server in (node("a"), ringed("a", 4, 0))
    ]
    assert [[note.code for note in each] for each in notes] == [["chip_ids_unknown"], []]


def test_jobs_of_one_cycle_fill_a_ring_before_they_break_another():
    queue = [replace(request(count), id=number) for number, count in enumerate((1, 2, 1, 4, 1))]
    decisions = by_id(make_plan(cluster_state(ascend(ringed("a", 4, 4))), queue))
    assert [bool(each.placement) for each in decisions] == [True] * 4 + [False]


def test_a_pod_is_found_in_the_ring_that_the_cluster_gave_it():
    server = ringed("a", 2, 3)
    matcher = DeviceMatcher(get_index(Snapshot((server,), {})))
    assert matcher.locate("a", {"cpu": 1, "#ring1/chips": 2}) == {"cpu": 1, "#ring0/chips": 2}
    assert matcher.locate("a", {"#ring0/chips": 1}) == {"#ring1/chips": 1}
