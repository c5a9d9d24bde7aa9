from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from accounts.sign_in.lockouts import lockout_lift
from core.database import migrate_if_needed


class Command(BaseCommand):
    help = "Forget the wrong passwords that were given for a name, so that it can sign in again at once."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username", metavar="USER")

    def handle(self, *, username: str, **options: Any) -> None:
        migrate_if_needed()
        lifted = lockout_lift(name=username)
        self.stdout.write(f"{username} can try again." if lifted else f"No wrong password is on record for {username}.")
