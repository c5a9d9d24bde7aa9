"""Tests the resources that each plugin requests for a share, and the quota keys that limit them."""

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from resources.models import DeviceType
from sharing.plugins import PLUGIN_NAMES, PLUGINS, ShareUnits
from tests.support.cluster_objects import RESOURCES

CGPU = RESOURCES["cgpu"]


def plugin(name, factor=1):
    return PLUGINS[name](RESOURCES[name], factor)


@pytest.mark.parametrize(
    ("name", "resources"),
    [
        ("volcano-vgpu", {"volcano.sh/vgpu-number": 2, "volcano.sh/vgpu-cores": 20, "volcano.sh/vgpu-memory": 2048}),
        ("hami", {"nvidia.com/gpu": 2, "nvidia.com/gpucores": 20, "nvidia.com/gpumem": 2048}),
        ("totals", {"nvidia.com/vgpu": 2, "nvidia.com/vcore": 40, "nvidia.com/vmemory": 4096}),
        ("mgpu", {"vke.volcengine.com/mgpu-core": 40, "vke.volcengine.com/mgpu-memory": 4096}),
        ("cgpu", {CGPU: 2, f"{CGPU}_core": 40, f"{CGPU}_memory": 4}),
    ],
)
def test_two_cards_of_20_percent_and_2_gib(name, resources):
    assert plugin(name).pod_request(2, 20, 2048, []).resources == resources
    assert plugin(name).resources == resources.keys()


def test_only_hami_has_its_own_scheduler_and_pins_cards():
    requests = {name: plugin(name).pod_request(2, 20, 2048, ["GPU-a", "GPU-b"]) for name in PLUGIN_NAMES}
    assert {
        name: (ask.scheduler, ask.annotations) for name, ask in requests.items() if ask.scheduler or ask.annotations
    } == {
        "hami": ("hami-scheduler", {"nvidia.com/use-gpuuuid": "GPU-a,GPU-b"}),
        "mgpu": ("", {"vke.volcengine.com/container-multiple-gpu": "2"}),
    }
    assert plugin("hami").pod_request(1, 20, 2048, []).annotations == {}
    assert [name for name in PLUGIN_NAMES if plugin(name).max_nodes] == ["hami"]


@pytest.mark.parametrize(("memory", "sent"), [(4000, 400), (16384, 1638), (3, 1)])
def test_memory_is_sent_in_units_of_the_factor_and_never_as_zero(memory, sent):
    assert plugin("volcano-vgpu", 10).pod_request(1, 1, memory, []).resources["volcano.sh/vgpu-memory"] == sent


def test_smallest_units():
    assert plugin("hami", 10).units(1) == ShareUnits(1, 1, 10, 10)
    assert plugin("cgpu").units(1) == ShareUnits(5, 5, 1024, 1024)
    assert [plugin("mgpu").units(cards) for cards in (1, 2)] == [
        ShareUnits(1, 1, 256, 1, 8),
        ShareUnits(1, 1, 1024, 1, 8),
    ]


def test_hami_limits_only_what_it_or_kubernetes_counts():
    keys = plugin("hami", 10).quota_keys(40, 200, 32768)
    assert keys.queue == {"nvidia.com/gpu": 40}
    assert keys.resource_quota == {
        "requests.nvidia.com/gpu": 40,
        "limits.nvidia.com/gpucores": 200,
        "limits.nvidia.com/gpumem": 3277,
    }


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from(PLUGIN_NAMES),
    st.integers(1, 16),
    st.lists(st.tuples(st.integers(1, 8), st.integers(1, 100), st.integers(1024, 81920)), min_size=1, max_size=6),
)
def test_quota_keys_let_through_all_that_the_quota_covers(name, factor, pods):
    chosen = plugin(name, factor)
    quota = [sum(cards * (1, cores, memory)[part] for cards, cores, memory in pods) for part in range(3)]
    keys = chosen.quota_keys(*quota)
    for key, limit in (*keys.queue.items(), *keys.resource_quota.items()):
        resource = key.removeprefix("requests.").removeprefix("limits.")
        by_hami = key.startswith("limits.")
        assert (
            sum(chosen.pod_request(*pod, []).resources[resource] * (pod[0] if by_hami else 1) for pod in pods) <= limit
        )


def test_an_unknown_plugin_is_refused():
    with pytest.raises(ValidationError, match="'mps' is not a valid choice"):
        DeviceType(name="shared", resource="nvidia.com/gpu", sharing="mps").clean_fields()
