"""Many jobs that differ only in their index. An array's id is that of its first job."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.db import connection
from django.db.models import Count, Q
from more_itertools import chunked

from core.database import update_row
from jobs.codes import FINAL, State
from jobs.models import ArrayRole, Job
from jobs.validators import parse_indices

_COPIES_AT_ONCE = 400  # SQLite joins at most 500 selects.


@dataclass(frozen=True)
class ArraySummary:
    id: int
    states: dict[State, int]  # Only those that some job is in, in the order that a job passes them.
    held: int

    @property
    def size(self) -> int:
        return sum(self.states.values())

    @property
    def finished(self) -> bool:
        return self.states.keys() <= set(FINAL)


def array_expand(*, first: Job) -> list[int]:
    """Stores the other jobs of the array that this one begins. Returns the ids of them all."""
    lowest, *others = parse_indices(first.array_indices)
    update_row(first, array=first, array_index=lowest)
    for indices in chunked(others, _COPIES_AT_ONCE):
        _copy(first, indices)
    return list(first.array_jobs.values_list("pk", flat=True))


def _copy(first: Job, indices: list[int]) -> None:
    """The database copies the row. Sending its fifty columns for each job takes ten times as long."""
    own = {"array_index": "indices.n", "array_role": str(ArrayRole.LATER.value), "idempotency_key": "NULL"}
    stored = [each.column for each in Job._meta.concrete_fields if not (each.primary_key or each.generated)]
    names = {column: connection.ops.quote_name(column) for column in stored if column}
    values = ", ".join(own.get(column, name) for column, name in names.items())
    numbers = " UNION ALL ".join(["SELECT %s AS n"] * len(indices))
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO jobs_job ({', '.join(names.values())}) "
            f"SELECT {values} FROM jobs_job, ({numbers}) AS indices WHERE id = %s ORDER BY indices.n",
            [*indices, first.pk],
        )


def load_array_summaries(jobs: Iterable[Job]) -> dict[int, ArraySummary]:
    """By id, for the arrays that any of these jobs is in."""
    rows = Job.objects.filter(array__in={job.array_id for job in jobs if job.array_id}).values_list("array", "state")
    counts: defaultdict[int, dict[str, int]] = defaultdict(dict)
    held: defaultdict[int, int] = defaultdict(int)
    for array, state, count, of_them_held in rows.annotate(all=Count("pk"), on_hold=Count("pk", filter=Q(held=True))):
        counts[array][state] = count
        held[array] += of_them_held
    return {
        array: ArraySummary(array, {state: found[state] for state in State if state in found}, held[array])
        for array, found in counts.items()
    }
