from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from core.admin import AdministratorsOnly, checked_form
from quotas.admin.fields import CardMemoryAsQuantity
from quotas.admin.locking import LocksProjects
from quotas.models import QuotaRaise
from quotas.raises import raise_check, raise_delete, raise_save
from quotas.spelling import allowance_words

_WHAT = ["project", "membership", "device_type"]


@admin.register(QuotaRaise)
class QuotaRaiseAdmin(CardMemoryAsQuantity, LocksProjects, AdministratorsOnly):
    """Only the end and the reason can be changed. For another amount, add a raise."""

    form = checked_form(raise_check)
    add_fieldsets = [(None, {"fields": [*_WHAT, "devices", "cores", "memory_mib", "ends_at", "reason"]})]
    fields = [*_WHAT, "amount", "ends_at", "reason"]
    autocomplete_fields = ["membership"]
    list_display = [*_WHAT, "amount", "ends_at", "in_force", "reason"]
    list_filter = ["project", "device_type"]
    list_select_related = ["project", "membership__project", "membership__user", "device_type"]
    search_fields = ["project__name", "membership__user__username", "reason"]
    ordering = ["-ends_at"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*_WHAT, "amount"] if obj else []

    def save_model(self, request: HttpRequest, obj: QuotaRaise, form: Any, change: bool) -> None:
        assert isinstance(request.user, User)
        raise_save(quota_raise=obj, by=request.user)

    def delete_model(self, request: HttpRequest, obj: QuotaRaise) -> None:
        assert isinstance(request.user, User)
        raise_delete(quota_raise=obj, by=request.user)

    @admin.display(description=_("adds"))
    def amount(self, quota_raise: QuotaRaise) -> str:
        return allowance_words(quota_raise.allowance)

    @admin.display(description=_("in force"), boolean=True)
    def in_force(self, quota_raise: QuotaRaise) -> bool:
        return quota_raise.ends_at > timezone.now()
