"""The query strings of the map, alike for the API and the pages."""

from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers

from core.api.pagination import PageQuery
from jobs.cluster_map.devices import DeviceState
from jobs.cluster_map.sections import Selection
from jobs.cluster_map.topology import Term


class TermField(serializers.CharField):
    def run_validation(self, data: Any = serializers.empty) -> Any:
        try:
            return Term.parse(super().run_validation(data))
        except ValueError:
            raise serializers.ValidationError(_("Write key=value, or !key for the nodes without that label.")) from None


class MapQuery(serializers.Serializer[Any]):
    search = serializers.CharField(max_length=253, required=False, help_text="Words to find in a node's name.")
    only = serializers.ChoiceField(DeviceState.choices, required=False, help_text="Only nodes with such devices.")
    within = serializers.ListField(
        child=TermField(max_length=400),
        max_length=8,
        required=False,
        help_text="Only nodes with this label, as key=value, or without it, as !key. May be repeated.",
    )

    def selection(self) -> Selection:
        self.is_valid(raise_exception=True)
        wanted = self.validated_data
        return Selection(wanted.get("within", ()), wanted.get("search", ""), wanted.get("only", ""))


class PagedQuery(MapQuery, PageQuery):
    pass


class GroupsQuery(PagedQuery):
    label = serializers.CharField(  # type: ignore[assignment]
        max_length=317, required=False, help_text="The key of any node label. Omitted: the type's `defaultLabel`."
    )
