"""The fake controllers do what a real Volcano was seen to do in the same situations."""

import pytest

from sandbox.demo_data import GPU, make_node, make_pod
from sandbox.kinds import QUEUE, RESOURCE_QUOTA
from sandbox.objects import get_condition, get_phase, get_uid, is_terminating
from tests.sandbox.helpers import (
    JOBS,
    PODS,
    end_pod,
    find_group,
    job,
    job_phase,
    list_events,
    list_nodes,
    list_pods,
    pod_rule,
    read_log,
    stepped,
    submit,
    task,
)
from tests.support.controlplane import ControlPlane
from tests.support.processes import wait_until


@pytest.fixture
def box(tmp_path):
    with stepped(tmp_path) as box:
        yield box


def phases(box, name):
    group = find_group(box, name)
    return job_phase(box, name), group and get_phase(group), [get_phase(pod) for pod in list_pods(box, name)]


def test_a_job_that_fits_is_bound_runs_and_completes(box):
    box.api.post(JOBS, job("a", task(replicas=2, gpus=8)))
    box.controllers.step()
    box.controllers.step()
    assert phases(box, "a") == ("Pending", "Running", ["Pending", "Pending"])
    assert list_nodes(box, "a") == ["n1", "n2"]

    box.controllers.settle()
    assert phases(box, "a") == ("Running", "Running", ["Running", "Running"])
    assert get_condition(find_group(box, "a"), "Unschedulable")["status"] == "True"

    end_pod(box, "a-worker-0", "Succeeded")
    end_pod(box, "a-worker-1", "Succeeded")
    box.controllers.settle()
    assert phases(box, "a") == ("Completed", None, ["Succeeded", "Succeeded"])
    assert "succeeded" not in box.api.get(f"{JOBS}/a")["status"]


def test_without_a_policy_a_failed_worker_leaves_the_job_running(box):
    submit(box, "a", task(replicas=2, gpus=8))
    end_pod(box, "a-worker-0", "Failed")
    box.controllers.settle()
    assert phases(box, "a") == ("Running", "Unknown", ["Failed", "Running"])


@pytest.mark.parametrize(("action", "ending"), [("RestartJob", "Failed"), ("TerminateJob", "Terminated")])
def test_a_policy_ends_the_job_while_the_other_worker_is_still_terminating(box, action, ending):
    submit(box, "a", task(replicas=2, gpus=8), maxRetry=1, policies=[{"event": "PodFailed", "action": action}])
    end_pod(box, "a-worker-0", "Failed")
    box.controllers.step()
    box.controllers.step()
    assert phases(box, "a") == (ending, None, ["Failed", "Running"])
    assert [is_terminating(pod) for pod in list_pods(box, "a")] == [False, True]

    box.controllers.settle()
    assert phases(box, "a") == (ending, None, ["Failed"])


def test_max_retry_counts_attempts(box):
    submit(box, "a", task(script="exit 3"), maxRetry=3, policies=[{"event": "PodFailed", "action": "RestartJob"}])
    (pod,) = list_pods(box, "a")
    assert job_phase(box, "a") == "Failed"
    assert pod["metadata"]["annotations"]["volcano.sh/job-retry-count"] == "2"


def test_a_deleted_pod_comes_back_under_its_name(box):
    submit(box, "a", task(replicas=2, gpus=8))
    first = box.api.delete(f"{PODS}/a-worker-0", {"gracePeriodSeconds": 0})
    box.controllers.step()
    assert phases(box, "a") == ("Pending", "Running", ["Pending", "Running"])
    assert get_uid(box.api.get(f"{PODS}/a-worker-0")) != get_uid(first)


def test_an_eviction_policy_sees_a_deleted_pod(box):
    submit(box, "a", task(replicas=2), policies=[{"events": ["PodEvicted"], "action": "TerminateJob"}])
    box.api.delete(f"{PODS}/a-worker-0")
    box.controllers.settle()
    assert phases(box, "a") == ("Terminated", None, [])


def test_a_finished_master_completes_the_job(box):
    master = task("master", script="exit 0") | {"policies": [{"event": "TaskCompleted", "action": "CompleteJob"}]}
    submit(box, "a", master, task())
    assert phases(box, "a") == ("Completed", None, ["Succeeded"])


def test_a_job_over_its_queues_capability_gets_no_pods(box):
    box.api.patch(QUEUE.path(name="default"), {"spec": {"capability": {GPU: "4"}}})
    submit(box, "a", task(gpus=8))
    assert phases(box, "a") == ("Pending", "Pending", [])
    assert list_events(box, find_group(box, "a"))[0].startswith("Unschedulable: queue resource quota insufficient")


def test_a_job_over_a_resource_quota_gets_part_of_its_pods_and_none_is_bound(box):
    quota = {"metadata": {"name": "gpus"}, "spec": {"hard": {f"requests.{GPU}": "8"}}}
    box.api.post(RESOURCE_QUOTA.path("default"), quota)
    submit(box, "a", task(replicas=2, gpus=8))
    assert phases(box, "a") == ("Pending", "Inqueue", ["Pending"])
    assert list_nodes(box, "a") == [None]
    (event,) = list_events(box, box.api.get(f"{JOBS}/a"))
    assert event.startswith("FailedCreate")
    assert "exceeded quota" in event

    box.controllers.jobs.give_up_seconds = 0
    box.controllers.settle()
    assert phases(box, "a") == ("Terminated", None, [])


