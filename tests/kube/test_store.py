"""A cache that events keep up to date equals a fresh listing."""

import json
from types import SimpleNamespace

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from kube import kinds, labels
from kube.pods import PodRecordBuilder, effective_request
from kube.store import ClusterListing, InformerCache, list_cluster
from tests.cluster_limits.objects import GPUS, neighbour, queue, quota
from tests.support.cluster_objects import (
    NPU,
    ascend_node,
    ascend_pod,
    chip_list,
    container,
    node,
    pod,
    shared_node,
    shared_pod,
)

OURS = {labels.INSTALLATION: "us", labels.JOB: "7", labels.ATTEMPT: "1"}
NODE_NAMES = "abc"


def labelled(item, given_labels):
    return {**item, "metadata": {**item["metadata"], "labels": given_labels}}


def resized(item, cpu):
    return {**item, "status": {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}}


def nodes(name):
    plain = [node(name), node(name, healthy=6), node(name, cordoned=True), node(name, memory="lots")]
    return [*plain, shared_node(name, "hami"), shared_node(name, "volcano-vgpu"), ascend_node(name, range(8))]


def pods(name, on):
    return [
        *(pod(name, on, gpu=1, phase=phase) for phase in ("Running", "Succeeded")),
        *(pod(name, on, gpu=count) for count in (2, 3, f"bad-{name}")),
        pod(name, "", gpu=2),
        neighbour(name, on, namespace="others", group="g", cpu=3),
        pod(name, on, gpu=2, spec={"initContainers": [container("i", gpu=4)]}),
        pod(name, on, gpu=2, spec={"initContainers": [container("i", gpu=4, restart="Always")]}),
        pod(name, on, gpu=2, spec={"overhead": {"cpu": "1"}}),
        pod(name, on, gpu=2, spec={"resources": {"requests": {"cpu": "3"}}}),
        resized(pod(name, on, gpu=2), "9"),
        labelled(pod(name, on, gpu=2), OURS),
        shared_pod(name, on, "hami", [(0, 30, 2048)]),
        shared_pod(name, on, "volcano-vgpu", [(1, 20, 1024)]),
        ascend_pod(name, on, [2, 3]),
    ]


def groups(name):
    group = {
        "metadata": {"name": name, "namespace": "others"},
        "spec": {"minResources": {"cpu": "2"}},
        "status": {"phase": "Inqueue"},
    }
    return [group, labelled(group, OURS), {**group, "status": {"phase": "Running"}}]


def device_info(name, free):
    text = json.dumps({"DeviceInfo": {"DeviceList": {NPU: chip_list(free)}}})
    return {"metadata": {"name": f"mindx-dl-deviceinfo-{name}"}, "data": {"DeviceInfoCfg": text}}


OBJECTS = {
    kinds.NODES: [each for name in NODE_NAMES for each in nodes(name)],
    kinds.PODS: [each for name in "pqrs" for on in NODE_NAMES for each in pods(name, on)],
    kinds.POD_GROUPS: [*groups("g"), *groups("h")],
    kinds.DEVICE_INFOS: [device_info(name, free) for name in NODE_NAMES for free in ([0, 1], [4, 5, 6])],
    kinds.RESOURCE_QUOTAS: [quota({GPUS: 4}, "q", "others", scopes=each) for each in ([], ["Terminating"])],
    kinds.QUEUES: [queue("default"), queue("default", capability={"cpu": "9"})],
}
EVENTS = st.one_of(
    st.tuples(
        st.just(kind),
        st.sampled_from([msgspec.convert(each, kind.struct) for each in items]),
        st.sampled_from(["put", "put", "put", "delete", "delete unseen, and list again"]),
    )
    for kind, items in OBJECTS.items()
)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.lists(EVENTS, min_size=1, max_size=6), min_size=5, max_size=15))
def test_any_sequence_of_events_gives_the_same_as_a_fresh_listing(bursts):
    cache, states, cluster = InformerCache("us"), {}, {kind: {} for kind in OBJECTS}
    stores = dict(zip(OBJECTS, (cache.nodes, cache.pods, cache.pod_groups, cache.device_infos), strict=False))
    stores |= cache.limits.stores
    connection = SimpleNamespace(list=lambda kind, **_: [item for _, item in sorted(cluster.get(kind, {}).items())])
    for burst in bursts:
        for kind, item, action in burst:
            cluster[kind][item.metadata.name] = item
            if action != "put":
                del cluster[kind][item.metadata.name]
            if action in ("put", "delete"):
                stores[kind].put(item, deleted=action == "delete")
            else:
                stores[kind].replace(cluster[kind].values())
        changed, waiting = cache.take_changes()
        states |= changed
        kept = ClusterListing([state for _, state in sorted(states.items()) if state], *waiting, cache.get_limits())
        assert kept == list_cluster(connection, installation="us")


def test_pods_share_a_record_only_if_they_ask_for_the_same():
    readable = [msgspec.convert(each, kinds.PODS.struct) for each in pods("p", "a") if "bad" not in str(each)]
    build = PodRecordBuilder("us").build
    assert [build(each).request for each in readable] == [effective_request(each) for each in readable]
    first, second = (msgspec.convert(pod(name, name, gpu=1), kinds.PODS.struct) for name in "ab")
    assert build(first) is build(second)


def test_only_the_touched_node_is_counted_again_and_a_heartbeat_touches_none():
    cache, beating = InformerCache("us"), node("a")
    cache.nodes.replace(msgspec.convert([beating, node("b")], list[kinds.NODES.struct]))
    cache.take_changes()
    beating["metadata"]["resourceVersion"] = "2"
    beating["status"]["conditions"][0]["lastHeartbeatTime"] = "2026-01-01T00:00:00Z"
    assert not cache.nodes.put(msgspec.convert(beating, kinds.NODES.struct))
    assert cache.pods.put(msgspec.convert(pod("p", "b", gpu=1), kinds.PODS.struct))
    assert list(cache.take_changes()[0]) == ["b"]
