"""Counts the queries of work on many jobs, and times its longest transaction. The target is under a second.

python -m benchmarks.bulk_work [--database mariadb]
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from django.conf import settings
from django.db import connection
from django.test.utils import CaptureQueriesContext

from benchmarks import harness

TARGET_SECONDS = 1


def main() -> None:
    options = harness.command_line(__doc__).parse_args()
    with harness.site(options.database) as folder:
        from tests.support.cluster_objects import node
        from tests.support.lab import Lab

        settings.ALLOWED_HOSTS.append("testserver")
        with Lab.on_sandbox(folder) as lab:
            lab.load(*(node(f"n{index}") for index in range(70)), limit=560)
            print(f"| Work, on {options.database} | Queries | Longest transaction | Its CPU time | Under 1 s |")
            print("|---|---|---|---|---|")
            _run_cases(lab)


def _run_cases(lab: Any) -> None:
    from accounts.models import Membership, User
    from jobs.lifecycle.dependencies import dependencies_resolve
    from jobs.lifecycle.transitions import ownerless_jobs_cancel
    from jobs.models import Job
    from notices.models import Webhook
    from tests.jobs.test_bulk_work import separate_jobs

    def cancel(name: str, ids: list[int]) -> None:
        with _measured(name):
            assert lab.post("/jobs/cancel", {"ids": ids}, "manager").status_code == 200

    lab.post("/jobs/cancel", {"ids": separate_jobs(lab, 2)}, "manager")  # The first request imports many modules.
    cancel("Cancel 500 queued jobs", separate_jobs(lab, 500))
    admitted = separate_jobs(lab, 500)
    lab.work("admit")
    cancel("Cancel 500 admitted jobs", admitted)

    array = lab.enqueue(arrayIndices="1-1000")
    for action, body in (("hold", None), ("release", None), ("priority", {"priority": -1}), ("cancel", None)):
        with _measured(f"An array of 1,000: {action}"):
            assert lab.post(f"/jobs/{array}/{action}", body).status_code == 200

    first, *chain = separate_jobs(lab, 101)
    for pk in chain:
        Job.objects.filter(pk=pk).update(awaiting=True, dependencies=[{"job": pk - 1, "after": "success"}])
    lab.post(f"/jobs/{first}/cancel")
    with _measured("End a chain of 100 dependencies"):
        dependencies_resolve(lab.cluster)

    settings.BERTH_EMAIL_ON = True
    User.objects.update(email="someone@example.com")
    Webhook.objects.create(name="chat", url="https://chat.example.com")  # Nothing is sent, as no task runs.
    cancel("Cancel 500 queued jobs, with an email and a webhook for each", separate_jobs(lab, 500))
    lab.enqueue(arrayIndices="1-1000")
    Membership.objects.filter(user=lab.user()).delete()
    with _measured("A member with 1,000 queued jobs leaves, with a webhook"):
        ownerless_jobs_cancel(lab.cluster)


@contextmanager
def _measured(name: str) -> Iterator[None]:
    began: list[tuple[float, float]] = []
    lengths: list[tuple[float, float]] = []
    commit = connection.commit

    def note_beginning(execute: Callable[..., Any], *arguments: Any) -> Any:
        if connection.in_atomic_block and not began:
            began.append((time.perf_counter(), time.thread_time()))
        return execute(*arguments)

    def note_end() -> None:
        commit()
        if began:
            wall, cpu = began.pop()
            lengths.append((time.perf_counter() - wall, time.thread_time() - cpu))

    with (
        CaptureQueriesContext(connection) as queries,
        connection.execute_wrapper(note_beginning),
        patch.object(connection, "commit", note_end),
    ):
        yield
    wall, cpu = max(lengths)
    print(f"| {name} | {len(queries)} | {wall:.2f} s | {cpu:.2f} s | {harness.verdict(wall < TARGET_SECONDS)} |")


if __name__ == "__main__":
    main()
