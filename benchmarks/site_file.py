"""Measures `berth-admin apply` with many members, while a client submits jobs to `berth-admin serve`.

Usage: python -m benchmarks.site_file [--database mariadb] [--members 2000]

Each member has a quota. The lock's time is that of the write transaction, including the commit.
"""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from django.core.management import call_command
from django.db import connections
from django.test.utils import CaptureQueriesContext

from benchmarks import harness
from sandbox import Sandbox
from sandbox.demo_data import make_node

_T4 = {"name": "T4", "resource": "nvidia.com/gpu"}
_JOB = {"project": "own", "name": "bench", "deviceType": "T4", "devicesPerNode": 1, "image": "x", "command": "true"}


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--members", type=int, default=2000)
    options = parser.parse_args()
    with (
        harness.site(options.database) as folder,
        Sandbox(folder / "box", items=[make_node("a", 8)], threads=False) as box,
    ):
        own = {"name": "own", "cluster": "main", "quotas": {"T4": 8}, "members": [{"user": "asker"}]}
        clusters = [{"name": "main", "kubeconfig": str(box.kubeconfig)}]
        _apply(folder, {"clusters": clusters, "deviceTypes": [_T4], "projects": [own]})()
        call_command("token", "asker", stdout=(token := io.StringIO()))
        count = options.members
        steps = {
            "First apply": _apply(folder, _site(count, 1)),
            "Unchanged": _apply(folder, _site(count, 1)),
            "Dry run, every quota changed": _apply(folder, _site(count, 2), "--dry-run"),
            "Every quota changed": _apply(folder, _site(count, 2)),
            "Every member removed": _apply(folder, _site(0, 2)),
            "Every member added again": _apply(folder, _site(count, 2)),
            "Import of every quota": lambda: _import(count),
            "The project deleted": _delete_project,
        }
        print(f"{count:,} members, {options.database}\n")
        print("| | CPU | Queries | Lock held | CPU in that time | Slowest submission | Failed |")
        print("|---|---|---|---|---|---|---|")
        with harness.served() as port:
            for name, step in steps.items():
                print(f"| {name} | {_measure(step, port, token.getvalue().strip())} |")


def _site(members: int, devices: int) -> dict[str, Any]:
    people = [{"user": f"user{number}", "quotas": {"T4": devices}} for number in range(members)]
    return {"projects": [{"name": "class", "cluster": "main", "quotas": {"T4": 64}, "members": people}]}


def _apply(folder: Path, site: dict[str, Any], *options: str) -> Callable[[], None]:
    text = yaml.safe_dump(site)

    def run() -> None:
        (folder / "site.yaml").write_text(text)
        call_command("apply", str(folder / "site.yaml"), *options, stdout=io.StringIO(), stderr=io.StringIO())

    return run


def _import(members: int) -> None:
    from quotas.import_export.columns import read_quota_table
    from quotas.import_export.importing import quotas_import

    lines = ["project,user,deviceType,limit", *(f"class,user{number},T4,3" for number in range(members))]
    quotas_import(rows=read_quota_table("\n".join(lines).encode()).rows)


def _delete_project() -> None:
    from accounts.models import Project
    from core.audit.bulk import delete_with_dependents

    delete_with_dependents([Project.objects.get(name="class")])


def _measure(step: Callable[[], None], port: int, token: str) -> str:
    ours, theirs = get_context("spawn").Pipe()
    submitter = get_context("spawn").Process(target=_submit_until_told, args=(port, token, theirs))
    submitter.start()
    ours.recv()
    began = time.thread_time()
    with CaptureQueriesContext(connections["default"]) as queries, _transaction_times() as held:
        step()
    cpu = time.thread_time() - began
    ours.send(None)
    replies = ours.recv()
    submitter.join()
    slowest, failed = max(each.seconds for each in replies), sum(each.status != 201 for each in replies)
    lock = "{:.2f} s | {:.2f} s".format(*max(held, default=(0, 0)))
    return f"{cpu:.1f} s | {len(queries)} | {lock} | {slowest:.2f} s | {failed} of {len(replies)}"


def _submit_until_told(port: int, token: str, pipe: Connection) -> None:
    client, replies = harness.Client(port, token), []
    client.send("POST", "/api/v1/jobs", _JOB)
    pipe.send(None)
    while not replies or not pipe.poll(0.1):
        replies.append(client.send("POST", "/api/v1/jobs", _JOB))
    pipe.send(replies)


@contextmanager
def _transaction_times() -> Iterator[list[tuple[float, float]]]:
    """Collects wall and CPU seconds. Django turns autocommit off as a transaction begins, and on at its end."""
    connection = connections["default"]
    times: list[tuple[float, float]] = []
    set_autocommit = connection.set_autocommit

    def timed(autocommit: bool, **options: Any) -> None:
        set_autocommit(autocommit, **options)
        wall, cpu = times.pop() if autocommit else (0, 0)
        times.append((time.perf_counter() - wall, time.thread_time() - cpu))

    with patch.object(connection, "set_autocommit", timed):
        yield times


if __name__ == "__main__":
    main()
