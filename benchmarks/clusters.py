"""Provides the benchmarks' clusters: a generated one, and a real etcd and kube-apiserver, both on loopback.

    with generated_cluster(folder, nodes=5000) as cluster:
        Cluster.objects.create(name="main", kubeconfig=str(cluster.kubeconfig))
        cluster.churn(50)  # This many pods come or go each second, until churn(0).
        cluster.add_pod("p", node_name(0), gpus=8)

Both hold the nodes and pods of `benchmarks.generated_objects`. The generated cluster is the sandbox's API server in a
process of its own, and holds more than a real one on the same machine could. Any kind can be created, listed and
watched, and a new Queue is Open. Nothing schedules, so a Volcano Job gets no pods. Its static pods are built from a
template as they are listed. They never change, and only a list of all namespaces without labels shows them.
"""

import csv
import itertools
import random
import secrets
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import msgspec

from benchmarks import generated_objects as objects
from sandbox import Api
from sandbox.apiserver.routes import Routes
from sandbox.apiserver.store import Store
from sandbox.cluster import BUILT_IN
from sandbox.credentials import write_kubeconfig
from sandbox.kinds import NAMESPACE, NODE, POD, QUEUE
from sandbox.loopback import HOST, LoopbackServer, Reply, Request
from tests.support.controlplane import ControlPlane

PODS_PER_NODE = 30
CHURNING_PODS = 200


@dataclass(frozen=True)
class Pods:
    """Adds and deletes external pods, on any API server."""

    kubeconfig: Path
    api: Api

    def add_pod(self, name: str, on: str, *, gpus: int = 0) -> None:
        self.api.post(POD.path(objects.NAMESPACE), objects.as_created(objects.pod(name, on, gpus=gpus)))

    def delete_pod(self, name: str) -> None:
        self.api.delete(POD.path(objects.NAMESPACE, name), {"gracePeriodSeconds": 0})


class GeneratedCluster(Pods):
    def churn(self, per_second: float) -> None:
        """Small pods without cards come and go on random nodes."""
        self.api.post("/churn", {"perSecond": per_second})


@contextmanager
def generated_cluster(folder: Path, *, nodes: int, pods_per_node: int = PODS_PER_NODE) -> Iterator[GeneratedCluster]:
    kubeconfig = folder / f"generated-{secrets.token_hex(4)}.kubeconfig"
    command = [sys.executable, "-m", "benchmarks.clusters", str(kubeconfig), str(nodes), str(pods_per_node)]
    root = Path(__file__).parent.parent
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root) as process:
        if not (process.stdout and process.stdout.readline()):
            raise RuntimeError("The generated cluster did not start.")
        api = Api(kubeconfig)
        try:
            yield GeneratedCluster(kubeconfig, api)
        finally:
            api.close()
            process.terminate()


class _Server:
    def __init__(self, nodes: int, pods_per_node: int, token: str) -> None:
        self._nodes, self._pods_per_node, self._churn_rate = nodes, pods_per_node, 0.0
        self._authorization = f"Bearer {token}"
        self._store = Store(remembered_changes=20_000)
        self._store.restore({"revision": 1, "objects": {NODE.plural: [objects.node(index) for index in range(nodes)]}})
        self._routes = Routes(self._store, token)

    def answer(self, request: Request) -> Reply:
        if request.headers.get("Authorization") != self._authorization:
            return Reply(401, b"{}")
        if request.parts == ["churn"]:
            self._churn_rate = msgspec.json.decode(request.body)["perSecond"]
            return Reply(200, b"{}")
        if request.parts == ["api", "v1", "pods"] and not request.query.keys() & {"watch", "labelSelector"}:
            return self._list_pods(request)
        reply = self._routes.answer(request)
        if request.method == "POST" and request.parts[-1] == QUEUE.plural and reply.status == 201:
            key = "", msgspec.json.decode(request.body)["metadata"]["name"]
            self._store.update(QUEUE, key, {"status": {"state": "Open"}}, merge=True, status=True)
        return reply

    def churn_for_ever(self) -> None:
        present: deque[str] = deque()
        rng, due = random.Random(1), time.monotonic()
        for number in itertools.count():
            while not (rate := self._churn_rate):
                time.sleep(0.05)
                due = time.monotonic()
            due += 1 / rate
            time.sleep(max(0, due - time.monotonic()))
            if len(present) > CHURNING_PODS:
                self._store.delete(POD, (objects.NAMESPACE, present.popleft()), {"gracePeriodSeconds": 0})
            else:
                present.append(f"churn-{number}")
                on = objects.node_name(rng.randrange(self._nodes))
                self._store.create(POD, objects.NAMESPACE, objects.pod(present[-1], on))

    def _list_pods(self, request: Request) -> Reply:
        """Lists the static pods, and then those in the store."""
        token, total = request.query.get("continue", "static:0"), self._nodes * self._pods_per_node
        if not token.startswith("static:"):
            return self._routes.answer(request)
        if (first := int(token.removeprefix("static:"))) == total:
            query = {key: value for key, value in request.query.items() if key != "continue"}
            return self._routes.answer(replace(request, query=query))
        end = min(total, first + int(request.query.get("limit", total)))
        metadata = {"resourceVersion": str(self._store.revision), "continue": f"static:{end}"}
        items = [_static_pod(*divmod(number, self._pods_per_node)) for number in range(first, end)]
        page = {"kind": "PodList", "apiVersion": "v1", "metadata": metadata, "items": items}
        return Reply(200, msgspec.json.encode(page), "application/json")


