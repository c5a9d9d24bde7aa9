"""`berth-admin demo --cluster-dump`."""

import json
import subprocess

import pytest
from django.core.management import CommandError, call_command

from accounts.models import User
from berth.demo.dumps import KUBECTL, DumpError, read_dump
from berth.management.commands.demo import _demo_cluster
from quotas.models import ProjectCluster, ProjectQuota
from resources.models import Cluster, Node
from sandbox.demo_data import demo_items, make_node, make_pod

SECRET = "hunter2-do-not-keep"
READINGS = ("name", "labels", "taints", "cordoned", "capacity", "allocatable", "requested", "cards", "free_chips")


def build_dump(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=4, ensure_ascii=False)


def pod_with_secrets(node):
    """Returns a pod with the secret in every field where people leave one."""
    pod = make_pod("team", "telling", node, 1)
    pod["metadata"] |= {"labels": {"token": SECRET}, "annotations": {"last-applied": SECRET, "note": "训练"}}
    leaks = {"env": [{"name": "TOKEN", "value": SECRET}], "args": [SECRET], "image": SECRET}
    pod["spec"]["containers"][0] |= leaks
    pod["spec"]["initContainers"] = [{"name": "first", **leaks}]
    ended = {"name": "first", "state": {"terminated": {"exitCode": 0, "message": SECRET}}}
    pod["status"] |= {"message": SECRET, "initContainerStatuses": [ended]}
    return pod


@pytest.fixture
def home(db, settings, tmp_path):
    settings.BERTH_HOME = tmp_path
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_powershells_files_read_alike(encoding):
    text = build_dump(make_node("a", 8), pod_with_secrets("a"))
    assert read_dump(text.replace("\n", "\r\n").encode(encoding)) == read_dump(text.encode())


def test_only_pods_that_hold_room_are_kept():
    ended = make_pod("team", "ended", "a", 1) | {"status": {"phase": "Succeeded"}}
    pods = [ended, make_pod("team", "waiting", "", 1), make_pod("team", "lost", "gone", 1), pod_with_secrets("a")]
    dump = read_dump(build_dump(make_node("a", 8), {"kind": "Secret", "data": {"a": SECRET}}, *pods).encode())
    assert [pod["metadata"]["name"] for pod in dump.pods] == ["telling"]
    assert SECRET not in repr(dump)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is empty"),
        ("apiVersion: v1\nitems: []", "begins with 'apiVersion: v1'"),
        (build_dump(make_node("a"))[:-40], "truncated"),
        (json.dumps(make_node("a")), "no `items`"),
        (build_dump(make_pod("team", "p", "a", 1)), "holds no nodes"),
        (build_dump({"metadata": {"name": "a"}}), "what kind of object item 1"),
        (build_dump(make_node("a"), make_node("b") | {"spec": {"taints": 3}}), r"item 2: .*spec\.taints"),
    ],
    ids=lambda each: each[:20],
)
def test_anything_else_is_refused_with_the_cause(text, complaint):
    with pytest.raises(DumpError, match=complaint):
        read_dump(text.encode())


def test_the_command_names_the_file_and_how_to_make_it(home):
    (home / "dump").write_text("NAME  STATUS\nnode/a  Ready")
    with pytest.raises(CommandError, match=f"dump is not kubectl's JSON.*{KUBECTL}"):
        call_command("demo", cluster_dump=str(home / "dump"))
    with pytest.raises(CommandError, match="absent cannot be read: No such file"):
        call_command("demo", cluster_dump=str(home / "absent"))


def test_a_folder_keeps_its_dump_until_it_is_given_a_newer_one(home):
    def start(*nodes):
        with _demo_cluster(read_dump(build_dump(*nodes).encode()) if nodes else None):
            quota = ProjectQuota.objects.get(project__name="vision").devices
            return list(Node.objects.values_list("name", flat=True)), quota, (home / "demo-passwords.json").read_text()

    with pytest.raises(CommandError, match='"a" already exists'):
        start(make_node("a", 8), make_node("a", 8))
    first = start(make_node("a", 8))
    assert start() == first == (["a"], 8, first[2])
    assert start(make_node("b", 4)) == (["b"], 4, first[2])
    ProjectQuota.objects.update(devices=3)
    assert start(make_node("c", 2)) == (["c"], 3, first[2])  # An edited quota stays.


def test_the_made_up_clusters_folder_is_not_overwritten(home):
    Cluster.objects.create(name="sandbox", simulated=True)
    dump = read_dump(build_dump(make_node("a")).encode())
    with pytest.raises(CommandError, match="another BERTH_HOME"), _demo_cluster(dump):
        pass


@pytest.mark.controlplane
def test_kubectls_dump_shows_what_the_cluster_itself_does(real_lab, control_plane, home):
    real_lab.load(*demo_items(), pod_with_secrets("t4-02"))
    real_lab.api.delete("/api/v1/namespaces/search/pods/ranker-serve")  # The pod stays, as terminating.
    real_lab.api.patch(
        "/api/v1/nodes/t4-01/status", {"status": {"addresses": [{"type": "Hostname", "address": SECRET}]}}
    )
    real_lab.collect()
    live = list(Node.objects.order_by("name").values(*READINGS))
    options = [f"--kubeconfig={control_plane.kubeconfig}", f"--cache-dir={home / 'cache'}"]
    content = subprocess.check_output([*KUBECTL.split(), *options])
    assert SECRET.encode() in content

    ProjectCluster.objects.all().delete()
    real_lab.cluster.delete()
    User.objects.all().delete()
    with _demo_cluster(read_dump(content)):
        assert list(Node.objects.order_by("name").values(*READINGS)) == live
        assert Cluster.objects.get().kubeconfig == str(home / "sandbox/kubeconfig")
    assert not [file for file in home.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
