"""Tests the sandbox's API server, mostly through the official client."""

import json
import stat

import pytest
from kubernetes import client, config

from sandbox import Api, ApiError, Sandbox
from sandbox.apiserver.store import MAX_CHANGES
from sandbox.credentials import write_kubeconfig
from sandbox.demo_data import GPU, make_node, make_pod
from sandbox.kinds import QUEUE
from sandbox.objects import get_name, get_uid, is_terminating
from tests.sandbox.helpers import JOBS, PODS, job, list_pods, stepped, submit, task
from tests.support.cluster_objects import node, pod

RAW = {"_preload_content": False, "_request_timeout": (2, 5)}
NODES = "/api/v1/nodes"


@pytest.fixture
def box(tmp_path):
    nodes = [make_node("n1", 8, labels={"tier": "a"}), make_node("n2", 8, labels={"tier": "b"}), make_node("n3")]
    with stepped(tmp_path, nodes) as box:
        yield box


@pytest.fixture
def core(box):
    with config.new_client_from_config(str(box.kubeconfig)) as connection:
        yield client.CoreV1Api(connection)


def names(reply):
    return [get_name(item) for item in json.loads(reply.data)["items"]]


def refusal(call, *arguments):
    with pytest.raises(ApiError) as caught:
        call(*arguments)
    return caught.value


def test_only_the_holder_of_the_private_kubeconfig_gets_in(box, tmp_path):
    assert stat.S_IMODE(box.kubeconfig.stat().st_mode) == 0o600
    write_kubeconfig(tmp_path / "other", server=box.url, token="wrong")
    assert refusal(Api(tmp_path / "other").get, "/api/v1/nodes").status == 401


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("tier", ["n1", "n2"]),
        ("!tier", ["n3"]),
        ("tier=a", ["n1"]),
        ("tier!=a", ["n2", "n3"]),
        ("tier in (a, b),kubernetes.io/hostname notin (n1)", ["n2"]),
    ],
)
def test_label_selectors(core, selector, expected):
    assert names(core.list_node(label_selector=selector, **RAW)) == expected


def test_field_selectors_across_namespaces(box, core):
    done = make_pod("x", "done", "n1", 1) | {"status": {"phase": "Succeeded"}}
    box.api.load([done, make_pod("y", "busy", "n1", 1), make_pod("y", "far", "n2", 1)])
    selector = "status.phase!=Succeeded,spec.nodeName=n1"
    assert names(core.list_pod_for_all_namespaces(field_selector=selector, **RAW)) == ["busy"]


def test_lists_come_in_pages(core):
    first = core.list_node(limit=2)
    second = core.list_node(limit=2, _continue=json.loads(core.list_node(limit=2, **RAW).data)["metadata"]["continue"])
    assert [node.metadata.name for node in first.items + second.items] == ["n1", "n2", "n3"]


def test_a_refusal_is_a_status_object(core):
    with pytest.raises(client.ApiException) as caught:
        core.create_namespace({"metadata": {"name": "default"}})
    assert (caught.value.status, json.loads(caught.value.body)["reason"]) == (409, "AlreadyExists")


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/api/v1/namespaces/absent/secrets", {"metadata": {"name": "a"}}, 404),
        ("/api/v1/namespaces", {"metadata": {"name": "Capital"}}, 422),
        ("/api/v1/namespaces", {"metadata": {"name": "a", "labels": {"b": "two words"}}}, 422),
        ("/api/v1/namespaces", {"metadata": "a"}, 400),
        ("/api/v1/widgets", {"metadata": {"name": "a"}}, 404),
        (PODS, {"metadata": {"name": "a"}, "spec": {}}, 422),
        (JOBS, job("a"), 400),
        (JOBS, job("a", task(), queue="absent"), 400),
        (JOBS, job("a", task(), minAvailable=2), 400),
        (JOBS, job("a", task(), plugins={"unheard-of": []}), 400),
        (JOBS, job("a" * 60, task()), 400),
    ],
)
def test_bad_objects_are_refused(box, path, body, status):
    assert refusal(box.api.post, path, body).status == status


