"""Copies of each project's limits in the cluster, as a backstop against work that does not come through Berth."""

from quotas.mirrors.holdings import AdmittedPod
from quotas.mirrors.syncing import Work, cluster_mirror, project_mirror

__all__ = ["AdmittedPod", "Work", "cluster_mirror", "project_mirror"]
