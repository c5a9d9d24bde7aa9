"""Tests how the fake controllers hand out shared cards and Ascend chips."""

import json

import pytest

from sandbox.cards import VOLCANO_VGPU, Hami
from sandbox.chips import ASCEND_910, allot_chips, format_chips, parse_chips
from sandbox.demo_data import (
    GPU,
    NPU,
    demo_items,
    make_ascend_node,
    make_ascend_pod,
    make_node,
    make_vgpu_node,
    make_vgpu_pod,
)
from sandbox.kinds import CONFIG_MAP, POLICY, POLICY_BINDING, RESOURCE_QUOTA
from sandbox.objects import get_annotations
from tests.sandbox.helpers import JOBS, job_phase, list_nodes, list_pods, stepped, submit, task

NUMBER, MEMORY, CORES = VOLCANO_VGPU.resources
HAMI_REGISTERS = [
    "a,10,8000,100,NVIDIA-A100,0,true:b,10,8000,100,NVIDIA-A100,0,true:c,10,8000,100,NVIDIA-A100,0,false:",
    "a,10,8000,100,NVIDIA-A100,0,true,0,hami-core:b,10,8000,100,NVIDIA-A100,0,true,1,hami-core:",
    json.dumps(
        [
            {"id": name, "count": 10, "devmem": 8000, "devcore": 100} | ({"health": True} if name != "c" else {})
            for name in "abc"
        ]
    ),
]


def asking(amounts, *, annotations=None, limits_only=False, **more):
    amounts = {name: str(amount) for name, amount in amounts.items()}
    built = task(container={"resources": {"limits": amounts, "requests": {} if limits_only else amounts}}, **more)
    built["template"]["metadata"] = {"annotations": annotations or {}}
    return built


def pod_asking(amounts, **more):
    template = asking(amounts, **more)["template"]
    return {**template, "metadata": {**template["metadata"], "name": "p"}}


def given(box, name, key):
    return [get_annotations(pod).get(key) for pod in list_pods(box, name)]


def hami_node(register):
    node = make_node("n1", 30)
    node["metadata"]["annotations"] = {Hami.register: register}
    return node


def test_a_share_needs_its_memory_on_one_card(tmp_path):
    gib = 1024 // 4
    busy = make_vgpu_pod("other", "busy", "n1", [0, 1], cores=10, units=10 * gib)
    with stepped(tmp_path, [make_vgpu_node("n1", 2, 16384, factor=4), busy]) as box:
        submit(box, "seven", asking({NUMBER: 1, MEMORY: 7 * gib, CORES: 20}))
        submit(box, "six", asking({NUMBER: 2, MEMORY: 6 * gib, CORES: 20}))
        assert list_nodes(box, "seven") == [None]
        assert given(box, "six", VOLCANO_VGPU.assigned) == ["GPU-n1-1,NVIDIA,1536,20:GPU-n1-0,NVIDIA,1536,20:"]


def test_a_gang_that_does_not_fit_gives_its_cards_back(tmp_path):
    with stepped(tmp_path, [make_vgpu_node("n1", 2, 1000)]) as box:
        submit(box, "three", asking({NUMBER: 1, MEMORY: 600}, replicas=3))
        submit(box, "one", asking({NUMBER: 2, MEMORY: 1, CORES: 100}))
        assert (list_nodes(box, "three"), list_nodes(box, "one")) == ([None] * 3, ["n1"])


@pytest.mark.parametrize(
    ("held", "asked", "result"),
    [
        ([], {NUMBER: 1}, "1000,0"),
        ([], {NUMBER: 2, MEMORY: 1}, None),
        ([60], {NUMBER: 1, MEMORY: 1, CORES: 40}, "1,40"),
        ([60], {NUMBER: 1, MEMORY: 1, CORES: 41}, None),
        ([0], {NUMBER: 1, MEMORY: 1, CORES: 100}, None),
        ([100], {NUMBER: 1, MEMORY: 1}, None),
        ([1] * 10, {NUMBER: 1, MEMORY: 1}, None),
    ],
)
def test_volcanos_rules_for_one_card(held, asked, result):
    others = [make_vgpu_pod("other", "busy", "n1", [0], cores=cores, units=1) for cores in held]
    answer = VOLCANO_VGPU.allot(pod_asking(asked), make_vgpu_node("n1", 1, 1000), others)
    assert (None if isinstance(answer, str) else answer[VOLCANO_VGPU.assigned]) == (
        result and f"GPU-n1-0,NVIDIA,{result}:"
    )


@pytest.mark.parametrize("register", HAMI_REGISTERS)
def test_hami_reads_each_format_and_skips_unhealthy_cards(register):
    hami, node = Hami(memory_factor=10), hami_node(register)
    pod = pod_asking({GPU: 2, "nvidia.com/gpumem": 300}, initContainers=[{"name": "git"}])
    assert hami.allot(pod, node, [])[Hami.assigned] == ";a,NVIDIA,3000,0:b,NVIDIA,3000,0:;"
    assert hami.allot(pod_asking({GPU: 1}), node, [])[Hami.assigned] == "a,NVIDIA,8000,100:;"
    assert hami.allot(pod_asking({GPU: 3}), node, []) == "not enough gpu fitted on this node"