def test_an_unplaceable_job_locks_out_a_small_one(box):
    box.api.load([make_pod("others", "busy", "n1", 2)])
    submit(box, "big", task(replicas=3, gpus=8))
    submit(box, "small", task(replicas=3, gpus=2))
    assert list_nodes(box, "big") == [None, None, None]
    assert f"Insufficient {GPU}" in get_condition(list_pods(box, "big")[2], "PodScheduled")["message"]
    assert phases(box, "small") == ("Pending", "Pending", [])
    assert list_events(box, find_group(box, "small"))[0].startswith("Unschedulable: resource in cluster is overused")


@pytest.mark.parametrize(
    ("workers", "gpus", "apart", "starts"),
    [
        (1, 5, True, True),
        (2, 2, True, True),
        (2, 3, True, True),
        (1, 6, True, False),
        (2, 4, True, False),
        (3, 2, True, False),
        (3, 2, False, True),
    ],
)
def test_on_nodes_with_five_and_three_free(tmp_path, workers, gpus, apart, starts):
    items = [make_node("n1", 8), make_node("n2", 7), make_pod("x", "p1", "n1", 3), make_pod("x", "p2", "n2", 4)]
    with stepped(tmp_path, items) as box:
        submit(box, "a", task(replicas=workers, gpus=gpus, affinity=pod_rule("podAntiAffinity", "a") if apart else {}))
        assert job_phase(box, "a") == ("Running" if starts else "Pending")
        assert any(list_nodes(box, "a")) == starts


ON_N3 = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n3"]}]}


@pytest.mark.parametrize(
    "wish",
    [
        {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ON_N3]}},
        {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": ON_N3}]},
    ],
)
def test_node_affinity_decides_the_node(box, wish):
    submit(box, "a", task(affinity={"nodeAffinity": wish}))
    assert list_nodes(box, "a") == ["n3"]


def test_pod_affinity_keeps_a_gang_in_one_rack(tmp_path):
    racks = {"n1": "east", "n2": "west", "n3": "east"}
    with stepped(tmp_path, [make_node(name, 8, labels={"rack": rack}) for name, rack in racks.items()]) as box:
        submit(box, "a", task(replicas=2, gpus=8, affinity=pod_rule("podAffinity", "a", "rack")))
        assert list_nodes(box, "a") == ["n1", "n3"]


def test_taints_cordons_and_pod_slots_keep_pods_away(box):
    box.api.patch("/api/v1/nodes/n1", {"spec": {"taints": [{"key": "mine", "effect": "NoSchedule"}]}})
    box.api.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": True}})
    box.api.patch("/api/v1/nodes/n3/status", {"status": {"allocatable": {"pods": "0"}}})
    submit(box, "a", task())
    submit(box, "b", task(tolerations=[{"key": "mine", "operator": "Exists"}]))
    assert (list_nodes(box, "a"), list_nodes(box, "b")) == ([None], ["n1"])


def test_the_pytorch_plugin_gives_each_pod_its_rank_and_name(box):
    script = "echo $MASTER_ADDR $MASTER_PORT $WORLD_SIZE $RANK $VC_WORKER_HOSTS; sleep 99"
    submit(box, "pt", task("master", script=script), task(script=script), plugins={"pytorch": []})
    for rank, name in enumerate(["pt-master-0", "pt-worker-0"]):
        spec = box.api.get(f"{PODS}/{name}")["spec"]
        assert (spec["hostname"], spec["subdomain"]) == (name, "pt")
        assert box.api.raw("GET", f"{PODS}/{name}/log").decode() == f"pt-master-0.pt 23456 2 {rank} pt-worker-0.pt\n"


@pytest.mark.parametrize(
    ("plugin", "variable", "value"),
    [
        ("env", "VC_TASK_INDEX", "0"),
        ("mpi", "MPI_HOST", "a-worker-0.a,a-worker-1.a"),
        (
            "tensorflow",
            "TF_CONFIG",
            '{"cluster":{"worker":["a-worker-0.a:2222","a-worker-1.a:2222"]},"task":{"type":"master","index":0}}',
        ),
    ],
)
def test_plugins_inject_their_variables(box, plugin, variable, value):
    submit(box, "a", task("master", script=f"echo ${variable}"), task(replicas=2), plugins={plugin: []})
    assert box.api.raw("GET", f"{PODS}/a-master-0/log").decode() == f"{value}\n"


def test_deleting_a_job_removes_all_that_was_made_for_it(box):
    submit(box, "a", task("master"), task(), plugins={"mpi": []})
    made = [f"/api/v1/{plural}" for plural in ("pods", "secrets", "configmaps", "services")]
    assert [len(box.api.list(path)) for path in made] == [2, 1, 1, 1]
    box.api.delete(f"{JOBS}/a")
    box.controllers.settle()
    assert [len(box.api.list(path)) for path in made] == [0, 0, 0, 0]
    assert find_group(box, "a") is None


@pytest.mark.controlplane
def test_a_job_runs_to_its_end_and_its_log_is_read(tmp_path):
    script = "echo rank $RANK; echo done"
    with ControlPlane(tmp_path) as plane, plane.fake_controllers():
        plane.api.load([make_node("n1", 8), make_node("n2", 8)])
        tasks = task("master", gpus=8, script=script), task(gpus=8, script=script)
        plane.api.post(JOBS, job("pt", *tasks, plugins={"pytorch": []}))

        assert wait_until(lambda: job_phase(plane, "pt") == "Completed", 30, pause=0.02)
        assert read_log(plane, "pt-worker-0") == b"rank 1\ndone\n"
        assert read_log(plane, "pt-worker-0", "timestamps=true").endswith(b"Z done\n")

        plane.api.delete(f"{JOBS}/pt")
        assert wait_until(lambda: not list_pods(plane, "pt"), 30, pause=0.02)
