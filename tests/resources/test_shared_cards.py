"""Follows shared cards and rings from the cluster to GET /inventory."""

import json

import pytest
from django.core.exceptions import ValidationError
from django.test import Client

from resources.models import DeviceType, Node
from resources.snapshot import load_inventory, load_inventory_snapshot
from sharing.plugins import PLUGIN_NAMES
from tests.support.cluster_objects import (
    GPU,
    RESOURCES,
    ascend_node,
    ascend_pod,
    chip_list,
    node,
    pod,
    shared_node,
    shared_pod,
)
from tests.support.lab import codes

PER_CARD = ("volcano-vgpu", "hami")
REGISTER = "hami.io/node-nvidia-register"


def inventory(lab):
    return lab.get("/inventory", "admin").json()


def members(lab):
    return {name: [each["nodeName"] for each in found["detail"]] for name, found in inventory(lab).items()}


def free_on_cards(found):
    return {
        each["nodeName"]: [(card["freeCores"], card["freeMemoryMib"]) for card in each["cards"]]
        for each in found["detail"]
    }


def annotated(built, key, text):
    built["metadata"]["annotations"] = {key: text}
    return built


def node_for_each_plugin():
    for name in PLUGIN_NAMES:
        yield shared_node(name, name)
        yield shared_pod(f"on-{name}", name, name, [(0, 30, 10240)])


def test_each_plugin_is_a_type_of_its_own_and_counts_physical_cards(lab):
    lab.load(node("whole", 2, pool="S"), *node_for_each_plugin())
    assert members(lab) == {"S": ["whole"]} | {f"S-{name}": [name] for name in PLUGIN_NAMES}
    found = inventory(lab)
    assert (found["S"]["sharing"], found["S"]["freeCores"], "#" in json.dumps(found)) == ("", 0, False)
    for name in PLUGIN_NAMES:
        got = found[f"S-{name}"]
        assert (got["sharing"], got["sliced"], got["deviceStr"]) == (name, False, RESOURCES[name])
        assert (got["capacity"], got["detail"][0]["allocatable"], got["deviceMemoryMib"]) == (2, 1, 16384)
        assert (got["freeCores"], got["freeCardMemoryMib"], got["largestFreeMemoryMib"]) == (170, 22528, 16384)
        assert free_on_cards(got)[name] == ([(70, 6144), (100, 16384)] if name in PER_CARD else [])


def test_two_shared_cards_advertised_as_20_refuse_3(lab):
    lab.load(*(shared_node(name, name) for name in PER_CARD))
    for name in PER_CARD:
        assert inventory(lab)[f"S-{name}"]["capacity"] == 2
        three, two = (lab.forecast(cards, deviceType=f"S-{name}") for cards in (3, 2))
        assert (three["verdict"], codes(three), two["verdict"]) == ("refused", ["size_not_offered"], "starts_now")


@pytest.mark.parametrize("usual", [True, False])
def test_declared_types_take_only_the_nodes_of_their_plugin(lab, usual):
    DeviceType.objects.create(name="plain", resource=GPU)
    for name in PLUGIN_NAMES:
        resource = RESOURCES[name] if usual or name == "cgpu" else GPU
        DeviceType.objects.create(name=name, resource=resource, sharing=name, node_selector={"gpuType": "S"})
    lab.load(node("whole", 2, pool="S"), *node_for_each_plugin())
    assert members(lab) == {"plain": ["whole"]} | {name: [name] for name in PLUGIN_NAMES}
    found = inventory(lab)
    assert {(found[name]["capacity"], found[name]["freeCardMemoryMib"]) for name in PLUGIN_NAMES} == {(2, 22528)}


