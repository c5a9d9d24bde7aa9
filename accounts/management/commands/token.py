from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import transaction

from accounts.models import Token, User
from accounts.services import user_find
from accounts.tokens import token_create
from core.database import migrate_if_needed
from core.errors import BerthError
from core.suggestions import closest_name


class Command(BaseCommand):
    help = "Print a new API token for each user, one a line."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("usernames", nargs="+", metavar="USER")
        parser.add_argument("--days", type=int, help="how long they last (default: BERTH_TOKEN_DAYS)")
        parser.add_argument("--name", default="", help="what they are for")

    def handle(self, *, usernames: list[str], days: int | None, name: str, **options: Any) -> None:
        if len(name) > (longest := Token._meta.get_field("name").max_length or 0):
            raise CommandError(f"A token's name has at most {longest} characters.")
        migrate_if_needed()
        found = [user_find(username) for username in usernames]
        if unknown := [username for username, user in zip(usernames, found, strict=True) if user is None]:
            raise CommandError("\n".join(map(_not_found, unknown)))
        try:
            with transaction.atomic():
                secrets = [token_create(user=user, name=name, days=days)[1] for user in found if user]
        except BerthError as error:
            raise CommandError(error.message) from None
        self.stdout.write("\n".join(secrets))


def _not_found(username: str) -> str:
    nearest = closest_name(username, User.objects.values_list("username", flat=True))
    advice = f"Did you mean {nearest}?" if nearest else "`berth-admin invite` creates one."
    return f"There is no user named {username}. {advice}"
