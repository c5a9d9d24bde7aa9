"""Admin pages for users, tokens and failed sign-ins.

They are for administrators only, because whoever can make a link or a token for a user can become that user. Projects
and members are in `quotas.admin`, beside their limits.
"""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth.models import Group
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import localize
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from accounts.models import FailedSignIn, GroupRule, Identity, Token, User
from accounts.services import check_name_is_distinct, password_link_days, password_links, user_save
from accounts.sign_in.groups import group_rule_save
from accounts.sign_in.identities import identities_without_groups, identity_check, identity_delete, identity_save
from accounts.sign_in.lockouts import lockout_lift, lockouts
from accounts.tokens import MAX_DAYS, token_check_owner, token_create, token_revoke
from core.admin import (
    AdministratorsOnly,
    BulkDeleteAdmin,
    ReadOnlyMixin,
    ReportingAdmin,
    RowInline,
    attribute_column,
    checked_form,
    is_administrator,
)
from core.errors import Conflict

admin.site.unregister(Group)


class MissingGroupsFilter(admin.SimpleListFilter):
    title = _("OIDC and LDAP groups")
    parameter_name = "sign_in"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        found = identities_without_groups().exists()
        return [("groups-missing", gettext("Not sent at the last sign-in"))] if found else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[User]) -> QuerySet[User]:
        return queryset.filter(pk__in=identities_without_groups().values("user")) if self.value() else queryset


class UserAdmin(BulkDeleteAdmin, AdministratorsOnly):
    """`quotas.admin` registers a subclass, which shows the limits in each of the user's projects."""

    form = checked_form(lambda user: check_name_is_distinct(user, "username"))
    add_fieldsets = [(None, {"fields": ["username", "email", "is_superuser"]})]
    fields = [
        "username",
        "email",
        "is_superuser",
        "is_active",
        "unix_user_id",
        "unix_group_id",
        "folder_suffix",
        "has_password",
        "last_login",
    ]
    readonly_fields = ["has_password", "last_login"]
    list_display = ["username", "email", "projects", "administrator", "is_active", "has_password", "last_login"]
    list_filter = ["is_active", "memberships__project", MissingGroupsFilter]
    search_fields = ["username", "email"]
    ordering = ["username"]
    actions = ["make_links"]
    prefetched = ["memberships__project"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # A user's folders on volumes go by their name, so whoever took the name next would get their files.
        return [*self.readonly_fields, *(["username"] if obj and obj.jobs.exists() else [])]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        labels = {"is_superuser": _("Administrator")}
        hints = {
            "is_superuser": _("Can change everything here, and see and cancel every job."),
            "is_active": _("Off: the user is signed out, their tokens are revoked and their queued jobs cancelled."),
        }
        form = super().get_form(request, obj, change, labels=labels, help_texts=hints, **kwargs)
        if obj == request.user:  # This keeps at least one administrator.
            for name in hints.keys() & form.base_fields.keys():
                form.base_fields[name].disabled = True
                form.base_fields[name].help_text = _("Only another administrator can change this for you.")
        return form

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request) and obj != request.user

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        listed, counts, forbidden, protected = super().get_deleted_objects(objs, request)
        return listed, counts, {gettext("your own account")} if request.user in objs else forbidden, protected

    def save_row(self, row: User) -> None:
        user_save(user=row)

    def response_add(self, request: HttpRequest, obj: User, post_url_continue: str | None = None) -> HttpResponse:
        if obj.identities.exists():  # Such a user needs no password.
            return super().response_add(request, obj, post_url_continue)  # type: ignore[no-any-return]
        return self._show_links(request, [obj])

    @admin.action(description=_("Make a link that sets a new password"), permissions=["change"])
    def make_links(self, request: HttpRequest, users: QuerySet[User]) -> HttpResponse | None:
        if names := [user.username for user in users if not user.is_active]:
            refusal = gettext("These users are not active, so they get no link: %(names)s.")
            messages.warning(request, refusal % {"names": ", ".join(names)})
        active = [user for user in users if user.is_active]
        return self._show_links(request, active) if active else None

    def _show_links(self, request: HttpRequest, users: list[User]) -> HttpResponse:
        advice = gettext("Send each user their link. It sets a password once, within %(days)s days.")
        advice += " " + gettext("Their earlier links no longer work.")
        return self.show_once(
            request,
            title=gettext("One-time links"),
            advice=advice % {"days": password_link_days()},
            secrets=zip((user.username for user in users), password_links(users), strict=True),
        )

    @admin.display(description=_("projects"))
    def projects(self, user: User) -> str:
        return ", ".join(sorted(membership.project.name for membership in user.memberships.all()))

    @admin.display(description=_("administrator"), ordering="is_superuser")
    def administrator(self, user: User) -> str:
        return gettext("Yes") if user.is_superuser else ""

    @admin.display(description=_("has a password"), boolean=True)
    def has_password(self, user: User) -> bool:
        return user.has_usable_password()


