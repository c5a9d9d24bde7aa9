"""A restored database does not know which tokens, sessions and password links were ended after its backup."""

import secrets

from django.contrib.sessions.models import Session
from django.db import transaction
from django.utils import timezone

from accounts.models import Token, User


@transaction.atomic
def credentials_suspend() -> None:
    """Ends sessions and password links. Tokens are harder to replace, so they are only refused for now."""
    Token.objects.active().update(suspended=True)
    Session.objects.all().delete()
    # Links are signed with the epoch. Raising it by one could reach a value that was in use after the backup.
    User.objects.update(session_epoch=2**20 + secrets.randbelow(2**30))


def tokens_revoke_all() -> None:
    Token.objects.filter(revoked_at=None).update(revoked_at=timezone.now())


def tokens_resume() -> None:
    Token.objects.filter(suspended=True).update(suspended=False)
