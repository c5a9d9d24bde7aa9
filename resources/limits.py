"""Turns a cluster's stored limits into the planner's, for each project and each device type."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.db.models import Q, QuerySet

from kube.limits import plain_resource, with_ancestors
from planning.limit_rules import NO_LIMITS, Bound, Ceiling, ClusterLimits, LimitKind, ProjectLimits, RuntimeClass
from planning.reasons import Code, Reason, reason
from planning.snapshot import CPU, MEMORY, Taint
from resources.models import Cluster, ClusterLimit, DeviceType, Inventory, Node

Spec = dict[str, Any]


def limits_that_apply(cluster_id: int, namespaces: Iterable[str]) -> QuerySet[ClusterLimit]:
    """Returns the objects of the whole cluster, and those in these namespaces."""
    return ClusterLimit.objects.filter(Q(namespace="") | Q(namespace__in=set(namespaces)), cluster_id=cluster_id)


def load_links(cluster: Cluster) -> list[Any]:
    """Returns the cluster's `ProjectCluster` rows. Their app lies above this one, so their class is not imported."""
    return list(cluster.project_links.select_related("project").order_by("pk"))


def load_links_key(cluster: Cluster) -> object:
    """Returns what decides the projects' namespaces and Queues, at a fraction of the cost of `load_links`."""
    return list(cluster.project_links.order_by("pk").values_list("project", "project__name", "namespace", "queue"))


def load_use(cluster_id: int, limits: ClusterLimits) -> dict[str, tuple[int, int]]:
    """Returns, by a ceiling's key, what external pods take of it and what its object reports as used."""
    use = dict.fromkeys(limits.ceilings, (0, 0))
    if use:
        rows = limits_that_apply(cluster_id, (each.namespace for each in limits.ceilings.values()))
        for *names, external, reported in rows.values_list("kind", "namespace", "name", "external", "reported"):
            for resource in external.keys() | reported.keys():
                if (key := _key(*names, resource)) in use:
                    use[key] = external.get(resource, 0), reported.get(resource, 0)
    return use


def list_limits_in_force() -> dict[int, list[str]]:
    """Returns, by id, the stored objects that limit Berth's jobs, each with its projects or its device types."""
    found: dict[int, list[str]] = {}
    types = list(DeviceType.objects.values_list("name", "runtime_class"))
    for cluster in Cluster.objects.all():
        places = {link.project.name: link.namespace_and_queue for link in load_links(cluster)}
        rows = list(limits_that_apply(cluster.pk, (namespace for namespace, _ in places.values())))
        parents = {row.name: row.spec["parent"] for row in rows if row.kind == LimitKind.QUEUE}
        queues = {project: with_ancestors(queue, parents) for project, (_, queue) in places.items()}
        for row in rows:
            if row.kind == LimitKind.RUNTIME_CLASS:
                users = [name for name, runtime_class in types if runtime_class == row.name]
            elif row.kind == LimitKind.QUEUE:
                users = [project for project, names in queues.items() if row.name in names]
            else:
                users = [project for project, (namespace, _) in places.items() if namespace == row.namespace]
            if (users and any(row.spec.values())) or row.spec.get("guarantee"):
                found[row.pk] = users
    return found


