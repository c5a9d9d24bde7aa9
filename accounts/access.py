"""What follows when someone is shut out. It lasts: letting them back in revives no session, token, link or job."""

from collections.abc import Collection
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from accounts.models import Token, User
from core.errors import Conflict


def require_active(user: User) -> None:
    if not user.is_active:
        raise Conflict("inactive", _("%(name)s is not active, so this would not let them in.") % {"name": user})


def access_end(*, user: User) -> None:
    user_sign_out(user=user)
    access_lost(user_ids=[user.pk])


def tokens_revoke_all(*, user: User) -> int:
    """Call it after writing to the user's row in the same transaction: `token_create` waits for that row."""
    return user.tokens.active().update(revoked_at=timezone.now())


def user_sign_out(*, user: User) -> None:
    users_sign_out(user_ids=[user.pk])
    user.refresh_from_db(fields=["session_epoch"])


def users_sign_out(*, user_ids: Collection[int]) -> None:
    """Ends their sessions, and revokes their tokens, which whoever had a session may have made."""
    User.objects.filter(pk__in=user_ids).update(session_epoch=F("session_epoch") + 1)
    Token.objects.filter(user__in=user_ids).active().update(revoked_at=timezone.now())


def access_lost(*, user_ids: Collection[int]) -> None:
    """After the commit: admission locks jobs and then refers to their users, so the other order could deadlock."""
    for name in settings.BERTH_AFTER_ACCESS_LOST:
        transaction.on_commit(partial(import_string(name), user_ids=user_ids), robust=True)
