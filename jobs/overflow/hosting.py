"""Starts other clusters' waiting jobs in what a cluster's own queue leaves."""

from django.db import transaction
from django.utils import timezone
from more_itertools import chunked

from core.tasks import Task, wake
from jobs.codes import EventCode, State
from jobs.lifecycle.events import events_record
from jobs.models import Event, Job
from jobs.overflow.moves import movable
from jobs.scheduler.cycle import plans_commit
from jobs.scheduler.marks import marks_of
from jobs.scheduler.passes import make_pass
from planning.cluster_state import Placement
from planning.reasons import reason
from planning.request import Request
from resources.models import Cluster, Inventory

_BATCH = 50


class Host:
    """A pass over the cluster's own queue, after which guests take their turn. Making one is expensive."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._board = cluster, make_pass(cluster, marks_of(cluster)).outlook.board
        self._plans: dict[int, Placement] = {}

    def take(self, request: Request) -> bool:
        decision = self._board.decide(request)
        if decision.placement:
            self._board.record(request, decision)
            self._plans[request.id] = decision.placement
        return decision.placement is not None

    def commit(self, *, origin: Cluster) -> None:
        for plans in chunked(self._plans.items(), _BATCH):
            self._commit(dict(plans), origin)

    @transaction.atomic
    def _commit(self, plans: dict[int, Placement], origin: Cluster) -> None:
        """A job changes cluster only together with its admission, so it never stands in two queues or in none."""
        host, now = self._cluster, timezone.now()
        Inventory.objects.select_for_update().get(cluster=host)  # Before the projects' locks, as in admission.
        ids = {job.pk for job in movable(plans, origin=origin, to=host)}
        Job.objects.filter(pk__in=ids).update(cluster=host)
        events_record(ids, reason(EventCode.OVERFLOWED, cluster=host.name), at=now)
        plans_commit(host, {pk: plan for pk, plan in plans.items() if pk in ids})
        if left := list(Job.objects.filter(pk__in=ids, state=State.QUEUED).values_list("pk", flat=True)):
            Job.objects.filter(pk__in=left).update(cluster=origin)
            Event.objects.filter(job__in=left, code=EventCode.OVERFLOWED, at=now).delete()
        if len(left) < len(ids):
            wake(Task.ADMIT, host.pk)  # Its published pass still shows their nodes as free.
