"""A real etcd and kube-apiserver on loopback, loaded with the nodes and pods of `benchmarks.generated_objects`."""

import csv
import itertools
import random
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import generated_objects as objects
from benchmarks.generated import CHURNING_PODS, Pods
from sandbox.kinds import NAMESPACE, NODE, POD
from tests.support.controlplane import ControlPlane


@dataclass(frozen=True)
class RealCluster(Pods):
    nodes: int
    closing: threading.Event = field(default_factory=threading.Event)

    def churn(self, per_second: float) -> None:
        """As the generated cluster's, but until the cluster ends."""
        if per_second:
            threading.Thread(target=self._churn, args=(per_second,), daemon=True).start()

    def _churn(self, per_second: float) -> None:
        present: deque[str] = deque()
        chance, began = random.Random(1), time.monotonic()
        for number in itertools.count():
            if self.closing.wait(max(0, began + number / per_second - time.monotonic())):
                return
            if len(present) > CHURNING_PODS:
                self.delete_pod(present.popleft())
            else:
                present.append(f"churn-{number}")
                self.add_pod(present[-1], objects.node_name(chance.randrange(self.nodes)))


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
            pod = objects.pod(f"pod-{index}-{slot}", objects.node_name(index), **objects.standing_pod_size(index, slot))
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
            time.sleep(0.2)  # Lets a request of the churn end.
