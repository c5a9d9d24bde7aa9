"""Users and members, with each limit beside what is in use against it."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from accounts.admin import IdentityInline, UserAdmin
from accounts.models import Membership, User
from accounts.services import membership_delete, membership_save, memberships_delete
from core.admin import ReportingAdmin, RowInline, as_lines, link_to
from quotas.admin.limits import PARTS, LimitInline
from quotas.admin.locking import LocksProjects
from quotas.admin.use import member_use, member_words
from quotas.allocations import current_usage
from quotas.limit_book import LimitBook
from quotas.models import MemberQuota
from quotas.selectors import open_standings, owner_of
from quotas.spelling import allowance_words


def _standings(memberships: Sequence[Membership]) -> list[str]:
    owners = list(map(owner_of, memberships))
    book, usage = LimitBook(owners), current_usage()
    return [
        as_lines(f"{each.device_type}: {member_words(each)}" for each in open_standings(book, owner, usage))
        for owner in owners
    ]


def _own_quotas(membership: Membership) -> list[str]:
    return [f"{quota.device_type}: {allowance_words(quota.allowance)}" for quota in membership.quotas.all()]


class MembershipInline(RowInline):
    model = Membership
    fields = ["project", "role", "from_groups", "own_quotas"]
    readonly_fields = ["own_quotas"]
    verbose_name = _("project")
    verbose_name_plural = _("projects")

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).select_related("project", "user").prefetch_related("quotas__device_type")

    @admin.display(description=_("own quotas"))
    def own_quotas(self, membership: Membership) -> str:
        if membership.pk is None:
            return gettext("Save first")
        return link_to(membership, "; ".join(_own_quotas(membership)) or gettext("Set quotas"))

    def save_row(self, row: Membership) -> None:
        membership_save(membership=row)

    def delete_row(self, row: Membership) -> None:
        membership_delete(membership=row)


class UsersProjectInline(MembershipInline):
    fields = [*MembershipInline.fields, "standing"]
    readonly_fields = [*MembershipInline.readonly_fields, "standing"]

    @admin.display(description=_("in use, of the limit that applies"))
    def standing(self, membership: Membership) -> str:
        return _standings([membership])[0] if membership.pk else "-"


@admin.register(User)
class UserWithLimitsAdmin(UserAdmin):
    inlines = [UsersProjectInline, IdentityInline]


class MemberQuotaInline(LimitInline):
    model = MemberQuota
    fields = ["device_type", *PARTS, "in_use"]
    ordering = ["device_type__name"]

    @admin.display(description=_("in use"))
    def in_use(self, quota: MemberQuota) -> str:
        return member_use([quota])[0] if quota.pk else "-"


@admin.register(Membership)
class MembershipAdmin(LocksProjects, ReportingAdmin):
    add_fieldsets = [(None, {"fields": ["project", "user", "role"]})]
    fields = ["project", "user", "role", "from_groups", "standing"]
    autocomplete_fields = ["user"]
    inlines = [MemberQuotaInline]
    list_display = ["user", "project", "role", "from_groups", "own_quotas", "standing"]
    list_editable = ["role"]
    list_filter = ["project", "role"]
    search_fields = ["user__username", "project__name"]
    ordering = ["project__name", "user__username"]

    def load_reports(self, rows: list[Membership]) -> list[str]:
        return _standings(rows)

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).select_related("project", "user").prefetch_related("quotas__device_type")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["project", "user", "standing"] if obj else []

    def save_model(self, request: HttpRequest, obj: Membership, form: Any, change: bool) -> None:
        membership_save(membership=obj)

    def delete_model(self, request: HttpRequest, obj: Membership) -> None:
        membership_delete(membership=obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        memberships_delete(memberships=list(queryset))

    @admin.display(description=_("own quotas"))
    def own_quotas(self, membership: Membership) -> str:
        return as_lines(_own_quotas(membership))

    @admin.display(description=_("in use, of the limit that applies"))
    def standing(self, row: Any) -> Any:
        return row.report
