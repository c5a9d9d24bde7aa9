"""Everything that the form's templates show, for the first view and for each refresh alike."""

from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from accounts.models import User
from core.errors import BerthError, InvalidField
from jobs.forecasting.inquiry import Inquiry, inquire
from jobs.forecasting.questions import explain_forecast
from jobs.policy.options import Options, options_of
from jobs.spec import JobSpec
from jobs.wording import sentence
from planning.choices import Choices
from planning.request import JobKind
from quotas.selectors import clusters_of, standings_of
from web.device_types import cards_of, pick_card
from web.form.draft import Draft, shapes_forecast, size_mark
from web.form.fields import FIELDS
from web.form.inputs import parts_of
from web.form.menus import menus_of
from web.form.notation import show_names
from web.form.sizes import Size, nearest_offered, resized, size_picker

_SHARE = ("share.cores", "share.memory")


def form_page(user: User, draft: Draft) -> dict[str, Any]:
    """A project or a device type that is not open is never replaced by another: the user has to pick one."""
    standings = {each.membership.project.name: each for each in standings_of(user)}
    page: dict[str, Any] = {"draft": draft, "projects": list(standings), "shown": draft.get("shown")}
    options, device_type, fixed = None, "", []
    usable = next((name for name, each in standings.items() if each.quotas), next(iter(standings), ""))
    project = page["project"] = draft.get("project") or usable
    if project in standings:
        options = options_of(standings[project].membership)
        page["volumes_offered"] = show_names(volume.name for volume in options.volumes)
        fixed = _not_for_choosing(options)
        page["not_offered"] = draft.drop(fixed)
        try:
            page["cards"] = cards_of(standings[project], *clusters_of(options.project))
            if card := pick_card(page["cards"], draft.get("deviceType")):
                page["card"], device_type = card, card.name
                if not card.report.device_type.sharing:
                    fixed += _SHARE
                    page["not_offered"] += draft.drop(_SHARE)
                page |= _sizes_and_verdict(user, draft, project, device_type)
        except BerthError as error:
            page |= {"obstacle": error.message, "cards": []}
    distributed = "picker" in page and page["picker"].size.kind == JobKind.DISTRIBUTED
    menus = menus_of(user, options, device_type)
    drawn = [name for name in FIELDS if name not in fixed]
    return page | {
        "parts": parts_of(draft, menus, page.get("forecast") or {}, fixed=fixed, distributed=distributed),
        "faulty_fields": [FIELDS[name] for name in drawn if name in draft.errors],
        "first_error": next((name for name in drawn if name in draft.errors), ""),
        "errors_without_field": [
            message for name, messages in draft.errors.items() if name not in (*drawn, "nodes") for message in messages
        ],
    }


def _not_for_choosing(options: Options) -> list[str]:
    ids = {"runAsUser": options.run_as_user, "runAsGroup": options.run_as_group}
    fixed = [name for name, value in ids.items() if value is not None]
    return fixed if options.policy.allow_preemptible else [*fixed, "preemptible"]


def _sizes_and_verdict(user: User, draft: Draft, project: str, device_type: str) -> dict[str, Any]:
    inquiry, answerable = _inquiry(user, draft, project, device_type)
    offer = inquiry.offer()
    choices = offer.choices
    only_shares = bool(offer.pool.card_memory and offer.quota.limit) and not choices.regular[-1].devices
    size = _size(draft, choices, project, device_type, only_shares=only_shares)
    return {
        "picker": size_picker(inquiry, choices, size),
        "needs_share": only_shares and inquiry.chosen.share is None and bool(offer.pool.nodes),
        "distributed_hidden": sentence(choices.distributed_hidden) if choices.distributed_hidden else "",
        "forecast": explain_forecast(resized(inquiry, size).forecast()) if answerable else None,
        "several_clusters": len(inquiry.home.links) > 1,
        "shown": size_mark(project, device_type, size.kind, size.devices),
        "output_folder": inquiry.home.grants.output_folder(_("<job id>")),
    }


def _inquiry(user: User, draft: Draft, project: str, device_type: str) -> tuple[Inquiry, bool]:
    """Without the fields at fault, so that the counts stay on show; and whether its verdict holds for the form."""
    # The size depends on the offer, so it is laid over the inquiry afterwards.
    picked = {"project": project, "deviceType": device_type, "devicesPerNode": 0, "nodes": draft.picked()["nodes"]}
    objected = False
    while spec := draft.forecast_spec(picked):
        try:
            return inquire(user=user, spec=spec), not (objected or any(map(shapes_forecast, draft.errors)))
        except InvalidField as error:
            if error.field in draft.errors:  # Leaving it out did not help.
                raise
            draft.add_error(error.field, error.message)
            objected = True
    return inquire(user=user, spec=JobSpec(project=project, device_type=device_type)), False


def _size(draft: Draft, choices: Choices, project: str, device_type: str, *, only_shares: bool) -> Size:
    """The size moves to the nearest on offer when the user picks something else, never by itself."""
    wanted = Size(JobKind.REGULAR, draft.count("devicesPerNode", 1))
    if draft.get("kind") == JobKind.DISTRIBUTED:
        nodes = max(1, draft.count("nodes", 1)) if draft.get("nodes") else 2
        wanted = Size(JobKind.DISTRIBUTED, wanted.devices, nodes)
    shown = draft.get("shown")
    if shown == size_mark(project, device_type, wanted.kind, wanted.devices):
        return wanted
    if not wanted.devices and shown and not shown.startswith(f"{project} {device_type} "):
        wanted = replace(wanted, devices=1)  # Whoever leaves a CPU-only type wants a device.
    if only_shares and wanted.devices:
        return Size(JobKind.REGULAR, 1)  # At 0, a share typed next would be of no card.
    return nearest_offered(wanted, choices)
