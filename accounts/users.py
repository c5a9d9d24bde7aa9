"""Nobody chooses a password for someone else: a new user gets a one-time link instead."""

from typing import Any

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db import transaction
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from accounts.access import access_end
from accounts.models import User
from accounts.projects import check_name_is_distinct


class _LinkTokens(PasswordResetTokenGenerator):
    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        """With the epoch, or letting someone back in would revive their links."""
        return f"{super()._make_hash_value(user, timestamp)}/{user.session_epoch}"


link_tokens = _LinkTokens()


def user_find(name: str) -> User | None:
    name = User.normalize_username(name)
    # Compared again, because MySQL would also match another letter case.
    return next((user for user in User.objects.filter(username=name) if user.username == name), None)


@transaction.atomic
def user_save(*, user: User) -> None:
    user.username = User.normalize_username(user.username)
    user.is_staff = user.is_superuser
    if not user.password:
        user.set_unusable_password()
    check_name_is_distinct(user, "username")
    user.full_clean()
    deactivated = not user.is_active and User.objects.filter(pk=user.pk, is_active=True).exists()
    user.save()
    if deactivated:
        access_end(user=user)


def password_link(user: User) -> str:
    """Good until the password is set, the user signs in or is shut out, or PASSWORD_RESET_TIMEOUT has passed."""
    parts = {"uidb64": urlsafe_base64_encode(str(user.pk).encode()), "token": link_tokens.make_token(user)}
    return f"{settings.BERTH_URL}{reverse('set-password', kwargs=parts)}"


def password_link_days() -> int:
    return settings.PASSWORD_RESET_TIMEOUT // (24 * 3600)
