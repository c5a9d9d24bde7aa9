"""Shared cards and rings on the map."""

import re

import pytest

from tests.cluster_map.test_devices import entry, states
from tests.support.cluster_objects import ascend_node, ascend_pod, pod, shared_node, shared_pod

OWN_NAMES = r"#(card|ring|slots|cores|memory)"


def test_partly_used_cards_are_told_from_full_ones(lab, visit):
    lab.load(shared_node("a", "hami", 3), shared_pod("p", "a", "hami", [(0, 30, 4096), (1, 10, 16384)]))
    found = entry(lab)
    assert (states(lab), found["devicesWithRoom"]) == ({"others": 2, "free": 1}, 1)
    assert [(card["freeCores"], card["freeMemoryMib"]) for card in found["cards"]] == [
        (70, 12288),
        (90, 0),
        (100, 16384),
    ]
    page = visit("/cluster/main/nodes/a", poll=True).text
    cells = re.search('<span class="cells">(.*?)</span>', page)[1]
    assert re.findall('cell ([^"]+)', cells) == ["others", "others partly", "free"]
    assert "70 of 100 % free" in page
    assert "12 of 16 GiB free" in page


@pytest.mark.parametrize("plugin", ["volcano-vgpu", "totals"])
def test_a_share_counts_once_from_admission_on(lab, visit, plugin):
    lab.load(shared_node("a", plugin))
    job = lab.submit(1, deviceType=f"S-{plugin}", share={"cores": 20, "memory": "2Gi"})
    lab.work("admit")
    assert entry(lab)["heldDevices"] == 1
    for _ in range(3):
        found = entry(lab)
        assert (states(lab), found["devicesWithRoom"]) == ({"mine": 1, "free": 1}, 1)
        assert (found["cardSums"]["freeCores"], found["cardSums"]["freeMemoryMib"]) == (180, 30720)
        lab.step()
    assert (lab.states(job), entry(lab)["heldDevices"]) == (["running"], 0)
    reply, page = lab.get("/cluster-map/main/nodes/a"), visit("/cluster/main/nodes/a").text
    assert [each["devices"] for each in reply.json()["jobs"]] == [1]
    assert not re.search(OWN_NAMES, reply.text + page)
    assert ("sums over the node" in page) == (plugin == "totals")


def test_what_strands_shared_cards(lab):
    lab.load(
        shared_node("a", "hami", 1, 8192), shared_node("b", "hami"), shared_node("c", "mgpu"), pod("p", "c", cpu=70)
    )
    assert (states(lab), entry(lab)["stranded"]["shortOf"]) == ({"stranded": 1}, ["card_memory"])
    assert "8 GiB" in entry(lab)["stranded"]["message"]
    assert (states(lab, "c"), entry(lab, "c")["stranded"]["shortOf"]) == ({"stranded": 2}, ["cpu"])


def test_rings_or_why_there_are_none(lab, visit):
    lab.load(ascend_node("a", {2, 3, 4, 5}), ascend_pod("p", "a", [0, 1, 6, 7]), ascend_node("b", None))
    assert entry(lab)["rings"] == [
        {"chips": 4, "free": 2, "freeIds": [2, 3]},
        {"chips": 4, "free": 2, "freeIds": [4, 5]},
    ]
    assert "Free chip ids: 4, 5" in visit("/cluster/main/nodes/a").text
    assert "only counted" in visit("/cluster/main/nodes/b").text
