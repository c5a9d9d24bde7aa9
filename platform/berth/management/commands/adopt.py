from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from core.database import migrate_if_needed
from resources.installation import log_storage_adopt, secret_key_adopt, secret_key_forget

_ADOPTIONS = {
    "secret-key": (secret_key_adopt, "Users' and webhooks' secrets saved under a lost key must be entered again."),
    "log-storage": (log_storage_adopt, "Logs that were not copied here cannot be read."),
}


class Command(BaseCommand):
    help = "After losing the secret key or the log storage, make this process's the one that production requires."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("what", choices=list(_ADOPTIONS))

    def handle(self, *, what: str, **options: Any) -> None:
        if what == "secret-key":
            secret_key_forget()
        migrate_if_needed()
        adopt, consequence = _ADOPTIONS[what]
        adopt()
        self.stdout.write(f"Every process now needs this {what.replace('-', ' ')}. {consequence}")
