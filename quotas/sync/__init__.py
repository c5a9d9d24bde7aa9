"""Quota sync: copies each project's limits into the cluster, to limit work that does not come through Berth."""

from quotas.sync.hard_limits import AdmittedPod
from quotas.sync.services import AdmittedWork, cluster_sync, project_sync

__all__ = ["AdmittedPod", "AdmittedWork", "cluster_sync", "project_sync"]
