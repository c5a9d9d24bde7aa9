"""An entry's changes as people read them."""

import json
from collections.abc import Iterator
from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext as _

from core.audit.models import BLANK, Entry
from kube.quantities import format_amount

_UNITS = {"cpu_millis": "cpu", "memory_bytes": "memory"}


def change_lines(entry: Entry) -> Iterator[str]:
    model = entry.content_type.model_class()
    fields = {field.name: field for field in [*model._meta.fields, *model._meta.many_to_many]} if model else {}
    # In the model's order, then fields that it no longer has.
    for name in filter(entry.changes.__contains__, fields | entry.changes):
        field = fields.get(name)
        label = _("administrator") if name == "is_superuser" else getattr(field, "verbose_name", name)
        old, new = (_shown(field, name, value) for value in entry.changes[name])
        values = {"created": new, "changed": f"{old} → {new}", "deleted": old}[entry.action_name]
        yield _("%(field)s: %(values)s") % {"field": capfirst(label), "values": values}


def _shown(field: Any, name: str, value: Any) -> str:
    if value in BLANK:
        return _("(empty)")
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if name in _UNITS:
        return format_amount(_UNITS[name], value)
    return str(dict(getattr(field, "flatchoices", ())).get(value, value))
