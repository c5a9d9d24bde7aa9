"""A quota's value in the API: a number of devices, or the long form."""

from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.api.serializers import RequestSerializer
from quotas.allowances import Allowance
from quotas.services import MOST_CORES, MOST_DEVICES
from quotas.spelling import Written, parse_card_memory, written

_DEVICES = {"type": "integer", "minimum": 0, "maximum": MOST_DEVICES}
ALLOWANCE_SCHEMA = {
    "oneOf": [
        _DEVICES,
        {
            "type": "object",
            "description": "The long form. Cores and memory are totals over all cards, and only for shared types.",
            "properties": {
                "devices": _DEVICES,
                "cores": {"type": "integer", "minimum": 0, "maximum": MOST_CORES, "description": "Percent of a card."},
                "memory": {"type": "string", "description": "A Kubernetes quantity, such as 16Gi."},
            },
            "minProperties": 1,
            "additionalProperties": False,
        },
    ]
}


class _LongForm(RequestSerializer):
    devices = serializers.IntegerField(min_value=0, max_value=MOST_DEVICES, required=False, allow_null=True)
    cores = serializers.IntegerField(min_value=0, max_value=MOST_CORES, required=False, allow_null=True)
    memory = serializers.CharField(required=False, allow_null=True)

    def validate_memory(self, text: str | None) -> int | None:
        try:
            return None if text is None else parse_card_memory(text)
        except ValidationError as error:
            raise serializers.ValidationError(error.messages) from None


@extend_schema_field(ALLOWANCE_SCHEMA)
class AllowanceField(serializers.Field[Allowance, Any, Written, Any]):
    def to_internal_value(self, data: Any) -> Allowance:
        if not isinstance(data, dict):
            return Allowance(_LongForm().fields["devices"].run_validation(data))
        allowance = Allowance(**_LongForm().run_validation(data))
        if allowance.is_empty:
            raise serializers.ValidationError(_("Give devices, cores or memory."))
        return allowance

    def to_representation(self, value: Allowance) -> Written:
        return written(value)
