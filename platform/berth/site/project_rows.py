"""The keys for quotas. Each device type in them is a row."""

from collections.abc import Mapping

from django.utils.translation import gettext as _

from berth.site.keys import Place
from berth.site.tables import DesiredRow, DesiredSite, Name, Table, Values
from core.parsing.documents import Item
from quotas.models import MemberQuota, ProjectQuota
from quotas.values import QuotaValue

Quotas = Mapping[str, QuotaValue]

_PARTS = ("devices", "cores", "memory_mib")  # The columns of an Allowance.


def allowance_of(values: Values, prefix: str = "") -> QuotaValue:
    return QuotaValue(*(values.get(prefix + part) for part in _PARTS))


def project_quotas_of(project: Place) -> Quotas:
    return _quotas_of(project, ProjectQuota)


def member_defaults_of(project: Place) -> Quotas:
    return _quotas_of(project, ProjectQuota, "member_")


def member_quotas_of(member: Place) -> Quotas:
    return _quotas_of(member, MemberQuota)


def put_project_quotas(wanted: DesiredSite, project: Name, quotas: Quotas | None, item: Item) -> None:
    wanted.lists[ProjectQuota, project] = item
    for name, allowance in (quotas or {}).items():
        row = wanted.row(ProjectQuota, (*project, name), item.at(name))
        _put_allowance(row, allowance.with_devices(), row.item)
        _put_allowance(row, QuotaValue(), row.item, "member_")  # Unless `put_member_defaults` names the type.
        if "devices" not in row.given:
            row.item.error(_("A project's quota needs devices or cores too."))


def put_member_defaults(wanted: DesiredSite, project: Name, quotas: Quotas | None, item: Item) -> None:
    for name, allowance in (quotas or {}).items():
        if row := wanted.rows[ProjectQuota].get((*project, name)):
            _put_allowance(row, allowance, item.at(name), "member_")
        else:
            item.at(name).error(_("Name this type in the project's quotas too; without that it is closed."))


def put_member_quotas(wanted: DesiredSite, member: Name, quotas: Quotas | None, item: Item) -> None:
    wanted.lists[MemberQuota, member] = item
    for name, allowance in (quotas or {}).items():
        _put_allowance(wanted.row(MemberQuota, (*member, name), item.at(name)), allowance, item.at(name))


def _quotas_of(owner: Place, table: Table, prefix: str = "") -> Quotas:
    quotas = {each.name[-1]: allowance_of(each.values(table), prefix) for each in owner.under(table)}
    return {name: allowance for name, allowance in quotas.items() if not allowance.is_empty}


def _put_allowance(row: DesiredRow, allowance: QuotaValue, item: Item, prefix: str = "") -> None:
    for part, amount in zip(_PARTS, allowance, strict=True):
        row.set(prefix + part, amount, item)
