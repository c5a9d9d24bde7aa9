"""Credentials change while a connection is in use, as it is by a watch or a log stream."""

import json
import threading
import time
from pathlib import Path

import pytest
import yaml

from kube import client, credentials, informer, kinds
from kube.errors import Unavailable
from sandbox import Sandbox
from sandbox.credentials import write_certificate
from tests.support.cluster_objects import node
from tests.support.processes import wait_until


class Site:
    def __init__(self, box, folder):
        self.box, self.folder = box, folder
        self.config = yaml.safe_load(box.kubeconfig.read_text())
        self.token = self.config["users"][0]["user"]["token"]

    def connect(self, **user):
        self.config["users"][0]["user"] = user
        (self.folder / "config").write_text(json.dumps(self.config))
        return client.connect(str(self.folder / "config"))

    def with_plugin(self, script="echo >>runs; cat answer"):
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
        return self.connect(exec=plugin)

    def plugin_gives(self, token):
        answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}}
        (self.folder / "answer").write_text(json.dumps(answer))


@pytest.fixture
def site(tmp_path):
    with Sandbox(tmp_path / "sandbox", items=[node("a")], threads=False) as box:
        yield Site(box, tmp_path)


def test_a_token_file_is_read_again(site):
    (site.folder / "token").write_text("expired")
    connection = site.connect(tokenFile="token")
    with pytest.raises(Unavailable, match="Unauthorized"):
        connection.get(kinds.NODES, "a")
    (site.folder / "token").unlink()
    with pytest.raises(Unavailable):
        connection.get(kinds.NODES, "a")
    (site.folder / "token").write_text(f"{site.token}\n")
    assert connection.get(kinds.NODES, "a")


def test_a_plugin_that_failed_is_run_again(site):
    with pytest.raises(Unavailable, match="exec plugin gave no credentials"):
        site.with_plugin()
    site.plugin_gives(site.token)
    assert client.connect(str(site.folder / "config")).get(kinds.NODES, "a")


def test_a_plugin_that_hangs_is_ended_with_its_children(site, monkeypatch, caplog):
    monkeypatch.setattr(credentials, "PLUGIN_SECONDS", 0.2, raising=False)
    began = time.monotonic()
    with pytest.raises(Unavailable, match="exec plugin gave no credentials"):
        site.with_plugin("sleep 30; true")
    assert time.monotonic() - began < 20
    assert "sh did not finish within 0.2 s" in caplog.text


def test_a_refused_token_is_replaced_within_the_call_but_not_for_every_call(site, monkeypatch):
    site.plugin_gives("revoked")
    connection = site.with_plugin()
    monkeypatch.setattr(client, "RELOAD_SECONDS", 3600, raising=False)
    for _ in range(5):
        with pytest.raises(Unavailable, match="Unauthorized"):
            connection.get(kinds.NODES, "a")
    assert len((site.folder / "runs").read_text()) == 2
    site.plugin_gives(site.token)
    monkeypatch.setattr(client, "RELOAD_SECONDS", 0)
    assert connection.create(kinds.NAMESPACES, {"metadata": {"name": "new"}}).metadata.name == "new"


def test_a_watch_recovers(site, monkeypatch, caplog):
    monkeypatch.setattr(client, "RELOAD_SECONDS", 0, raising=False)
    site.plugin_gives("revoked")
    source, proven = informer.Source(kinds.NODES, lambda *_: None, list), threading.Event()
    nodes = informer.Watch(site.with_plugin(), source, cluster="main", on_sync=proven.set)
    nodes.start()
    try:
        assert wait_until(lambda: "Unauthorized" in caplog.text, 20, pause=0.02)
        site.plugin_gives(site.token)
        assert proven.wait(20)
    finally:
        nodes.stop()


def test_a_certificate_authority_is_read_again(control_plane, tmp_path):
    config, (authority, _) = yaml.safe_load(control_plane.kubeconfig.read_text()), write_certificate(tmp_path)
    config["clusters"][0]["cluster"] = {"server": control_plane.url, "certificate-authority": str(authority)}
    (tmp_path / "config").write_text(json.dumps(config))
    connection = client.connect(str(tmp_path / "config"))
    with pytest.raises(Unavailable, match="certificate verify failed"):
        connection.get(kinds.NAMESPACES, "default")
    authority.write_bytes(Path(control_plane.certificate[0]).read_bytes())
    assert connection.get(kinds.NAMESPACES, "default")
