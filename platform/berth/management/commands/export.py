import sys
from io import TextIOWrapper
from typing import Any

import yaml
from django.core.management import BaseCommand

from berth.site.schema import site_export
from core.database import migrate_if_needed


class Command(BaseCommand):
    help = "Print the clusters, device types, users and projects as a site file. It holds no passwords or tokens."

    def handle(self, **options: Any) -> None:
        if isinstance(sys.stdout, TextIOWrapper):  # Whatever the locale, it must be a file that `apply` can read.
            sys.stdout.reconfigure(encoding="utf-8")
        migrate_if_needed()
        self.stdout.write(yaml.safe_dump(site_export(), sort_keys=False, allow_unicode=True, width=120))
