"""A database from before tokens paused, links replaced each other and folders had suffixes."""

from datetime import timedelta

import pytest
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from accounts.models import Identity, User
from accounts.services import link_tokens
from accounts.tokens import token_create, token_find
from core.database import migrate_if_needed
from jobs.manifests.storage import user_folder
from tests.support.lab import later


class ReleasedLinkTokens(PasswordResetTokenGenerator):
    def _make_hash_value(self, user, timestamp):
        return f"{super()._make_hash_value(user, timestamp)}/{user.session_epoch}"


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_links_folders_and_tokens_go_on_and_the_grace_period_begins():
    long_ago = timezone.now() - timedelta(days=80)
    user = User.objects.create(username="mei", email="mei@example.org", last_login=long_ago)
    Identity.objects.create(user=user, issuer="ldap", subject="1", digest="1", groups=["vision"])
    secret, link = token_create(user=user)[1], ReleasedLinkTokens().make_token(user)

    try:
        MigrationExecutor(connection).migrate([("accounts", "0002_sign_in")])
    finally:
        migrate_if_needed()

    user.refresh_from_db()
    assert (link_tokens.check_token(user, link), user_folder(user)) == (True, "mei")
    for days, works in ((29, True), (31, False)):
        with later(days * 24 * 3600):
            assert bool(token_find(secret)) is works
