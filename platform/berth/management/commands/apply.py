import sys
from argparse import ArgumentParser
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from accounts.users import password_link, password_link_days
from berth.database import migrate_if_needed
from berth.documents.items import DocumentError, Item
from berth.documents.reading import SITE_FILE, read_document
from berth.site.applying import Outcome, site_apply

_PROBLEMS_SHOWN = 100


class Command(BaseCommand):
    help = "Create or update the clusters, device types, users and projects that a site file names."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", help="YAML or JSON; - is standard input")
        parser.add_argument("--dry-run", action="store_true", help="print the difference and change nothing")
        parser.add_argument("--no-links", action="store_true", help="for output that is logged: print no sign-up links")

    def handle(self, *, file: str, dry_run: bool, no_links: bool, **options: Any) -> None:
        if isinstance(sys.stdout, TextIOWrapper):  # A name that the terminal cannot show must not cost the links.
            sys.stdout.reconfigure(errors="backslashreplace")
        migrate_if_needed()
        try:
            outcome = site_apply(root=_read(file), dry_run=dry_run)
        except DocumentError as error:
            lines = list(map(str, error.problems[:_PROBLEMS_SHOWN]))
            if more := len(error.problems) - len(lines):
                lines.append(f"... and {more} more.")
            source = "Standard input" if file == "-" else file
            raise CommandError("\n  ".join([f"{source} was not applied, and nothing changed.", *lines])) from None
        self._report(outcome, dry_run)
        if not no_links:
            self._invite(outcome)

    def _report(self, outcome: Outcome, dry_run: bool) -> None:
        self.stdout.write("\n".join(change.line for change in outcome.changes) or "Nothing changed.")
        for warning in outcome.warnings:
            self.stderr.write(f"Warning: {warning}", style_func=self.style.WARNING)
        if dry_run and outcome.changes:
            self.stdout.write("\nThis was a dry run: nothing was stored.")

    def _invite(self, outcome: Outcome) -> None:
        if invited := [user for user in outcome.new_users if user.is_active and not user.identities.exists()]:
            days = password_link_days()
            self.stdout.write(f"\nSend each new user their link. It sets a password once, within {days} days.")
            for user in invited:
                self.stdout.write(f"  {user.username}  {password_link(user)}")


def _read(file: str) -> Item:
    if file == "-":
        return read_document(sys.stdin.buffer.read(SITE_FILE.bytes + 1), folder=Path.cwd())
    try:
        with Path(file).open("rb") as stream:
            return read_document(stream.read(SITE_FILE.bytes + 1), folder=Path(file).absolute().parent)
    except OSError as error:
        raise DocumentError(f"It cannot be read: {error.strerror}.") from None
