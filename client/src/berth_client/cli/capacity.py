"""`berth free` and `berth quota`."""

from itertools import groupby
from typing import Annotated

import typer

from berth_client.cli import parameters, terminal
from berth_client.cli.failures import usage
from berth_client.cli.parameters import AsJson, Project
from berth_client.client import Client
from berth_client.language import gettext as _
from berth_client.records import Choices, DeviceType, Quota

_MAX_NODES_SHOWN = 8


def quota(project: Project = None, as_json: AsJson = False) -> None:
    quotas = fetch_quotas(Client(), project)
    if as_json:
        return terminal.show_json([each.raw for each in quotas])
    rows = [
        (
            each.project,
            each.device_type,
            f"{each.used:g} / {each.limit:g}",
            (f"{each.left:g}", "green" if each.left else "yellow"),
            f"{each.project_used:g} / {each.project_limit:g}",
        )
        for each in quotas
    ]
    return terminal.show_table([_("PROJECT"), _("TYPE"), _("YOU USE"), _("LEFT"), _("THE PROJECT USES")], rows)


def fetch_quotas(client: Client, project: str | None, device_type: str | None = None) -> list[Quota]:
    if not (quotas := client.quotas()):
        raise usage(_("No device type is open to you yet. Ask an administrator to add you to a project with a quota."))
    for option, wanted, field in (("--project", project, "project"), ("--type", device_type, "device_type")):
        names = ", ".join(dict.fromkeys(getattr(each, field) for each in quotas))
        if wanted and not (quotas := [each for each in quotas if getattr(each, field) == wanted]):
            message = _("%(name)s is not open to you. Give %(option)s with one of: %(names)s.")
            raise usage(message % {"name": wanted, "option": option, "names": names})
    return quotas


def free(
    project: parameters.Project = None,
    device_type: parameters.DeviceType = None,
    every_node: Annotated[bool, typer.Option("--all", "-a", help=_("List every node on a line of its own."))] = False,
    as_json: parameters.AsJson = False,
) -> None:
    client = Client()
    inventory = client.inventory()
    offers = [
        (quota, inventory[quota.device_type], client.choices(quota.project, quota.device_type))
        for quota in fetch_quotas(client, project, device_type)
        if quota.device_type in inventory
    ]
    types = {each.name: each for _quota, each, _choices in offers}
    if as_json:
        sizes = [{"project": quota.project, "deviceType": each.name, **choices.raw} for quota, each, choices in offers]
        return terminal.show_json({"inventory": {name: each.raw for name, each in types.items()}, "choices": sizes})
    rows = [
        (quota.project, each.name, f"{each.allocatable} / {each.capacity}", f"{quota.left:g}", _starting_now(choices))
        for quota, each, choices in offers
    ]
    terminal.show_table([_("PROJECT"), _("TYPE"), _("FREE"), _("QUOTA LEFT"), _("STARTS NOW")], rows, folded=[4])
    terminal.show("")
    with_devices = [each for each in types.values() if each.capacity]
    if every_node:
        _show_nodes(with_devices)
    else:
        by_node = [(each.name, _describe_free_nodes(each)) for each in with_devices]
        terminal.show_table([_("TYPE"), _("FREE BY NODE")], by_node, folded=[1])
    if any(each.stale for each in types.values()):
        terminal.warn(_("Berth has no recent data from the cluster, so the free counts may be out of date."))
    return None


def _starting_now(choices: Choices) -> terminal.Cell:
    """Returns text such as `1-5; up to 3 nodes × 8`."""
    counts = [each.devices for each in choices.regular if each.verdict == "starts_now"]
    runs = [[count for _index, count in run] for _key, run in groupby(enumerate(filter(None, counts)), _gap)]
    parts = [", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)]
    parts += [
        _("up to %(nodes)s nodes × %(devices)s") % {"nodes": each.max_nodes_now, "devices": each.devices_per_node}
        for each in choices.distributed
        if each.max_nodes_now > 1
    ]
    if any(parts):
        return "; ".join(filter(None, parts)), "green"
    return _("only without devices") if counts else _("nothing"), "yellow"


def _gap(numbered: tuple[int, int]) -> int:
    """Returns a key that is equal for consecutive counts."""
    return numbered[1] - numbered[0]


def _describe_free_nodes(device_type: DeviceType) -> str:
    nodes = sorted((node for node in device_type.detail if node.allocatable), key=lambda node: -node.allocatable)
    shown = [f"{node.node_name}:{node.allocatable}" for node in nodes[:_MAX_NODES_SHOWN]]
    if more := len(nodes) - len(shown):
        shown.append(_("and %(count)s more (--all)") % {"count": more})
    return "  ".join(shown) or "-"


def _show_nodes(types: list[DeviceType]) -> None:
    rows = [
        (
            each.name,
            node.cluster,
            node.node_name,
            f"{node.allocatable} / {node.capacity}",
            node.unavailable.message if node.unavailable else "",
        )
        for each in types
        for node in each.detail
    ]
    terminal.show_table([_("TYPE"), _("CLUSTER"), _("NODE"), _("FREE"), ""], rows, folded=[4])
