"""Slow housekeeping: deletes Berth's objects that no open attempt or unkept log needs, and rechecks obstacles."""

import logging

from jobs.logs.records import logs_open
from jobs.models import Attempt, Log
from jobs.obstacles import obstacles_recheck
from jobs.sighting import look, remove
from kube.client import connect
from kube.errors import KubeError
from kube.labels import attempt_key
from resources.models import Cluster

logger = logging.getLogger(__name__)


def sweep(cluster: Cluster) -> None:
    logs_open(Attempt.objects.filter(cluster=cluster, logs=None)[:500])
    try:
        connection = connect(cluster.kubeconfig)
        # The cluster is read first: an attempt is stored before its object exists, so none is taken for an orphan.
        seen = look(connection)
        still_open = {attempt_key(*row) for row in Attempt.objects.filter(ended_at=None).values_list("job", "number")}
        awaited = _with_logs_to_keep(cluster)
        for key, sighting in seen.items():
            # What still holds a node goes at once, and its log is followed while it stops.
            if key not in still_open and not (sighting.at_rest and key in awaited):
                remove(connection, sighting)
        obstacles_recheck(cluster, connection)
    except KubeError as error:
        logger.debug("Cannot sweep %s: %s", cluster, error)


def _with_logs_to_keep(cluster: Cluster) -> set[str]:
    """Read in the order that an attempt passes these stages, so that none slips between the two."""
    unopened = Attempt.objects.filter(cluster=cluster, logs=None).values_list("job", "number")
    unkept = Log.objects.filter(attempt__cluster=cluster, expired=False, kept=False)
    return {attempt_key(*row) for row in (*unopened, *unkept.values_list("attempt__job", "attempt__number"))}
