"""Every quota in one list, edited in place beside what is in use against it."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from berth.admin_base import ReportedAdmin, RowInline, checked_form, share
from planning.quota import as_devices
from quotas.admin.sheets import SheetsAdmin
from quotas.allocations import current_usage
from quotas.limits import LimitBook
from quotas.models import MemberQuota, ProjectQuota
from quotas.selectors import owner_of
from quotas.services import Limit, limit_check, limit_delete, limit_save


def project_use(quotas: Sequence[ProjectQuota]) -> list[str]:
    usage = current_usage()
    return [
        share(as_devices(usage.project_milli_devices(quota.project_id, quota.device_type.name)), quota.devices)
        for quota in quotas
    ]


def member_use(quotas: Sequence[MemberQuota]) -> list[str]:
    """Of the limit that applies, which is the project's if that is lower."""
    usage, book = current_usage(), LimitBook([owner_of(quota.membership) for quota in quotas])

    def use(quota: MemberQuota) -> str:
        owner, name = owner_of(quota.membership), quota.device_type.name
        if name not in book.open_types(owner.project):
            return gettext("This type is closed to the project.")
        limits = book.limits(owner, name)  # None for a user who is shut out.
        return share(as_devices(usage.member_milli_devices(owner, name)), limits.devices if limits else 0)

    return list(map(use, quotas))


class LimitInline(RowInline):
    form = checked_form(limit_check)
    readonly_fields = ["in_use"]

    def save_row(self, row: Limit) -> None:
        limit_save(limit=row)

    def delete_row(self, row: Limit) -> None:
        limit_delete(limit=row)


class LimitAdmin(SheetsAdmin, ReportedAdmin):
    form = checked_form(limit_check)
    holder: str

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [self.holder, "device_type", "in_use"] if obj else []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [self.holder, "device_type", *self.list_editable, *(["in_use"] if obj else [])]

    def save_model(self, request: HttpRequest, obj: Limit, form: Any, change: bool) -> None:
        limit_save(limit=obj)

    def delete_model(self, request: HttpRequest, obj: Limit) -> None:
        limit_delete(limit=obj)

    @admin.display(description=_("in use"))
    def in_use(self, row: Any) -> Any:
        return row.report


@admin.register(ProjectQuota)
class ProjectQuotaAdmin(LimitAdmin):
    holder = "project"
    list_display = ["project", "device_type", "in_use", "devices", "member_devices"]
    list_editable = ["devices", "member_devices"]
    list_filter = ["project", "device_type"]
    list_select_related = ["project", "device_type"]
    search_fields = ["project__name", "device_type__name"]
    ordering = ["project__name", "device_type__name"]

    def parts(self, rows: list[ProjectQuota]) -> list[str]:
        return project_use(rows)


@admin.register(MemberQuota)
class MemberQuotaAdmin(LimitAdmin):
    holder = "membership"
    autocomplete_fields = ["membership"]
    list_display = ["membership", "device_type", "in_use", "devices"]
    list_editable = ["devices"]
    list_filter = ["membership__project", "device_type"]
    list_select_related = ["membership__project", "membership__user", "device_type"]
    search_fields = ["membership__project__name", "membership__user__username", "device_type__name"]
    ordering = ["membership__project__name", "membership__user__username", "device_type__name"]

    def parts(self, rows: list[MemberQuota]) -> list[str]:
        return member_use(rows)
