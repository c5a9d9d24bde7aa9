"""Slow housekeeping: deletes Berth's objects that no open attempt stands behind, and rechecks obstacles."""

import logging

from jobs.models import Attempt
from jobs.obstacles import obstacles_recheck
from jobs.sighting import look, remove
from kube.client import connect
from kube.errors import KubeError
from kube.labels import attempt_key
from resources.models import Cluster

logger = logging.getLogger(__name__)


def sweep(cluster: Cluster) -> None:
    try:
        connection = connect(cluster.kubeconfig)
        # The cluster is read first: an attempt is stored before its object exists, so none is taken for an orphan.
        seen = look(connection)
        still_open = {attempt_key(*row) for row in Attempt.objects.filter(ended_at=None).values_list("job", "number")}
        for key, sighting in seen.items():
            if key not in still_open and not sighting.at_rest:
                remove(connection, sighting)
        obstacles_recheck(cluster, connection)
    except KubeError as error:
        logger.debug("Cannot sweep %s: %s", cluster, error)
