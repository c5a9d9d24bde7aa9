"""PyTorch on Ascend starts as PyTorch does, with the hccl backend."""

from dataclasses import replace

from jobs.manifests.launchers import pytorch
from jobs.manifests.launchers.base import Gang, Launch


def plan(gang: Gang) -> Launch:
    launch = pytorch.plan(gang)
    # HCCL's allow-list is of IP addresses, which pods do not have beforehand.
    return replace(launch, variables={**launch.variables, "HCCL_WHITELIST_DISABLE": "1"})
