"""API tokens: issuing, revoking and looking them up."""

import hashlib
import secrets
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import Token, User
from accounts.services import require_active
from core.errors import Conflict, InvalidField

MAX_DAYS = 3650

# This queryset is built once, since every request to the API needs it.
_WITH_OWNER = Token.objects.with_confirmation().select_related("user")


def token_check_owner(user: User) -> None:
    """Raises Conflict if a new token of this user would not work."""
    require_active(user)
    if Token(user=user, expires_at=timezone.now() + timedelta(days=1)).paused:
        message = _("%(name)s must sign in again first. Their tokens are paused after %(days)s days without a sign-in.")
        raise Conflict("token_paused", message % {"name": user, "days": settings.BERTH_PROVIDER_GRACE_DAYS})


@transaction.atomic
def token_create(
    *, user: User, name: str = "", days: int | None = None, signed_in_with: Token | None = None
) -> tuple[Token, str]:
    """Returns the token and its secret, which cannot be read again later."""
    days = settings.BERTH_TOKEN_DAYS if days is None else days
    if not 1 <= days <= MAX_DAYS:
        raise InvalidField("days", _("A token lasts from 1 to %(most)s days.") % {"most": MAX_DAYS})
    # The user is locked and read again. Otherwise a request that began before a password change could leave a token
    # that outlives it.
    stored = User.objects.select_for_update().get(pk=user.pk)
    token_check_owner(stored)
    if (stored.password, stored.session_epoch) != (user.password, user.session_epoch):
        raise Conflict("signed_out", _("%(name)s has just been signed out, so no token was made.") % {"name": user})
    secret = f"berth_{secrets.token_hex(24)}"
    expires_at = timezone.now() + timedelta(days=days)
    if signed_in_with:  # Otherwise a stolen token could renew itself for ever.
        expires_at = min(expires_at, signed_in_with.expires_at)
    token = Token.objects.create(
        user=user, name=name, digest=_digest(secret), prefix=secret[:12], expires_at=expires_at
    )
    return token, secret


def token_revoke(*, token: Token) -> None:
    Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now())


def token_find(secret: str) -> Token | None:
    """Returns the token with this secret, if it works."""
    token = _load_token(secret)
    return token if token and token.works else None


def token_pause_message(secret: str) -> str | None:
    """Returns the message for a token that would work if it were not paused, and None for any other."""
    token = _load_token(secret)
    if not (token and token.active and token.user.is_active):
        return None
    if token.suspended:
        return _("This token is paused, because Berth's database was restored or copied. Ask an administrator.")
    if not token.paused:
        return None
    message = _(
        "This token is paused after %(days)s days without a sign-in. "
        "Sign in as %(name)s at %(url)s, and the same token works again."
    )
    url = f"{settings.BERTH_URL}{reverse(settings.LOGIN_URL)}"
    return message % {"days": settings.BERTH_PROVIDER_GRACE_DAYS, "name": token.user, "url": url}


def _load_token(secret: str) -> Token | None:
    """The digest is unique. `first()` would add a sort, which every API request would pay to build."""
    return next(iter(_WITH_OWNER.filter(digest=_digest(secret)).order_by()), None)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