def test_volcanos_memory_factor_is_found_from_a_label_or_set_by_hand(lab):
    labelled = shared_node("a", "volcano-vgpu", 1, 81920, "A", factor=20, labels={"nvidia.com/gpu.memory": "81920"})
    bare = shared_node("b", "volcano-vgpu", 1, 81920, "B", factor=20)
    pods = [shared_pod(name, name, "volcano-vgpu", [(0, 10, 20480)], factor=20) for name in "ab"]
    lab.load(labelled, bare, *pods)
    DeviceType.objects.filter(name="B-volcano-vgpu").update(memory_factor=20)
    assert [free_on_cards(each) for each in inventory(lab).values()] == [{"a": [(90, 61440)]}, {"b": [(90, 61440)]}]


def test_old_hami_annotations_and_a_pod_that_names_no_card(lab):
    register = "GPU-a,10,16384,100,NVIDIA-Tesla T4,0,true:GPU-b,10,16384,100,NVIDIA-Tesla T4,0,true:"
    lab.load(
        annotated(shared_node("a", "hami", pool=None), "4pd.io/node-nvidia-register", register),
        annotated(pod("old", "a", gpu=1), "4pd.io/vgpu-ids-new", "GPU-a[0-1],NVIDIA,4096,30:GPU-gone,NVIDIA,1,1:"),
        pod("silent", "a", gpu=1),
        shared_pod("ended", "a", "hami", [(0, 50, 1024)], phase="Succeeded"),
    )
    found = inventory(lab)["gpu-hami"]
    assert (found["model"], free_on_cards(found)) == ("NVIDIA-Tesla T4", {"a": [(70, 12288), (100, 0)]})


def test_errors_show_only_on_their_node(lab):
    sick, stopped, uninstalled = (shared_node(name, "hami") for name in ("sick", "stopped", "uninstalled"))
    notes = sick["metadata"]["annotations"]
    notes[REGISTER] = notes[REGISTER].replace(', "health": true', "", 1)
    stopped["status"]["allocatable"][GPU] = "0"
    uninstalled["status"]["capacity"][GPU] = uninstalled["status"]["allocatable"][GPU] = "2"
    overflowing = shared_node("overflowing", "volcano-vgpu")
    overflowing["status"]["capacity"]["volcano.sh/vgpu-memory"] = "0"
    lab.load(
        *(sick, stopped, uninstalled, overflowing, shared_node("well", "hami"), shared_node("host", "hami")),
        annotated(shared_node("garbled", "hami"), REGISTER, "[{"),
        annotated(pod("secret-name", "host"), "hami.io/vgpu-devices-allocated", "GPU-a,NVIDIA,lots,1:;"),
    )
    found = inventory(lab)
    nodes = {each["nodeName"]: each for shown in found.values() for each in shown["detail"]}
    assert {name: (each["capacity"], each["allocatable"], each["unhealthy"]) for name, each in nodes.items()} == {
        **{"well": (2, 2, 0), "sick": (2, 1, 1), "stopped": (2, 0, 2), "uninstalled": (2, 2, 0)},
        **{"host": (2, 0, 0), "garbled": (0, 0, 0), "overflowing": (0, 0, 0)},
    }
    assert (members(lab)["S"], found["S-hami"]["freeCores"]) == (["uninstalled"], 300)
    for name, words in (("garbled", "hami register"), ("host", "a pod's hami"), ("overflowing", "memory factor")):
        assert words in nodes[name]["unavailable"]["message"]
    assert "secret-name" not in json.dumps(found)


def test_a_type_has_one_card_size(lab):
    lab.load(
        *(shared_node(name, "hami", 1, size) for name, size in zip("abcd", (8192, 16384, 16384, 24576), strict=True))
    )
    found = inventory(lab)["S-hami"]
    assert (found["deviceMemoryMib"], free_on_cards(found)["a"]) == (16384, [(100, 8192)])
    DeviceType.objects.update(card_memory_mib=8192)
    assert inventory(lab)["S-hami"]["deviceMemoryMib"] == 8192


