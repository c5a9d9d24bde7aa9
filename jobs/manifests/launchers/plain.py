"""Every node runs the command, with only the BERTH_ variables that all frameworks have."""

from jobs.manifests.launchers.base import Gang, Launch


def plan(gang: Gang) -> Launch:
    return Launch(gang.workers(), gang.plugins())
