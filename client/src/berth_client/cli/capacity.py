"""`berth free` and `berth quota`."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from berth_client.cli import parameters, terminal
from berth_client.cli.failures import usage
from berth_client.cli.messages import hours
from berth_client.cli.parameters import AsJson, Project
from berth_client.client import Client
from berth_client.durations import compact_duration
from berth_client.language import gettext as _
from berth_client.records import Budget, Free, IdleDevices, Quota, StartingSize

_MAX_NODES_SHOWN = 8


def quota(project: Project = None, as_json: AsJson = False) -> None:
    client = Client()
    quotas, budgets = fetch_quotas(client, project), [it for it in client.budgets() if project in (None, it.project)]
    if as_json:
        of_project = {each.project: [it.raw for it in budgets if it.project == each.project] for each in quotas}
        return terminal.show_json([{**each.raw, "budgets": of_project[each.project]} for each in quotas])
    rows = [
        (
            each.project,
            each.device_type,
            _describe_use(each.used, each.limit, each.surcharge),
            (f"{each.left:g}", "green" if each.left else "yellow"),
            _describe_use(each.project_used, each.project_limit, each.project_surcharge),
        )
        for each in quotas
    ]
    terminal.show_table([_("PROJECT"), _("TYPE"), _("YOU USE"), _("LEFT"), _("THE PROJECT USES")], rows)
    if budgets:
        terminal.show("")
        show_budgets(budgets)
    return None


def show_budgets(budgets: list[Budget]) -> None:
    rows: list[Sequence[str | tuple[str, str]]] = [
        (
            each.project,
            _("member") if each.scope == "member" else _("project"),
            *map(hours, (each.hours, each.used, each.reserved)),
            (hours(each.left), "green" if each.left else "yellow"),
            *(f"{day.astimezone():%Y-%m-%d %H:%M}" if day else "-" for day in (each.runs_out_at, each.renews_at)),
        )
        for each in budgets
    ]
    headings = [
        _("PROJECT"),
        _("BUDGET OF"),
        _("HOURS"),
        _("USED"),
        _("RESERVED"),
        _("LEFT"),
        _("RUNS OUT"),
        _("RENEWED"),
    ]
    terminal.show_table(headings, rows)


def _describe_use(used: float, limit: float, surcharge: float) -> str:
    use = f"{used:g} / {limit:g}"
    return _("%(use)s (%(count)s for CPU or memory)") % {"use": use, "count": f"{surcharge:g}"} if surcharge else use


def fetch_quotas(client: Client, project: str | None, device_type: str | None = None) -> list[Quota]:
    if not (quotas := client.quotas()):
        raise usage(_("No device type is open to you yet. Ask an administrator to add you to a project with a quota."))
    for option, wanted, field in (("--project", project, "project"), ("--type", device_type, "device_type")):
        names = ", ".join(dict.fromkeys(getattr(each, field) for each in quotas))
        if wanted and not (quotas := [each for each in quotas if getattr(each, field) == wanted]):
            message = _("%(name)s is not open to you. Give %(option)s with one of: %(names)s.")
            raise usage(message % {"name": wanted, "option": option, "names": names})
    return quotas


def resolve_type(client: Client, word: str | None, project: str | None = None) -> str | None:
    """Returns the device type that --type means. A word that means none is left for the server to refuse."""
    names = client.match_types(word, project) if word else []
    if len(names) > 1:
        raise usage(_("Give %(option)s with one of: %(names)s.") % {"option": "--type", "names": ", ".join(names)})
    return names[0] if names else word


def free(
    project: parameters.Project = None,
    device_type: parameters.DeviceType = None,
    every_node: Annotated[bool, typer.Option("--all", "-a", help=_("List every node on a line of its own."))] = False,
    as_json: parameters.AsJson = False,
) -> None:
    client = Client()
    device_type = resolve_type(client, device_type, project)
    quotas = {(each.project, each.device_type): each for each in fetch_quotas(client, project, device_type)}
    found = [each for each in client.free(project, device_type, detail=True) if _key(each) in quotas]
    if as_json:
        return terminal.show_json(_build_json(client, found))
    rows = [
        (
            *_key(each),
            _starting_now(each),
            _describe_devices(each.devices, each.capacity),
            "-" if quotas[_key(each)].kind == "cpu" else f"{quotas[_key(each)].left:g}",
        )
        for each in found
    ]
    terminal.show_table([_("PROJECT"), _("TYPE"), _("STARTS NOW"), _("FREE"), _("QUOTA LEFT")], rows, folded=[2, 3])
    terminal.show("")
    with_devices = [each for each in found if each.capacity]
    if every_node:
        _show_nodes(with_devices)
    else:
        by_node = [(*_key(each), _describe_free_nodes(each)) for each in with_devices]
        terminal.show_table([_("PROJECT"), _("TYPE"), _("FREE BY NODE")], by_node, folded=[2])
    if any(each.stale for each in found):
        terminal.warn(_("Berth has no recent data from the cluster, so the free counts may be out of date."))
    return None


def _key(found: Free) -> tuple[str, str]:
    return found.project, found.device_type


def _build_json(client: Client, found: list[Free]) -> dict[str, Any]:
    names = {each.device_type for each in found}
    return {
        "free": [each.raw for each in found],
        "inventory": {name: each.raw for name, each in client.inventory().items() if name in names},
        "choices": [
            {"project": each.project, "deviceType": each.device_type, **client.choices(*_key(each)).raw}
            for each in found
        ],
    }


def _starting_now(found: Free) -> terminal.Cell:
    """Returns text such as `up to 2 nodes × 8`."""
    parts = [_describe_size(found.starts_now) if found.starts_now else _("not known") if found.stale else _("nothing")]
    if (short := found.starts_now_if_short) and short.time_limit_seconds:
        limit = compact_duration(short.time_limit_seconds, separator="")
        parts.append(_("%(size)s with --time %(limit)s") % {"size": _describe_size(short), "limit": limit})
    return "; ".join(parts), "green" if found.starts_now else "yellow"


def _describe_size(size: StartingSize) -> str:
    if size.nodes > 1:
        return _("up to %(nodes)s nodes × %(devices)s") % {"nodes": size.nodes, "devices": size.devices_per_node}
    return _("up to %(devices)s") % {"devices": size.devices_per_node} if size.devices_per_node else _("a job")


def _describe_devices(devices: IdleDevices, capacity: int) -> str:
    """Returns text such as `3 / 16, 8 reserved`."""
    if not capacity:
        return "-"
    rest = (
        (devices.kept, _("%(count)s kept for waiting jobs")),
        (devices.reserved, _("%(count)s reserved")),
        (devices.stranded, _("%(count)s stranded")),
        (devices.unavailable, _("%(count)s unavailable")),
    )
    return ", ".join([f"{devices.free} / {capacity}", *(words % {"count": count} for count, words in rest if count)])


def _describe_free_nodes(found: Free) -> str:
    nodes = sorted((node for node in found.detail if node.devices.free), key=lambda node: -node.devices.free)
    shown = [f"{node.node_name}:{node.devices.free}" for node in nodes[:_MAX_NODES_SHOWN]]
    if more := len(nodes) - len(shown):
        shown.append(_("and %(count)s more (--all)") % {"count": more})
    return "  ".join(shown) or "-"


def _show_nodes(found: list[Free]) -> None:
    rows = [
        (
            *_key(each),
            node.cluster,
            node.node_name,
            _describe_devices(node.devices, node.capacity),
            node.unavailable.message if node.unavailable else "",
        )
        for each in found
        for node in each.detail
    ]
    terminal.show_table([_("PROJECT"), _("TYPE"), _("CLUSTER"), _("NODE"), _("FREE"), ""], rows, folded=[4, 5])
