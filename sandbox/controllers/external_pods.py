"""Other people's pods, which come and go so that the demo's free counts move."""

import random
import threading
import time

from sandbox.amounts import pod_demand
from sandbox.client import Api
from sandbox.controllers.base import Controller
from sandbox.controllers.placement import ClusterView, filter_node
from sandbox.demo_data import EXTERNAL_POD_LABEL, EXTERNAL_WORKLOADS, SHARED_NODES, make_transient_pod
from sandbox.kinds import JOB, NODE, POD
from sandbox.objects import Json, dig, get_labels, get_node_name, is_finished, is_terminating

PAUSE_SECONDS = (8, 20)
USUAL_NUMBER = 9


class ExternalPods(Controller):
    component = "neighbours"

    def __init__(self, api: Api, binding_lock: threading.Lock) -> None:
        super().__init__(api)
        self._binding_lock = binding_lock
        self._chance = random.Random()
        self._next_move_at = time.time() + PAUSE_SECONDS[0]

    def reconcile(self) -> None:
        if time.time() >= self._next_move_at:
            self._next_move_at = time.time() + self._chance.uniform(*PAUSE_SECONDS)
            self.move()
        self.look_again_at(self._next_move_at)

    def move(self) -> None:
        """One pod arrives or leaves."""
        with self._binding_lock:
            pods = self.api.list(POD.path())
            present = [pod for pod in pods if EXTERNAL_POD_LABEL in get_labels(pod) and not is_terminating(pod)]
            if self._chance.random() < len(present) / (2 * USUAL_NUMBER):
                self.remove(POD, self._chance.choice(present))
            else:
                self._arrive(pods)

    def _arrive(self, pods: list[Json]) -> None:
        team, suffix = self._chance.randrange(len(EXTERNAL_WORKLOADS)), self._chance.randbytes(3).hex()
        newcomer = make_transient_pod(team, suffix, "", self._chance.choice((1, 1, 2, 2, 4, 4, 8)))
        waiting = [pod["spec"] for pod in pods if not get_node_name(pod) and not is_finished(pod)]
        for job in self.api.list(JOB.path()):
            if dig(job, "status.state.phase", "Pending") in ("Pending", "Restarting"):  # its pods may not exist yet
                waiting += [task["template"]["spec"] for task in job["spec"]["tasks"]]
        hosts = [
            host
            for host in ClusterView(self.api.list(NODE.path()), pods).hosts.values()
            if host.name in SHARED_NODES
            and not filter_node(newcomer["spec"], host.node)
            and not host.lacks(pod_demand(newcomer["spec"]))
            and all(filter_node(spec, host.node) for spec in waiting)
        ]
        if hosts:
            newcomer["spec"]["nodeName"] = self._chance.choice(hosts).name
            self.api.load([newcomer])
