"""Sentences for what happens to a job after it is admitted."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from jobs.codes import RunCode


def run_sentence(code: RunCode, details: Mapping[str, Any]) -> str:
    own = _template(code, details) % details
    if cause := details.get("cause"):
        return _("%(sentence)s The cluster says: %(cause)s") % {"sentence": own, "cause": cause}
    return own


def _template(code: RunCode, details: Mapping[str, Any]) -> str:
    match code:
        case RunCode.CLUSTER_UNREACHABLE:
            return _("The cluster does not answer. The job goes on when it does.")
        case RunCode.CLUSTER_NOT_READY if "queue" in details:
            return _("The project's Volcano Queue, %(queue)s, is not open yet.")
        case RunCode.CLUSTER_NOT_READY:
            return _("The cluster is not ready for this project's jobs; an administrator needs to look.")
        case RunCode.WAITING_FOR_VOLCANO:
            return _("Volcano has not placed the job yet.")
        case RunCode.NOT_PLACED:
            return _("Volcano did not place the job in time, so it went back to its place in the queue.")
        case RunCode.REJECTED:
            return _("The cluster refused the job.")
        case RunCode.IMAGE_UNAVAILABLE:
            return _("The image cannot be pulled. Check its name and tag.")
        case RunCode.VOLUME_UNAVAILABLE:
            return _("A volume that the job needs is missing or cannot be mounted.")
        case RunCode.CANNOT_START:
            return _("The container of worker %(worker)s cannot start.")
        case RunCode.WORKER_FAILED:
            return _("Worker %(worker)s exited with code %(exitCode)s. Its log may say why.")
        case RunCode.OUT_OF_MEMORY:
            return _("Worker %(worker)s ran out of memory and was killed. Ask for more memory.")
        case RunCode.EVICTED:
            return _("Worker %(worker)s was evicted or deleted from the cluster.")
        case RunCode.NODE_LOST:
            return _("The node %(node)s, which ran worker %(worker)s, was lost.")
        case RunCode.DELETED_OUTSIDE:
            return _("Someone deleted the Volcano Job outside Berth.")
        case RunCode.STOPPED_BY_VOLCANO:
            return _("Volcano stopped the job (%(phase)s).")
        case RunCode.CANCELLED:
            return _("Cancelled by %(by)s.")
        case RunCode.PODS_STUCK:
            return _("Its pods did not stop, as happens on a dead node. The quota was given back all the same.")
