"""Checks that a cluster has Volcano, the scheduler plugins and the operators that its device types require."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from django.conf import settings

from berth.doctor import Finding, Level, failed, ok, warning
from jobs.manifests.ascend import NO_TABLE_LABEL
from kube import ascend, kinds
from kube.client import Connection
from kube.errors import KubeError
from kube.inspection import SchedulerConfiguration, is_served, ready_pods, scheduler_configuration
from kube.store import list_nodes
from quotas.models import ProjectQuota
from resources.devices.types import group_nodes
from resources.models import Cluster, DeviceType, Node
from sharing.plugins import Hami, VolcanoVgpu

_INSTALL_VOLCANO = "Install Volcano, or see why its pods do not start. Its usual namespace is volcano-system."
_NO_TABLES = "or label the nodes berth/rank-table=off"
_DEFAULT_OVERCOMMIT = 1.2


@dataclass(frozen=True)
class Requirements:
    """The device types that are open to a cluster's projects, each with its nodes in that cluster."""

    nodes: dict[DeviceType, list[Node]]

    @classmethod
    def load(cls, cluster: Cluster, connection: Connection) -> "Requirements":
        nodes = [Node(cluster=cluster, **vars(state)) for state in list_nodes(connection)]
        members = group_nodes(nodes, list(DeviceType.objects.all()))[0]
        quotas = ProjectQuota.objects.filter(project__cluster_links__cluster=cluster)
        opened = DeviceType.objects.filter(pk__in=quotas.values("device_type"))
        return cls({each: members[each.name].nodes for each in opened})

    @property
    def types(self) -> list[DeviceType]:
        return [each for each, nodes in self.nodes.items() if nodes]

    def shared_by(self, plugin: str) -> list[DeviceType]:
        return [each for each in self.types if each.sharing == plugin]

    @property
    def ascend(self) -> list[DeviceType]:
        return [each for each in self.types if each.resource in ascend.RESOURCES]

    @property
    def with_rings(self) -> list[DeviceType]:
        return [
            each
            for each in self.ascend
            if any(
                ascend.ring_size(node.labels, each.resource, node.capacity[each.resource]) for node in self.nodes[each]
            )
        ]

    @property
    def with_rank_tables(self) -> list[DeviceType]:
        return [
            each
            for each in self.ascend
            if sum(NO_TABLE_LABEL not in node.labels.items() for node in self.nodes[each]) > 1
        ]


def join_names(types: list[DeviceType]) -> str:
    return ", ".join(each.name for each in types)


def check_crds(connection: Connection) -> Iterator[Finding]:
    if missing := [kind for kind in (kinds.JOBS, kinds.POD_GROUPS, kinds.QUEUES) if not is_served(connection, kind)]:
        listed = ", ".join(kind.path().removeprefix("/apis/") for kind in missing)
        yield failed(f"Volcano's CRDs are missing: {listed}", _INSTALL_VOLCANO)
    else:
        yield ok("Volcano's CRDs are installed")


def check_volcano(connection: Connection, cluster: Cluster, requirements: Requirements) -> Iterator[Finding]:
    yield _check_running(connection, "Volcano's controller", "app=volcano-controller", _INSTALL_VOLCANO)
    label = "app=volcano-scheduler"
    yield _check_running(connection, "Volcano's scheduler", label, _INSTALL_VOLCANO)
    if (scheduler := next(ready_pods(connection, labels=label), None)) is None:
        return
    try:
        configuration = scheduler_configuration(connection, scheduler)
    except KubeError as error:
        fix = "Let Berth get that ConfigMap (the role berth-doctor; the chart's rbac.schedulerConfigMap names it)."
        yield warning(f"The scheduler's plugins were not checked: {error.message}", fix)
        return
    problems = [*_check_plugins(configuration, requirements), *_check_overcommit(configuration, cluster)]
    yield from problems or [
        ok(f"The scheduler has the actions and plugins that Berth needs, by {configuration.source}")
    ]


def check_operators(connection: Connection, requirements: Requirements) -> Iterator[Finding]:
    if types := requirements.shared_by(Hami.name):
        fix = f"Install HAMi with its scheduler, which alone can place jobs of {join_names(types)}."
        yield _check_running(connection, "HAMi's scheduler", "app.kubernetes.io/component=hami-scheduler", fix)
    if types := requirements.with_rank_tables:
        # Its usual namespace is searched first.
        pods = chain(ready_pods(connection, namespace="mindx-dl"), ready_pods(connection))
        if any(pod["metadata"]["name"].startswith("ascend-operator") for pod in pods):
            yield ok("Ascend Operator is running")
        else:
            text = (
                f"No pod ascend-operator-* is ready, so jobs on several nodes of {join_names(types)} get no rank table"
            )
            yield failed(text, f"Install Ascend Operator, {_NO_TABLES}.")


def _check_running(connection: Connection, what: str, label: str, fix: str) -> Finding:
    if any(ready_pods(connection, labels=label)):
        return ok(f"{what} is running")
    return failed(f"{what} has no ready pod with the label {label}", fix)


def _check_plugins(configuration: SchedulerConfiguration, requirements: Requirements) -> Iterator[Finding]:
    plugins, add = configuration.plugins, f"Add it to the ConfigMap {configuration.source}"

    def lacks(what: str, result: str, level: Level = Level.FAILED, fix: str = f"{add}.") -> Finding:
        return Finding(level, f"The scheduler lacks {what}, so {result}", fix)

    if "allocate" not in configuration.actions:
        yield lacks("the action allocate", "no job is placed")
    if "gang" not in plugins:
        yield lacks("the plugin gang", "part of a job can start without the rest")
    if "predicates" not in plugins:
        yield lacks("the plugin predicates", "pods ignore their device type and their planned nodes")
    if settings.BERTH_MIRRORS and not {"proportion", "capacity"} & plugins.keys():
        yield lacks("the plugin proportion or capacity", "the Queues' limits bind nothing", Level.WARNING)
    if (types := requirements.shared_by(Hami.name)) and "enqueue" not in configuration.actions:
        yield lacks("the action enqueue", f"jobs of {join_names(types)} may get no pods", Level.WARNING)
    vgpu_is_on = str(plugins.get("deviceshare", {}).get("deviceshare.VGPUEnable")).lower() in ("true", "t", "1")
    if (types := requirements.shared_by(VolcanoVgpu.name)) and not vgpu_is_on:
        yield lacks(
            "the plugin deviceshare with deviceshare.VGPUEnable: true", f"jobs of {join_names(types)} get no card"
        )
    if not any(name.startswith("volcano-npu") for name in plugins):
        what, install = "Huawei's plugin volcano-npu", "Install the Volcano of ascend-for-volcano"
        if types := requirements.with_rank_tables:
            result = f"jobs on several nodes of {join_names(types)} get no rank table"
            yield lacks(what, result, fix=f"{install}, {_NO_TABLES}.")
        elif types := requirements.with_rings:
            yield lacks(what, f"the chips of {join_names(types)} are not chosen by ring", Level.WARNING, f"{install}.")


def _check_overcommit(configuration: SchedulerConfiguration, cluster: Cluster) -> Iterator[Finding]:
    if (arguments := configuration.plugins.get("overcommit")) is None:
        return
    factor = arguments.get("overcommit-factor")
    if not isinstance(factor, int | float) or factor < 1:  # The plugin falls back in the same way.
        factor = _DEFAULT_OVERCOMMIT
    if factor != cluster.overcommit_factor:
        text = f"The scheduler overcommits by {factor}, but forecasts assume {cluster.overcommit_factor}"
        yield warning(text, f"Set this cluster's overcommitFactor to {factor}.")
