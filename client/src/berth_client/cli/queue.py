"""`berth queue` and `berth impact`."""

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import typer

from berth_client.cli import messages, parameters, terminal
from berth_client.cli.capacity import fetch_quotas, resolve_type
from berth_client.client import Client
from berth_client.language import gettext as _
from berth_client.records import QueueEntry

# A row has no room for a reason's message. `berth show` has that.
_WHY = {
    "quota_in_use": _("quota in use"),
    "devices_busy": _("devices busy"),
    "cpu_or_memory_busy": _("CPU or memory busy"),
    "nodes_unavailable": _("nodes unavailable"),
    "nodes_reserved": _("nodes reserved"),
    "jobs_ahead": _("others go first"),
    "preempting": _("jobs are stopping"),
    "array_cap": _("array at its cap"),
    "inventory_stale": _("no recent data"),
    "over_quota": _("over quota"),
    "never_fits": _("never fits"),
    "size_not_offered": _("size not offered"),
    "device_type_not_allowed": _("type not open"),
}


def queue(
    device_type: parameters.DeviceType = None,
    mine: Annotated[bool, typer.Option("--mine", "-m", help=_("Only your own jobs."))] = False,
    limit: parameters.Limit = 50,
    as_json: parameters.AsJson = False,
) -> None:
    client = Client()
    device_type = resolve_type(client, device_type)
    found = client.queue(device_type=device_type, page_size=min(limit + 1, 500) if limit and not mine else 500)
    if mine:
        me = client.me().username
        found = (each for each in found if each.job and each.job.user == me)
    entries = list(islice(found, limit or None))
    if device_type and not entries and not client.me().administrator:
        fetch_quotas(client, None, device_type)  # This reports a misspelt type, which is not an empty queue.
    if as_json:
        terminal.show_json([each.raw for each in entries])
    elif entries:
        rows = [_row(each, with_cluster=len({each.cluster for each in entries}) > 1) for each in entries]
        terminal.show_table(list(rows[0]), [list(row.values()) for row in rows], folded=[2, len(rows[0]) - 1])
    elif any(each.stale for each in client.free()):
        terminal.warn(_("Berth has no recent data from the cluster, so no job has a position. See `berth ls`."))
    else:
        terminal.say(_("No job is waiting. Held jobs, and those that await others, are in `berth ls`."))
    if next(found, None):
        terminal.say(_("There are more. List all with --limit 0."))


def impact(limit: parameters.Limit = 20, as_json: parameters.AsJson = False) -> None:
    found = Client().impacts()
    impacts = list(islice(found, limit or None))
    if as_json:
        terminal.show_json([each.raw for each in impacts])
    elif impacts:
        rows = [
            (
                str(each.job.id),
                messages.short_name(each.job.name),
                each.job.user,
                "\n".join(messages.impact(each, each.job.id, each.job.array_index)),
            )
            for each in impacts
        ]
        terminal.show_table([_("ID"), _("NAME"), _("USER"), _("IMPACT")], rows, folded=[1, 3])
    else:
        terminal.say(_("No job that you own or manage keeps others waiting."))
    if next(found, None):
        terminal.say(_("There are more. List all with --limit 0."))


def _row(entry: QueueEntry, *, with_cluster: bool) -> dict[str, terminal.Cell]:
    job = entry.job
    index = f" [{job.array_index}]" if job and job.array_index is not None else ""
    return {
        _("POS"): str(entry.position or "-"),
        _("ID"): str(job.id) if job else "-",
        _("NAME"): messages.short_name(job.name) + index if job else (_("(another project)"), "dim"),
        _("USER"): job.user if job else "-",
        **({_("CLUSTER"): entry.cluster} if with_cluster else {}),
        _("SIZE"): messages.size(entry.nodes, entry.devices_per_node, entry.device_type),
        _("WAITED"): messages.span((datetime.now(UTC) - entry.waiting_since).total_seconds()),
        _("ESTIMATED"): _start(entry.estimated_start),
        _("PROMISED"): _start(entry.latest_start and messages.deadline(entry.latest_start)),
        _("WHY"): ", ".join(dict.fromkeys(_WHY.get(each.code, each.code) for each in entry.reasons)),
    }


def _start(when: datetime | None) -> str:
    """Leaves out today's date, so that the table fits a terminal."""
    return messages.moment(when).removeprefix(f"{datetime.now().astimezone():%Y-%m-%d} ") if when else "-"
