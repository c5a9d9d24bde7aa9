"""What follows when someone is shut out. It lasts: letting them back in revives no session, token, link or job."""

from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.module_loading import import_string

from accounts.models import User


def access_end(*, user: User) -> None:
    sessions_end(user=user)
    user.tokens.filter(revoked_at=None).update(revoked_at=timezone.now())
    access_lost(user_id=user.pk)


def sessions_end(*, user: User) -> None:
    User.objects.filter(pk=user.pk).update(session_epoch=F("session_epoch") + 1)
    user.refresh_from_db(fields=["session_epoch"])


def access_lost(*, user_id: int) -> None:
    """After the commit: admission locks jobs and then refers to their users, so the other order could deadlock."""
    for name in settings.BERTH_AFTER_ACCESS_LOST:
        transaction.on_commit(partial(import_string(name), user_id=user_id), robust=True)
