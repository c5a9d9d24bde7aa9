from typing import Any

from drf_spectacular.extensions import OpenApiSerializerExtension
from drf_spectacular.openapi import AutoSchema
from rest_framework import serializers

from berth.api.problems import MEDIA_TYPE
from berth.api.serializers import Shape


class FieldError(Shape):
    field = serializers.CharField(allow_blank=True)
    code = serializers.CharField()
    message = serializers.CharField()


class Problem(Shape):
    type = serializers.CharField()
    title = serializers.CharField()
    status = serializers.IntegerField()
    code = serializers.CharField(help_text="Stable; branch on this.")
    detail = serializers.CharField(help_text="A sentence in the caller's language.")
    errors = FieldError(many=True, required=False)  # type: ignore[assignment]


class ProblemAwareSchema(AutoSchema):
    def _get_response_bodies(self, direction: Any = "response") -> dict[str, Any]:
        reference = self.resolve_serializer(Problem, "response").ref
        failure = {"description": "The request failed.", "content": {MEDIA_TYPE: {"schema": reference}}}
        return {**super()._get_response_bodies(direction), "4XX": failure, "5XX": failure}


class _Mapping(Shape):
    values: type[Shape]


class _MappingExtension(OpenApiSerializerExtension):
    target_class = _Mapping
    match_subclasses = True

    def map_serializer(self, auto_schema: AutoSchema, direction: Any) -> dict[str, Any]:
        values = auto_schema.resolve_serializer(self.target.values, direction).ref
        return {"type": "object", "additionalProperties": values}


def mapping_of(values: type[Shape]) -> type[Shape]:
    """Describes a reply whose keys are data."""
    return type(f"{values.__name__}ByName", (_Mapping,), {"values": values})
