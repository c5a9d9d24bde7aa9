import re
from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.pagination import IdCursorPagination
from core.api.serializers import ResponseSerializer
from core.api.views import AdministratorsView
from core.audit.models import ACTIONS, Entry
from core.audit.origin import Source
from core.audit.selectors import entries_matching
from core.audit.tracked import ENTRY_KINDS


@extend_schema_field({"type": ["string", "number", "boolean", "array", "object", "null"]})
class StoredValue(serializers.ReadOnlyField):
    """A value as it is stored. A related row is given by its name."""


class AuditChange(ResponseSerializer):
    field = serializers.CharField()
    old = StoredValue()
    new = StoredValue()


class AuditEntry(ResponseSerializer):
    id = serializers.IntegerField()
    at = serializers.DateTimeField(source="timestamp")
    user = serializers.CharField(source="actor_name", allow_blank=True, help_text="Empty if nobody was signed in.")
    source = serializers.ChoiceField(Source.choices)  # type: ignore[assignment]
    action = serializers.ChoiceField(ACTIONS, source="action_name")
    kind = serializers.CharField(help_text="Such as quotas.memberquota.")
    objectId = serializers.IntegerField()
    name = serializers.CharField(source="object_repr", help_text="What the object was called then.")
    project = serializers.CharField(source="project_name", allow_blank=True)
    changes = serializers.SerializerMethodField()

    @extend_schema_field(AuditChange(many=True))
    def get_changes(self, entry: Entry) -> Any:
        changes = [
            {"field": re.sub("_(.)", lambda match: match[1].upper(), name), "old": old, "new": new}
            for name, (old, new) in sorted(entry.changes.items())
        ]
        return AuditChange(changes, many=True).data


class AuditFilter(serializers.Serializer[Any]):
    search = serializers.CharField(max_length=200, required=False, help_text="Words to find in names and values.")
    user = serializers.CharField(source="actor_name", max_length=150, required=False, help_text="Who made the change.")
    project = serializers.CharField(source="project_name", max_length=63, required=False)
    source = serializers.ChoiceField(Source.choices, required=False)  # type: ignore[assignment]
    action = serializers.ChoiceField(ACTIONS, required=False)
    kind = serializers.ChoiceField(ENTRY_KINDS, required=False)
    history = serializers.RegexField(
        r"^\w+\.\w+:\d+$",
        max_length=100,
        required=False,
        help_text="KIND:OBJECTID. That object and what belongs to it.",
    )
    since = serializers.DateTimeField(required=False)
    until = serializers.DateTimeField(required=False)


class AuditListView(AdministratorsView, GenericAPIView[Entry]):
    pagination_class = IdCursorPagination
    queryset = Entry.objects.select_related("content_type")

    @extend_schema(operation_id="audit_list", parameters=[AuditFilter], responses=AuditEntry(many=True))
    def get(self, request: Request) -> Response:
        """For administrators: who changed what, newest first."""
        page = self.paginate_queryset(entries_matching(self.get_queryset(), **self.validated_query()))
        return self.get_paginated_response(AuditEntry(page, many=True).data)
