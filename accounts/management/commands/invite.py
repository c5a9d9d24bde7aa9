from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError
from django.db import transaction

from accounts.models import User
from accounts.services import password_link, password_link_days, user_find, user_save
from core.database import migrate_if_needed
from core.errors import BerthError


class Command(BaseCommand):
    help = "Create the user if new, and print a one-time link at which they set their password. It ends earlier links."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username", metavar="USER")
        parser.add_argument("--admin", action="store_true", help="make the user an administrator")
        parser.add_argument("--email", metavar="ADDRESS", help="store this address; no mail is sent")

    def handle(self, *, username: str, admin: bool, email: str | None, **options: Any) -> None:
        migrate_if_needed()
        user = user_find(username) or User(username=username)
        who = f"{username} is new" if user.pk is None else f"{username} exists"
        user.is_superuser |= admin
        user.email = user.email if email is None else email
        try:
            with transaction.atomic():
                user_save(user=user)
                link = password_link(user)
        except BerthError as error:
            raise CommandError(error.message) from None
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        role = ", and is an administrator" if user.is_superuser else ""
        self.stderr.write(f"{who}{role}. This link works once, within {password_link_days()} days:", style_func=str)
        self.stdout.write(link)
