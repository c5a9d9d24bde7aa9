import re
from collections.abc import Iterable, Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import ngettext, pgettext

from kube.quantities import parse_amount


def format_devices(count: float, kind: str) -> str:
    plural_form = 1 if count == 1 else 2
    if kind == "npu":
        return ngettext("%(count)s NPU", "%(count)s NPUs", plural_form) % {"count": count}
    if kind == "gpu":
        return ngettext("%(count)s GPU", "%(count)s GPUs", plural_form) % {"count": count}
    return ngettext("%(count)s device", "%(count)s devices", plural_form) % {"count": count}


def format_nodes(count: int) -> str:
    return ngettext("%(count)s node", "%(count)s nodes", count) % {"count": count}


def format_resource(resource: str, value: float, kind: str = "") -> str:
    """`value` is in the planner's units."""
    match resource:
        case "devices":
            return format_devices(value, kind)
        case "cpu":
            return ngettext("%(count)s CPU", "%(count)s CPUs", 1 if value == 1000 else 2) % {
                "count": _short(value / 1000, 3)
            }
        case "memory":
            return _("%(size)s of memory") % {"size": format_mebibytes(value / 2**20)}
        case "ephemeral-storage":
            return _("%(size)s of disk") % {"size": format_mebibytes(value / 2**20)}
        case "cores":
            return _("%(count)s %% of a card's cores") % {"count": value}
        case "card_memory":
            return _("%(size)s of card memory") % {"size": format_mebibytes(value)}
        case "pods":
            return ngettext("%(count)s pod slot", "%(count)s pod slots", int(value)) % {"count": value}
        case "jobs":
            return ngettext("%(count)s running job", "%(count)s running jobs", int(value)) % {"count": value}
    return f"{value} × {resource}"


def format_mebibytes(count: float) -> str:
    return f"{_short(count / 1024)} GiB" if count >= 1024 else f"{_short(count)} MiB"


def format_share(asked: Mapping[str, Any]) -> str:
    """A template's may lack a part, or have its memory as a percentage."""
    parts = [f"{asked['cores']} %"] if "cores" in asked else []
    if memory := asked.get("memory"):
        size = memory if memory.endswith("%") else format_mebibytes(parse_amount("memory", memory) / 2**20)
        parts.append(size if parts and size != memory else _("memory %(amount)s") % {"amount": size})
    return " · ".join(parts)


def with_share(size: str, asked: Mapping[str, Any] | None) -> str:
    return f"{size} ({format_share(asked)})" if asked else size


def format_duration(seconds: int) -> str:
    units = ((86400, _("%(count)s d")), (3600, _("%(count)s h")), (60, _("%(count)s min")), (1, _("%(count)s s")))
    parts = []
    for size, unit in units:
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(unit % {"count": count})
    return " ".join(parts)


def format_list(items: Iterable[object]) -> str:
    return pgettext("between the items of a list", ", ").join(map(str, items))


def _short(number: float, places: int = 2) -> str:
    return f"{number:.{places}f}".rstrip("0").rstrip(".")


# A time limit as people type it.


_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CLOCK = re.compile(r"(\d{1,9}):([0-5]\d):([0-5]\d)")
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*(d|h|min|m|s)\s*")


def parse_duration(text: str) -> int:
    """A bare number is refused: some would mean minutes by it, and others seconds."""
    text = text.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    if not text or _AMOUNT.sub("", text):
        raise ValidationError(_("Write a time such as 90m, 12h, 2d or 1:30:00."))
    return round(sum(float(count) * _SECONDS_IN[unit[0]] for count, unit in _AMOUNT.findall(text)))


def compact_duration(seconds: int) -> str:
    parts = []
    for unit, size in _SECONDS_IN.items():
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts)
