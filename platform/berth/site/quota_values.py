from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from core.parsing.documents import Item
from core.parsing.fields import Kind, Text, Whole, mapping_of
from quotas.serializers import QUOTA_VALUE_SCHEMA
from quotas.services import MAX_CORES, MAX_DEVICES
from quotas.values import QuotaValue, SerializedQuota, parse_card_memory, serialize_quota


class _CardMemory(Text):
    def read(self, item: Item) -> Any:
        return parse_card_memory(super().read(item))


_PARTS = {"devices": Whole(most=MAX_DEVICES), "cores": Whole(most=MAX_CORES), "memory": _CardMemory()}


class QuotaValueKind(Kind):
    """A number of devices, or the long form."""

    def read(self, item: Item) -> QuotaValue | None:
        if not isinstance(item.value, dict):
            return QuotaValue(_PARTS["devices"].read(item))
        if not item.value:
            raise ValidationError(_("Give devices, cores or memory."))
        parts = {}
        for name, part in mapping_of(item).items():
            if name in _PARTS:
                parts[name] = _PARTS[name].read_or_report(part)
            else:
                part.error(_("Unknown field. Known here: %(names)s.") % {"names": ", ".join(_PARTS)})
        return QuotaValue(**parts) if parts and None not in parts.values() else None

    def show(self, value: QuotaValue) -> SerializedQuota:
        return serialize_quota(value)

    def schema(self) -> dict[str, Any]:
        return QUOTA_VALUE_SCHEMA
