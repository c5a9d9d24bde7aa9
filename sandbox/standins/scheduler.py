"""Volcano's scheduler, with deviceshare and Huawei's plugin: enqueue, then place each gang whole or not at all."""

import threading
from collections import Counter, defaultdict

from sandbox.amounts import Amounts, format_amounts, parse_amounts, pod_demand
from sandbox.cards import VOLCANO_VGPU
from sandbox.chips import allot_chips, chips_wanted, device_reports
from sandbox.client import Api
from sandbox.kinds import CLAIM, NODE, POD, POD_GROUP, QUEUE
from sandbox.objects import (
    GROUP_ANNOTATION,
    Json,
    annotations_of,
    condition_of,
    dig,
    holds_resources,
    is_terminating,
    name_of,
    namespace_of,
    node_of,
    patch_between,
    phase_of,
    timestamp,
    uid_of,
)
from sandbox.standins.binder import Binder, is_unplaced
from sandbox.standins.enqueue import EnqueueGate, queue_name
from sandbox.standins.placement import Allotter, Floor, Host, Seat


class Scheduler(Binder):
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
                # Another scheduler's pods count for their group once they are on a node.
                if not is_terminating(pod) and (node_of(pod) or pod["spec"].get("schedulerName") == self.component):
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
        any_waiting = any(phase_of(group) == "Pending" or any(map(is_unplaced, gang)) for group, gang in gangs)
        floor = Floor(self.api.list(NODE.path()), pods) if any_waiting else Floor([], [])
        allot = self._allotter([pod for _, gang in gangs for pod in gang if is_unplaced(pod)])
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
                    self._allocate(group, gang, floor, allot)
                elif objection := gate.objection(group, queue):
                    self.record(POD_GROUP, group, "Unschedulable", objection)
                else:
                    gate.admit(group)
                    # No pods exist yet, so even a job that starts at once is first called unschedulable.
                    self._report_unschedulable(group, gang, "Inqueue", "")

    def _allotter(self, waiting: list[Json]) -> Allotter:
        reports = device_reports(self.api) if any(map(chips_wanted, waiting)) else {}

        def allot(pod: Json, host: Host) -> dict[str, str] | str:
            if chips_wanted(pod):
                return allot_chips(pod, host.node, host.pods, reports.get(host.name))
            return VOLCANO_VGPU.allot(pod, host.node, host.pods)

        return allot

    def _allocate(self, group: Json, gang: list[Json], floor: Floor, allot: Allotter) -> None:
        needed = dig(group, "spec.minMember", 1)
        settled = sum(1 for pod in gang if node_of(pod) and phase_of(pod) != "Failed")
        waiting = list(filter(is_unplaced, gang))
        plan: list[Seat] = []
        objections: dict[str, str] = {}
        for pod in waiting if settled + len(waiting) >= needed else []:
            choice = self._missing_claim(pod) or floor.seat(pod, allot)
            if isinstance(choice, str):
                objections[name_of(pod)] = choice
            else:
                plan.append(choice)
        if settled + len(plan) >= needed:
            for seat in plan:
                self.bind(seat)
            scheduled = {"type": "Scheduled", "status": "True", "reason": "tasks in gang are ready to be scheduled"}
            self._write_group(group, gang, "Running", scheduled)
            waiting = [pod for pod in waiting if name_of(pod) in objections]
        else:
            floor.undo(len(plan))
            phase = "Unknown" if any(phase_of(pod) == "Running" for pod in gang) else phase_of(group)
            self._report_unschedulable(group, gang, phase, next(iter(objections.values()), ""))
        for pod in waiting:
            self.report_unplaced(pod, objections.get(name_of(pod), _not_ready(group, gang)))

    def _missing_claim(self, pod: Json) -> str:
        for volume in pod["spec"].get("volumes") or []:
            claim = dig(volume, "persistentVolumeClaim.claimName")
            if claim and not self.api.find(CLAIM.path(namespace_of(pod), claim)):
                return f'persistentvolumeclaim "{claim}" not found'
        return ""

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


def _not_ready(group: Json, gang: list[Json]) -> str:
    tally = "".join(f"{count} {phase}, " for phase, count in sorted(Counter(map(phase_of, gang)).items()))
    return f"pod group is not ready, {tally}{dig(group, 'spec.minMember', 1)} minAvailable"
