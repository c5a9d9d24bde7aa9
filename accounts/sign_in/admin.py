from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache

from accounts.models import FailedSignIn, GroupRule, Identity, User
from accounts.sign_in.groups import group_rule_save
from accounts.sign_in.identities import identities_without_groups, identity_check, identity_delete, identity_save
from accounts.sign_in.lockouts import lockout_lift, lockouts
from core.admin import AdministratorsOnly, ReadOnly, ReportedAdmin, RowInline, checked_form


@never_cache
def _to_sign_in(request: HttpRequest, extra_context: Any = None) -> HttpResponse:
    if admin.site.has_permission(request):
        return redirect("admin:index")
    if request.user.is_authenticated:
        raise PermissionDenied(gettext("Only an administrator can do this."))
    return redirect_to_login(request.GET.get("next") or reverse("admin:index"))


def _to_password_change(request: HttpRequest, extra_context: Any = None) -> HttpResponse:
    return redirect("password")


# Berth's own pages are the only ones that take a password, so that there is one throttled way in.
vars(admin.site).update(login=_to_sign_in, password_change=_to_password_change)


class IdentityInline(RowInline):
    model = Identity
    form = checked_form(identity_check)
    fields = ["issuer", "subject", "last_groups", "confirmed_at"]
    readonly_fields = ["last_groups", "confirmed_at"]

    @admin.display(description=_("groups at the last sign-in"))
    def last_groups(self, identity: Identity) -> str:
        names = ", ".join(identity.groups or ()) or "-"
        return gettext("Not sent. Before: %(names)s") % {"names": names} if identity.groups_missing else names

    def save_row(self, row: Identity) -> None:
        identity_save(identity=row)

    def delete_row(self, row: Identity) -> None:
        identity_delete(identity=row)


class MissingGroupsFilter(admin.SimpleListFilter):
    title = _("OIDC and LDAP groups")
    parameter_name = "sign_in"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        found = identities_without_groups().exists()
        return [("groups-missing", gettext("Not sent at the last sign-in"))] if found else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[User]) -> QuerySet[User]:
        return queryset.filter(pk__in=identities_without_groups().values("user")) if self.value() else queryset


class GroupRuleInline(RowInline):
    model = GroupRule
    fields = ["name", "role"]

    def save_row(self, row: GroupRule) -> None:
        group_rule_save(rule=row)


@admin.register(FailedSignIn)
class FailedSignInAdmin(ReadOnly, AdministratorsOnly, ReportedAdmin):
    list_display = ["name", "address", "failures", "last_try", "locked_until"]
    fields = [*list_display, "browser"]
    search_fields = ["username", "ip_address"]
    ordering = ["-attempt_time"]
    actions = ["lift"]

    def parts(self, rows: list[FailedSignIn]) -> list[Any]:
        ends = {(each.name, each.address): each.until for each in lockouts()}
        return [ends.get((row.username or "", row.ip_address)) for row in rows]

    @admin.action(description=_("Lift the lock-out"), permissions=["view"])
    def lift(self, request: HttpRequest, rows: QuerySet[FailedSignIn]) -> None:
        names = sorted({row.username or "" for row in rows})
        for name in names:
            lockout_lift(name=name)
        messages.success(request, gettext("These can try again now: %(names)s.") % {"names": ", ".join(names)})

    @admin.display(description=_("name"), ordering="username")
    def name(self, row: FailedSignIn) -> Any:
        return row.username

    @admin.display(description=_("client address"), ordering="ip_address")
    def address(self, row: FailedSignIn) -> Any:
        return row.ip_address

    @admin.display(description=_("wrong passwords"), ordering="failures_since_start")
    def failures(self, row: FailedSignIn) -> Any:
        return row.failures_since_start

    @admin.display(description=_("last wrong password"), ordering="attempt_time")
    def last_try(self, row: FailedSignIn) -> Any:
        return row.attempt_time

    @admin.display(description=_("locked out until"))
    def locked_until(self, row: Any) -> Any:
        return row.report

    @admin.display(description=_("browser"))
    def browser(self, row: FailedSignIn) -> Any:
        return row.user_agent
