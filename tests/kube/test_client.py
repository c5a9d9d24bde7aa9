import socket

import pytest

from kube import client, kinds
from kube.errors import Conflict, NotFound, Unavailable
from sandbox import Sandbox
from sandbox.credentials import write_kubeconfig
from tests.support.cluster_objects import node


@pytest.fixture
def box(tmp_path):
    with Sandbox(tmp_path, items=[node(f"n{index}") for index in range(7)], threads=False) as box:
        yield box


def test_a_list_follows_its_pages(box, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 3)
    names = [each.metadata.name for each in client.connect(str(box.kubeconfig)).list(kinds.NODES)]
    assert names == [f"n{index}" for index in range(7)]


def test_a_delete_spares_a_later_object_of_the_same_name(box):
    connection = client.connect(str(box.kubeconfig))
    with pytest.raises(Conflict):
        connection.delete(kinds.NODES, "n0", uid="an-earlier-one")
    connection.delete(kinds.NODES, "n0", uid=connection.get(kinds.NODES, "n0").metadata.uid)
    with pytest.raises(NotFound):
        connection.get(kinds.NODES, "n0")


def test_a_server_that_accepts_and_never_answers_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "READ_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        write_kubeconfig(tmp_path / "config", server=f"http://127.0.0.1:{silent.getsockname()[1]}", token="none")
        with pytest.raises(Unavailable, match="timed out"):
            list(client.connect(str(tmp_path / "config")).list(kinds.NODES))


def test_without_a_path_it_uses_kubeconfig_from_the_environment(box, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(box.kubeconfig))
    assert client.connect().get(kinds.NODES, "n1").metadata.name == "n1"


def test_missing_credentials_say_where_berth_looked(tmp_path):
    with pytest.raises(Unavailable, match="no kubeconfig at"):
        client.connect(str(tmp_path / "absent"))
    with pytest.raises(Unavailable, match="in-cluster credentials"):
        client.connect()


def test_a_broken_kubeconfig_is_not_quoted(tmp_path):
    (tmp_path / "config").write_text('users: [{user: {token: "hunter2}}]')
    with pytest.raises(Unavailable, match="cannot load the kubeconfig") as failure:
        client.connect(str(tmp_path / "config"))
    assert "hunter2" not in failure.value.message


def test_a_kubeconfig_that_cannot_be_looked_for_is_an_outage_and_no_crash(tmp_path):
    with pytest.raises(Unavailable, match="cannot read the kubeconfig"):
        client.connect(str(tmp_path / ("x" * 300)))
