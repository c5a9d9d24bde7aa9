"""Works out, as an attempt closes, whose results are missing, and records that."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from math import inf
from typing import Any

from django.utils import timezone

from jobs.codes import EventCode, RunCode
from jobs.lifecycle.events import build_event, events_save
from jobs.manifests.containers import results_seconds
from jobs.models import Attempt, Results, Transfer
from planning.reasons import Reason, reason

# With these causes a pod may have been removed without its grace period.
_ABRUPT = (RunCode.EVICTED, RunCode.NODE_LOST, RunCode.DELETED_OUTSIDE, RunCode.OUTCOME_LOST)


class Sidecar(StrEnum):
    """What was last seen of a worker's `results` container. It is stored in `Attempt.workers`, under `results`.

    A worker has no such key if the container ended because the output folder was empty, or if the command never ran.
    """

    RUNNING = "running"
    HAD_FILES = "had_files"  # It has ended, and the folder was not empty.
    KILLED = "killed"
    CANNOT_START = "cannot_start"
    NO_ROOM = "no_room"  # A LimitRange kept it out of the pod.


def results_conclude(
    *, attempts: Sequence[Attempt], stuck_workers: Mapping[Attempt, Collection[int]]
) -> dict[Attempt, list[Reason]]:
    """Ends the transfers of attempts that are closing. Returns why the results of some are missing or incomplete.

    The caller holds the jobs' locks. A first attempt that left no files costs no query.
    """
    in_doubt = [each for each in attempts if any("results" in worker for worker in each.workers)]
    if ran_again := [each.job_id for each in attempts if each.number > 1 and each.started_at]:
        Results.objects.filter(job__in=ran_again).update(problems=[])
    if not in_doubt:
        return {}
    rows, transfers = Transfer.objects.filter(attempt__in=in_doubt), defaultdict[int, dict[int, Transfer]](dict)
    for transfer in rows.filter(kind=Transfer.Kind.RESULTS):
        transfers[transfer.attempt_id][transfer.worker] = transfer
    rows.delete()  # A thread that still works on one of them can then write nothing more.

    found = {each: _find_problems(each, transfers[each.pk], stuck_workers.get(each, ())) for each in in_doubt}
    problems = {each: reasons for each, reasons in found.items() if reasons}
    Results.objects.bulk_create([Results(job_id=each.job_id) for each in problems], ignore_conflicts=True)
    changed = [Results(job_id=each.job_id, problems=[it.as_json() for it in why]) for each, why in problems.items()]
    Results.objects.bulk_update(changed, ["problems"], batch_size=100)

    collected = {each.job_id: each.number for each in in_doubt if any(it.tree_id for it in transfers[each.pk].values())}
    totals = Results.objects.filter(job__in=collected).values_list("job", "tree__file_count", "tree__size")
    events = [(job, collected[job], reason(EventCode.RESULTS_COLLECTED, files=n, size=size)) for job, n, size in totals]
    events += [(each.job_id, each.number, why) for each, reasons in problems.items() for why in reasons]
    events_save(build_event(job, what, attempt=number) for job, number, what in events)
    return problems


def _find_problems(attempt: Attempt, transfers: Mapping[int, Transfer], stuck: Collection[int]) -> list[Reason]:
    """Gives one reason for each kind of problem, with the workers that it concerns."""
    by_kind: dict[tuple[str, str], Reason] = {}
    for worker in attempt.workers:
        index = worker["index"]
        if problem := _find_problem(attempt, worker, transfers.get(index), is_stuck=index in stuck):
            kind = problem.code, problem.details.get("why", "")
            first = by_kind.setdefault(kind, Reason(problem.code, {**problem.details, "indices": []}))
            first.details["indices"].append(index)
    return list(by_kind.values())


def _find_problem(
    attempt: Attempt, worker: Mapping[str, Any], transfer: Transfer | None, *, is_stuck: bool
) -> Reason | None:
    sidecar = worker.get("results")
    if transfer and transfer.succeeded:
        return Reason(**transfer.problem) if transfer.problem else None
    if sidecar is None:
        return None
    if sidecar in (Sidecar.CANNOT_START, Sidecar.NO_ROOM):
        return reason(RunCode.RESULTS_LOST, why=sidecar)
    error = {"cause": transfer.error} if transfer and transfer.error else {}
    if sidecar == Sidecar.HAD_FILES or (transfer and transfer.size):
        why = "partly" if transfer and transfer.tree_id else "failed" if error else "late"
        return reason(RunCode.RESULTS_LOST, why=why, **error)
    # Files would have kept the pod for the whole wait. So if it went sooner, its folder was empty.
    # The wait begins when the command ends, which may be well before Berth notices that.
    now = timezone.now()
    stopped_for = now.timestamp() - min(
        (attempt.stopping_since or now).timestamp(), worker.get("resultsWaitSince", inf)
    )
    is_abrupt = sidecar == Sidecar.KILLED or is_stuck or attempt.cause in _ABRUPT
    if is_abrupt or stopped_for >= results_seconds(attempt.manifest):
        return reason(RunCode.RESULTS_LOST, why="gone", **error)
    return None
