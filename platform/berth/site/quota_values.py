from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from core.parsing.documents import Item
from core.parsing.fields import Kind, Text, Whole, mapping_of
from quotas.allowances import Allowance
from quotas.api.fields import ALLOWANCE_SCHEMA
from quotas.services import MOST_CORES, MOST_DEVICES
from quotas.spelling import Written, parse_card_memory, written


class _CardMemory(Text):
    def read(self, item: Item) -> Any:
        return parse_card_memory(super().read(item))


_PARTS = {"devices": Whole(most=MOST_DEVICES), "cores": Whole(most=MOST_CORES), "memory": _CardMemory()}


class QuotaValue(Kind):
    """A number of devices, or the long form."""

    def read(self, item: Item) -> Allowance | None:
        if not isinstance(item.value, dict):
            return Allowance(_PARTS["devices"].read(item))
        if not item.value:
            raise ValidationError(_("Give devices, cores or memory."))
        parts = {}
        for name, part in mapping_of(item).items():
            if name in _PARTS:
                parts[name] = _PARTS[name].read_or_report(part)
            else:
                part.error(_("Unknown field. Known here: %(names)s.") % {"names": ", ".join(_PARTS)})
        return Allowance(**parts) if parts and None not in parts.values() else None

    def show(self, value: Allowance) -> Written:
        return written(value)

    def schema(self) -> dict[str, Any]:
        return ALLOWANCE_SCHEMA
