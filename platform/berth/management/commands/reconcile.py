from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from django.core.management import BaseCommand, CommandError

from berth.database import migrate_if_needed
from jobs.restoring.reconciling import IDS_TO_SKIP, site_reconcile
from resources.duties.leases import duties_are_running

_IDS_SHOWN = 50
_MOST_TO_SKIP = 10**9


class Command(BaseCommand):
    help = "Bring a restored database into line with the clusters, before Berth starts. It changes no cluster."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--skip-ids",
            type=_count,
            default=IDS_TO_SKIP,
            metavar="N",
            help="more than the jobs that were submitted since the backup (default: %(default)s)",
        )

    def handle(self, **options: Any) -> None:
        migrate_if_needed()
        if duties_are_running():
            raise CommandError("Berth is running on this database. Stop it, then run: berth-admin reconcile")
        outcome = site_reconcile(ids_to_skip=options["skip_ids"])
        for title, ids in (
            ("Still in their clusters", outcome.followed),
            ("Started since the backup, and taken over", outcome.adopted),
            ("Ended since, and marked as failed because the outcome is lost", outcome.lost),
            ("Held, because they may have run since", outcome.held),
        ):
            shown = " ".join(map(str, ids[:_IDS_SHOWN])) + (" ..." if ids[_IDS_SHOWN:] else "")
            self.stdout.write(f"{title} ({len(ids)}): {shown}".rstrip(": "))
        self.stdout.write(f"Volcano Jobs that the backup lacks, left as they are ({len(outcome.unknown)})")
        for name in outcome.unknown:
            self.stdout.write(f"  {name}")
        self.stdout.write(f"The next job gets the id {outcome.next_id}.")
        if outcome.unread:
            lines = [f"Cannot read the cluster {name}: {error}" for name, error in outcome.unread.items()]
            advice = "Its jobs are held. Before starting Berth, mend that and run: berth-admin reconcile"
            raise CommandError("\n".join([*lines, advice]))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MOST_TO_SKIP:
        raise ArgumentTypeError(f"give a whole number from 0 to {_MOST_TO_SKIP}")
    return int(text)