def test_totals_that_do_not_say_how_many_cards_need_a_declared_size(lab):
    built = shared_node("a", "cgpu", 4)
    del built["status"]["capacity"][f"{RESOURCES['cgpu']}_core"]
    lab.load(built, pod("p", "a", **{f"{RESOURCES['cgpu']}_memory_percent": 50}))
    assert "how many cards" in inventory(lab)["S-cgpu"]["detail"][0]["unavailable"]["message"]
    DeviceType.objects.update(card_memory_mib=16384)
    assert (inventory(lab)["S-cgpu"]["capacity"], inventory(lab)["S-cgpu"]["freeCardMemoryMib"]) == (4, 57344)


@pytest.mark.parametrize(
    ("fields", "wrong"),
    [
        ({"kind": "npu", "sharing": "hami"}, "sharing"),
        ({"sharing": "mps"}, "sharing"),
        ({"sharing": "cgpu"}, "resource"),
    ],
)
def test_an_invalid_sharing_setting_is_refused(db, fields, wrong):
    with pytest.raises(ValidationError) as caught:
        DeviceType(name="x", resource=GPU, **fields).full_clean()
    assert caught.value.message_dict.keys() == {wrong}


def test_rings(lab):
    lab.load(
        ascend_node("split", {2, 3, 4, 5}),
        ascend_pod("p", "split", [0, 1, 6, 7]),
        ascend_node("silent", None, pool="silent"),
        *(
            ascend_node(kind, {0, 7}, kind, pool=None, labels={"node.kubernetes.io/npu.chip.name": "910B3"})
            for kind in ("module-910b-8", "module-910b-16")
        ),
    )
    pools = load_inventory_snapshot(load_inventory(lab.cluster)).snapshot.pools
    assert {
        name: (pools[name].has_rings, [ring["freeIds"] for ring in found["detail"][0]["rings"]])
        for name, found in inventory(lab).items()
    } == {
        "A": (True, [[2, 3], [4, 5]]),
        "silent": (True, []),
        "Ascend910B3": (False, []),
        "Ascend910B3-module-910b-16": (True, [[0, 7], []]),
    }
    assert [lab.forecast(chips, deviceType="A")["verdict"] for chips in (2, 4)] == ["starts_now", "will_queue"]


def test_the_admin_shows_cards(lab):
    lab.load(shared_node("a", "hami"), shared_pod("p", "a", "hami", [(0, 30, 4096)]))
    client = Client()
    client.force_login(lab.user("admin"))
    page = client.get(f"/admin/resources/node/{Node.objects.get().pk}/change/").text
    assert "GPU-a-00: 70 of 100 %, 12288 of 16384 MiB" in page
    assert "#card" not in page
    assert (
        'name="memory_factor"' in client.get(f"/admin/resources/devicetype/{DeviceType.objects.get().pk}/change/").text
    )


def test_one_collection_from_a_real_api_server(real_lab):
    lists = {"DeviceInfo": {"DeviceList": {"huawei.com/Ascend910": chip_list([3, 4])}}}
    metadata = {"name": "mindx-dl-deviceinfo-npu", "namespace": "kube-system"}
    info = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"DeviceInfoCfg": json.dumps(lists)}}
    round_figure = shared_pod("round", "hami", "hami", [(1, 10, 3000)])  # The server spells it 3k.
    try:
        real_lab.load(
            *node_for_each_plugin(), round_figure, ascend_node("npu", None, resource="huawei.com/Ascend910"), info
        )
        version = load_inventory(real_lab.cluster).version
        real_lab.collect()
    finally:
        real_lab.api.delete(f"/api/v1/namespaces/kube-system/configmaps/{metadata['name']}")
    found = inventory(real_lab)
    assert free_on_cards(found["S-hami"]) == {"hami": [(70, 6144), (90, 13384)]}
    assert {found[f"S-{name}"]["freeCardMemoryMib"] for name in PLUGIN_NAMES if name != "hami"} == {22528}
    assert [ring["freeIds"] for ring in found["A"]["detail"][0]["rings"]] == [[3], [4]]
    assert load_inventory(real_lab.cluster).version == version, "an unchanged cluster was stored again"