def test_hami_places_its_pods_one_by_one_on_the_cards_they_name(tmp_path):
    amounts, wish = {GPU: 1, "nvidia.com/gpumem": 5000, "nvidia.com/gpucores": 30}, {"nvidia.com/use-gpuuuid": "b"}
    with stepped(tmp_path, [hami_node(HAMI_REGISTERS[0])]) as box:
        submit(box, "volcano", asking(amounts, limits_only=True))
        submit(
            box, "hami", asking(amounts, annotations=wish, limits_only=True, replicas=2, schedulerName="hami-scheduler")
        )
        assert list_nodes(box, "volcano") == [None]
        assert given(box, "hami", Hami.assigned) == ["b,NVIDIA,5000,30:;", None]


def test_totals_are_ordinary_resources(tmp_path):
    node = make_node("n1", 20, resource="nvidia.com/vgpu")
    node["status"]["allocatable"]["nvidia.com/vcore"] = "200"
    with stepped(tmp_path, [node]) as box:
        for name, cores in (("a", 150), ("b", 60), ("c", 50)):
            submit(box, name, asking({"nvidia.com/vgpu": 2, "nvidia.com/vcore": cores}))
        assert [job_phase(box, name) for name in "abc"] == ["Running", "Pending", "Running"]


@pytest.mark.parametrize(
    ("server", "free", "count", "chips"),
    [
        (None, {2, 3, 4, 5}, 4, None),
        (None, {2, 3, 4, 5}, 2, {2, 3}),
        (None, {3, 4}, 2, None),
        (None, {0, 1, 2, 3, 7}, 1, {7}),
        (None, range(8), 3, None),
        (None, range(8), 8, range(8)),
        ("half", range(4), 4, range(4)),
        ("module-910b-8", {2, 3, 4, 5, 7}, 5, {2, 3, 4, 5, 7}),
        ("module-910b-16", range(4, 12), 8, None),
        ("module-910b-16", range(3, 13), 10, range(3, 13)),
        ("module-910b-16", range(12), 10, None),
        ("module-910b-16", range(16), 9, None),
    ],
)
def test_chips_lie_within_rings(server, free, count, chips):
    others = [make_ascend_pod("other", "busy", "n1", sorted(set(range(16)) - set(free)))]
    pod = pod_asking({ASCEND_910: count}, nodeSelector={"accelerator-type": server})
    answer = allot_chips(pod, make_ascend_node("n1", 16), others, None)
    assert (None if isinstance(answer, str) else parse_chips(answer[ASCEND_910])) == (chips and set(chips))


def test_the_device_plugins_report_is_heeded_and_kept_up(tmp_path):
    lists = {ASCEND_910: format_chips(range(1, 8)), f"{ASCEND_910}-Unhealthy": "Ascend910-0"}
    metadata = {"name": "mindx-dl-deviceinfo-n1", "namespace": "kube-system"}
    report = {
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"DeviceInfoCfg": json.dumps({"DeviceInfo": {"DeviceList": lists}})},
    }
    with stepped(tmp_path, [make_ascend_node("n1"), report]) as box:
        submit(box, "a", asking({ASCEND_910: 4}))
        assert given(box, "a", "huawei.com/AscendReal") == [format_chips(range(4, 8))]
        published = json.loads(box.api.get(CONFIG_MAP.path_of(report))["data"]["DeviceInfoCfg"])
        assert published["DeviceInfo"]["DeviceList"] == lists | {ASCEND_910: format_chips([1, 2, 3])}


def test_the_demos_rings(tmp_path):
    with stepped(tmp_path, demo_items()) as box:

        def free():
            return parse_chips(get_annotations(box.api.get("/api/v1/nodes/atlas02"))[NPU])

        submit(box, "split", asking({ASCEND_910: 4}))
        submit(box, "whole", asking({NPU: 4}))
        assert (list_nodes(box, "split"), list_nodes(box, "whole"), free()) == ([None], ["atlas02"], {2, 3})
        box.api.delete(f"{JOBS}/whole")
        box.controllers.settle()
        assert free() == set(range(2, 8))


@pytest.mark.parametrize("kind", [CONFIG_MAP, RESOURCE_QUOTA, POLICY, POLICY_BINDING], ids=lambda kind: kind.name)
def test_plain_kinds_are_stored(tmp_path, kind):
    with stepped(tmp_path, []) as box:
        collection = kind.path("default" if kind.namespaced else "")
        created = box.api.post(collection, {"metadata": {"name": "x"}})
        box.api.call("PUT", f"{collection}/x", created | {"spec": {"a": 1}})
        box.api.patch(f"{collection}/x", {"spec": {"b": 2}})
        assert [item["spec"] for item in box.api.list(collection)] == [{"a": 1, "b": 2}]
        box.api.delete(f"{collection}/x")
        assert box.api.find(f"{collection}/x") is None
