import json
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharing.annotations import Registered, Use, hami_register, pod_use, volcano_register

seeded = settings(derandomize=True, max_examples=50, deadline=None)
amounts = st.integers(0, 200_000)
cards = st.lists(
    st.builds(
        Registered,
        st.uuids().map("GPU-{}".format),
        amounts,
        amounts,
        amounts,
        st.sampled_from(["NVIDIA-Tesla T4", ""]),
        st.booleans(),
    ),
    min_size=1,
    max_size=8,
    unique_by=lambda card: card.id,
)


def joined(layout, listed):
    return "".join(layout.format(**card._asdict(), health=str(card.healthy).lower()) for card in listed)


@seeded
@given(cards)
def test_every_register_reads_back(listed):
    for tail in ("{health}:", "0,{health}:", "1,{health},3,hami-core:"):
        assert hami_register(joined("{id},{slots},{memory},{cores},{model}," + tail, listed)) == listed
    keys = ("id", "count", "devcore", "devmem", "type", "health")
    sparse = [{key: value for key, value in zip(keys, card, strict=True) if value} for card in listed]
    assert hami_register(json.dumps(sparse)) == listed
    whole = [card._replace(cores=100) for card in listed]
    assert hami_register(joined("{id},{slots},{memory},{model},{health}:", listed)) == whole
    for tail in (":", ",hami-core:", "::"):
        assert volcano_register(joined("{id},{slots},{memory},{model},{health}" + tail, listed)) == whole


@seeded
@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), amounts, st.sampled_from(["", "[0-1]"])), max_size=3)))
def test_containers_add_up(containers):
    text = "".join("".join(f"{card}{mig},NVIDIA,{mib},5:" for card, mib, mig in each) + ";" for each in containers)
    entries = [entry for each in containers for entry in each]
    assert pod_use(text) == {
        card: Use(count, 5 * count, sum(mib for named, mib, _ in entries if named == card))
        for card, count in Counter(card for card, *_ in entries).items()
    }


@pytest.mark.parametrize(
    ("text", "used"),
    [
        pytest.param(";a,NVIDIA,100,10:;", {"a": (1, 10, 100)}, id="an init container without cards"),
        pytest.param("a,NVIDIA,900,5:;a,NVIDIA,100,10:;", {"a": (1, 10, 900)}, id="the larger of the two"),
        pytest.param("b,NVIDIA,900,5:;;", {"b": (1, 5, 900)}, id="only the init container"),
        pytest.param("a,NVIDIA,100,10:;", {"a": (1, 10, 100)}, id="a version that lists no init containers"),
    ],
)
def test_init_containers_come_first(text, used):
    assert pod_use(text, init_containers=1, containers=1) == used


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[1]",
        '[{"id": "a", "devmem": -1}]',
        '[{"id": "a", "health": "false"}]',
        '[{"id": "\\ud800"}]',
        '[{"id": "a"}, {"id": "a"}]',
        pytest.param("[" * 100_000, id="deep"),
        pytest.param("".join(f"{card},10,1,100,T4,0,true:" for card in range(65)), id="65 cards"),
        "a,10,16Gi,100,T4,0,true:",
        "a,10,1,100,T4,0,maybe:",
        "a,10:",
    ],
)
def test_a_bad_register(text):
    with pytest.raises(ValueError, match=r"entry|card|JSON|amount"):
        hami_register(text)


@seeded
@given(st.lists(st.sampled_from([*',,,,:;[]{}"-²', "a", "7", "true", '"id":']), max_size=30).map("".join))
def test_any_text_is_read_or_refused(text):
    for parse in (hami_register, volcano_register):
        with suppress(ValueError):
            assert all(card.id and min(card.slots, card.cores, card.memory) >= 0 for card in parse(text))
    with suppress(ValueError):
        assert all(min(use) >= 0 for use in pod_use(text, init_containers=1, containers=1).values())
