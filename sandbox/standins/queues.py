"""Volcano's queue controller."""

from sandbox.kinds import QUEUE
from sandbox.objects import dig, name_of
from sandbox.standins.base import StandIn


class QueueController(StandIn):
    component = "vc-queue-controller"

    def reconcile(self) -> None:
        queues = self.api.list(QUEUE.path())
        if not any(name_of(queue) == "default" for queue in queues):
            default = {"metadata": {"name": "default"}, "spec": {"weight": 1}}
            self.api.ensure(QUEUE.path(), {"apiVersion": QUEUE.api_version, "kind": QUEUE.name, **default})
        for queue in queues:
            if not dig(queue, "status.state"):
                with self.isolated(queue):
                    self.api.patch(f"{QUEUE.path_of(queue)}/status", {"status": {"state": "Open"}})
