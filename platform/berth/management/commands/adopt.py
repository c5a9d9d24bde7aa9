from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from berth.database import migrate_if_needed
from berth.production import NotShared, shared_state_join

_CONSEQUENCES = {
    "secret-key": "Users' and webhooks' secrets that were saved under a lost key must be entered again.",
    "log-storage": "Logs that were not copied here cannot be read.",
}


class Command(BaseCommand):
    help = "After losing the secret key or the log storage, make this process's the one that production requires."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("what", choices=list(_CONSEQUENCES))

    def handle(self, *, what: str, **options: Any) -> None:
        migrate_if_needed()
        try:
            shared_state_join(adopt_key=what == "secret-key", adopt_logs=what == "log-storage")
        except NotShared as error:
            raise CommandError(str(error)) from None
        self.stdout.write(f"Every process now needs this {what.replace('-', ' ')}. {_CONSEQUENCES[what]}")
