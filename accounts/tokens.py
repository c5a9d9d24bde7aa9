import hashlib
import secrets
from datetime import timedelta

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import Token, User
from berth.errors import InvalidField

MAX_DAYS = 3650


def token_create(
    *, user: User, name: str = "", days: int | None = None, signed_in_with: Token | None = None
) -> tuple[Token, str]:
    """The secret is returned here and never again."""
    days = settings.BERTH_TOKEN_DAYS if days is None else days
    if not 1 <= days <= MAX_DAYS:
        raise InvalidField("days", _("A token lasts from 1 to %(most)s days.") % {"most": MAX_DAYS})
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
    token = Token.objects.select_related("user").filter(digest=_digest(secret)).first()
    return token if token and token.active and token.user.is_active else None


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
