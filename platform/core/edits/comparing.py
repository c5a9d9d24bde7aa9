"""Compares what a page showed, what its author sent, and what is stored now.

Values are compared, not version numbers, because bulk writes and background work would not raise a version.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

from django.core.exceptions import BadRequest
from django.utils.text import Truncator
from django.utils.translation import gettext as _

SHOWN = "shown"  # The hidden field in which a form carries `digests_of` the values that it showed.


@dataclass(frozen=True)
class Comparison:
    edited: list[str]  # By the author. Only these are written.
    outdated: list[str]  # Changed by someone else since the page was shown.
    conflicts: list[str]  # Changed by both, to different values.


def digests_of(values: Mapping[str, object]) -> str:
    return json.dumps({name: _digest(value) for name, value in values.items()}, separators=(",", ":"))


def compare(*, shown: str | None, sent: Mapping[str, object], stored: Mapping[str, object]) -> Comparison:
    """Read `stored` under a lock, and write in the same transaction. Without `shown`, all that was sent is an edit."""
    if not shown:
        return Comparison(list(sent), [], [])
    seen = _parse(shown)
    edited = [name for name in sent if name in seen and _digest(sent[name]) != seen[name]]
    outdated = [name for name in stored if name in seen and _digest(stored[name]) != seen[name]]
    conflicts = [name for name in edited if name in outdated and _digest(sent[name]) != _digest(stored[name])]
    return Comparison(edited, outdated, conflicts)


def conflict_message(stored: str) -> str:
    message = _("This was changed to “%(value)s” after you opened the page. Save again to replace it with yours.")
    return message % {"value": Truncator(stored).chars(500) or _("(empty)")}


def _parse(shown: str) -> dict[str, object]:
    try:
        seen = json.loads(shown)
    except (ValueError, RecursionError):
        seen = None
    if not isinstance(seen, dict):
        raise BadRequest(f"The field {SHOWN} is not as the page had it.")
    return seen


def _digest(value: object) -> str:
    text = json.dumps(value.replace("\r\n", "\n") if isinstance(value, str) else value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
