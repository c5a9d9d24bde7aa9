"""Filters and scores the nodes for a pod, and binds it. Both fake schedulers use this module."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from sandbox.amounts import Amounts, allocatable, pod_demand
from sandbox.controllers.base import Controller
from sandbox.kinds import POD
from sandbox.objects import (
    Json,
    dig,
    get_condition,
    get_labels,
    get_name,
    get_namespace,
    get_node_name,
    get_uid,
    holds_resources,
    is_finished,
    merge_patch,
    timestamp,
)
from sandbox.selectors import expressions_match

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}

Domain = tuple[str, str | None]  # A domain is a topology key and a node's value for it.
# An allotter returns the annotations that give a pod its devices on a node, or the reason why it gets none.
Allotter = Callable[[Json, "NodeInfo"], dict[str, str] | str]


@dataclass
class NodeInfo:
    node: Json
    size: Amounts
    used: Amounts = field(default_factory=Counter)
    pods: list[Json] = field(default_factory=list)

    @property
    def name(self) -> str:
        return get_name(self.node)

    @property
    def cpu_load(self) -> float:
        return self.used["cpu"] / (self.size["cpu"] or 1)

    def domain(self, term: Json) -> Domain:
        return term["topologyKey"], get_labels(self.node).get(term["topologyKey"])

    def lacks(self, demand: Amounts) -> list[str]:
        return [name for name, amount in demand.items() if amount and self.used[name] + amount > self.size[name]]


@dataclass(frozen=True)
class Placement:
    pod: Json
    host: NodeInfo
    annotations: dict[str, str]


class ClusterView:
    """Holds the nodes and their pods, so that placements can be tried and undone."""

    def __init__(self, nodes: list[Json], pods: list[Json]) -> None:
        self.hosts = {get_name(node): NodeInfo(node, allocatable(node)) for node in nodes}
        self._placed: list[tuple[Json, NodeInfo]] = []
        for pod in pods:
            if holds_resources(pod) and get_node_name(pod) in self.hosts:
                self.place(pod, self.hosts[get_node_name(pod)])

    def place(self, pod: Json, host: NodeInfo) -> None:
        host.used.update(pod_demand(pod["spec"]))
        host.pods.append(pod)
        self._placed.append((pod, host))

    def undo(self, placements: int) -> None:
        for _ in range(placements):
            pod, host = self._placed.pop()
            host.used.subtract(pod_demand(pod["spec"]))
            host.pods.pop()

    def schedule(self, pod: Json, allot: Allotter, *, uncounted: Collection[str] = ()) -> Placement | str:
        """Places the pod on the best node, or returns the reason why none fits."""
        demand = Counter({name: n for name, n in pod_demand(pod["spec"]).items() if name not in uncounted})
        filter_affinity = self._build_affinity_filter(pod)
        fitting = []
        reasons: Counter[str] = Counter()
        for host in self.hosts.values():
            reason = filter_node(pod["spec"], host.node) or _shortage(host, demand) or filter_affinity(host)
            answer = reason or allot(pod, host)
            if isinstance(answer, str):
                reasons[answer] += 1
            else:
                fitting.append(Placement(pod, host, answer))
        if not fitting:
            counts = ", ".join(f"{count} {reason}" for reason, count in sorted(reasons.items()))
            return f"0/{len(self.hosts)} nodes are unavailable: {counts}."
        # Like Volcano's default scoring, this spreads by CPU and takes no notice of devices.
        best = min(
            fitting, key=lambda placement: (-_preference(pod["spec"], placement.host.node), placement.host.cpu_load)
        )
        self.place(merge_patch(pod, {"metadata": {"annotations": best.annotations}}), best.host)
        return best

    def _build_affinity_filter(self, pod: Json) -> Callable[[NodeInfo], str]:
        avoided: set[Domain] = set()
        own_anti_affinity = _terms(pod, "podAntiAffinity")
        for other, host in self._placed:
            avoided.update(host.domain(term) for term in own_anti_affinity if _selects(term, pod, other))
            avoided.update(host.domain(term) for term in _terms(other, "podAntiAffinity") if _selects(term, other, pod))
        avoided_keys = {key for key, value in avoided if value is not None}
        sought = [
            (term, {host.domain(term) for other, host in self._placed if _selects(term, pod, other)})
            for term in _terms(pod, "podAffinity")
        ]

        def reason(host: NodeInfo) -> str:
            labels = get_labels(host.node)
            if any(key in labels and (key, labels[key]) in avoided for key in avoided_keys):
                return "node(s) didn't match pod anti-affinity rules"
            for term, domains in sought:
                first_of_its_kind = not domains and _selects(term, pod, pod)
                if term["topologyKey"] not in labels or not (first_of_its_kind or host.domain(term) in domains):
                    return "node(s) didn't match pod affinity rules"
            return ""

        return reason


def filter_node(spec: Json, node: Json) -> str:
    """Returns the reason why the pod could not go to this node even if it were empty, or an empty string."""
    if dig(node, "spec.unschedulable") and not _tolerates(spec, CORDON):
        return "node(s) were unschedulable"
    terms = dig(spec, f"affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms")
    selected = (spec.get("nodeSelector") or {}).items() <= get_labels(node).items()
    if not selected or (terms is not None and not any(_node_matches(term, node) for term in terms)):
        return "node(s) didn't match Pod's node affinity/selector"
    for taint in dig(node, "spec.taints", []):
        if taint["effect"] != "PreferNoSchedule" and not _tolerates(spec, taint):
            return f"node(s) had untolerated taint {{{taint['key']}: {taint.get('value', '')}}}"
    return ""


def _shortage(host: NodeInfo, demand: Amounts) -> str:
    lacking = host.lacks(demand)
    if "pods" in lacking:
        return "node(s) pod number exceeded"
    return f"Insufficient {lacking[0]}" if lacking else ""


def _tolerates(spec: Json, taint: Json) -> bool:
    """A toleration without a key or an effect matches every key or effect."""
    return any(
        all(toleration.get(name) in (None, "", taint[name]) for name in ("key", "effect"))
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
        for toleration in spec.get("tolerations") or []
    )


def _node_matches(term: Json, node: Json) -> bool:
    by_label, by_field = term.get("matchExpressions"), term.get("matchFields")
    return (
        bool(by_label or by_field)
        and expressions_match(by_label, get_labels(node))
        and expressions_match(by_field, {"metadata.name": get_name(node)})
    )


def _preference(spec: Json, node: Json) -> int:
    preferred = dig(spec, f"affinity.nodeAffinity.{PREFERRED}", [])
    return sum(term["weight"] for term in preferred if _node_matches(term["preference"], node))


def _terms(pod: Json, kind: str) -> list[Json]:
    return dig(pod["spec"].get("affinity"), f"{kind}.{REQUIRED}") or []


def _selects(term: Json, holder: Json, other: Json) -> bool:
    wanted: dict[str, str] = term["labelSelector"]["matchLabels"]
    return get_namespace(other) == get_namespace(holder) and wanted.items() <= get_labels(other).items()


class Binder(Controller):
    def bind(self, placement: Placement) -> None:
        pod, host = placement.pod, placement.host
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": get_name(pod), "uid": get_uid(pod), "annotations": placement.annotations},
            "target": {"kind": "Node", "name": host.name},
        }
        self.api.post(f"{POD.path_of(pod)}/binding", binding)
        self.record(POD, pod, "Scheduled", f"Successfully assigned {get_namespace(pod)}/{get_name(pod)} to {host.name}")

    def report_unplaced(self, pod: Json, message: str) -> None:
        if get_condition(pod, "PodScheduled").get("message") == message:
            return
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        status = {"conditions": [{**condition, "lastTransitionTime": timestamp()}]}
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        self.api.patch(f"{POD.path_of(pod)}/status", {"metadata": unchanged, "status": status})
        self.record(POD, pod, "FailedScheduling", message, warning=True)


def is_unplaced(pod: Json) -> bool:
    return not get_node_name(pod) and not is_finished(pod)
