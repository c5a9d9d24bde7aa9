"""HAMi's scheduler, which places the pods that name it one at a time and knows nothing of gangs."""

import threading

from sandbox.cards import Hami
from sandbox.client import Api
from sandbox.kinds import NODE, POD
from sandbox.objects import Json, is_terminating
from sandbox.standins.binder import Binder, is_unplaced
from sandbox.standins.placement import Floor, Host


class HamiScheduler(Binder):
    component = "hami-scheduler"

    def __init__(self, api: Api, binding_lock: threading.Lock) -> None:
        super().__init__(api)
        self.sharing = Hami()
        self._binding_lock = binding_lock

    def reconcile(self) -> None:
        unbound = self.api.list(f"{POD.path()}?fieldSelector=spec.nodeName%3D")
        if not any(map(self._is_waiting, unbound)):
            return
        with self._binding_lock:
            pods = self.api.list(POD.path())
            floor = Floor(self.api.list(NODE.path()), pods)
            for pod in sorted(filter(self._is_waiting, pods), key=lambda pod: pod["metadata"]["creationTimestamp"]):
                with self.isolated(pod):
                    seat = floor.seat(pod, self._allot, uncounted=self.sharing.resources)
                    if isinstance(seat, str):
                        self.report_unplaced(pod, seat)
                    else:
                        self.bind(seat)

    def _is_waiting(self, pod: Json) -> bool:
        return pod["spec"].get("schedulerName") == self.component and is_unplaced(pod) and not is_terminating(pod)

    def _allot(self, pod: Json, host: Host) -> dict[str, str] | str:
        return self.sharing.allot(pod, host.node, host.pods)
