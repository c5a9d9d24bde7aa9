"""Nobody chooses a password for someone else: a new user gets a one-time link instead."""

import secrets
from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db import transaction
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode
from django.views.decorators.debug import sensitive_variables

from accounts.access import access_end, require_active, tokens_revoke_all
from accounts.models import User
from accounts.projects import check_name_is_distinct

# Each has a service of its own, whose work `user_save` must not undo with a row that was read earlier.
_CREDENTIALS = {"password", "session_epoch", "link_nonce", "last_login"}


class _LinkTokens(PasswordResetTokenGenerator):
    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        """Django's, with the nonce in place of the email address. Without the epoch, reactivating revives links."""
        signed_in = user.last_login.replace(microsecond=0, tzinfo=None) if user.last_login else ""
        return f"{user.pk}{user.password}{signed_in}{timestamp}{user.link_nonce}/{user.session_epoch}"


link_tokens = _LinkTokens()


def user_find(name: str) -> User | None:
    name = User.normalize_username(name)
    # Compared again, because MySQL would also match another letter case.
    return next((user for user in User.objects.filter(username=name) if user.username == name), None)


def user_prepare(user: User) -> None:
    """Sets the fields that follow from the others. Call it before any write of a user."""
    user.username = User.normalize_username(user.username)
    user.is_staff = user.is_superuser
    if not user.password:
        user.set_unusable_password()


@transaction.atomic
def user_save(*, user: User) -> None:
    written = {field.name for field in User._meta.fields if not field.primary_key} - _CREDENTIALS
    if not user.password:
        written.add("password")
    user_prepare(user)
    check_name_is_distinct(user, "username")
    user.full_clean()
    deactivated = not user.is_active and User.objects.filter(pk=user.pk, is_active=True).exists()
    user.save(update_fields=written if user.pk else None)
    if deactivated:
        access_end(user=user)


@sensitive_variables("password")
def password_set(*, user: User, password: str, keep_tokens: bool = False) -> int:
    """Returns how many tokens it revoked. Sessions and links end too, since they are signed with the password."""
    user.set_password(password)  # Hashing is slow, so it comes before the transaction.
    with transaction.atomic():
        user.save(update_fields=["password"])
        return 0 if keep_tokens else tokens_revoke_all(user=user)


def password_links(users: Sequence[User]) -> list[str]:
    """One for each user, in place of their earlier links. Raises Conflict if one of them is not active.

    A link is good until the password is set, the user signs in or is shut out, or PASSWORD_RESET_TIMEOUT has passed.
    """
    for user in users:
        require_active(user)
    nonce = secrets.token_hex(16)
    User.objects.filter(pk__in=[user.pk for user in users]).update(link_nonce=nonce)
    for user in users:
        user.link_nonce = nonce
    return [_link_of(user) for user in users]


def password_link(user: User) -> str:
    return password_links([user])[0]


def _link_of(user: User) -> str:
    parts = {"uidb64": urlsafe_base64_encode(str(user.pk).encode()), "token": link_tokens.make_token(user)}
    return f"{settings.BERTH_URL}{reverse('set-password', kwargs=parts)}"


def password_link_days() -> int:
    return settings.PASSWORD_RESET_TIMEOUT // (24 * 3600)
