"""Many jobs that differ only in their index. An array's id is that of its first job."""

from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass

from django.db.models import Count, Q

from jobs.array_indices import parse_indices
from jobs.lifecycle import save
from jobs.models import Job
from jobs.states import FINAL, State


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


def array_fill(*, first: Job) -> list[int]:
    """Stores the other jobs of the array that this one begins. Returns the ids of them all."""
    lowest, *others = parse_indices(first.array_indices)
    save(first, array=first, array_index=lowest)

    def sibling(index: int) -> Job:
        job = copy(first)
        job.pk, job.array_index, job.idempotency_key = None, index, None
        return job

    Job.objects.bulk_create(map(sibling, others), batch_size=100)
    return list(first.array_jobs.values_list("pk", flat=True))


def summaries_of(jobs: Iterable[Job]) -> dict[int, ArraySummary]:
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
