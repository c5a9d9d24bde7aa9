"""Everything that the form's templates show, for the first view and for each refresh alike."""

from dataclasses import replace
from typing import Any

from accounts.models import User
from berth.errors import BerthError
from jobs.forecasts import ask, explain_forecast
from jobs.spec import JobSpec
from jobs.wording import sentence
from planning.choices import Choices
from planning.request import JobKind
from quotas.selectors import home_of, standings_of
from web.form.cards import cards_of, pick_card
from web.form.draft import Draft
from web.form.fields import FIELDS, SECTIONS
from web.form.sizes import Size, nearest_offered, resized, size_picker


def form_page(user: User, draft: Draft) -> dict[str, Any]:
    standings = {each.membership.project.name: each for each in standings_of(user)}
    page: dict[str, Any] = {"draft": draft, "projects": list(standings)}
    if standings:
        usable = next((name for name, each in standings.items() if each.quotas), next(iter(standings)))
        project = page["project"] = draft.get("project") if draft.get("project") in standings else usable
        try:
            if cards := cards_of(standings[project], home_of(standings[project].membership.project).cluster):
                card = pick_card(cards, draft.get("deviceType"))
                page |= {"cards": cards, "card": card}
                page |= _sizes_and_verdict(user, draft, project, card.name)
        except BerthError as error:
            page["obstacle"] = error.message
    return page | {
        "sections": _sections(draft, page.get("forecast") or {}),
        "first_error": next((name for name in FIELDS if name in draft.errors), ""),
        "errors_without_field": [
            message
            for name, messages in draft.errors.items()
            if name not in FIELDS and name != "nodes"
            for message in messages
        ],
    }


def _sizes_and_verdict(user: User, draft: Draft, project: str, device_type: str) -> dict[str, Any]:
    # The size depends on the offer, so it is laid over the question afterwards.
    picked = {"project": project, "deviceType": device_type, "devicesPerNode": 0, "nodes": draft.picked()["nodes"]}
    spec = draft.forecast_spec(picked)
    question = ask(user=user, spec=spec or JobSpec(project=project, device_type=device_type))
    choices = question.offer().choices
    size = _size(draft, choices, project, device_type)
    return {
        "picker": size_picker(question, choices, size),
        "distributed_hidden": sentence(choices.distributed_hidden) if choices.distributed_hidden else "",
        "forecast": explain_forecast(resized(question, size).forecast()) if spec else None,
        "shown": _shown(project, device_type, size),
    }


def _size(draft: Draft, choices: Choices, project: str, device_type: str) -> Size:
    """The size moves to the nearest on offer when the user picks something else, never by itself."""
    wanted = Size(JobKind.REGULAR, draft.count("devicesPerNode", 1))
    if draft.get("kind") == JobKind.DISTRIBUTED:
        nodes = max(1, draft.count("nodes", 1)) if draft.get("nodes") else 2
        wanted = Size(JobKind.DISTRIBUTED, wanted.devices, nodes)
    shown = draft.get("shown")
    if shown == _shown(project, device_type, wanted):
        return wanted
    if not wanted.devices and shown and not shown.startswith(f"{project} {device_type} "):
        wanted = replace(wanted, devices=1)  # Whoever leaves a CPU-only type wants a device.
    return nearest_offered(wanted, choices)


def _shown(project: str, device_type: str, size: Size) -> str:
    return f"{project} {device_type} {size.kind} {size.devices}"


def _sections(draft: Draft, forecast: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "section": section,
            "open": any(draft.get(field.name) or field.name in draft.errors for field in section.fields),
            "inputs": [
                {
                    "field": field,
                    "value": draft.get(field.name),
                    "placeholder": forecast.get(field.name) or field.placeholder,
                    "errors": draft.errors.get(field.name, []),
                }
                for field in section.fields
            ],
        }
        for section in SECTIONS
    ]