def _static_pod(index: int, slot: int) -> msgspec.Raw:
    name, on = f"service-7d9f8b6c5d-{index:05}-{slot:02}", objects.node_name(index)
    return msgspec.Raw(
        name.encode().join(_template(**objects.static_pod_size(index, slot))).replace(b"@N", on.encode(), 1)
    )


@cache
def _template(**size: int) -> list[bytes]:
    return msgspec.json.encode(objects.pod("@P", "@N", **size)).split(b"@P")


def _serve(kubeconfig: Path, nodes: int, pods_per_node: int) -> None:
    token = secrets.token_urlsafe(32)
    cluster = _Server(nodes, pods_per_node, token)
    server = LoopbackServer(cluster.answer)
    server.start()
    write_kubeconfig(kubeconfig, server=f"http://{HOST}:{server.port}", token=token)
    Api(kubeconfig).load([*BUILT_IN, {"kind": NAMESPACE.name, "metadata": {"name": objects.NAMESPACE}}])
    threading.Thread(target=cluster.churn_for_ever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()  # The read ends when the benchmark does, however that comes about.


@dataclass(frozen=True)
class RealCluster(Pods):
    nodes: int
    closing: threading.Event = field(default_factory=threading.Event)

    def churn(self, per_second: float) -> None:
        """Makes pods come and go as the generated cluster does, but until the cluster ends."""
        if per_second:
            threading.Thread(target=self._churn, args=(per_second,), daemon=True).start()

    def _churn(self, per_second: float) -> None:
        present: deque[str] = deque()
        rng, began = random.Random(1), time.monotonic()
        for number in itertools.count():
            if self.closing.wait(max(0, began + number / per_second - time.monotonic())):
                return
            if len(present) > CHURNING_PODS:
                self.delete_pod(present.popleft())
            else:
                present.append(f"churn-{number}")
                self.add_pod(present[-1], objects.node_name(rng.randrange(self.nodes)))


@contextmanager
def real_cluster(
    folder: Path, *, nodes: int, pods_per_node: int, node_list: Path | None = None
) -> Iterator[RealCluster]:
    """`node_list` is a CSV file with the columns gpu_model, gpu_capacity_num and cpu_num. `nodes` of them are taken."""
    rows = list(csv.DictReader(node_list.read_text().splitlines()))[:nodes] if node_list else []

    def load(index: int) -> None:
        node = objects.node(index)
        if rows:
            row = rows[index]
            node = objects.node(
                index, model=row["gpu_model"], gpus=int(row["gpu_capacity_num"]), cpus=int(row["cpu_num"])
            )
        plane.api.post(NODE.path(), objects.as_created(node))
        for slot in range(pods_per_node):
            pod = objects.pod(f"pod-{index}-{slot}", objects.node_name(index), **objects.static_pod_size(index, slot))
            plane.api.post(POD.path(objects.NAMESPACE), objects.as_created(pod))

    with ControlPlane(folder / "control-plane") as plane:  # type: ignore[no-untyped-call]
        plane.api.post(NAMESPACE.path(), {"metadata": {"name": objects.NAMESPACE}})
        cluster = RealCluster(plane.kubeconfig, plane.api, len(rows) or nodes)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(load, range(cluster.nodes)))
        try:
            yield cluster
        finally:
            cluster.closing.set()
            time.sleep(0.2)  # This lets the churn's last request end.


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
