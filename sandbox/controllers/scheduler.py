"""Fakes two schedulers: Volcano's, with deviceshare and Huawei's plugin, and HAMi's."""

import threading
from collections import Counter, defaultdict

from sandbox.amounts import Amounts, format_amounts, parse_amounts, pod_demand
from sandbox.cards import VOLCANO_VGPU, Hami
from sandbox.chips import allot_chips, chips_wanted, device_reports
from sandbox.client import Api
from sandbox.controllers.placement import Allotter, Binder, ClusterView, NodeInfo, Placement, is_unplaced
from sandbox.kinds import CLAIM, NODE, POD, POD_GROUP, QUEUE
from sandbox.objects import (
    GROUP_ANNOTATION,
    Json,
    dig,
    get_annotations,
    get_condition,
    get_name,
    get_namespace,
    get_node_name,
    get_phase,
    get_uid,
    holds_resources,
    is_terminating,
    patch_between,
    timestamp,
)

OVERCOMMIT_PERCENT = 120


class Scheduler(Binder):
    """Enqueues PodGroups, and then places each gang whole or not at all."""

    component = "volcano"

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        # Every controller that binds pods holds this lock, so that two never hand out the same devices.
        self.binding_lock = threading.Lock()
        self._arrival: dict[str, int] = {}

    def reconcile(self) -> None:
        with self.binding_lock:
            groups = self._oldest_first(self.api.list(POD_GROUP.path()))
            queues = {get_name(queue): queue for queue in self.api.list(QUEUE.path())}
            pods = self.api.list(POD.path()) if groups else []
            members = defaultdict(list)
            for pod in pods:
                # Another scheduler's pods count for their group once they are on a node.
                if not is_terminating(pod) and (
                    get_node_name(pod) or pod["spec"].get("schedulerName") == self.component
                ):
                    members[get_namespace(pod), get_annotations(pod).get(GROUP_ANNOTATION)].append(pod)
            gangs = [(group, members[get_namespace(group), get_name(group)]) for group in groups]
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
        self._arrival = {
            get_uid(g): self._arrival.get(get_uid(g), int(g["metadata"]["resourceVersion"])) for g in groups
        }
        return sorted(groups, key=lambda group: (group["metadata"]["creationTimestamp"], self._arrival[get_uid(group)]))

    def _schedule(
        self,
        gangs: list[tuple[Json, list[Json]]],
        queues: dict[str, Json],
        pods: list[Json],
        allocated: dict[str, Amounts],
    ) -> None:
        any_waiting = any(get_phase(group) == "Pending" or any(map(is_unplaced, gang)) for group, gang in gangs)
        view = ClusterView(self.api.list(NODE.path()), pods) if any_waiting else ClusterView([], [])
        allot = self._allotter([pod for _, gang in gangs for pod in gang if is_unplaced(pod)])
        gate = EnqueueGate(view, allocated, queues)
        for group, _ in gangs:
            if get_phase(group) == "Inqueue":
                gate.admit(group)
        for group, gang in gangs:
            queue = queues.get(queue_name(group), {})
            if dig(queue, "status.state") != "Open":
                continue
            with self.isolated(group):
                if get_phase(group) != "Pending":
                    self._allocate(group, gang, view, allot)
                elif reason := gate.check(group, queue):
                    self.record(POD_GROUP, group, "Unschedulable", reason)
                else:
                    gate.admit(group)
                    # No pods exist yet, so even a job that starts at once is first called unschedulable.
                    self._report_unschedulable(group, gang, "Inqueue", "")

    def _allotter(self, waiting: list[Json]) -> Allotter:
        reports = device_reports(self.api) if any(map(chips_wanted, waiting)) else {}

        def allot(pod: Json, host: NodeInfo) -> dict[str, str] | str:
            if chips_wanted(pod):
                return allot_chips(pod, host.node, host.pods, reports.get(host.name))
            return VOLCANO_VGPU.allot(pod, host.node, host.pods)

        return allot

    def _allocate(self, group: Json, gang: list[Json], view: ClusterView, allot: Allotter) -> None:
        needed = dig(group, "spec.minMember", 1)
        settled = sum(1 for pod in gang if get_node_name(pod) and get_phase(pod) != "Failed")
        waiting = list(filter(is_unplaced, gang))
        placements: list[Placement] = []
        reasons: dict[str, str] = {}
        for pod in waiting if settled + len(waiting) >= needed else []:
            choice = self._missing_claim(pod) or view.schedule(pod, allot)
            if isinstance(choice, str):
                reasons[get_name(pod)] = choice
            else:
                placements.append(choice)
        if settled + len(placements) >= needed:
            for placement in placements:
                self.bind(placement)
            scheduled = {"type": "Scheduled", "status": "True", "reason": "tasks in gang are ready to be scheduled"}
            self._write_group(group, gang, "Running", scheduled)
            waiting = [pod for pod in waiting if get_name(pod) in reasons]
        else:
            view.undo(len(placements))
            phase = "Unknown" if any(get_phase(pod) == "Running" for pod in gang) else get_phase(group)
            self._report_unschedulable(group, gang, phase, next(iter(reasons.values()), ""))
        for pod in waiting:
            self.report_unplaced(pod, reasons.get(get_name(pod), _not_ready(group, gang)))

    def _missing_claim(self, pod: Json) -> str:
        for volume in pod["spec"].get("volumes") or []:
            claim = dig(volume, "persistentVolumeClaim.claimName")
            if claim and not self.api.find(CLAIM.path(get_namespace(pod), claim)):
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
        counts = Counter(get_phase(pod).lower() for pod in gang)
        status = {"phase": phase, "conditions": old.get("conditions", [])}
        status |= {name: counts[name] for name in ("running", "succeeded", "failed") if counts[name]}
        if not condition.items() <= get_condition(group, condition["type"]).items():
            others = [other for other in status["conditions"] if other["type"] != condition["type"]]
            status["conditions"] = [*others, {**condition, "lastTransitionTime": timestamp()}]
        if change := patch_between(old, status):  # Volcano's PodGroup has no status subresource.
            self.api.patch(POD_GROUP.path_of(group), {"status": change})

    def _report_allocated(self, queue: Json, allocated: Amounts) -> None:
        old = dig(queue, "status.allocated", {})
        if +parse_amounts(old) != +allocated:
            change = patch_between(old, format_amounts(allocated))
            self.api.patch(f"{QUEUE.path_of(queue)}/status", {"status": {"allocated": change}})


