"""The keys of a project that are not single columns: its quotas and its overflow clusters."""

from operator import itemgetter
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field

from berth.site.keys import (
    EntriesField,
    Entry,
    Key,
    QuantityField,
    RowRef,
    SortedDictField,
    TextField,
    column_field,
    count_field,
)
from berth.site.tables import DesiredRow, DesiredSite, Name, Table, Values
from core.parsing.documents import Item
from core.parsing.validation import AnyField, ItemField, validate, validate_dict, validate_keys
from quotas.models import MemberQuota, ProjectCluster, ProjectQuota
from quotas.serializers import QUOTA_VALUE_SCHEMA
from quotas.services import MAX_CORES, MAX_DEVICES
from quotas.values import QuotaValue, SerializedQuota, parse_card_memory, serialize_quota

Quotas = dict[str, QuotaValue]  # The keys are device types.

_QUOTA_COLUMNS = ("devices", "cores", "memory_mib")  # They are in the order of a QuotaValue's parts.
_LONG_FORM: dict[str, AnyField] = {
    "devices": count_field(MAX_DEVICES),
    "cores": count_field(MAX_CORES),
    "memory": QuantityField("memory", parse_card_memory),
}


@extend_schema_field(QUOTA_VALUE_SCHEMA)
class _QuotaField(ItemField):
    """A number of devices, or the long form."""

    def to_internal_value(self, data: Item) -> QuotaValue | None:
        if not isinstance(data.value, dict):
            devices = validate(_LONG_FORM["devices"], data)
            return None if devices is None else QuotaValue(devices)
        if not data.value:
            raise ValidationError(_("Give devices, cores or memory."))
        parts = validate_keys(_LONG_FORM, data)
        for name, part in data.value.items():
            if name in _LONG_FORM and part.value is None:
                validate(_LONG_FORM[name], part)  # A part without a value is an error, not an omitted limit.
        return QuotaValue(**parts) if len(parts) == len(data.value) else None

    def to_representation(self, value: QuotaValue) -> SerializedQuota:
        return serialize_quota(value)


class _QuotasField(ItemField, SortedDictField):
    child = _QuotaField()

    def to_internal_value(self, data: Item) -> dict[str, Any]:
        return validate_dict(self.child, data)


def quota_from_columns(values: Values, prefix: str = "") -> QuotaValue:
    """Returns a quota row's value. The prefix `member_` selects a project's default for its members."""
    return QuotaValue(*(values.get(prefix + column) for column in _QUOTA_COLUMNS))


def _get_quotas(owner: RowRef, table: Table, prefix: str = "") -> Quotas:
    quotas = {each.name[-1]: quota_from_columns(each.values(table), prefix) for each in owner.children(table)}
    return {name: quota for name, quota in quotas.items() if not quota.is_empty}


def _set_quota(row: DesiredRow, quota: QuotaValue, item: Item, prefix: str = "") -> None:
    for column, amount in zip(_QUOTA_COLUMNS, quota, strict=True):
        row.set(prefix + column, amount, item)


def _put_project_quotas(desired: DesiredSite, project: Name, quotas: Quotas | None, item: Item) -> None:
    desired.lists[ProjectQuota, project] = item
    for name, quota in (quotas or {}).items():
        row = desired.row(ProjectQuota, (*project, name), item.at(name))
        _set_quota(row, quota.with_devices(), row.item)
        _set_quota(row, QuotaValue(), row.item, "member_")  # `_put_member_defaults` runs later, and may set these.
        if "devices" not in row.given:
            row.item.error(_("A project's quota needs devices or cores too."))


def _put_member_defaults(desired: DesiredSite, project: Name, quotas: Quotas | None, item: Item) -> None:
    for name, quota in (quotas or {}).items():
        if row := desired.rows[ProjectQuota].get((*project, name)):
            _set_quota(row, quota, item.at(name), "member_")
        else:
            item.at(name).error(_("Name this type in the project's quotas too; without that it is closed."))


def _put_member_quotas(desired: DesiredSite, member: Name, quotas: Quotas | None, item: Item) -> None:
    desired.lists[MemberQuota, member] = item
    for name, quota in (quotas or {}).items():
        _set_quota(desired.row(MemberQuota, (*member, name), item.at(name)), quota, item.at(name))


def _put_overflow_clusters(desired: DesiredSite, project: Name, entries: list[Entry] | None, item: Item) -> None:
    row = desired.row(ProjectCluster, project, item)
    links = [{"namespace": "", "queue": ""} | entry.values for entry in entries or ()]
    row.set("further_clusters", None if entries is None else links, item)
    row.items |= {f"further_clusters.{each.values['cluster']}": each.item.at("cluster") for each in entries or ()}


PROJECT_QUOTAS = Key("quotas", _QuotasField(), lambda ref: _get_quotas(ref, ProjectQuota), _put_project_quotas)
MEMBER_QUOTAS = Key("quotas", _QuotasField(), lambda ref: _get_quotas(ref, MemberQuota), _put_member_quotas)
DEFAULT_MEMBER_QUOTAS = Key(
    "defaultMemberQuotas", _QuotasField(), lambda ref: _get_quotas(ref, ProjectQuota, "member_"), _put_member_defaults
)

# The whole list is one value, because two edits of an ordered list cannot be merged.
OVERFLOW_CLUSTERS = Key(
    "furtherClusters",
    EntriesField(
        Key("cluster", TextField(), itemgetter("cluster"), required=True),
        Key("namespace", column_field(ProjectCluster.namespace), itemgetter("namespace")),
        Key("queue", column_field(ProjectCluster.queue), itemgetter("queue")),
        ordered=True,
    ),
    lambda ref: ref.values(ProjectCluster).get("further_clusters"),
    _put_overflow_clusters,
)