def test_a_new_queue_takes_jobs_only_once_it_is_open(box):
    box.api.post(QUEUE.path(), {"metadata": {"name": "q"}})
    assert "state `Open`" in refusal(box.api.post, JOBS, job("a", task(replicas=2), queue="q")).message
    box.controllers.queues.step()
    spec = box.api.post(JOBS, job("a", task(replicas=2), queue="q", maxRetry=0))["spec"]
    assert (spec["minAvailable"], spec["maxRetry"], spec["schedulerName"]) == (2, 3, "volcano")


def test_a_dry_run_fills_in_requests_and_stores_nothing(box):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: 2}}}
    pod = box.api.post(f"{PODS}?dryRun=All", {"metadata": {"name": "a"}, "spec": {"containers": [container]}})
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {GPU: "2"}
    assert box.api.list(PODS) == []


def test_status_changes_only_through_its_subresource(box):
    change = {"spec": {"unschedulable": True}, "status": {"allocatable": {GPU: "1"}}}
    assert box.api.patch("/api/v1/nodes/n1", change)["status"]["allocatable"][GPU] == "8"
    node = box.api.patch("/api/v1/nodes/n2/status", change)
    assert (node["spec"], node["status"]["allocatable"][GPU]) == ({}, "1")


def test_deletion_honours_a_uid_precondition(box):
    created = box.api.post(JOBS, job("a", task()))
    assert refusal(box.api.delete, f"{JOBS}/a", {"preconditions": {"uid": "another"}}).status == 409
    box.api.delete(f"{JOBS}/a", {"preconditions": {"uid": get_uid(created)}})
    assert box.api.list(JOBS) == []


def test_dependents_are_deleted_in_the_background_and_other_policies_are_refused(box):
    submit(box, "a", task())
    assert refusal(box.api.delete, f"{JOBS}/a?propagationPolicy=Orphan").status == 422
    box.api.delete(f"{JOBS}/a?propagationPolicy=Background")
    assert box.api.list(JOBS) == []
    assert is_terminating(list_pods(box, "a")[0])
    box.controllers.settle()
    assert list_pods(box, "a") == []


def test_loaded_pods_stay_as_they_were_dumped_until_deleted(box):
    leaving = make_pod("default", "leaving", "n1", 1)
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    box.api.load([leaving, make_pod("default", "staying", "n1", 1)])
    box.controllers.settle()
    assert [is_terminating(pod) for pod in box.api.list(PODS)] == [True, False]
    box.api.delete(f"{PODS}/staying")
    box.controllers.settle()
    assert [get_name(pod) for pod in box.api.list(PODS)] == ["leaving"]


@pytest.fixture
def api(tmp_path):
    with Sandbox(tmp_path, items=[node("a")], threads=False) as box:
        yield box.api


def version(api):
    return api.get(NODES)["metadata"]["resourceVersion"]


def watch(api, path, since, more=""):
    content = api.raw("GET", f"{path}?watch=true&timeoutSeconds=1&resourceVersion={since}{more}")
    return [(event["type"], event["object"]) for event in map(json.loads, content.splitlines())]


def test_a_watch_tells_what_enters_changes_in_and_leaves_its_selection_and_then_a_bookmark(api):
    since = version(api)
    api.load([pod("p", "a"), pod("elsewhere", "b"), node("b")])
    api.patch("/api/v1/namespaces/others/pods/p/status", {"status": {"phase": "Succeeded"}})
    selection = "&allowWatchBookmarks=true&fieldSelector=spec.nodeName%3Da,status.phase!%3DSucceeded"
    events = watch(api, "/api/v1/pods", since, selection)
    assert [kind for kind, _ in events] == ["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    assert [item["metadata"]["resourceVersion"] for _, item in events[2:]] == [version(api)] * 2


def test_a_watch_from_a_forgotten_or_a_future_version_is_told_so(api):
    since = version(api)
    for number in range(MAX_CHANGES + 1):
        api.patch(f"{NODES}/a", {"metadata": {"labels": {"count": str(number)}}})
    assert [(kind, status["code"]) for kind, status in watch(api, NODES, since)] == [("ERROR", 410)]
    assert [(kind, status["code"]) for kind, status in watch(api, NODES, 10**9)] == [("ERROR", 504)]