def _not_ready(group: Json, gang: list[Json]) -> str:
    counts = "".join(f"{count} {phase}, " for phase, count in sorted(Counter(map(get_phase, gang)).items()))
    return f"pod group is not ready, {counts}{dig(group, 'spec.minMember', 1)} minAvailable"


def queue_name(group: Json) -> str:
    return str(dig(group, "spec.queue", "default"))


def min_resources(group: Json) -> Amounts:
    amounts = parse_amounts(dig(group, "spec.minResources"))
    return Counter(
        {name: n for name, n in amounts.items() if n and not name.startswith(("requests.", "limits.", "count/"))}
    )


def _guarantee(queue: Json) -> Amounts:
    return parse_amounts(dig(queue, "spec.guarantee.resource"))


class EnqueueGate:
    """Decides whether a PodGroup is enqueued. Volcano creates its pods only after that."""

    def __init__(self, view: ClusterView, allocated: dict[str, Amounts], queues: dict[str, Json]) -> None:
        self._guaranteed: Amounts = sum(map(_guarantee, queues.values()), Counter())
        # Cordoned and broken nodes count too, as they do in Volcano.
        self._total: Amounts = sum((host.size for host in view.hosts.values()), Counter())
        self._taken: Amounts = sum((host.used for host in view.hosts.values()), Counter())
        self._taken_by_queue: dict[str, Amounts] = defaultdict(Counter, {q: a.copy() for q, a in allocated.items()})

    def admit(self, group: Json) -> None:
        """An admitted group uses up the budget even while its pods fit nowhere."""
        self._taken.update(min_resources(group))
        self._taken_by_queue[queue_name(group)].update(min_resources(group))

    def check(self, group: Json, queue: Json) -> str:
        """Returns the reason why the group cannot be enqueued, or an empty string."""
        wanted = min_resources(group)
        budget = {name: self._total[name] * OVERCOMMIT_PERCENT // 100 for name in wanted}
        if over := [name for name in wanted if self._taken[name] + wanted[name] > budget[name]]:
            return "resource in cluster is overused: " + ", ".join(f"overused {name}" for name in over)
        ceiling = self._total - self._guaranteed + _guarantee(queue)
        for name, amount in parse_amounts(dig(queue, "spec.capability")).items():
            if amount or name not in ("cpu", "memory"):  # For these two resources, 0 means unlimited.
                ceiling[name] = min(ceiling[name], amount)
        taken = self._taken_by_queue[queue_name(group)]
        if over := [name for name in wanted if taken[name] + wanted[name] > ceiling[name]]:
            return "queue resource quota insufficient: " + ", ".join(f"insufficient {name}" for name in over)
        return ""


class HamiScheduler(Binder):
    """Places the pods that name it one at a time, and knows nothing of gangs."""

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
            view = ClusterView(self.api.list(NODE.path()), pods)
            for pod in sorted(filter(self._is_waiting, pods), key=lambda pod: pod["metadata"]["creationTimestamp"]):
                with self.isolated(pod):
                    placement = view.schedule(pod, self._allot, uncounted=self.sharing.resources)
                    if isinstance(placement, str):
                        self.report_unplaced(pod, placement)
                    else:
                        self.bind(placement)

    def _is_waiting(self, pod: Json) -> bool:
        return pod["spec"].get("schedulerName") == self.component and is_unplaced(pod) and not is_terminating(pod)

    def _allot(self, pod: Json, host: NodeInfo) -> dict[str, str] | str:
        return self.sharing.allot(pod, host.node, host.pods)
