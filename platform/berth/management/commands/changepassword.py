"""Replaces Django's command, which would leave the user's API tokens working."""

import getpass
from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from accounts.services import password_set, user_find
from core.database import migrate_if_needed


class Command(BaseCommand):
    help = "Ask for a user's new password, end their sessions and revoke their API tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username", nargs="?", metavar="USER", help="default: your name on this machine")
        parser.add_argument("--keep-tokens", action="store_true", help="leave their API tokens working")

    def handle(self, *, username: str | None, keep_tokens: bool, **options: Any) -> None:
        migrate_if_needed()
        username = username or getpass.getuser()
        if (user := user_find(username)) is None:
            raise CommandError(f"There is no user named {username}.")
        password = getpass.getpass(f"New password for {user}: ")
        if password != getpass.getpass("Again: "):
            raise CommandError("The two passwords differ. Nothing changed.")
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise CommandError(" ".join([*error.messages, "Nothing changed."])) from None
        revoked = password_set(user=user, password=password, keep_tokens=keep_tokens)
        self.stdout.write(f"The password of {user} is changed. API tokens revoked: {revoked}.")
