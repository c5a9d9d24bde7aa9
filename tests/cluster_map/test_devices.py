"""Which state each device is in."""

import pytest

from resources.models import DeviceType
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes, later


def entry(lab, name="a", user="owner"):
    return lab.get(f"/cluster-map/main/nodes/{name}", user).json()["deviceTypes"][0]


def states(lab, name="a", user="owner"):
    devices = entry(lab, name, user)["devices"]
    assert devices.pop("total") == sum(devices.values())
    return {state: count for state, count in devices.items() if count}


@pytest.mark.parametrize(
    ("host", "asked", "expected"),
    [
        pytest.param({}, {"gpu": 3}, {"others": 3, "free": 5}, id="partly used"),
        pytest.param({"healthy": 6}, {"gpu": 3}, {"others": 3, "free": 3, "unhealthy": 2}, id="unhealthy"),
        pytest.param({"healthy": 7}, {"gpu": 8}, {"others": 7, "unhealthy": 1}, id="failed under a pod"),
        pytest.param({"cordoned": True}, {"gpu": 3, "cpu": 72}, {"others": 3, "unavailable": 5}, id="cordoned"),
        pytest.param({"taints": ["nvidia.com/gpu"]}, {"gpu": 1}, {"others": 1, "free": 7}, id="tolerated taint"),
        pytest.param({"cpu": "many"}, {"gpu": 1}, {"others": 1, "unavailable": 7}, id="unreadable"),
        pytest.param({}, {"gpu": 1, "cpu": 63}, {"others": 1, "free": 2, "stranded": 5}, id="short of CPU"),
        pytest.param({}, {"memory": "240Gi"}, {"free": 1, "stranded": 7}, id="short of memory"),
        pytest.param({"pods": "1"}, {"gpu": 1}, {"others": 1, "stranded": 7}, id="no pod slot"),
        pytest.param({"pods": "2"}, {"gpu": 1}, {"others": 1, "free": 7}, id="one pod slot serves all"),
    ],
)
def test_each_device_is_in_one_state(lab, host, asked, expected):
    lab.load(node("a", **host), pod("p", "a", **asked))
    assert states(lab) == expected


@pytest.mark.parametrize("asked", [{"cpu": 63}, {"memory": "200Gi"}, {"cpu": 50, "memory": "230Gi"}])
def test_free_is_the_largest_default_job_that_starts_now(lab, asked):
    lab.load(node("a"), pod("p", "a", **asked))
    free = states(lab)["free"]
    assert lab.forecast(free)["verdict"] == "starts_now"
    assert codes(lab.forecast(free + 1)) == ["cpu_or_memory_busy"]


def test_the_map_says_what_strands_devices(lab):
    lab.load(node("a"), pod("p", "a", cpu=70))
    message = "The node has 2 CPUs left, and by default a job gets at least 4 CPUs per device."
    assert entry(lab)["stranded"] == {"shortOf": ["cpu"], "message": message}


def test_a_missing_extra_resource_strands_devices(lab):
    lab.load(node("a"))
    DeviceType.objects.update(extra_resources={"rdma/hca": 1})
    assert (states(lab), entry(lab)["stranded"]["shortOf"]) == ({"stranded": 8}, ["rdma/hca"])


@pytest.mark.parametrize(
    ("host", "code", "words"),
    [
        ({"cordoned": True}, "cordoned", "cordoned"),
        ({"ready": False}, "not_ready", "not ready"),
        ({"taints": ["repair"]}, "tainted", "repair"),
    ],
)
def test_the_map_says_why_a_node_is_unavailable(lab, host, code, words):
    lab.load(node("a", **host))
    found = entry(lab)
    assert (found["unavailable"]["code"], found["cpuMillis"]) == (code, {"total": 72_000, "taken": 0, "free": 0})
    assert words in found["unavailable"]["message"]


def test_mine_depends_on_the_viewer(lab):
    lab.load(node("a"), pod("p", "a", gpu=1))
    lab.start(2)
    lab.start(4, user="teammate")
    lab.collect()
    assert states(lab) == {"mine": 2, "others": 5, "free": 1}
    assert states(lab, user="teammate") == {"mine": 4, "others": 3, "free": 1}
    assert states(lab, user="admin") == {"others": 7, "free": 1}


def test_a_job_counts_once_from_admission_until_its_pod_is_gone(lab):
    lab.load(node("a"))
    assert states(lab) == {"free": 8}
    job = lab.submit(3)
    lab.work("admit")
    assert (states(lab, user="teammate"), entry(lab)["heldDevices"]) == ({"others": 3, "free": 5}, 3)
    for _ in range(4):
        assert states(lab) == {"mine": 3, "free": 5}
        lab.step()
    assert (lab.states(job), entry(lab)["heldDevices"]) == (["running"], 0)

    lab.post(f"/jobs/{job}/cancel")
    for _ in range(4):
        lab.work("track", collect=False)
        lab.controllers.settle()
    assert (lab.states(job), states(lab)) == (["cancelled"], {"mine": 3, "free": 5})
    lab.collect()
    assert states(lab) == {"free": 8}


def test_an_ended_pod_is_not_credited_with_an_external_pods_devices(lab):
    lab.load(node("a"))
    job = lab.start(3)
    lab.api.delete(
        f"/api/v1/namespaces/berth-vision/pods/{lab.pods(job)[0]['metadata']['name']}", {"gracePeriodSeconds": 0}
    )
    with later(10):
        lab.load(pod("p", "a", gpu=2))
        assert states(lab) == {"others": 2, "free": 6}


def test_a_parameter_server_takes_no_devices(lab):
    lab.load(*(node(name, 2) for name in "abc"), pod("p", "c", gpu=2), pod("q", "c", cpu=9), rule="flexible")
    job = lab.start(2, 2, kind="distributed", framework="tensorflow", parameterServers=1)
    lab.collect()
    assert [states(lab, name) for name in "abc"] == [{"mine": 2}, {"mine": 2}, {"others": 2}]
    jobs = lab.get("/cluster-map/main/nodes/c").json()["jobs"]
    assert [(each["id"], each["devices"]) for each in jobs] == [(job, 0)]
