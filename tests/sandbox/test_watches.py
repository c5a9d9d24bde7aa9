import json

import pytest

from sandbox import Sandbox
from sandbox.apiserver.store import REMEMBERED_CHANGES
from tests.support.cluster_objects import node, pod

NODES = "/api/v1/nodes"


@pytest.fixture
def api(tmp_path):
    with Sandbox(tmp_path, items=[node("a")], stand_ins=False) as box:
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
    for number in range(REMEMBERED_CHANGES + 1):
        api.patch(f"{NODES}/a", {"metadata": {"labels": {"count": str(number)}}})
    assert [(kind, status["code"]) for kind, status in watch(api, NODES, since)] == [("ERROR", 410)]
    assert [(kind, status["code"]) for kind, status in watch(api, NODES, 10**9)] == [("ERROR", 504)]
