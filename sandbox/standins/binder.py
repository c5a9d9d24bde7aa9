"""What both schedulers do with a pod once they have decided."""

from sandbox.kinds import POD
from sandbox.objects import Json, condition_of, is_finished, name_of, namespace_of, node_of, timestamp, uid_of
from sandbox.standins.base import StandIn
from sandbox.standins.placement import Seat


class Binder(StandIn):
    def bind(self, seat: Seat) -> None:
        pod, host = seat.pod, seat.host
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name_of(pod), "uid": uid_of(pod), "annotations": seat.annotations},
            "target": {"kind": "Node", "name": host.name},
        }
        self.api.post(f"{POD.path_of(pod)}/binding", binding)
        self.record(POD, pod, "Scheduled", f"Successfully assigned {namespace_of(pod)}/{name_of(pod)} to {host.name}")

    def report_unplaced(self, pod: Json, message: str) -> None:
        if condition_of(pod, "PodScheduled").get("message") == message:
            return
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        status = {"conditions": [{**condition, "lastTransitionTime": timestamp()}]}
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        self.api.patch(f"{POD.path_of(pod)}/status", {"metadata": unchanged, "status": status})
        self.record(POD, pod, "FailedScheduling", message, warning=True)


def is_unplaced(pod: Json) -> bool:
    return not node_of(pod) and not is_finished(pod)
