"""The `berth-admin` command."""

import os
import sys

from django.core.management import execute_from_command_line


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "berth.settings")
    if sys.argv[1:2] == ["demo"]:
        # The demo's accounts must never end up in a real site's database.
        from_dump = any(word.startswith("--cluster-dump") for word in sys.argv)
        os.environ.setdefault("BERTH_HOME", "~/.berth-demo-dump" if from_dump else "~/.berth-demo")
        os.environ.setdefault("BERTH_LOG_LEVEL", "WARNING")  # Or its jobs would scroll the passwords out of sight.
    execute_from_command_line(["berth-admin", *sys.argv[1:]])
