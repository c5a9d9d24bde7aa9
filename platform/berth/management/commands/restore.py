from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from berth.backups import backup_load
from berth.management.commands import reconcile


class Command(reconcile.Command):
    help = "Load a backup into an empty database, and reconcile it with the clusters. Stop Berth first."
    may_be_a_rehearsal = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("folder", metavar="FOLDER", type=Path)
        parser.add_argument("--without-key", action="store_true", help="go on although the secret key is lost")

    def handle(self, **options: Any) -> None:
        try:
            info = backup_load(options["folder"], without_key=options["without_key"])
        except OSError as error:
            raise CommandError(f"The backup was not restored: {error}") from None
        self.stdout.write(f"Restored the backup of {info.taken_at:%Y-%m-%d %H:%M:%S} UTC.")
        super().handle(**options)
