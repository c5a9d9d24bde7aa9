import fcntl
import os
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.db import connection

from accounts.models import User
from berth.database import migrate_if_needed
from berth.demo.accounts import sign_in_table
from berth.demo.seed import CLUSTER, demo_seed
from berth.serving import address_of, listen, serve, stop_signal
from resources.collector import collect
from resources.models import Cluster
from sandbox import Sandbox
from sandbox.scenery import demo_items

_ELSEWHERE = "Give the demo a folder of its own with BERTH_HOME, and no DATABASE_URL."


class Command(BaseCommand):
    help = "Run Berth on a simulated cluster, with a few accounts and jobs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: %(default)s)")
        parser.add_argument("--cluster-only", action="store_true", help="leave pages and background work to others")

    def handle(self, *, host: str, port: int, cluster_only: bool, **options: Any) -> None:
        if cluster_only:
            with suppress(KeyboardInterrupt), _demo_cluster():
                stop = stop_signal()
                self._announce(settings.BERTH_URL)
                connection.close()
                while not stop.is_set():
                    time.sleep(0.1)
            return
        with suppress(KeyboardInterrupt), listen(host, port) as listener, _demo_cluster():
            address = address_of(listener)
            settings.BERTH_URL = os.environ.setdefault("BERTH_URL", address)  # For links, here and in the web server.
            serve(listener, workers=2, announce=lambda: self._announce(address))

    def _announce(self, address: str) -> None:
        lines = [f"Berth is at {address}, on a simulated cluster. Sign in as one of:", "", *sign_in_table(), ""]
        self.stdout.write("\n".join([*lines, f"The data is kept in {settings.BERTH_HOME}. Ctrl-C stops everything."]))
        self.stdout.flush()


@contextmanager
def _demo_cluster() -> Iterator[None]:
    with _only_demo_in(settings.BERTH_HOME):
        _refuse_a_real_site()
        migrate_if_needed()
        with Sandbox(settings.BERTH_HOME / "sandbox", items=demo_items(), lively=True, persist=True) as box:
            _prepare(box.kubeconfig)
            yield


@contextmanager
def _only_demo_in(home: Path) -> Iterator[None]:
    """A second sandbox would overwrite the first one's kubeconfig and state."""
    with (home / "demo.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(f"A demo is already running from {home}. Stop it, or set another BERTH_HOME.") from None
        yield


def _refuse_a_real_site() -> None:
    """Before migrating, which is no business of the demo's on a real site either."""
    if Cluster._meta.db_table not in connection.introspection.table_names():
        return
    if real := Cluster.objects.filter(simulated=False).values_list("name", flat=True).first():
        raise CommandError(f"This database has a cluster that is not simulated: {real}. {_ELSEWHERE}")
    if not Cluster.objects.exists() and User.objects.exists():
        raise CommandError(f"This database has users that are not the demo's. {_ELSEWHERE}")


def _prepare(kubeconfig: Path) -> None:
    if not Cluster.objects.exists():
        demo_seed()
        return
    Cluster.objects.filter(name=CLUSTER).update(kubeconfig=str(kubeconfig))  # The folder may have been moved.
    for cluster in Cluster.objects.filter(kubeconfig=str(kubeconfig)):
        collect(cluster)