class TokenForm(forms.ModelForm[Token]):
    days = forms.IntegerField(
        label=_("Lasts (days)"),
        min_value=1,
        max_value=MAX_DAYS,
        initial=settings.BERTH_TOKEN_DAYS,
        widget=UnfoldAdminIntegerFieldWidget,
    )

    def clean_user(self) -> User:
        user: User = self.cleaned_data["user"]
        try:
            token_check_owner(user)
        except Conflict as refusal:
            raise forms.ValidationError(refusal.message) from None
        return user


@admin.register(Token)
class TokenAdmin(AdministratorsOnly):
    form = TokenForm
    add_fieldsets = [(None, {"fields": ["user", "name", "days"]})]
    autocomplete_fields = ["user"]
    fields = list_display = ["prefix", "user", "name", "state", "created_at", "expires_at", "pauses_at", "revoked_at"]
    list_select_related = ["user"]
    search_fields = ["prefix", "name", "user__username"]
    actions = ["revoke"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).with_confirmation()

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_change_permission

    def save_form(self, request: HttpRequest, form: TokenForm, change: bool) -> Token:
        """The service makes the row, so the form's own instance is never saved."""
        try:
            token, secret = token_create(**form.cleaned_data)
        except Conflict as refusal:  # The user has changed since the form was checked.
            raise forms.ValidationError(refusal.message) from None
        vars(token)["secret"] = secret
        return token

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        """`save_form` has saved everything."""

    save_related = save_model

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: str | None = None) -> HttpResponse:
        advice = gettext("Copy the token now. It is not shown again.")
        secrets = [(obj.user.username, vars(obj)["secret"])]
        return self.show_once(request, title=gettext("New API token"), advice=advice, secrets=secrets)

    @admin.action(description=_("Revoke"), permissions=["view"])
    def revoke(self, request: HttpRequest, tokens: QuerySet[Token]) -> None:
        unrevoked = list(tokens.filter(revoked_at=None))
        for token in unrevoked:
            token_revoke(token=token)
            self.log_change(request, token, "Revoked.")
        done = ngettext("%(count)s token was revoked.", "%(count)s tokens were revoked.", len(unrevoked))
        messages.success(request, done % {"count": len(unrevoked)})

    @admin.display(description=_("state"))
    def state(self, token: Token) -> str:
        if token.revoked_at or not token.user.is_active:
            return gettext("Revoked")
        if not token.active:
            return gettext("Expired")
        return gettext("Paused") if token.paused or token.suspended else gettext("Works")

    @admin.display(description=_("pauses without a sign-in"))
    def pauses_at(self, token: Token) -> str:
        return localize(timezone.localtime(token.pauses_at)) if token.pauses_at else "-"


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


class GroupRuleInline(RowInline):
    model = GroupRule
    fields = ["name", "role"]

    def save_row(self, row: GroupRule) -> None:
        group_rule_save(rule=row)


@admin.register(FailedSignIn)
class FailedSignInAdmin(ReadOnlyMixin, AdministratorsOnly, ReportingAdmin):
    list_display = ["name", "address", "failures", "last_try", "locked_until"]
    fields = [*list_display, "browser"]
    search_fields = ["username", "ip_address"]
    ordering = ["-attempt_time"]
    actions = ["lift"]

    # These give the fields of django-axes' model Berth's own labels.
    name = attribute_column("username", _("name"), ordering="username")
    address = attribute_column("ip_address", _("client address"), ordering="ip_address")
    failures = attribute_column("failures_since_start", _("wrong passwords"), ordering="failures_since_start")
    last_try = attribute_column("attempt_time", _("last wrong password"), ordering="attempt_time")
    browser = attribute_column("user_agent", _("browser"), ordering="user_agent")
    locked_until = attribute_column("report", _("locked out until"))

    def load_reports(self, rows: list[FailedSignIn]) -> list[Any]:
        ends = {(each.name, each.address): each.until for each in lockouts()}
        return [ends.get((row.username or "", row.ip_address)) for row in rows]

    @admin.action(description=_("Lift the lock-out"), permissions=["view"])
    def lift(self, request: HttpRequest, rows: QuerySet[FailedSignIn]) -> None:
        names = sorted({row.username or "" for row in rows})
        for name in names:
            lockout_lift(name=name)
        messages.success(request, gettext("These can try again now: %(names)s.") % {"names": ", ".join(names)})
