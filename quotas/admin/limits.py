"""Every quota in one list, edited in place beside what is in use against it."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from core.admin import ReportingAdmin, RowInline, checked_form
from core.audit.bulk import with_related_rows
from quotas.admin.fields import CardMemoryAsQuantity
from quotas.admin.locking import LocksProjects
from quotas.admin.sheets import SheetsAdmin
from quotas.admin.use import member_use, project_use
from quotas.models import MemberQuota, ProjectQuota
from quotas.services import Limit, limit_check, limit_delete, limit_save, limits_delete

PARTS = ["devices", "cores", "memory_mib"]


class LimitInline(CardMemoryAsQuantity, RowInline):
    form = checked_form(limit_check)
    readonly_fields = ["in_use"]

    def save_row(self, row: Limit) -> None:
        limit_save(limit=row)

    def delete_row(self, row: Limit) -> None:
        limit_delete(limit=row)


class LimitAdmin(CardMemoryAsQuantity, LocksProjects, SheetsAdmin, ReportingAdmin):
    form = checked_form(limit_check)
    holder: str
    amounts: list[str]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [self.holder, "device_type", "in_use"] if obj else []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [self.holder, "device_type", *self.amounts, *(["in_use"] if obj else [])]

    def save_model(self, request: HttpRequest, obj: Limit, form: Any, change: bool) -> None:
        limit_save(limit=obj)

    def delete_model(self, request: HttpRequest, obj: Limit) -> None:
        limit_delete(limit=obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        limits_delete(limits=list(with_related_rows(queryset)))

    @admin.display(description=_("in use"))
    def in_use(self, row: Any) -> Any:
        return row.report


@admin.register(ProjectQuota)
class ProjectQuotaAdmin(LimitAdmin):
    holder = "project"
    list_display = ["project", "device_type", "in_use", *PARTS, "member_devices"]
    list_editable = [*PARTS, "member_devices"]
    amounts = [*PARTS, *(f"member_{name}" for name in PARTS)]
    list_filter = ["project", "device_type"]
    list_select_related = ["project", "device_type"]
    search_fields = ["project__name", "device_type__name"]
    ordering = ["project__name", "device_type__name"]

    def load_reports(self, rows: list[ProjectQuota]) -> list[str]:
        return project_use(rows)


@admin.register(MemberQuota)
class MemberQuotaAdmin(LimitAdmin):
    holder = "membership"
    project_path = "membership__project"
    autocomplete_fields = ["membership"]
    list_display = ["membership", "device_type", "in_use", *PARTS]
    list_editable = amounts = PARTS
    list_filter = ["membership__project", "device_type"]
    list_select_related = ["membership__project", "membership__user", "device_type"]
    search_fields = ["membership__project__name", "membership__user__username", "device_type__name"]
    ordering = ["membership__project__name", "membership__user__username", "device_type__name"]

    def load_reports(self, rows: list[MemberQuota]) -> list[str]:
        return member_use(rows)