class StoredLimits:
    """One cluster's limits, as they apply to its projects and to these nodes."""

    def __init__(self, inventory: Inventory, types: Sequence[DeviceType], nodes: Iterable[Node]) -> None:
        links = load_links(inventory.cluster)
        self._specs: defaultdict[tuple[str, str], dict[str, Spec]] = defaultdict(dict)  # By kind and namespace.
        rows = limits_that_apply(inventory.cluster_id, (link.namespace_and_queue[0] for link in links))
        for kind, namespace, name, spec in rows.order_by("name").values_list("kind", "namespace", "name", "spec"):
            self._specs[kind, namespace][name] = spec
        unread = tuple(LimitKind(kind) for kind in inventory.unread_limits)
        # An object is known to be missing only if its kind has been listed.
        self._listed = set(LimitKind).difference(unread) if inventory.limits_version else set()
        self._devices = frozenset(name for each in types for name in _device_resources(each))
        self._queues = _QueueTree(self._specs[LimitKind.QUEUE, ""], list(nodes))
        by_project = {link.project_id: self._of_project(link.namespace_and_queue, link.default_name) for link in links}
        limited = {project: limits for project, limits in by_project.items() if limits != NO_LIMITS}
        self.limits = ClusterLimits(limited, unread, self._devices)

    def runtime_class(self, device_type: DeviceType) -> RuntimeClass:
        name = device_type.runtime_class
        if spec := self._specs[LimitKind.RUNTIME_CLASS, ""].get(name):
            return RuntimeClass(name, spec["overhead"], spec["nodeSelector"])
        return RuntimeClass(name, missing=bool(name) and LimitKind.RUNTIME_CLASS in self._listed)

    def tolerated_keys(self, device_type: DeviceType, taints: Iterable[Taint]) -> set[str]:
        """Returns each key of which the type's runtime class tolerates all these taints."""
        tolerations = self._specs[LimitKind.RUNTIME_CLASS, ""].get(device_type.runtime_class, {}).get("tolerations")
        blocking = {each for each in taints if each.effect != "PreferNoSchedule"} if tolerations else set()
        left = {each.key for each in blocking if not any(_tolerates(one, each) for one in tolerations or ())}
        return {each.key for each in blocking} - left

    def _of_project(self, place: tuple[str, str], default_name: str) -> ProjectLimits:
        namespace, queue = place
        kind, ranges = LimitKind.RESOURCE_QUOTA, self._specs[LimitKind.LIMIT_RANGE, namespace]
        quotas = [
            Ceiling(_key(kind, namespace, name, resource), kind, namespace, name, resource, limit, limit)
            for name, spec in self._specs[kind, namespace].items()
            for resource, limit in sorted(spec["hard"].items())
        ]
        bounds = [
            Bound(name, resource, spec["min"].get(resource, 0), spec["max"].get(resource), spec["ratio"].get(resource))
            for name, spec in ranges.items()
            for resource in sorted({resource for part in spec.values() for resource in part})
        ]
        knows_queues = LimitKind.QUEUE in self._listed
        return ProjectLimits(
            ceilings=(*quotas, *self._queues.ceilings(queue)),
            bounds=tuple(bounds),
            default_requests=self._defaults(spec["defaultRequest"] for spec in ranges.values()),
            default_limits=self._defaults(spec["default"] for spec in ranges.values()),
            blocked=self._queues.why_blocked(queue, may_be_absent=queue == default_name or not knows_queues),
        )

    def _defaults(self, parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
        """Kubernetes may apply any one of several defaults, so the largest counts.

        Berth's containers state their CPU, memory and devices, so no default applies to those.
        """
        largest: Counter[str] = Counter()
        for part in parts:
            largest |= Counter(part)
        return {name: amount for name, amount in sorted(largest.items()) if name not in (CPU, MEMORY, *self._devices)}


class _QueueTree:
    """Volcano's Queues. Each may take what its parent may, less its siblings' guarantees, up to its own capability.

    A Queue without a parent divides the whole cluster in that way, under the `proportion` and `capacity` plugins alike.
    """

    def __init__(self, specs: Mapping[str, Spec], nodes: Sequence[Node]) -> None:
        self._specs, self._nodes = specs, nodes
        self._parents = {name: spec["parent"] if spec["parent"] in specs else "" for name, spec in specs.items()}
        self._guarantees = {name: spec["guarantee"] for name, spec in specs.items() if spec["guarantee"]}
        self._totals: dict[str, tuple[int, int]] = {}

    def why_blocked(self, queue: str, *, may_be_absent: bool) -> Reason | None:
        if queue not in self._specs:
            cause = "" if may_be_absent else "missing"
        else:
            cause = "closed" if self._specs[queue]["closed"] else "parent" if queue in self._parents.values() else ""
        return reason(Code.QUEUE_UNAVAILABLE, name=queue, cause=cause) if cause else None

    def ceilings(self, queue: str) -> Iterator[Ceiling]:
        """A Queue that Berth has yet to create is limited by the others' guarantees too."""
        of_parent: dict[str, tuple[int, int]] = {}
        for name in reversed(with_ancestors(queue, self._parents) or [queue]):
            capability, parent = self._specs.get(name, {}).get("capability", {}), self._parents.get(name, "")
            siblings = {each: amounts for each, amounts in self._guarantees.items() if self._parents[each] == parent}
            own = siblings.pop(name, {})
            for resource in sorted({*capability, *(each for amounts in siblings.values() for each in amounts)}):
                holders = tuple(each for each, amounts in siblings.items() if resource in amounts)
                withheld = sum(siblings[each][resource] for each in holders)
                sizes = of_parent.get(resource) or self._total(resource)
                now, if_healthy = (max(size - withheld, own.get(resource, 0)) for size in sizes)
                if (most := capability.get(resource)) is not None and (most <= if_healthy or not holders):
                    now, if_healthy, holders = min(now, most) if holders else most, most, ()
                of_parent[resource] = min(now, sizes[0]), min(if_healthy, sizes[1])
                key = _key(LimitKind.QUEUE, "", name, resource)
                yield Ceiling(key, LimitKind.QUEUE, "", name, resource, now, if_healthy, holders)

    def _total(self, resource: str) -> tuple[int, int]:
        """Returns what Volcano divides now, which includes cordoned nodes, and what it would with every device back."""
        if resource not in self._totals:
            name = plain_resource(resource)
            now = sum(node.allocatable.get(name, 0) for node in self._nodes)
            self._totals[resource] = (
                now,
                sum(node.capacity.get(name, 0) for node in self._nodes) if "/" in name else now,
            )
        return self._totals[resource]


def _key(*parts: str) -> str:
    return "/".join(parts)


def _device_resources(device_type: DeviceType) -> frozenset[str]:
    plugin = device_type.sharing_plugin
    return plugin.resources if plugin else frozenset({device_type.resource} - {""})


def _tolerates(toleration: Mapping[str, str], taint: Taint) -> bool:
    same_value = toleration["operator"] == "Exists" or toleration["value"] == taint.value
    return toleration["key"] in ("", taint.key) and toleration["effect"] in ("", taint.effect) and same_value
