"""Tests ring sizes, and the ids of free chips from each source."""

import json
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube.ascend import CHIP_NAME, chip_ids, ring_size
from kube.errors import Rejected, Unavailable
from kube.store import list_cluster
from tests.support.cluster_objects import ascend_node, ascend_pod, chip_list, pod

A910 = "huawei.com/Ascend910"


def read(server, *pods, info=None, failure=None):
    """Lists the node `a` through a connection that serves these objects."""
    maps = [{"metadata": {"name": "mindx-dl-deviceinfo-a"}, "data": {"DeviceInfoCfg": info}}] if info else []
    served = {"nodes": [server], "pods": pods, "configmaps": [{"metadata": {"name": "a"}}, *maps], "podgroups": []}

    def listed(kind, **query):
        if failure and kind.plural == "configmaps":
            raise failure
        return [msgspec.convert(each, kind.struct) for each in served.get(kind.plural, ())]

    return list_cluster(SimpleNamespace(list=listed), installation="").nodes[0]


def device_info(**lists):
    named = {A910 + ("" if name == "free" else f"-{name}"): chip_list(chips) for name, chips in lists.items()}
    return json.dumps({"DeviceInfo": {"DeviceList": named}, "CheckCode": "x"})


def server(installed=None):
    built = ascend_node("a", None, resource=A910)
    if installed:
        built["metadata"]["annotations"] = {
            "baseDeviceInfos": json.dumps({f"Ascend910-{chip}": {"IP": ""} for chip in installed})
        }
    return built


def holding(chips):
    return ascend_pod("p", "a", chips, resource=A910)


@pytest.mark.parametrize(
    ("labels", "resource", "chips", "size"),
    [
        ({"accelerator-type": "module"}, A910, 8, 4),
        ({"accelerator-type": "half"}, A910, 4, 0),
        ({"accelerator-type": "module-910b-8"}, A910, 8, 0),
        ({"accelerator-type": "module-910b-16"}, A910, 16, 8),
        ({"accelerator-type": "card-910b-infer"}, A910, 8, 0),
        ({CHIP_NAME: "910ProB"}, A910, 8, 4),
        ({CHIP_NAME: "910B3"}, A910, 8, 0),
        ({CHIP_NAME: "910B2C"}, "huawei.com/npu", 16, 8),
        ({CHIP_NAME: "310P3"}, "huawei.com/npu", 8, 0),
        ({}, "npu.huawei.com/NPU", 8, 4),
        ({"accelerator-type": "module"}, "nvidia.com/gpu", 8, 0),
    ],
)
def test_ring_size(labels, resource, chips, size):
    assert ring_size(labels, resource, chips) == size


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.sets(st.integers(0, 15)), st.sampled_from(["Ascend910-{}", " npu-{}", "Ascend910-2c-100-{}"]))
def test_a_list_of_chips_reads_back(chips, layout):
    assert chip_ids(",".join(map(layout.format, chips))) == chips


def test_the_node_annotation_less_what_pods_took_since():
    assert read(ascend_node("a", {2, 3, 4, 5}), ascend_pod("p", "a", [5])).free_chips == [2, 3, 4]
    assert read(ascend_node("a", set())).free_chips == []


def test_the_free_list_of_the_config_map():
    assert read(server(), info=device_info(free=[2, 3, 4, 5], NetworkUnhealthy=[5])).free_chips == [2, 3, 4]


def test_installed_chips_less_faults_and_pods():
    moved = holding([0, 1])
    moved["metadata"]["annotations"]["huawei.com/AscendReal"] = chip_list([2, 3])
    info = device_info(free=[], Unhealthy=[7], Recovering=[6])
    assert read(server(range(8)), moved, info=info).free_chips == [0, 1, 4, 5]


def test_pods_alone_suffice_if_each_names_its_chips():
    assert read(server(), holding([0, 7])).free_chips == [1, 2, 3, 4, 5, 6]
    assert read(server(range(8)), holding([0, 7]), pod("silent", "a", **{A910: 1})).free_chips is None


def test_forbidden_config_maps_leave_counts():
    got = read(server(), info=device_info(free=[2]), failure=Rejected("forbidden", status=403))
    assert (got.free_chips, got.unreadable) == (None, "")


def test_an_outage_is_not_taken_for_a_prohibition():
    with pytest.raises(Unavailable):
        read(server(), failure=Unavailable("timed out"))


@pytest.mark.parametrize("info", ["{", "[]", json.dumps({"DeviceInfo": {"DeviceList": {A910: "two"}}})])
def test_unreadable_device_info_excludes_the_node(info):
    assert read(server(), info=info).unreadable
