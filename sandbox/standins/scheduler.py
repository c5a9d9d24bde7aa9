"""Volcano's scheduler in its default configuration: enqueue, then place each gang whole or not at all."""

import threading
from collections import Counter, defaultdict

from sandbox.amounts import Amounts, format_amounts, parse_amounts, pod_demand
from sandbox.client import Api
from sandbox.kinds import CLAIM, NODE, POD, POD_GROUP, QUEUE
from sandbox.objects import (
    GROUP_ANNOTATION,
    Json,
    annotations_of,
    condition_of,
    dig,
    holds_resources,
    is_finished,
    is_terminating,
    name_of,
    namespace_of,
    node_of,
    patch_between,
    phase_of,
    timestamp,
    uid_of,
)
from sandbox.standins.base import StandIn
from sandbox.standins.enqueue import EnqueueGate, queue_name
from sandbox.standins.placement import Floor, Host


class Scheduler(StandIn):
    component = "volcano"

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        # Held by whoever puts pods on nodes, so that two never hand out the same devices.
        self.binding_lock = threading.Lock()
        self._arrival: dict[str, int] = {}

    def reconcile(self) -> None:
        with self.binding_lock:
            groups = self._oldest_first(self.api.list(POD_GROUP.path()))
            queues = {name_of(queue): queue for queue in self.api.list(QUEUE.path())}
            pods = self.api.list(POD.path()) if groups else []
            members = defaultdict(list)
            for pod in pods:
                if not is_terminating(pod):
                    members[namespace_of(pod), annotations_of(pod).get(GROUP_ANNOTATION)].append(pod)
            gangs = [(group, members[namespace_of(group), name_of(group)]) for group in groups]
            allocated: dict[str, Amounts] = defaultdict(Counter)
            for group, gang in gangs:
                for pod in filter(holds_resources, gang):
                    allocated[queue_name(group)].update(pod_demand(pod["spec"]))
            self._schedule(gangs, queues, pods, allocated)
        for name, queue in queues.items():
            with self.isolated(queue):
                self._report_allocated(queue, allocated[name])

    def _oldest_first(self, groups: list[Json]) -> list[Json]:
        # Creation times are whole seconds; the version at which a group was first seen breaks the ties.
        self._arrival = {uid_of(g): self._arrival.get(uid_of(g), int(g["metadata"]["resourceVersion"])) for g in groups}
        return sorted(groups, key=lambda group: (group["metadata"]["creationTimestamp"], self._arrival[uid_of(group)]))

    def _schedule(
        self,
        gangs: list[tuple[Json, list[Json]]],
        queues: dict[str, Json],
        pods: list[Json],
        allocated: dict[str, Amounts],
    ) -> None:
        any_waiting = any(phase_of(group) == "Pending" or any(map(_is_unplaced, gang)) for group, gang in gangs)
        floor = Floor(self.api.list(NODE.path()), pods) if any_waiting else Floor([], [])
        gate = EnqueueGate(floor, allocated)
        for group, _ in gangs:
            if phase_of(group) == "Inqueue":
                gate.admit(group)
        for group, gang in gangs:
            queue = queues.get(queue_name(group), {})
            if dig(queue, "status.state") != "Open":
                continue
            with self.isolated(group):
                if phase_of(group) != "Pending":
                    self._allocate(group, gang, floor)
                elif objection := gate.objection(group, queue):
                    self.record(POD_GROUP, group, "Unschedulable", objection)
                else:
                    gate.admit(group)
                    # No pods exist yet, so even a job that starts at once is first called unschedulable.
                    self._report_unschedulable(group, gang, "Inqueue", "")

    def _allocate(self, group: Json, gang: list[Json], floor: Floor) -> None:
        needed = dig(group, "spec.minMember", 1)
        settled = sum(1 for pod in gang if node_of(pod) and phase_of(pod) != "Failed")
        waiting = list(filter(_is_unplaced, gang))
        plan: list[tuple[Json, Host]] = []
        objections: dict[str, str] = {}
        for pod in waiting if settled + len(waiting) >= needed else []:
            choice = self._missing_claim(pod) or floor.choose(pod)
            if isinstance(choice, str):
                objections[name_of(pod)] = choice
            else:
                floor.place(pod, choice)
                plan.append((pod, choice))
        if settled + len(plan) >= needed:
            for pod, host in plan:
                self._bind(pod, host)
            scheduled = {"type": "Scheduled", "status": "True", "reason": "tasks in gang are ready to be scheduled"}
            self._write_group(group, gang, "Running", scheduled)
            waiting = [pod for pod in waiting if name_of(pod) in objections]
        else:
            floor.undo(len(plan))
            phase = "Unknown" if any(phase_of(pod) == "Running" for pod in gang) else phase_of(group)
            self._report_unschedulable(group, gang, phase, next(iter(objections.values()), ""))
        for pod in waiting:
            self._report_unplaced(pod, objections.get(name_of(pod), _not_ready(group, gang)))

    def _missing_claim(self, pod: Json) -> str:
        for volume in pod["spec"].get("volumes") or []:
            claim = dig(volume, "persistentVolumeClaim.claimName")
            if claim and not self.api.find(CLAIM.path(namespace_of(pod), claim)):
                return f'persistentvolumeclaim "{claim}" not found'
        return ""

    def _bind(self, pod: Json, host: Host) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name_of(pod), "uid": uid_of(pod)},
            "target": {"kind": "Node", "name": host.name},
        }
        self.api.post(f"{POD.path_of(pod)}/binding", binding)
        self.record(POD, pod, "Scheduled", f"Successfully assigned {namespace_of(pod)}/{name_of(pod)} to {host.name}")

    def _report_unplaced(self, pod: Json, message: str) -> None:
        if condition_of(pod, "PodScheduled").get("message") == message:
            return
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        status = {"conditions": [{**condition, "lastTransitionTime": timestamp()}]}
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        self.api.patch(f"{POD.path_of(pod)}/status", {"metadata": unchanged, "status": status})
        self.record(POD, pod, "FailedScheduling", message, warning=True)

    def _report_unschedulable(self, group: Json, gang: list[Json], phase: str, detail: str) -> None:
        missing = dig(group, "spec.minMember", 1) - sum(map(holds_resources, gang))
        message = f"{missing}/{len(gang)} tasks in gang unschedulable: {_not_ready(group, gang)}"
        message += f"; {detail}" if detail else ""
        condition = {"type": "Unschedulable", "status": "True", "reason": "NotEnoughResources", "message": message}
        self._write_group(group, gang, phase, condition)
        self.record(POD_GROUP, group, "Unschedulable", message, warning=True)

    def _write_group(self, group: Json, gang: list[Json], phase: str, condition: Json) -> None:
        """Conditions of other types stay as they are: Unschedulable is still True on a group that runs."""
        old = group.get("status") or {}
        counts = Counter(phase_of(pod).lower() for pod in gang)
        status = {"phase": phase, "conditions": old.get("conditions", [])}
        status |= {name: counts[name] for name in ("running", "succeeded", "failed") if counts[name]}
        if not condition.items() <= condition_of(group, condition["type"]).items():
            others = [other for other in status["conditions"] if other["type"] != condition["type"]]
            status["conditions"] = [*others, {**condition, "lastTransitionTime": timestamp()}]
        if change := patch_between(old, status):  # Volcano's PodGroup has no status subresource
            self.api.patch(POD_GROUP.path_of(group), {"status": change})

    def _report_allocated(self, queue: Json, allocated: Amounts) -> None:
        old = dig(queue, "status.allocated", {})
        if +parse_amounts(old) != +allocated:
            change = patch_between(old, format_amounts(allocated))
            self.api.patch(f"{QUEUE.path_of(queue)}/status", {"status": {"allocated": change}})


def _is_unplaced(pod: Json) -> bool:
    return not node_of(pod) and not is_finished(pod)


def _not_ready(group: Json, gang: list[Json]) -> str:
    tally = "".join(f"{count} {phase}, " for phase, count in sorted(Counter(map(phase_of, gang)).items()))
    return f"pod group is not ready, {tally}{dig(group, 'spec.minMember', 1)} minAvailable"
