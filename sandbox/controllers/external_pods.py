"""Makes external pods come and go, so that the demo's counts of free devices change."""

import random
import threading
import time

from sandbox.amounts import pod_demand
from sandbox.client import Api
from sandbox.controllers.base import Controller
from sandbox.controllers.placement import ClusterView, filter_node, is_unplaced
from sandbox.demo_data import EXTERNAL_POD_LABEL, EXTERNAL_WORKLOADS, SHARED_NODES, make_transient_pod
from sandbox.kinds import JOB, NODE, POD
from sandbox.objects import Json, dig, get_labels, is_terminating

PAUSE_SECONDS = (8, 20)
AVERAGE_COUNT = 9


class ExternalPods(Controller):
    component = "external-pods"

    def __init__(self, api: Api, binding_lock: threading.Lock) -> None:
        super().__init__(api)
        self._binding_lock = binding_lock
        self._rng = random.Random()
        self._next_move_at = time.time() + PAUSE_SECONDS[0]

    def reconcile(self) -> None:
        if time.time() >= self._next_move_at:
            self._next_move_at = time.time() + self._rng.uniform(*PAUSE_SECONDS)
            self.move()
        self.requeue_at(self._next_move_at)

    def move(self) -> None:
        """Adds or deletes one pod."""
        with self._binding_lock:
            pods = self.api.list(POD.path())
            present = [pod for pod in pods if EXTERNAL_POD_LABEL in get_labels(pod) and not is_terminating(pod)]
            if self._rng.random() < len(present) / (2 * AVERAGE_COUNT):
                self.remove(POD, self._rng.choice(present))
            else:
                self._arrive(pods)

    def _arrive(self, pods: list[Json]) -> None:
        team, suffix = self._rng.randrange(len(EXTERNAL_WORKLOADS)), self._rng.randbytes(3).hex()
        arrival = make_transient_pod(team, suffix, "", self._rng.choice((1, 1, 2, 2, 4, 4, 8)))
        waiting = [pod["spec"] for pod in pods if is_unplaced(pod)]
        for job in self.api.list(JOB.path()):
            # The job's pods may not exist yet.
            if dig(job, "status.state.phase", "Pending") in ("Pending", "Restarting"):
                waiting += [task["template"]["spec"] for task in job["spec"]["tasks"]]
        hosts = [
            host
            for host in ClusterView(self.api.list(NODE.path()), pods).hosts.values()
            if host.name in SHARED_NODES
            and not filter_node(arrival["spec"], host.node)
            and not host.lacks(pod_demand(arrival["spec"]))
            and all(filter_node(spec, host.node) for spec in waiting)
        ]
        if hosts:
            arrival["spec"]["nodeName"] = self._rng.choice(hosts).name
            self.api.load([arrival])
