"""Times the job lists with 1,000 finished jobs, and again with 1,000,000. The target is at most twice as long.

python -m benchmarks.job_list [--database mariadb] [--jobs 1000000]
"""

import statistics
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import quote

from django.db import connection
from django.test import Client

from benchmarks import harness
from tests.support.servers import HOST

FEW = 1000
TARGET = 2


class Case(NamedTuple):
    who: str
    path: str
    bounded: bool = True  # An unbounded case is reported too, but is known to grow.


def cases(jobs: int) -> dict[str, Case]:
    """`owner` is in three busy projects and a small one, and `newcomer` only in the small one."""
    from benchmarks.history import FIRST_ID

    middle = FIRST_ID + jobs // 2 + 20
    cursor = quote(b64encode(f"p={middle}".encode()))
    return {
        "API, member of four projects": Case("owner", "/api/v1/jobs"),
        "API, member of a small project": Case("newcomer", "/api/v1/jobs"),
        "API, administrator": Case("admin", "/api/v1/jobs"),
        "API, halfway down": Case("owner", f"/api/v1/jobs?cursor={cursor}"),
        "API, a rare state": Case("owner", "/api/v1/jobs?state=cancelled"),
        "API, one user in a small project": Case("admin", "/api/v1/jobs?user=owner&project=small"),
        "API, by name": Case("owner", "/api/v1/jobs?order=name"),
        "API, by size, halfway down": Case("admin", f"/api/v1/jobs?order=size&cursor={cursor}"),
        "API, one array": Case("owner", f"/api/v1/jobs?array={FIRST_ID}"),
        "Page, mine": Case("owner", "/jobs"),
        "Page, everyone's": Case("owner", "/jobs?owner=all"),
        "Page, small project": Case("newcomer", "/jobs?owner=all"),
        "Page, administrator": Case("admin", "/jobs?owner=all"),
        "Page, halfway down": Case("owner", f"/jobs?owner=all&after={middle}"),
        "Page, failed": Case("owner", "/jobs?owner=all&state=failed"),
        "Page, running": Case("owner", "/jobs?owner=all&state=running"),
        "Page, by name": Case("owner", "/jobs?order=name"),
        "Page, succeeded by size": Case("admin", "/jobs?owner=all&state=succeeded&order=size"),
        "Overview": Case("owner", "/"),
        "Queue page": Case("owner", "/queue"),
        "Job page": Case("owner", f"/jobs/{FIRST_ID + 21}"),
        "Admin list": Case("admin", "/admin/jobs/job/"),
        "Admin list, succeeded": Case("admin", "/admin/jobs/job/?state__exact=succeeded"),
        "Page, a final state that no recent array has": Case("owner", "/jobs?state=cancelled", bounded=False),
        "Page, search without a match": Case("owner", "/jobs?search=absent", bounded=False),
    }


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="finished jobs on the larger side")
    parser.add_argument("--repeats", type=int, default=11, help="of each request, of which the median counts")
    options = parser.parse_args()
    with harness.site(options.database):
        from accounts.models import User
        from benchmarks.history import History
        from resources.models import Cluster, DeviceType

        device_type = DeviceType.objects.create(name="T4", kind="gpu", resource="nvidia.com/gpu")
        history = History(Cluster.objects.create(name="main"), device_type, block=FEW)
        User.objects.create_superuser("admin")
        few = _measure(FEW, options.repeats)
        with _indexes_built_afterwards():
            history.grow(options.jobs)
        many = _measure(options.jobs, options.repeats)
        print(f"| Request, on {options.database} | {FEW:,} jobs | {options.jobs:,} jobs | Ratio | At most {TARGET} × |")
        print("|---|---|---|---|---|")
        for name, case in cases(FEW).items():
            ratio = many[name] / few[name]
            outcome = harness.verdict(ratio <= TARGET) + ("" if case.bounded else " (grows)")
            print(f"| {name} | {few[name] * 1000:.1f} ms | {many[name] * 1000:.1f} ms | {ratio:.2f} | {outcome} |")


def _measure(jobs: int, repeats: int) -> dict[str, float]:
    """Times Django's whole stack in this process. A web server's time on both sides would flatter the ratio."""
    from accounts.models import User

    clients = {user.username: Client(headers={"Host": HOST}) for user in User.objects.all()}
    for name, client in clients.items():
        client.force_login(User.objects.get(username=name))
    seconds: dict[str, list[float]] = {name: [] for name in cases(jobs)}
    for turn in range(repeats + 1):
        for name, case in cases(jobs).items():
            if case.bounded or turn < 3:
                began = time.perf_counter()
                reply = clients[case.who].get(case.path)
                seconds[name].append(time.perf_counter() - began)
                if reply.status_code != 200:
                    raise RuntimeError(f"{case.path} answered {reply.status_code}.")
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


@contextmanager
def _indexes_built_afterwards() -> Iterator[None]:
    """Drops the indexes that rows do not enter in order, which makes filling several times as fast."""
    from jobs.models import Job

    scattered = [index for index in Job._meta.indexes if index.name.endswith(("by_name", "by_size"))]
    with connection.schema_editor() as editor:
        for index in scattered:
            editor.remove_index(Job, index)
    yield
    with connection.schema_editor() as editor:
        for index in scattered:
            editor.add_index(Job, index)
    if connection.vendor == "mysql":  # MySQL would soon analyse the table by itself. SQLite never does.
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE TABLE {Job._meta.db_table}")


if __name__ == "__main__":
    main()
