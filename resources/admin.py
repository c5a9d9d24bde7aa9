from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextareaWidget

from accounts.services import check_name_is_distinct
from core.admin import (
    QuantityField,
    ReadOnlyMixin,
    ReportingAdmin,
    age_text,
    as_lines,
    attribute_column,
    checked_form,
    is_administrator,
    ratio_text,
)
from core.units import format_bytes, format_list, format_mebibytes
from kube.limits import plain_resource
from kube.quantities import format_amount
from resources.limits import list_limits_in_force
from resources.models import Cluster, ClusterLimit, DeviceType, Inventory, Node
from resources.selectors import NodeReport, TypeReport, inventory_report
from resources.services import cluster_check, cluster_save, device_type_edit
from resources.snapshot import load_inventory
from resources.validators import parse_cpu, parse_memory

_QUANTITIES = {"default_cpu_millis": ("cpu", parse_cpu), "default_memory_bytes": ("memory", parse_memory)}


def _load_all_reports() -> dict[str, TypeReport]:
    types = list(DeviceType.objects.all())
    return inventory_report((cluster, each) for cluster in Cluster.objects.all() for each in types)


@admin.register(Cluster)
class ClusterAdmin(ReportingAdmin):
    form = checked_form(cluster_check)
    list_display = ["name", "node_count", "free", "ordering_name", "last_read", "last_error", "simulated"]
    search_fields = ["name"]
    ordering = ["name"]
    node_count = attribute_column("nodes_total", _("nodes"), ordering="nodes_total")

    def load_reports(self, rows: list[Cluster]) -> list[dict[str, TypeReport]]:
        types = list(DeviceType.objects.exclude(resource=""))
        return [inventory_report((cluster, each) for each in types) for cluster in rows]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cluster]:
        return Cluster.objects.annotate(nodes_total=Count("nodes"))

    # Only administrators see the kubeconfig, as loading one can run a command, or the errors, which quote its path.
    def get_exclude(self, request: HttpRequest, obj: Any = None) -> Any:
        return [] if is_administrator(request) else ["kubeconfig"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self._visible(request, ["node_count", "free", "last_read", "last_error"] if obj else [])

    def get_list_display(self, request: HttpRequest) -> Any:
        return self._visible(request, self.list_display)

    def _visible(self, request: HttpRequest, names: Any) -> list[str]:
        return [name for name in names if name != "last_error" or is_administrator(request)]

    def save_row(self, row: Cluster) -> None:
        cluster_save(cluster=row)

    @admin.display(description=_("order of the queue"), ordering="ordering")
    def ordering_name(self, cluster: Cluster) -> str:
        return cluster.get_ordering_display()

    @admin.display(description=_("free devices"))
    def free(self, row: Any) -> str:
        return as_lines(
            f"{name}: {ratio_text(each.free, each.capacity)}" for name, each in row.report.items() if each.nodes
        )

    @admin.display(description=_("last read"))
    def last_read(self, cluster: Cluster) -> str:
        inventory = load_inventory(cluster)
        if inventory.collected_at is None:
            return gettext("Never")
        when = age_text(inventory.collected_at)
        return gettext("%(when)s: stale, so jobs wait") % {"when": when} if inventory.stale else when

    @admin.display(description=_("last error"))
    def last_error(self, cluster: Cluster) -> str:
        return load_inventory(cluster).error or "-"


@admin.register(DeviceType)
class DeviceTypeAdmin(ReportingAdmin):
    form = checked_form(check_name_is_distinct)
    list_display = ["name", "kind", "rule", "sharing", "origin", "model_name", "cpu_architecture", "node_count", "free"]
    list_editable = ["rule"]
    list_filter = ["kind", "rule", "sharing", "declared"]
    search_fields = ["name", "resource"]
    exclude = ["declared"]

    def load_reports(self, rows: list[DeviceType]) -> list[TypeReport]:
        reports = _load_all_reports()
        return [reports.get(row.name) or TypeReport(row, []) for row in rows]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["origin", "model_name", "free", "node_names"] if obj else []

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        example = '{"nvidia.com/gpu.product": "Tesla-T4"}'
        hints = {"node_selector": gettext("Node labels as JSON, such as %(example)s.") % {"example": example}}
        widgets = {"node_selector": UnfoldAdminTextareaWidget(attrs={"rows": 3})}
        return super().get_form(request, obj, change, help_texts=hints, widgets=widgets, **kwargs)

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name not in _QUANTITIES:
            return super().formfield_for_dbfield(db_field, request, **kwargs)
        (resource, parse), label = _QUANTITIES[db_field.name], capfirst(db_field.verbose_name)
        return QuantityField(parse, partial(format_amount, resource), label=label, hint=db_field.help_text)

    def get_changelist_formset(self, request: HttpRequest, **kwargs: Any) -> Any:
        roomy = UnfoldAdminSelectWidget(attrs={"style": "min-width: 9.5rem"})
        return super().get_changelist_formset(request, widgets={"rule": roomy}, **kwargs)

    def save_row(self, row: DeviceType) -> None:
        device_type_edit(device_type=row)

    @admin.display(description=_("origin"), ordering="declared")
    def origin(self, device_type: DeviceType) -> str:
        return gettext("Declared") if device_type.declared else gettext("Discovered")

    @admin.display(description=_("model"))
    def model_name(self, row: Any) -> str:
        memory = format_mebibytes(row.report.memory_mib) if row.report.memory_mib else ""
        return ", ".join(filter(None, (row.report.model, memory.replace(" ", "\N{NO-BREAK SPACE}")))) or "-"

    @admin.display(description=_("CPU architecture"))
    def cpu_architecture(self, row: Any) -> str:
        return row.report.architecture or "-"

    @admin.display(description=_("nodes"))
    def node_count(self, row: Any) -> int:
        return len(row.report.nodes)

    @admin.display(description=_("nodes"))
    def node_names(self, row: Any) -> str:
        names = [node.name for node in row.report.nodes]
        return ", ".join(names[:100]) + (f" … ({len(names)})" if names[100:] else "") or gettext("None matches.")

    @admin.display(description=_("free devices"))
    def free(self, row: Any) -> str:
        return ratio_text(row.report.free, row.report.capacity) if row.resource else "-"


@admin.register(Node)
class NodeAdmin(ReadOnlyMixin, ReportingAdmin):
    list_display = ["name", "cluster", "free_devices", "free_cpu", "free_memory", "unavailable"]
    fields = [*list_display, "architecture", "free_on_cards_and_rings", "label_lines", "taint_lines", "amounts"]
    list_filter = ["cluster", "ready", "cordoned", "architecture"]
    list_select_related = ["cluster"]
    search_fields = ["name"]
    ordering = ["cluster", "name"]

    def load_reports(self, rows: list[Node]) -> list[dict[str, NodeReport]]:
        """Returns each node's reports, by the name of the device type."""
        found: dict[tuple[str, str], dict[str, NodeReport]] = {(row.cluster.name, row.name): {} for row in rows}
        for name, report in _load_all_reports().items():
            for node in report.nodes:
                found.get((node.cluster, node.name), {})[name] = node
        return list(found.values())

    @admin.display(description=_("free devices"))
    def free_devices(self, row: Any) -> str:
        return as_lines(_devices_line(name, node) for name, node in row.report.items() if node.capacity)

    @admin.display(description=_("free CPUs"))
    def free_cpu(self, row: Any) -> str:
        node = next(iter(row.report.values()), None)
        return ratio_text(f"{node.free_cpu_millis / 1000:g}", f"{node.cpu_millis / 1000:g}") if node else "-"

    @admin.display(description=_("free memory"))
    def free_memory(self, row: Any) -> str:
        node = next(iter(row.report.values()), None)
        return ratio_text(format_bytes(node.free_memory_bytes), format_bytes(node.memory_bytes)) if node else "-"

    @admin.display(description=_("why unavailable"))
    def unavailable(self, row: Any) -> str:
        if not row.report:
            return gettext("It belongs to no device type.")
        return as_lines(dict.fromkeys(node.unavailable["message"] for node in row.report.values() if node.unavailable))

    @admin.display(description=_("free on cards and rings"))
    def free_on_cards_and_rings(self, row: Any) -> str:
        return as_lines(dict.fromkeys(line for node in row.report.values() for line in _card_and_ring_lines(node)))

    @admin.display(description=_("labels"))
    def label_lines(self, node: Node) -> str:
        return as_lines(f"{key}={value}" for key, value in sorted(node.labels.items()))

    @admin.display(description=_("taints"))
    def taint_lines(self, node: Node) -> str:
        return as_lines("{key}={value}:{effect}".format_map(taint).replace("=:", ":") for taint in node.taints)

    @admin.display(description=_("requested by pods"))
    def amounts(self, node: Node) -> str:
        return as_lines(
            f"{name}: {ratio_text(format_amount(name, node.requested.get(name, 0)), format_amount(name, amount))}"
            for name, amount in sorted(node.allocatable.items())
        )


@admin.register(ClusterLimit)
class ClusterLimitAdmin(ReadOnlyMixin, ReportingAdmin):
    list_display = ["name", "kind", "namespace", "cluster", "applies_to", "rules", "used_by_others"]
    fields = list_display
    list_filter = ["cluster", "kind"]
    search_fields = ["name", "namespace"]
    ordering = ["cluster", "namespace", "kind", "name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ClusterLimit]:
        return ClusterLimit.objects.filter(pk__in=list_limits_in_force()).select_related("cluster")

    def load_reports(self, rows: list[ClusterLimit]) -> list[list[str]]:
        in_force = list_limits_in_force()
        return [in_force.get(row.pk, []) for row in rows]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        text = gettext("On %(cluster)s, Berth cannot read these objects: %(kinds)s. Run berth-admin doctor.")
        for name, kinds in Inventory.objects.values_list("cluster__name", "unread_limits"):
            if kinds and self.has_view_permission(request):
                messages.warning(request, text % {"cluster": name, "kinds": format_list(kinds)})
        return super().changelist_view(request, extra_context)

    @admin.display(description=_("applies to"))
    def applies_to(self, row: Any) -> str:
        return format_list(row.report) or gettext("All other Queues")

    @admin.display(description=_("limits"))
    def rules(self, limit: ClusterLimit) -> str:
        return as_lines(line for part, value in limit.spec.items() for line in _rule_lines(part, value))

    @admin.display(description=_("used by external pods"))
    def used_by_others(self, limit: ClusterLimit) -> str:
        return as_lines(_amount_lines(limit.external))


def _rule_lines(part: str, value: Any) -> Iterable[str]:
    """The names are those of the object's own fields, so they are not translated."""
    match part:
        case "hard":
            return _amount_lines(value)
        case "closed":
            return ["state: Closed"] if value else []
        case "parent":
            return [f"parent: {value}"] if value else []
        case "ratio":
            return (f"maxLimitRequestRatio {name}: {ratio / 1000:g}" for name, ratio in value.items())
        case "nodeSelector":
            return (f"nodeSelector {key}: {label}" for key, label in value.items())
        case "tolerations":
            return (f"toleration: {each['key'] or '*'}" for each in value)
    return (f"{part} {plain_resource(line)}" for line in _amount_lines(value))


def _amount_lines(amounts: dict[str, int]) -> Iterator[str]:
    return (f"{name}: {format_amount(plain_resource(name), amount)}" for name, amount in sorted(amounts.items()))


def _card_and_ring_lines(node: NodeReport) -> Iterator[str]:
    for card in node.cards:
        yield f"{card.id}: {ratio_text(card.free_cores, card.cores)} %, {ratio_text(card.free_memory, card.memory)} MiB"
    if not node.cards and (node.free_cores or node.free_card_memory):
        yield f"{node.free_cores} %, {node.free_card_memory} MiB"
    for number, ring in enumerate(node.rings):
        name = gettext("Ring %(number)s") % {"number": number}
        yield f"{name}: {ratio_text(ring.free, ring.chips)}"


def _devices_line(device_type: str, node: NodeReport) -> str:
    line = f"{device_type}: {ratio_text(node.free, node.capacity)}"
    if node.unhealthy:
        return gettext("%(devices)s (%(count)s unhealthy)") % {"devices": line, "count": node.unhealthy}
    return line
