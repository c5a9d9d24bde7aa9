from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from django.core.management import BaseCommand, CommandError

from core.database import migrate_if_needed
from jobs.restore.reconciliation import site_reconcile, site_resume
from jobs.restore.safeguards import IDS_TO_SKIP
from resources.pause import pause_cause
from runner.leases import tasks_are_running

_MAX_IDS_SHOWN = 50
_MAX_IDS_TO_SKIP = 10**9


class Command(BaseCommand):
    help = "Reconcile a restored database with the clusters, and end its pause. It changes no cluster."
    may_be_a_rehearsal = False  # If so, another Berth that runs on the clusters is reported, but is no error.

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--skip-ids",
            type=_parse_count,
            default=IDS_TO_SKIP,
            metavar="N",
            help="more than the jobs that were submitted since the backup (default: %(default)s)",
        )
        parser.add_argument(
            "--exact", action="store_true", help="the database was only moved and lacks nothing, so reconcile nothing"
        )
        parser.add_argument(
            "--keep-tokens", action="store_true", help="no API token was revoked in the time that the database lacks"
        )

    def handle(self, **options: Any) -> None:
        migrate_if_needed()
        if options["exact"]:
            site_resume()
            self.stdout.write("Berth will use this database as it is, and pause if a cluster has moved on without it.")
            return
        again = "berth-admin reconcile" + (" --keep-tokens" if options["keep_tokens"] else "")
        if not pause_cause() and tasks_are_running():
            raise CommandError(f"Berth is running on this database. Stop it, then run: {again}")
        outcome = site_reconcile(ids_to_skip=options["skip_ids"], keep_tokens=options["keep_tokens"])
        for title, ids in (
            ("Still in their clusters", outcome.followed),
            ("Started since the backup, and taken over", outcome.adopted),
            ("Ended since, and marked as failed because the outcome is lost", outcome.lost),
            ("Held, because they may have run since", outcome.held),
        ):
            shown = " ".join(map(str, ids[:_MAX_IDS_SHOWN])) + (" ..." if ids[_MAX_IDS_SHOWN:] else "")
            self.stdout.write(f"{title} ({len(ids)}): {shown}".rstrip(": "))
        self.stdout.write(f"Volcano Jobs that the backup lacks, left as they are ({len(outcome.unknown)})")
        for name in outcome.unknown:
            self.stdout.write(f"  {name}")
        self.stdout.write(f"The next job gets the id {outcome.next_id}.")
        tokens = "" if options["keep_tokens"] else "API tokens, "
        self.stdout.write(f"All {tokens}sessions and password links have been ended.")
        if outcome.unread:
            lines = [f"Cannot read the cluster {name}: {error}" for name, error in outcome.unread.items()]
            advice = f"Its jobs are held, and Berth stays paused. Mend that and run: {again}"
            raise CommandError("\n".join([*lines, advice]))
        if outcome.in_use:
            notice = (
                f"Another Berth is running on {', '.join(outcome.in_use)}, so this one stays paused. "
                f"To replace it, stop it and run: {again}"
            )
            if not self.may_be_a_rehearsal:
                raise CommandError(notice)
            self.stdout.write(notice)


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_IDS_TO_SKIP:
        raise ArgumentTypeError(f"give a whole number from 0 to {_MAX_IDS_TO_SKIP}")
    return int(text)
