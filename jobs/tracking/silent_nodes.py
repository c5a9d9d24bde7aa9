"""What becomes of an attempt whose node stops answering. That node may be dead, or only cut off and still at work."""

from collections.abc import Sequence
from functools import cached_property

from django.db.models import Value
from django.utils import timezone

from jobs.codes import RunCode
from jobs.models import Attempt
from jobs.retries import has_retries_left
from jobs.timeline import save
from jobs.tracking.containers import has_ended
from kube.objects import Pod
from planning.reasons import Reason, reason
from resources.models import Cluster, Node
from resources.picture import inventory_of

# Kubernetes notices a silent node after 50 s. With this wait and a grace period of 30 s, a retry runs within 3 minutes.
WAIT_SECONDS = 60


class SilentNodes:
    """A cluster's, as one pass of the tracker sees them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._nodes = cluster, Node.objects.filter(cluster=cluster)

    def under(self, workers: Sequence[Pod | None]) -> dict[int, str]:
        """The workers that have not ended and are on a silent node, each with that node."""
        nodes = {index: pod.spec.node_name for index, pod in enumerate(workers) if pod and not has_ended(pod)}
        return {index: node for index, node in nodes.items() if node and node in self._names}

    def update_clock(self, attempt: Attempt, workers: Sequence[Pod | None]) -> None:
        """`silent_since` starts afresh after an outage, as nodes do not all come back at once."""
        counts = bool(self.under(workers)) and not self._is_outage and not self._is_stale
        if counts != (attempt.silent_since is not None):
            save(attempt, silent_since=timezone.now() if counts else None)

    def notice(self, attempt: Attempt, workers: Sequence[Pod | None]) -> Reason | None:
        """Names a silent node of the attempt's, and says what follows."""
        if not (silent := self.under(workers)):
            return None
        then = "outage" if self._is_outage else "retry" if has_retries_left(attempt) else "wait"
        worker, node = min(silent.items())
        return reason(RunCode.NODE_SILENT, worker=worker, node=node, then=then, seconds=WAIT_SECONDS)

    @cached_property
    def _names(self) -> set[str]:
        # Django writes a plain True as the bare column, for which SQLite uses no index.
        return set(self._nodes.filter(silent=Value(True)).values_list("name", flat=True))

    @cached_property
    def _is_outage(self) -> bool:
        """With most nodes silent, the fault is more likely in the network or the control plane than in them."""
        return 2 * len(self._names) > self._nodes.count()

    @cached_property
    def _is_stale(self) -> bool:
        return inventory_of(self._cluster).stale
