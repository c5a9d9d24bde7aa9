"""Starts and stops everything that the drill runs."""

import json
import threading
from contextlib import ExitStack

import yaml

from sandbox.credentials import write_kubeconfig
from tests.drill import workload
from tests.drill.observers import PodCounter, RecordingRuntime
from tests.drill.workload import Clients
from tests.support.controlplane import ControlPlane
from tests.support.processes import COMPOSE, Service, run, site_environment
from tests.support.proxies import FaultProxy
from tests.support.servers import Redis

_REPLICAS = {"web": 2, "worker": COMPOSE["worker"]["deploy"]["replicas"], "collector": 1, "planner": 1, "beat": 1}


class Stack:
    """Only Berth goes through the proxy. Each process writes its log into `folder`."""

    def __init__(self, folder, database):
        self.folder, self.home, self.database = folder, folder / "home", database
        self.scenarios = {}

    def __enter__(self):
        with ExitStack() as cleanup:
            self._start_cluster(cleanup)
            self._start_berth(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def service(self, role, name):
        return Service(role, name, self._environment, self.folder)

    def _start_cluster(self, cleanup):
        self.plane = cleanup.enter_context(ControlPlane(self.folder / "cluster"))
        self.plane.api.load(workload.nodes())
        self.kubelet, self.pods = RecordingRuntime(self.scenarios), PodCounter(self.plane.api, self.scenarios)
        cleanup.enter_context(self.plane.fake_controllers(runtime=self.kubelet))
        direct = yaml.safe_load(self.plane.kubeconfig.read_text())
        authority = direct["clusters"][0]["cluster"]["certificate-authority"]
        self.proxy = cleanup.enter_context(FaultProxy(self.plane.url, authority))
        write_kubeconfig(self.folder / "kubeconfig", server=self.proxy.url, token=direct["users"][0]["user"]["token"])
        _repeat(self.pods.sample, cleanup)

    def _start_berth(self, cleanup):
        cleanup.enter_context(self.database)
        self.redis = cleanup.enter_context(Redis())
        self._environment = site_environment(self.home, self.database, self.redis, "tests.drill.settings")
        run(COMPOSE["migrate"]["command"], self._environment)
        run(["berth-admin", "apply", "-"], self._environment, json.dumps(workload.site(self.folder / "kubeconfig")))
        tokens = run(["berth-admin", "token", *workload.USER_QUOTAS], self._environment).split()
        self.services = [
            cleanup.enter_context(self.service(role, f"{role}-{number + 1}"))
            for role, count in _REPLICAS.items()
            for number in range(count)
        ]
        for service in self.services:
            service.await_health()
            _repeat(service.revive, cleanup)
        ports = [service.port for service in self.services if service.role == "web"]
        self.clients = cleanup.enter_context(Clients(ports, dict(zip(workload.USER_QUOTAS, tokens, strict=True))))
        self.clients.store_secrets()
        _repeat(self.clients.read_promises, cleanup)


def _repeat(action, cleanup):
    stopping = threading.Event()

    def loop():
        while not stopping.wait(0.5):
            action()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(stopping.set)
