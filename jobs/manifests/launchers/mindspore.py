"""MindSpore's dynamic cluster, with its scheduler on node 0."""

from jobs.manifests.launchers.base import Gang, Launch

PORT = 8118


def plan(gang: Gang) -> Launch:
    variables = {"MS_WORKER_NUM": str(gang.processes), "MS_SCHED_PORT": str(PORT)}
    return Launch(gang.workers(), gang.plugins(), variables, scripts=("mindspore",))
